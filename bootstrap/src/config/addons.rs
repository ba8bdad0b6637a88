//! `cni` and `addons` in `cluster.yaml`.

use super::schema::Address;
use super::{AddressRange, PassThrough, Secret, Version};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

/// SHA-256 digests by file name, for a version whose files nodeseed does not know.
pub type Checksums = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cni {
    /// The pod network is the user's to install.
    None,
    Flannel(Flannel),
    Calico(Calico),
    Cilium(Cilium),
}

impl Cni {
    pub fn name(&self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Flannel(_) => "flannel",
            Self::Calico(_) => "calico",
            Self::Cilium(_) => "cilium",
        }
    }
}

impl JsonSchema for Cni {
    fn schema_name() -> Cow<'static, str> {
        "Cni".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "title": "Cni",
            "type": ["string", "object"],
            "pattern": "^(none|flannel|calico|cilium)$",
            "properties": {
                "flannel": generator.subschema_for::<Flannel>(),
                "calico": generator.subschema_for::<Calico>(),
                "cilium": generator.subschema_for::<Cilium>(),
            },
            "minProperties": 1,
            "maxProperties": 1,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Flannel {
    /// kubeadm only: k3s has its own.
    pub version: Option<Version>,
    pub checksums: Checksums,
    /// Default: `vxlan`.
    pub backend: Option<FlannelBackend>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FlannelBackend {
    Vxlan,
    HostGw,
    Wireguard,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Calico {
    pub version: Option<Version>,
    pub checksums: Checksums,
    /// Default: `VXLANCrossSubnet`.
    pub encapsulation: Option<Encapsulation>,
    /// The eBPF data plane, in place of kube-proxy.
    pub ebpf: bool,
    /// Of the IPv4 pool. Default: 26.
    pub block_size: Option<u8>,
    /// Default: true.
    pub nat_outgoing: Option<bool>,
    /// Laid over the `spec` of our Installation.
    pub installation: PassThrough,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Encapsulation {
    #[serde(rename = "VXLAN")]
    Vxlan,
    #[serde(rename = "VXLANCrossSubnet")]
    VxlanCrossSubnet,
    #[serde(rename = "IPIP")]
    Ipip,
    #[serde(rename = "IPIPCrossSubnet")]
    IpipCrossSubnet,
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Cilium {
    pub version: Option<Version>,
    pub checksums: Checksums,
    /// Default: true if `kubeProxy` is false.
    pub kube_proxy_replacement: Option<bool>,
    /// Default: `vxlan`.
    pub routing: Option<Routing>,
    /// With its relay and its UI.
    pub hubble: bool,
    pub load_balancer: CiliumLoadBalancer,
    /// For Services of type LoadBalancer: announced by BGP if that is given, else by ARP.
    pub addresses: Vec<AddressRange>,
    pub bgp: Option<Bgp>,
    /// Announce each node's pod network by BGP too.
    pub export_pod_cidr: bool,
    /// Laid over our values for the chart.
    pub values: PassThrough,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Routing {
    Vxlan,
    Geneve,
    Native,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CiliumLoadBalancer {
    /// Default: `random`.
    pub algorithm: Option<BalancingAlgorithm>,
    /// Default: `snat`.
    pub mode: Option<BalancingMode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BalancingAlgorithm {
    Random,
    Maglev,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BalancingMode {
    Snat,
    Dsr,
    Hybrid,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Addons {
    pub kube_vip: Option<KubeVip>,
    pub metallb: Option<Metallb>,
    /// Your own manifests and charts. Each waits for those above it.
    pub custom: Vec<Custom>,
}

impl Addons {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KubeVip {
    /// The API's floating address, and the default `endpoint`.
    #[schemars(with = "Address")]
    pub address: IpAddr,
    pub version: Option<Version>,
    /// A whole reference, in place of the official image of that version.
    pub image: Option<String>,
    /// Default: the one that holds the node's address; with BGP, `lo`.
    pub interface: Option<String>,
    /// Left out: ARP.
    pub bgp: Option<Bgp>,
    pub cloud_provider: Option<KubeVipCloudProvider>,
    /// Laid over our variables for kube-vip.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
}

/// Gives Services of type LoadBalancer their addresses, which kube-vip then announces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KubeVipCloudProvider {
    pub addresses: Vec<AddressRange>,
    pub version: Option<Version>,
    #[serde(default)]
    pub checksums: Checksums,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Metallb {
    pub version: Option<Version>,
    pub checksums: Checksums,
    /// Default: `native`.
    pub backend: Option<MetallbBackend>,
    /// The pool named `default`.
    pub addresses: Vec<AddressRange>,
    /// Further pools, by name.
    pub pools: BTreeMap<String, MetallbPool>,
    /// Where layer 2 announces. Default: everywhere.
    pub interfaces: Vec<String>,
    /// Left out: layer 2.
    pub bgp: Option<Bgp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum MetallbBackend {
    Native,
    Frr,
    FrrK8s,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MetallbPool {
    pub addresses: Vec<AddressRange>,
    /// False: only for Services that ask for this pool. Default: true.
    pub auto_assign: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bgp {
    /// The cluster's own AS number.
    pub asn: u32,
    pub peers: Vec<BgpPeer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BgpPeer {
    #[schemars(with = "Address")]
    pub address: IpAddr,
    pub asn: u32,
    pub password: Option<Secret>,
    /// The peer is more than one hop away.
    #[serde(default)]
    pub multihop: bool,
}

/// Has exactly one of `manifest`, `manifestUrl`, `chart` and `chartUrl`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Custom {
    /// Also the name of a chart's release.
    pub name: String,
    /// For objects that name none; created if it is missing. Default: `default`.
    pub namespace: Option<String>,
    /// YAML documents.
    pub manifest: Option<Secret>,
    pub manifest_url: Option<String>,
    /// A chart's directory or archive, which travels in the spec.
    #[schemars(with = "Option<String>")]
    pub chart: Option<LocalChart>,
    /// A chart's archive.
    pub chart_url: Option<String>,
    /// Of the file at the URL.
    pub sha256: Option<String>,
    #[serde(default)]
    pub values: PassThrough,
    /// YAML, laid over `values`.
    pub secret_values: Option<Secret>,
    /// Left out: its own workloads. `[]`: nothing.
    pub wait_for: Option<Vec<WaitFor>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum LocalChart {
    Path(PathBuf),
    /// Once secrets are resolved: its archive, in base64.
    Packed {
        archive: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WaitFor {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    /// Default: the add-on's.
    pub namespace: Option<String>,
    /// A condition that must be true. Default: a workload is ready; anything else exists.
    pub condition: Option<String>,
}
