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

/// Uses the interface of each node's address.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Flannel {
    /// kubeadm only: k3s has its own. See docs/addons.md#versions-and-sources. Default: built in.
    pub version: Option<Version>,
    /// SHA-256 by file name, for a `version` whose files nodeseed does not know.
    pub checksums: Checksums,
    /// How packets pass between nodes. Default: `vxlan`.
    pub backend: Option<FlannelBackend>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FlannelBackend {
    Vxlan,
    HostGw,
    Wireguard,
}

/// Installed by its operator.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Calico {
    /// Calico's release. See docs/addons.md#versions-and-sources. Default: built in.
    pub version: Option<Version>,
    /// SHA-256 by file name, for a `version` whose files nodeseed does not know.
    pub checksums: Checksums,
    /// `IPIP`, `IPIPCrossSubnet` and `None` turn on BGP between the nodes. IPIP cannot carry IPv6. Default:
    /// `VXLANCrossSubnet`.
    pub encapsulation: Option<Encapsulation>,
    /// The eBPF data plane, which turns kube-proxy off. Needs `endpoint` or kube-vip; an `endpoint` that is a
    /// name must resolve without the cluster's DNS, so prefer an address. Default: false.
    pub ebpf: bool,
    /// The prefix length of a node's blocks in the IPv4 pool. The pools are `podCidrs`. Default: 26.
    pub block_size: Option<u8>,
    /// Masquerade what leaves the pools. Default: true.
    pub nat_outgoing: Option<bool>,
    /// Laid over the `spec` of the operator's Installation: `{registry: registry.example.net}`.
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

/// Installed from its chart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Cilium {
    /// Cilium's release. See docs/addons.md#versions-and-sources. Default: built in.
    pub version: Option<Version>,
    /// SHA-256 by file name, for a `version` whose files nodeseed does not know.
    pub checksums: Checksums,
    /// True turns kube-proxy off, unless `kubeProxy: true` is written. Default: true if `kubeProxy` is false.
    pub kube_proxy_replacement: Option<bool>,
    /// How packets pass between nodes. Default: `vxlan`.
    pub routing: Option<Routing>,
    /// Install Hubble, with its relay and UI, which are not waited for. Default: false.
    pub hubble: bool,
    /// How Services' traffic is spread.
    pub load_balancer: CiliumLoadBalancer,
    /// Ranges for Services of type LoadBalancer, from v1.18. Announced by BGP if that is given, and else by
    /// ARP, which needs `kubeProxyReplacement`. See docs/addons.md#addresses-and-bgp.
    pub addresses: Vec<AddressRange>,
    /// The routers that learn `addresses`. A Service labelled `nodeseed/unannounced` is left out.
    pub bgp: Option<Bgp>,
    /// Announce each node's pod network by BGP too. Default: false.
    pub export_pod_cidr: bool,
    /// Laid over our values for the chart: `{devices: eth1, bpf: {masquerade: true}}`.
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
    /// `maglev` needs `kubeProxyReplacement`. Default: `random`.
    pub algorithm: Option<BalancingAlgorithm>,
    /// `dsr` and `hybrid` need `kubeProxyReplacement`, and do not work over VXLAN. Default: `snat`.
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
    /// A floating address for the API. See docs/addons.md#kube-vip.
    pub kube_vip: Option<KubeVip>,
    /// Addresses for Services of type LoadBalancer. See docs/addons.md#metallb.
    pub metallb: Option<Metallb>,
    /// Your own manifests and charts. Each has exactly one of `manifest`, `manifestUrl`, `chart` and
    /// `chartUrl`, and waits for those above it. See docs/addons.md#your-own-manifests-and-charts.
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
    /// The floating address: the default `endpoint`, and always among the API's names. No machine or DHCP
    /// range may have it.
    #[schemars(with = "Address")]
    pub address: IpAddr,
    /// kube-vip's release. See docs/addons.md#versions-and-sources. Default: built in.
    pub version: Option<Version>,
    /// A whole reference. Default: `ghcr.io/kube-vip/kube-vip:VERSION`.
    pub image: Option<String>,
    /// Where the address is held. A node's own address is the one whose network holds the endpoint, unless
    /// its pool's `address` says otherwise. Default: that of each server's address; with BGP, `lo`.
    pub interface: Option<String>,
    /// Announce by BGP, which only the lease's holder does. Passwords cannot hold `:` or `,`, and show in the
    /// pod to whoever may read it. Default: ARP.
    pub bgp: Option<Bgp>,
    /// Installs kube-vip's cloud provider, which gives Services of type LoadBalancer their addresses.
    pub cloud_provider: Option<KubeVipCloudProvider>,
    /// Laid over our variables for kube-vip: `{vip_leaseduration: 5}`.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
}

/// Gives Services of type LoadBalancer their addresses, which kube-vip then announces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KubeVipCloudProvider {
    /// The Services' ranges. See docs/addons.md#addresses-and-bgp.
    pub addresses: Vec<AddressRange>,
    /// The provider's release. See docs/addons.md#versions-and-sources. Default: built in.
    pub version: Option<Version>,
    /// SHA-256 by file name, for a `version` whose files nodeseed does not know.
    #[serde(default)]
    pub checksums: Checksums,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Metallb {
    /// MetalLB's release. See docs/addons.md#versions-and-sources. Default: built in.
    pub version: Option<Version>,
    /// SHA-256 by file name, for a `version` whose files nodeseed does not know.
    pub checksums: Checksums,
    /// `native` cannot announce IPv6 by BGP. Default: `native`.
    pub backend: Option<MetallbBackend>,
    /// The pool named `default`. See docs/addons.md#addresses-and-bgp.
    pub addresses: Vec<AddressRange>,
    /// Further pools, by name.
    pub pools: BTreeMap<String, MetallbPool>,
    /// Where layer 2 announces. Default: all.
    pub interfaces: Vec<String>,
    /// Announce by BGP. Default: layer 2.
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
    /// The pool's ranges.
    pub addresses: Vec<AddressRange>,
    /// False: only for Services that ask for this pool. Default: true.
    pub auto_assign: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bgp {
    /// The cluster's own AS number.
    pub asn: u32,
    /// The routers.
    pub peers: Vec<BgpPeer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BgpPeer {
    /// The router's address.
    #[schemars(with = "Address")]
    pub address: IpAddr,
    /// Its AS number.
    pub asn: u32,
    /// The session's password.
    pub password: Option<Secret>,
    /// It is more than one hop away. Default: false.
    #[serde(default)]
    pub multihop: bool,
}

/// Has exactly one of `manifest`, `manifestUrl`, `chart` and `chartUrl`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Custom {
    /// A DNS label, and the name of a chart's release.
    pub name: String,
    /// For objects that name none; created if it is missing. Default: `default`.
    pub namespace: Option<String>,
    /// YAML documents, as text or by reference.
    pub manifest: Option<Secret>,
    /// The URL of a manifest. Needs `sha256`.
    pub manifest_url: Option<String>,
    /// A chart's directory or `.tgz`, from the cluster directory; in a node document, an absolute path on the
    /// node. Files that begin with `.` are left out, and dependencies must be in its `charts/`.
    #[schemars(with = "Option<String>")]
    pub chart: Option<LocalChart>,
    /// The URL of a chart's archive. Needs `sha256`. Repositories' indexes and OCI registries are not read:
    /// `helm pull` the chart.
    pub chart_url: Option<String>,
    /// The checksum of the file at the URL.
    pub sha256: Option<String>,
    /// The chart's values.
    #[serde(default)]
    pub values: PassThrough,
    /// YAML text, laid over `values`.
    pub secret_values: Option<Secret>,
    /// What must be ready before the next add-on begins. `[]` means nothing. Default: its Deployments,
    /// DaemonSets, StatefulSets, Jobs and CRDs.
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
    /// The object's, such as `apps/v1`.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// Its namespace. Default: the add-on's.
    pub namespace: Option<String>,
    /// A condition that must be true. Default: a workload is ready; anything else exists.
    pub condition: Option<String>,
}
