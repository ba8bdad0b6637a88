//! The manifests and charts that make a cluster ready to use.
//!
//! A spec becomes a list of `Addon`s, which are data; `presets` knows the built-in ones. `reconcile` carries them out.

mod addon;
mod awaiting;
mod catalog;
mod change;
mod context;
mod custom;
mod describe;
mod discovery;
mod edit;
mod helm;
mod install;
mod objects;
mod presets;
mod readiness;
mod reconcile;
mod reconciliation;
pub mod record;
mod removal;
mod statuses;
mod supplies;
mod supply;
mod volumes;

pub(crate) use addon::Addon;
pub(crate) use catalog::{names, of};
pub(crate) use change::Change;
pub(crate) use describe::describe;
pub(crate) use reconcile::reconcile;
pub use supplies::supplies;
pub use supply::Checksum;
pub(crate) use supply::Supply;

use crate::distro::{self, LocalNode};
use crate::host::Needs;
use nodeseed_core::spec::{Addons, Calico, Cilium, Cni, KubeVip, Metallb, Spec};

/// Whether a nodeseed that knows no add-ons would misread the spec.
pub(crate) fn are_named_in(spec: &Spec) -> bool {
    !spec.addons.is_empty() || spec.cni.as_ref().is_some_and(|cni| *cni != Cni::None)
}

/// Agents learn which add-ons there are, for their firewalls and for joining, and none of their settings.
pub(crate) fn keep_agents_part(spec: &mut Spec) {
    match &mut spec.cni {
        Some(Cni::Calico(calico)) => *calico = Calico::default(),
        Some(Cni::Cilium(cilium)) => *cilium = Cilium::default(),
        _ => {}
    }
    let address_only = |vip: KubeVip| KubeVip {
        address: vip.address,
        version: None,
        image: None,
        interface: None,
        bgp: None,
        cloud_provider: None,
        env: Default::default(),
    };
    spec.addons = Addons {
        kube_vip: spec.addons.kube_vip.take().map(address_only),
        metallb: spec.addons.metallb.as_ref().map(|_| Metallb::default()),
        custom: Vec::new(),
    };
}

/// Adds what the add-ons ask of a machine, in any of their modes.
pub(crate) fn needs(node: &LocalNode, needs: &mut Needs) {
    let (tcp, udp): (&[u16], &[u16]) = match node.spec.cni {
        Some(Cni::Calico(_)) => (&[179, 5473], &[4789]),
        Some(Cni::Cilium(_)) => (&[4240, 4244], &[8472, 6081]),
        _ if node.spec.uses_flannel() && !distro::of(&node.spec).has_flannel() => {
            (&[], &[8472, 51820, 51821])
        }
        _ => (&[], &[]),
    };
    let gossip = node.spec.addons.metallb.as_ref().map(|_| 7946);
    needs.tcp_ports.extend(tcp.iter().copied().chain(gossip));
    needs.udp_ports.extend(udp.iter().copied().chain(gossip));
    if node.is_server() && node.spec.addons.kube_vip.is_some() {
        needs.programs.push("ip".into());
    }
}
