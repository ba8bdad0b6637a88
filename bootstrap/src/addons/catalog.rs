//! The add-ons that a spec asks for.

use super::addon::Addon;
use super::context::Context;
use super::{custom, presets};
use crate::distro::{self, LocalNode};
use nodeseed_core::spec::Cni;

/// Only the user's own wait for one another: anything else that an add-on needs, it waits for by itself.
pub(crate) fn all(context: &Context) -> Vec<Addon> {
    let spec = context.spec;
    let mut addons = Vec::new();
    addons.extend(spec.addons.kube_vip.iter().flat_map(|vip| presets::kube_vip(context, vip)));
    addons.extend(match &spec.cni {
        Some(Cni::None) => None,
        Some(Cni::Calico(calico)) => Some(presets::calico(context, calico)),
        Some(Cni::Cilium(cilium)) => Some(presets::cilium(context, cilium)),
        _ if distro::of(spec).has_flannel() => None,
        Some(Cni::Flannel(flannel)) => Some(presets::flannel(context, Some(flannel))),
        None => Some(presets::flannel(context, None)),
    });
    addons.extend(spec.addons.metallb.as_ref().map(|metallb| presets::metallb(context, metallb)));
    addons.extend(custom::addons(&spec.addons.custom));
    addons
}

/// The add-ons of this server's spec.
pub(crate) fn of(server: &LocalNode) -> Vec<Addon> {
    all(&Context::of(server))
}

pub(crate) fn names(server: &LocalNode) -> Vec<String> {
    of(server).into_iter().map(|addon| addon.name).collect()
}
