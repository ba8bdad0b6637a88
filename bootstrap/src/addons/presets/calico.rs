//! Calico, through the Tigera operator.

use super::parts::{api_variables, apply, await_workload, config_map, inline, server_tolerations};
use crate::addons::addon::{Addon, Need, Source, Stage};
use crate::addons::context::Context;
use crate::addons::supply::Supply;
use nodeseed_core::spec::manifest::Reference;
use nodeseed_core::spec::releases::{CALICO, CALICO_FILES};
use nodeseed_core::spec::{Calico, Encapsulation, yaml};
use serde_json::{Value, json};

const API: &str = "operator.tigera.io/v1";
const OPERATOR: &str = "tigera-operator";
/// The operator names these in no manifest.
const COMPONENTS: [&str; 8] = [
    "apiserver",
    "cni",
    "csi",
    "kube-controllers",
    "node",
    "node-driver-registrar",
    "pod2daemon-flexvol",
    "typha",
];

pub(crate) fn calico(context: &Context, calico: &Calico) -> Addon {
    let version = calico.version.unwrap_or(CALICO.default);
    let mut sources: Vec<Source> = CALICO_FILES
        .map(|file| Source::Download(Supply::of_preset(&CALICO, version, file, &calico.checksums)))
        .into();
    if calico.ebpf {
        // Ahead of the operator, which reads it only as it starts.
        let endpoint = config_map(OPERATOR, "kubernetes-services-endpoint", api_variables(context));
        sources.insert(0, inline(&[endpoint]));
    }
    let object =
        |kind, spec| json!({"apiVersion": API, "kind": kind, "metadata": {"name": "default"}, "spec": spec});
    // The operator changes pools only through Calico's API server.
    let objects = [object("Installation", installation(context, calico)), object("APIServer", json!({}))];
    let status = Reference::new(API, "TigeraStatus", "default", "calico");
    let is_known = version == CALICO.default;
    let components = COMPONENTS.map(|name| format!("quay.io/calico/{name}:{version}"));
    let images = components.into_iter().chain(["quay.io/tigera/operator:v1.42.3".into()]);
    Addon {
        name: "calico".into(),
        stages: vec![
            apply(sources, Vec::new()),
            await_workload("Deployment", OPERATOR, OPERATOR),
            apply(vec![inline(&objects)], Vec::new()),
            Stage::Prune,
            Stage::Await(Need::Object(status, Some("Available".into()))),
        ],
        stays: true,
        images: images.filter(|_| is_known).collect(),
        names_every_image: is_known,
        ..Addon::default()
    }
}

fn installation(context: &Context, calico: &Calico) -> Value {
    let switch = |on: bool| if on { "Enabled" } else { "Disabled" };
    let encapsulation = calico.encapsulation.unwrap_or(Encapsulation::VxlanCrossSubnet);
    let is_vxlan = matches!(encapsulation, Encapsulation::Vxlan | Encapsulation::VxlanCrossSubnet);
    let mut network = json!({
            "bgp": switch(!is_vxlan),
            "linuxDataplane": match context.proxy_mode.as_deref() {
    _ if calico.ebpf => "BPF",
    Some("nftables") => "Nftables",
    _ => "Iptables",
    },
            // k3s's servicelb forwards inside its pods.
            "containerIPForwarding": "Enabled",
        });
    let mut pools = Vec::new();
    for pods in &context.pods {
        let (family, block) =
            if pods.addr().is_ipv4() { (4, calico.block_size.unwrap_or(26)) } else { (6, 122) };
        // Calico's own choice may be a second interface, or the floating address.
        network[format!("nodeAddressAutodetectionV{family}")] = json!({"kubernetes": "NodeInternalIP"});
        pools.push(json!({
            "name": format!("default-ipv{family}-ippool"),
            "cidr": pods,
            "blockSize": block,
            "encapsulation": encapsulation,
            "natOutgoing": switch(calico.nat_outgoing != Some(false)),
            "nodeSelector": "all()",
        }));
    }
    network["ipPools"] = pools.into();
    let mut spec = json!({
        "calicoNetwork": network,
        "controlPlaneTolerations": server_tolerations(context),
        // Those would replace Typha's own, and no node is Ready before Typha runs.
        "typhaDeployment": {"spec": {"template": {"spec": {"tolerations": [{"operator": "Exists"}]}}}},
        // Its folder is under /usr, which may be read-only.
        "flexVolumePath": "None",
    });
    yaml::merge(&mut spec, &json!(calico.installation));
    spec
}
