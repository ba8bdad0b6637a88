//! MetalLB.

use super::parts::{apply, await_workload, inline, password_secret, peer_name, run_on_servers};
use crate::addons::addon::{Addon, Source, Stage};
use crate::addons::context::Context;
use crate::addons::supply::Supply;
use nodeseed_core::spec::releases::{self, METALLB};
use nodeseed_core::spec::{AddressRange, Metallb, MetallbBackend};
use serde_json::{Value, json};

const NAMESPACE: &str = "metallb-system";

pub(crate) fn metallb(context: &Context, metallb: &Metallb) -> Addon {
    let version = metallb.version.unwrap_or(METALLB.default);
    // The Deployments that serve its webhooks, and the images beside its own.
    let (backend, webhooks, others): (_, &[&'static str], &[&str]) = match metallb.backend {
        None | Some(MetallbBackend::Native) => ("native", &["controller"], &[]),
        Some(MetallbBackend::Frr) => ("frr", &["controller"], &["frrouting/frr:10.5.3"]),
        Some(MetallbBackend::FrrK8s) => (
            "frr-k8s",
            &["controller", "frr-k8s-statuscleaner"],
            &["frrouting/frr:10.4.3", "metallb/frr-k8s:v0.0.25"],
        ),
    };
    let file = releases::metallb_manifest(backend);
    let manifest = Source::Download(Supply::of_preset(&METALLB, version, &file, &metallb.checksums));
    let mut stages =
        vec![apply(vec![manifest], webhooks.iter().map(|name| run_on_servers(context, name)).collect())];
    stages.extend(webhooks.iter().map(|name| await_workload("Deployment", NAMESPACE, name)));
    // The old ones go first: the webhook refuses a pool that overlaps one, as a renamed pool does.
    stages.extend([Stage::Prune, apply(vec![inline(&objects(metallb))], Vec::new())]);
    stages.push(await_workload("DaemonSet", NAMESPACE, "speaker"));
    let is_known = METALLB.pinned(version, &file).is_some();
    let own = ["controller", "speaker"].map(|name| format!("quay.io/metallb/{name}:{version}"));
    Addon {
        name: "metallb".into(),
        stages,
        images: others.iter().filter(|_| is_known).map(|name| format!("quay.io/{name}")).chain(own).collect(),
        names_every_image: is_known || others.is_empty(),
        ..Addon::default()
    }
}

fn objects(metallb: &Metallb) -> Vec<Value> {
    let object = |version: &str, kind: &str, name: &str, spec: Value| {
        let metadata = json!({"name": name, "namespace": NAMESPACE});
        json!({"apiVersion": format!("metallb.io/{version}"), "kind": kind, "metadata": metadata, "spec": spec})
    };
    let mut pools: Vec<(&str, &[AddressRange], bool)> = vec![("default", &metallb.addresses, true)];
    pools.extend(
        metallb
            .pools
            .iter()
            .map(|(name, it)| (name.as_str(), &it.addresses[..], it.auto_assign != Some(false))),
    );
    pools.retain(|(_, addresses, _)| !addresses.is_empty());
    let mut objects = Vec::new();
    for (name, addresses, auto_assign) in &pools {
        objects.push(object(
            "v1beta1",
            "IPAddressPool",
            name,
            json!({"addresses": addresses, "autoAssign": auto_assign}),
        ));
    }
    // By name, so that pools of the user's own making are left to their own advertisements.
    let mut announced = json!({"ipAddressPools": pools.iter().map(|pool| pool.0).collect::<Vec<_>>()});
    let Some(bgp) = &metallb.bgp else {
        if !metallb.interfaces.is_empty() {
            announced["interfaces"] = json!(metallb.interfaces);
        }
        objects.push(object("v1beta1", "L2Advertisement", "default", announced));
        return objects;
    };
    for peer in &bgp.peers {
        let name = peer_name(peer);
        let mut spec = json!({"myASN": bgp.asn, "peerASN": peer.asn, "peerAddress": peer.address});
        if peer.multihop {
            spec["ebgpMultiHop"] = true.into();
        }
        if let Some(password) = &peer.password {
            spec["passwordSecret"] = json!({"name": name, "namespace": NAMESPACE});
            objects.push(password_secret(
                NAMESPACE,
                &name,
                Some("kubernetes.io/basic-auth"),
                password.expose(),
            ));
        }
        objects.push(object("v1beta2", "BGPPeer", &name, spec));
    }
    objects.push(object("v1beta1", "BGPAdvertisement", "default", announced));
    objects
}
