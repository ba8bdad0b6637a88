//! Cilium, from its Helm chart.

use super::parts::{apply, await_workload, inline, password_secret, peer_name, server_tolerations};
use crate::addons::addon::{Addon, Chart, Source, Stage};
use crate::addons::context::Context;
use crate::addons::supply::Supply;
use nodeseed_core::spec::releases::{self, CILIUM};
use nodeseed_core::spec::{BalancingMode, Bgp, Cilium, Routing, Version, yaml};
use serde_json::{Value, json};

const NAMESPACE: &str = "kube-system";
const OURS: &str = "nodeseed";
/// The chart's own tolerations for the operator, which a list of ours replaces.
const OPERATOR_TOLERATES: [&str; 4] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node.kubernetes.io/not-ready",
    "node.cloudprovider.kubernetes.io/uninitialized",
];

pub(crate) fn cilium(context: &Context, cilium: &Cilium) -> Addon {
    let version = cilium.version.unwrap_or(CILIUM.default);
    let file = releases::cilium_chart(version);
    let chart = Chart {
        source: Source::Download(Supply::of_preset(&CILIUM, version, &file, &cilium.checksums)),
        namespace: NAMESPACE.into(),
        values: [values(context, cilium), json!(cilium.values)].iter().map(yaml::write).collect(),
    };
    // The running operator registers the kinds. Hubble's relay is not waited for: it needs an untainted node.
    let mut stages =
        vec![Stage::Install(chart), await_workload("Deployment", NAMESPACE, "cilium-operator"), Stage::Prune];
    let objects =
        [pool(cilium), cilium.bgp.as_ref().map(|it| bgp(context, cilium, it)).unwrap_or_default()].concat();
    stages.extend((!objects.is_empty()).then(|| apply(vec![inline(&objects)], Vec::new())));
    stages.push(await_workload("DaemonSet", NAMESPACE, "cilium"));
    let is_known = CILIUM.pinned(version, &file).is_some();
    Addon {
        name: "cilium".into(),
        stages,
        stays: true,
        images: if is_known { images(version, cilium.hubble) } else { Vec::new() },
        names_every_image: is_known && cilium.values.is_empty(),
        ..Addon::default()
    }
}

fn images(version: Version, hubble: bool) -> Vec<String> {
    let envoy = match version.minor {
        20 => "v1.37.5-1782911245-7cffc778c923f68a77954a53b1a98d6b5353f004",
        _ => "v1.36.9-1782267392-edeb3f2af56c37c407efa1f63f0b32f595399bbc",
    };
    let mut names = vec![
        format!("cilium:{version}"),
        format!("operator-generic:{version}"),
        format!("cilium-envoy:{envoy}"),
    ];
    if hubble {
        names.extend([
            format!("hubble-relay:{version}"),
            "hubble-ui:v0.13.5".into(),
            "hubble-ui-backend:v0.13.5".into(),
        ]);
    }
    names.iter().map(|name| format!("quay.io/cilium/{name}")).collect()
}

fn values(context: &Context, cilium: &Cilium) -> Value {
    let replaces = cilium.kube_proxy_replacement.unwrap_or(context.spec.kube_proxy == Some(false));
    let routing = cilium.routing.unwrap_or(Routing::Vxlan);
    let mut tolerations: Vec<Value> =
        OPERATOR_TOLERATES.map(|key| json!({"key": key, "operator": "Exists"})).into();
    tolerations.extend(server_tolerations(context));
    let mut values = json!({
        // Cilium's own default is all of 10.0.0.0/8, whatever the cluster's networks.
        "ipam": {"mode": "kubernetes"},
        "ipv4": {"enabled": false},
        "kubeProxyReplacement": replaces,
        "routingMode": if routing == Routing::Native { "native" } else { "tunnel" },
        // A second replica would wait for a second node.
        "operator": {"replicas": 1, "tolerations": tolerations, "rollOutPods": true},
        "rollOutCiliumPods": true,
        "hubble": {"enabled": cilium.hubble, "relay": {"enabled": cilium.hubble}, "ui": {"enabled": cilium.hubble}},
        "bgpControlPlane": {"enabled": cilium.bgp.is_some()},
        "l2announcements": {"enabled": cilium.bgp.is_none() && !cilium.addresses.is_empty()},
    });
    for pods in &context.pods {
        let family = if pods.addr().is_ipv4() { "ipv4" } else { "ipv6" };
        values[family]["enabled"] = true.into();
        if routing == Routing::Native {
            values[format!("{family}NativeRoutingCIDR")] = json!(pods);
        }
    }
    if routing == Routing::Native {
        values["autoDirectNodeRoutes"] = true.into();
        // Nodes on another segment are left to the routers.
        values["directRoutingSkipUnreachable"] = true.into();
    } else {
        values["tunnelProtocol"] = json!(routing);
    }
    if let Some(api) = context.api.as_ref().filter(|_| replaces) {
        values["k8sServiceHost"] = json!(api.host);
        values["k8sServicePort"] = json!(api.port);
    }
    if let Some(algorithm) = cilium.load_balancer.algorithm {
        values["loadBalancer"]["algorithm"] = json!(algorithm);
    }
    if let Some(mode) = cilium.load_balancer.mode {
        values["loadBalancer"]["mode"] = json!(mode);
        if mode != BalancingMode::Snat && routing == Routing::Geneve {
            values["loadBalancer"]["dsrDispatch"] = "geneve".into();
        }
    }
    // With BPF masquerading Cilium would route past the rules that keep a server's pods from its user-data.
    let bpf = &json!(cilium.values)["bpf"];
    if bpf["masquerade"] == true && bpf["datapathMode"].as_str().is_none_or(|mode| mode == "veth") {
        values["bpf"]["hostLegacyRouting"] = true.into();
    }
    // An image that was baked, or imported from an archive, is known only by its tag.
    let by_tag = json!({"image": {"useDigest": false}});
    let hubble = json!({"relay": by_tag, "ui": {"backend": by_tag, "frontend": by_tag}});
    yaml::merge(
        &mut values,
        &json!({"image": by_tag["image"], "operator": by_tag, "envoy": by_tag, "hubble": hubble}),
    );
    values
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "cilium.io/v2", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn pool(cilium: &Cilium) -> Vec<Value> {
    let blocks: Vec<Value> =
        cilium.addresses.iter().map(|it| json!({"start": it.first, "stop": it.last})).collect();
    if blocks.is_empty() {
        return Vec::new();
    }
    let mut objects = vec![object("CiliumLoadBalancerIPPool", OURS, json!({"blocks": blocks}))];
    if cilium.bgp.is_none() {
        let mut policy = object("CiliumL2AnnouncementPolicy", OURS, json!({"loadBalancerIPs": true}));
        policy["apiVersion"] = "cilium.io/v2alpha1".into();
        objects.push(policy);
    }
    objects
}

fn bgp(context: &Context, cilium: &Cilium, bgp: &Bgp) -> Vec<Value> {
    let mut announced = Vec::new();
    if cilium.export_pod_cidr {
        announced.push(json!({"advertisementType": "PodCIDR"}));
    }
    if !cilium.addresses.is_empty() {
        // With no selector it would match no Service at all.
        let every =
            json!({"matchExpressions": [{"key": "nodeseed/unannounced", "operator": "DoesNotExist"}]});
        announced.push(json!({"advertisementType": "Service", "service": {"addresses": ["LoadBalancerIP"]}, "selector": every}));
    }
    let label = json!({"nodeseed/advertise": "bgp"});
    let mut advertisement = object("CiliumBGPAdvertisement", OURS, json!({"advertisements": announced}));
    advertisement["metadata"]["labels"] = label.clone();
    let family = |pods: &ipnet::IpNet| {
        let afi = if pods.addr().is_ipv4() { "ipv4" } else { "ipv6" };
        json!({"afi": afi, "safi": "unicast", "advertisements": {"matchLabels": label}})
    };
    let (mut objects, mut peers) = (vec![advertisement], Vec::new());
    for peer in &bgp.peers {
        let name = peer_name(peer);
        let mut config = json!({"families": context.pods.iter().map(family).collect::<Vec<_>>()});
        if peer.multihop {
            config["ebgpMultihop"] = 255.into();
        }
        if let Some(password) = &peer.password {
            let secret = format!("cilium-bgp-{name}");
            objects.push(password_secret(NAMESPACE, &secret, None, password.expose()));
            config["authSecretRef"] = secret.into();
        }
        objects.push(object("CiliumBGPPeerConfig", &name, config));
        peers.push(json!({"name": name, "peerASN": peer.asn, "peerAddress": peer.address, "peerConfigRef": {"name": name}}));
    }
    let instance = json!({"name": OURS, "localASN": bgp.asn, "peers": peers});
    objects.push(object("CiliumBGPClusterConfig", OURS, json!({"bgpInstances": [instance]})));
    objects
}
