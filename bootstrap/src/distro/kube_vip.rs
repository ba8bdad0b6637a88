//! kube-vip as a static pod on each server. So it needs no keeper, pod network or kube-proxy, and each server
//! names its own interface.

use super::shared::poll;
use super::{Node, Setup};
use crate::host::Host;
use crate::kube::{Api, Credentials, nodes};
use anyhow::{Context, Result, ensure};
use nodeseed_core::model::step::{Command, Step};
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::{BgpPeer, KubeVip, Secret, releases, yaml};
use serde_json::json;
use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

/// Not `kube-vip.yaml`: that may be a file of the user's, which we must never remove.
const FILE: &str = "nodeseed-kube-vip.yaml";
const PATIENCE: Duration = Duration::from_secs(180);

pub fn of(setup: &Setup) -> Option<&KubeVip> {
    setup.spec.addons.kube_vip.as_ref().filter(|_| setup.is_server())
}

pub fn check(node: &Node) -> Result<()> {
    let clashes = node.spec.addons.kube_vip.as_ref().is_some_and(|vip| vip.address == node.address());
    let cause = format!("{} is both this node's address and kube-vip's", node.address());
    ensure!(
        !clashes,
        Problem::new(cause, "give kube-vip an address that no machine has, outside DHCP's range")
    );
    Ok(())
}

/// The node's SANs, with the floating address also where the endpoint is a name.
pub fn sans(node: &Node) -> Vec<String> {
    let mut sans = node.sans();
    sans.extend(of(node).map(|vip| vip.address.to_string()).filter(|address| !sans.contains(address)));
    sans
}

/// On a server: writes the pod into `directory`, or removes it.
pub fn step(node: &Node, directory: &str, kubeconfig: &str) -> Option<Step> {
    let path = format!("{directory}/{FILE}");
    let Some(vip) = of(node) else { return node.is_server().then(|| Step::remove(path)) };
    // The kubelet would expand `$(NAME)`.
    let variable = |(name, value): (String, String)| json!({"name": name, "value": value.replace('$', "$$")});
    let loopback = if node.address().is_ipv6() { "::1" } else { "127.0.0.1" };
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "kube-vip", "namespace": "kube-system", "labels": {"app.kubernetes.io/name": "kube-vip"}},
        "spec": {
            "hostNetwork": true,
            "priorityClassName": "system-node-critical",
            // kube-vip asks `kubernetes:PORT` for its lease, which must be this server's own API.
            "hostAliases": [{"ip": loopback, "hostnames": ["kubernetes"]}],
            "containers": [{
                "name": "kube-vip",
                "image": releases::kube_vip_image(vip),
                "imagePullPolicy": "IfNotPresent",
                "args": ["manager"],
                "env": variables(node, vip).into_iter().map(variable).collect::<Vec<_>>(),
                "securityContext": {"capabilities": {"add": ["NET_ADMIN", "NET_RAW"], "drop": ["ALL"]}},
                "volumeMounts": [{"name": "kubeconfig", "mountPath": "/etc/kubernetes/admin.conf", "readOnly": true}],
            }],
            // Without the type, a missing file would be made a directory.
            "volumes": [{"name": "kubeconfig", "hostPath": {"path": kubeconfig, "type": "File"}}],
        },
    });
    Some(Step::private_file(path, yaml::write(&pod)))
}

fn variables(node: &Node, vip: &KubeVip) -> BTreeMap<String, String> {
    let interface = if vip.bgp.is_some() { "lo" } else { &node.facts.interface };
    let mut ours = vec![
        ("address", vip.address.to_string()),
        ("port", node.api_port().to_string()),
        ("vip_nodename", node.name.clone()),
        ("vip_interface", vip.interface.as_deref().unwrap_or(interface).into()),
        ("vip_subnet", subnets(vip)),
        ("vip_arp", vip.bgp.is_none().to_string()),
        ("cp_enable", "true".into()),
        ("cp_namespace", "kube-system".into()),
        // With BGP too: only a server whose API works can then hold the lease, and announce.
        ("vip_leaderelection", "true".into()),
        ("svc_enable", vip.cloud_provider.is_some().to_string()),
    ];
    if let Some(bgp) = &vip.bgp {
        ours.extend([
            ("bgp_enable", "true".into()),
            ("bgp_as", bgp.asn.to_string()),
            ("bgp_routerid", router_id(node).to_string()),
            ("bgp_peers", bgp.peers.iter().map(peer).collect::<Vec<_>>().join(",")),
        ]);
    }
    ours.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(vip.env.clone()).collect()
}

fn subnets(vip: &KubeVip) -> String {
    let pools = vip.cloud_provider.iter().flat_map(|provider| &provider.addresses);
    let addresses: Vec<IpAddr> = pools.map(|range| range.first).chain([vip.address]).collect();
    let lengths =
        [("32", addresses.iter().any(IpAddr::is_ipv4)), ("128", addresses.iter().any(IpAddr::is_ipv6))];
    lengths.iter().filter(|(_, used)| *used).map(|(length, _)| *length).collect::<Vec<_>>().join(",")
}

/// Differs from node to node, and has the form of an IPv4 address on any network.
fn router_id(node: &Node) -> Ipv4Addr {
    match node.facts.addresses.iter().min().copied().unwrap_or(node.address()) {
        IpAddr::V4(address) => address,
        IpAddr::V6(address) => Ipv4Addr::from_bits(10 << 24 | address.to_bits() as u32 & 0xff_ffff),
    }
}

fn peer(BgpPeer { address, asn, password, multihop }: &BgpPeer) -> String {
    let address = if address.is_ipv6() { format!("[{address}]") } else { address.to_string() };
    format!("{address}:{asn}:{}:{multihop}", password.as_ref().map_or("", Secret::expose))
}

/// Waits until the pod runs with `kubeconfig` and the API answers through it: its restart drops the address.
pub async fn await_address(node: &Node, own: &Credentials, kubeconfig: &str) -> Result<()> {
    let Some(vip) = of(node) else { return Ok(()) };
    let (local, floating) = (Api::new(own)?, own.clone().aimed_at(&node.api_at(vip.address)));
    let mirror = format!("/api/v1/namespaces/kube-system/pods/kube-vip-{}", node.name);
    poll(&format!("kube-vip to hold {}", vip.address), PATIENCE, async || {
        let pod = local.get(&mirror).await?.context("its pod is not there")?;
        let is_current = pod["spec"]["volumes"][0]["hostPath"]["path"] == kubeconfig;
        ensure!(is_current && nodes::has_condition(&pod, "Ready", "True"), "its pod has not started again");
        Api::new(&floating)?.ready().await
    })
    .await
}

/// kubeadm reports a floating address that never came up as a mere timeout.
pub fn with_hint(node: &Node, error: anyhow::Error) -> anyhow::Error {
    let Some(vip) = of(node).filter(|_| error.downcast_ref::<Problem>().is_none()) else { return error };
    let fix = format!(
        "if it timed out, check that {} can be pulled and that {} is on this node's network",
        releases::kube_vip_image(vip),
        vip.address
    );
    error.context(Problem::new("cannot found the cluster behind kube-vip", fix))
}

/// A killed kube-vip leaves the address on its interface, where it would hide the next founder from this node.
pub async fn release_address(host: &Host, setup: &Setup) -> Result<()> {
    let Some(vip) = of(setup).filter(|_| host.which("ip").is_some()) else { return Ok(()) };
    let address = ipnet::IpNet::from(vip.address).to_string();
    for line in host.run(&Command::new("ip", &["-o", "address", "show"])).await?.lines() {
        if let [_, interface, _, held, ..] = line.split_whitespace().collect::<Vec<_>>()[..]
            && held == address
        {
            host.run(&Command::new("ip", &["address", "del", &address, "dev", interface])).await?;
        }
    }
    Ok(())
}
