//! kube-vip as a static pod on each server. So it needs no keeper, pod network or kube-proxy, and each server
//! names its own interface.

use super::{LocalNode, Setup};
use crate::host::Host;
use crate::kube::{Api, Credentials, SYSTEM, metadata_in, pods};
use crate::net::poll;
use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{
    Capabilities, Container, EnvVar, HostAlias, HostPathVolumeSource, Pod, PodSpec, SecurityContext, Volume,
    VolumeMount,
};
use kube::api::ObjectMeta;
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

pub(crate) fn of(setup: &Setup) -> Option<&KubeVip> {
    setup.spec.addons.kube_vip.as_ref().filter(|_| setup.is_server())
}

pub(crate) fn check(node: &LocalNode) -> Result<()> {
    let clashes = node.spec.addons.kube_vip.as_ref().is_some_and(|vip| vip.address == node.address());
    let cause = format!("{} is both this node's address and kube-vip's", node.address());
    ensure!(
        !clashes,
        Problem::new(cause, "give kube-vip an address that no machine has, outside DHCP's range")
    );
    Ok(())
}

/// The node's SANs, with the floating address also where the endpoint is a name.
pub(crate) fn sans(node: &LocalNode) -> Vec<String> {
    let mut sans = node.sans();
    sans.extend(of(node).map(|vip| vip.address.to_string()).filter(|address| !sans.contains(address)));
    sans
}

/// On a server: writes the pod into `directory`, or removes it.
pub(crate) fn step(node: &LocalNode, directory: &str, kubeconfig: &str) -> Option<Step> {
    let path = format!("{directory}/{FILE}");
    let Some(vip) = of(node) else { return node.is_server().then(|| Step::remove(path)) };
    Some(Step::private_file(path, yaml::write(&json!(pod(node, vip, kubeconfig)))))
}

fn pod(node: &LocalNode, vip: &KubeVip, kubeconfig: &str) -> Pod {
    // The kubelet would expand `$(NAME)`.
    let variable = |(name, value): (String, String)| EnvVar {
        name,
        value: Some(value.replace('$', "$$")),
        value_from: None,
    };
    let capabilities = Capabilities {
        add: Some(vec!["NET_ADMIN".into(), "NET_RAW".into()]),
        drop: Some(vec!["ALL".into()]),
    };
    let container = Container {
        name: "kube-vip".into(),
        image: Some(releases::kube_vip_image(vip)),
        image_pull_policy: Some("IfNotPresent".into()),
        args: Some(vec!["manager".into()]),
        env: Some(variables(node, vip).into_iter().map(variable).collect()),
        security_context: Some(SecurityContext { capabilities: Some(capabilities), ..Default::default() }),
        volume_mounts: Some(vec![VolumeMount {
            name: "kubeconfig".into(),
            mount_path: "/etc/kubernetes/admin.conf".into(),
            read_only: Some(true),
            ..Default::default()
        }]),
        ..Container::default()
    };
    // Without the type, a missing file would be made a directory.
    let host_path = Some(HostPathVolumeSource { path: kubeconfig.into(), type_: Some("File".into()) });
    let loopback = if node.address().is_ipv6() { "::1" } else { "127.0.0.1" };
    let spec = PodSpec {
        host_network: Some(true),
        priority_class_name: Some("system-node-critical".into()),
        // kube-vip asks `kubernetes:PORT` for its lease, which must be this server's own API.
        host_aliases: Some(vec![HostAlias {
            ip: loopback.into(),
            hostnames: Some(vec!["kubernetes".into()]),
        }]),
        containers: vec![container],
        volumes: Some(vec![Volume { name: "kubeconfig".into(), host_path, ..Volume::default() }]),
        ..PodSpec::default()
    };
    let labels = Some([("app.kubernetes.io/name".into(), "kube-vip".into())].into());
    Pod { metadata: ObjectMeta { labels, ..metadata_in(SYSTEM, "kube-vip") }, spec: Some(spec), status: None }
}

fn variables(node: &LocalNode, vip: &KubeVip) -> BTreeMap<String, String> {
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
fn router_id(node: &LocalNode) -> Ipv4Addr {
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
pub(crate) async fn await_address(node: &LocalNode, own: &Credentials, kubeconfig: &str) -> Result<()> {
    let Some(vip) = of(node) else { return Ok(()) };
    let (local, floating) = (Api::new(own)?, own.clone().aimed_at(&node.api_at(vip.address)));
    let mirror = format!("kube-vip-{}", node.name);
    poll(&format!("kube-vip to hold {}", vip.address), PATIENCE, async || {
        let pod = local.within::<Pod>(SYSTEM).get(&mirror).await?.context("its pod is not there")?;
        let is_current = pods::host_paths(pod.spec.as_ref()).next() == Some(kubeconfig);
        ensure!(is_current && pods::is_ready(&pod), "its pod has not started again");
        Api::new(&floating)?.ready().await
    })
    .await
}

/// kubeadm reports a floating address that never came up as a mere timeout.
pub(crate) fn with_hint(node: &LocalNode, error: anyhow::Error) -> anyhow::Error {
    let Some(vip) = of(node).filter(|_| error.downcast_ref::<Problem>().is_none()) else { return error };
    let fix = format!(
        "if it timed out, check that {} can be pulled and that {} is on this node's network",
        releases::kube_vip_image(vip),
        vip.address
    );
    error.context(Problem::new("cannot create the cluster behind kube-vip", fix))
}

/// A killed kube-vip leaves the address on its interface, where it would hide the next founder from this node.
pub(crate) async fn release_address(host: &Host, setup: &Setup) -> Result<()> {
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
