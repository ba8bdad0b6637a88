//! flannel, for a distribution that has none of its own.

use super::parts::{CONTAINER, POD, api_variables, apply, await_workload};
use crate::addons::addon::{Addon, Edit, Need, Source, Stage};
use crate::addons::context::Context;
use crate::addons::supply::Supply;
use nodeseed_core::spec::releases::{FLANNEL, FLANNEL_FILE};
use nodeseed_core::spec::{Flannel, FlannelBackend};
use serde_json::{Value, json};

const DAEMON: &str = "kube-flannel-ds";

/// `chosen` is None where flannel is only the default.
pub(crate) fn flannel(context: &Context, chosen: Option<&Flannel>) -> Addon {
    let flannel = chosen.cloned().unwrap_or_default();
    let version = flannel.version.unwrap_or(FLANNEL.default);
    let daemon = |pointer, key, value| Edit { kind: "DaemonSet", name: DAEMON, pointer, key, value };
    let network = format!("{:#}\n", network(context, &flannel)).into();
    let edits = vec![
        Edit {
            kind: "ConfigMap",
            name: "kube-flannel-cfg",
            pointer: "/data",
            key: "net-conf.json",
            value: network,
        },
        // Upstream bears only NoSchedule, which would leave a node with a NoExecute taint NotReady.
        daemon(POD, "tolerations", json!([{"operator": "Exists"}])),
        daemon(CONTAINER, "env", variables(context).into()),
    ];
    let manifest = Source::Download(Supply::of_preset(&FLANNEL, version, FLANNEL_FILE, &flannel.checksums));
    let mut stages: Vec<Stage> =
        chosen.is_none().then_some(Stage::Await(Need::NoOtherNetwork)).into_iter().collect();
    stages.extend([
        apply(vec![manifest], edits),
        Stage::Prune,
        await_workload("DaemonSet", "kube-flannel", DAEMON),
    ]);
    let is_known = version == FLANNEL.default;
    let plugin = is_known.then(|| "ghcr.io/flannel-io/flannel-cni-plugin:v1.9.1-flannel3".into());
    Addon {
        name: "flannel".into(),
        stages,
        stays: true,
        images: plugin.into_iter().chain([format!("ghcr.io/flannel-io/flannel:{version}")]).collect(),
        names_every_image: is_known,
        ..Addon::default()
    }
}

fn network(context: &Context, flannel: &Flannel) -> Value {
    let backend = flannel.backend.unwrap_or(FlannelBackend::Vxlan);
    let mut network = json!({
        "EnableIPv4": false,
        "EnableNFTables": context.spec.kubeadm.proxy.get("mode") == Some(&json!("nftables")),
        "Backend": {"Type": backend},
    });
    for pods in &context.pods {
        let (switch, key) =
            if pods.addr().is_ipv4() { ("EnableIPv4", "Network") } else { ("EnableIPv6", "IPv6Network") };
        network[switch] = true.into();
        network[key] = json!(pods);
    }
    network
}

fn variables(context: &Context) -> Vec<Value> {
    let mut variables = Vec::new();
    // Left alone it takes the default route's interface. With both families it can look up only an IPv4 address.
    if !matches!(context.pods[..], [first, _] if first.addr().is_ipv6()) {
        variables.push(
            json!({"name": "FLANNELD_IFACE", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}),
        );
    }
    if context.spec.kube_proxy == Some(false) {
        variables
            .extend(api_variables(context).iter().map(|(name, value)| json!({"name": name, "value": value})));
    }
    variables
}
