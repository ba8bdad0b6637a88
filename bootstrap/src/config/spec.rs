//! `cluster.yaml`. The same types travel as JSON in sealed records, where unknown keys are ignored.

use super::schema::{Cidr, RoleName};
use super::{Addons, AddressChoice, Cni, DEFAULT_API_PORT, Endpoint, Mode, Release, Secret, Span, Taint};
use ipnet::IpNet;
pub use nodeseed_protocol::Role;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// Settings handed to k3s or kubeadm as they are.
pub type PassThrough = Map<String, Value>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", rename_all = "camelCase")]
#[schemars(rename = "Spec")]
pub struct Spec {
    pub name: String,
    /// Required in `cluster.yaml`; absent in a standalone server's inline spec.
    pub seed: Option<SeedAddress>,
    pub distribution: DistributionName,
    pub version: Release,
    /// A load balancer, floating address or DNS name in front of the servers. Default: kube-vip's address.
    pub endpoint: Option<Endpoint>,
    /// The port on which each server's API listens. Default: 6443.
    pub api_port: Option<u16>,
    #[serde(default)]
    pub tls_sans: Vec<String>,
    #[serde(default)]
    #[schemars(with = "Vec<Cidr>")]
    pub pod_cidrs: Vec<IpNet>,
    #[serde(default)]
    #[schemars(with = "Vec<Cidr>")]
    pub service_cidrs: Vec<IpNet>,
    pub datastore: Option<Datastore>,
    /// The pod network. Default: flannel.
    pub cni: Option<Cni>,
    #[serde(default, skip_serializing_if = "Addons::is_empty")]
    pub addons: Addons,
    /// Default: true, unless the pod network replaces it.
    pub kube_proxy: Option<bool>,
    pub audit: Option<Audit>,
    #[serde(default)]
    pub artifacts: Artifacts,
    #[serde(default)]
    pub registries: Registries,
    #[serde(default)]
    pub k3s: K3s,
    #[serde(default)]
    pub kubeadm: Kubeadm,
    #[serde(default)]
    pub generations: Generations,
    #[serde(default)]
    pub pools: BTreeMap<String, Pool>,
}

impl Serialize for Spec {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

/// Fills in what the add-ons imply, so that no reader of `endpoint` or `kube_proxy` need know of them.
impl<'de> Deserialize<'de> for Spec {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut spec = Self::deserialize(deserializer)?;
        if let Some(vip) = &spec.addons.kube_vip {
            let port = spec.api_port.unwrap_or(DEFAULT_API_PORT);
            spec.endpoint.get_or_insert(Endpoint { host: vip.address.to_string(), port });
        }
        let replaces_kube_proxy = match &spec.cni {
            Some(Cni::Calico(calico)) => calico.ebpf,
            Some(Cni::Cilium(cilium)) => cilium.kube_proxy_replacement == Some(true),
            _ => false,
        };
        spec.kube_proxy = spec.kube_proxy.or(replaces_kube_proxy.then_some(false));
        Ok(spec)
    }
}

impl Spec {
    pub fn uses_flannel(&self) -> bool {
        matches!(self.cni, None | Some(Cni::Flannel(_)))
    }

    /// Whether an add-on gives Services of type LoadBalancer their addresses.
    pub fn has_address_pools(&self) -> bool {
        self.addons.metallb.is_some()
            || self.addons.kube_vip.as_ref().is_some_and(|vip| vip.cloud_provider.is_some())
            || matches!(&self.cni, Some(Cni::Cilium(cilium)) if !cilium.addresses.is_empty())
    }

    /// The pools as written, or `server` and `agent` when none is.
    pub fn pools_or_default(&self) -> BTreeMap<String, Pool> {
        if self.pools.is_empty() {
            [Role::Server, Role::Agent].map(|role| (role.name().to_owned(), Pool::default())).into()
        } else {
            self.pools.clone()
        }
    }

    pub fn pool(&self, name: &str) -> Pool {
        self.pools.get(name).cloned().unwrap_or_default()
    }

    /// `None` when there is no such pool.
    pub fn role_of(&self, pool: &str) -> Option<Role> {
        self.pools_or_default().get(pool).map(|settings| settings.role.unwrap_or(default_role(pool)))
    }
}

pub(super) fn default_role(pool: &str) -> Role {
    if pool == Role::Server.name() { Role::Server } else { Role::Agent }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SeedAddress {
    pub url: String,
    /// Other replicas of the same seed, asked in turn when one fails.
    #[serde(default, rename = "fallbackUrls", skip_serializing_if = "Vec::is_empty")]
    pub fallback_urls: Vec<String>,
    /// Left out: the key derived from the root. `[]`: the system's certificate authorities.
    pub pins: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum DistributionName {
    K3s,
    Kubeadm,
}

impl DistributionName {
    /// For pods, and for services.
    pub fn default_ipv4_networks(self) -> [IpNet; 2] {
        let network = |second, prefix| IpNet::new_assert([10, second, 0, 0].into(), prefix);
        match self {
            Self::K3s => [network(42, 16), network(43, 16)],
            Self::Kubeadm => [network(244, 16), network(96, 12)],
        }
    }
}

/// A datastore outside the cluster: PostgreSQL, MySQL or etcd for k3s, etcd for kubeadm.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Datastore {
    /// A database URL, or etcd's URLs with commas between them.
    pub endpoint: Secret,
    /// PEM text, as are `cert` and `key`.
    pub ca: Option<Secret>,
    pub cert: Option<Secret>,
    pub key: Option<Secret>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Audit {
    /// An `audit.k8s.io/v1` Policy. Default: the metadata of every request.
    pub policy: Option<PassThrough>,
    /// Default: `/var/log/kubernetes/audit/audit.log`.
    pub path: Option<PathBuf>,
    pub max_age_days: Option<u32>,
    pub max_backups: Option<u32>,
    pub max_size_mb: Option<u32>,
}

/// Where programs come from when the image does not hold them. Default: their official downloads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Artifacts {
    /// A URL that serves `PROJECT/VERSION/FILE`.
    pub mirror: Option<String>,
    /// A directory on the node, laid out like a mirror. With it nothing is downloaded.
    pub directory: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Registries {
    /// Mirrors by the registry that they stand in for.
    pub mirrors: BTreeMap<String, RegistryMirror>,
    /// Credentials and TLS by host.
    pub configs: BTreeMap<String, RegistryAccess>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RegistryMirror {
    pub endpoints: Vec<String>,
    /// k3s only: image names, as patterns, and their replacements.
    pub rewrite: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RegistryAccess {
    pub username: Option<Secret>,
    pub password: Option<Secret>,
    /// A path on the node, as are `certFile` and `keyFile`.
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub insecure_skip_verify: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct K3s {
    /// Laid over ours in `config.yaml`. At the top level, agents get only the keys that they accept.
    pub config: PassThrough,
    /// Default: 0600.
    pub config_mode: Option<Mode>,
    /// Default: derived from the root key, as is `agentToken`. Neither leaves the servers.
    pub token: Option<Secret>,
    pub agent_token: Option<Secret>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Kubeadm {
    /// Laid over our ClusterConfiguration; the next four likewise over their kinds.
    pub cluster: PassThrough,
    pub init: PassThrough,
    pub join: PassThrough,
    pub kubelet: PassThrough,
    pub proxy: PassThrough,
    /// Default: containerd's.
    pub cri_socket: Option<String>,
    pub image_repository: Option<String>,
    pub ignore_preflight_errors: Vec<String>,
    /// Create a `kube` system user that owns Kubernetes' directories.
    pub kube_user: Option<bool>,
}

/// Raising a number replaces that role's key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Generations {
    pub server: u32,
    pub agent: u32,
}

/// Nodes that share a role and settings. A node document's `node` has the same keys but the first two.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Pool {
    /// Default: `server` for the pool named so, otherwise `agent`.
    #[schemars(with = "Option<RoleName>")]
    pub role: Option<Role>,
    /// What `up` waits for; never a limit.
    pub count: Option<u32>,
    /// May hold `{hostname}`, `{id}`, `{ip}` and `{mac}`, and on a cloud `{instanceId}`, `{instanceType}`,
    /// `{zone}` and `{region}`. Default: `{hostname}`.
    pub name: Option<String>,
    /// Default: the default route's.
    pub address: Option<AddressChoice>,
    /// May hold the same placeholders as `name`, and `{providerId}`, the cloud's own.
    pub provider_id: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// Left out: the distribution's default. `[]`: none at all.
    pub taints: Option<Vec<Taint>>,
    pub kubeconfig: UserKubeconfigs,
    /// What the command is called in users' profiles. Default: `kubectl`.
    pub kubectl: Option<String>,
    /// Variables for the Kubernetes services, hooks and downloads; proxies go here.
    pub env: BTreeMap<String, Secret>,
    pub files: Vec<UserFile>,
    pub hooks: Hooks,
    pub host: HostSettings,
    /// How long a Node may be silent before it is deleted. Default: never.
    pub remove_after: Option<Span>,
    /// How long a server must be silent before a replacement takes its place in etcd. Default: 5m.
    pub replace_after: Option<Span>,
    /// When a node leaves the cluster by itself. A reboot never counts.
    pub leave_on: Option<Vec<LeaveOn>>,
    /// How long disruption budgets may hold up a drain. Default: 5m.
    pub drain_deadline: Option<Span>,
    /// How many agents change at once. Default: a tenth of the pool, and at least one.
    pub batch: Option<u32>,
    /// Where a server answers `GET /readyz`.
    pub ready_port: Option<u16>,
    pub k3s: K3s,
    pub kubeadm: Kubeadm,
}

impl Pool {
    pub fn drain_deadline(&self) -> Span {
        self.drain_deadline.unwrap_or(Span::Seconds(300))
    }

    pub fn leaves_on(&self, event: LeaveOn) -> bool {
        self.leave_on.as_ref().is_some_and(|events| events.contains(&event))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum LeaveOn {
    Notice,
    PowerOff,
}

/// Admin kubeconfigs for users of a server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct UserKubeconfigs {
    pub users: Vec<String>,
    /// Default: the cluster's name.
    pub context: Option<String>,
    /// Set `KUBECONFIG` in each user's shell profile.
    pub export: Option<bool>,
    /// Load kubectl's completion there.
    pub completion: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UserFile {
    pub path: PathBuf,
    pub content: Secret,
    /// Default: 0600.
    pub mode: Option<Mode>,
    /// Default: root.
    pub owner: Option<String>,
}

/// Shell commands. Each must bear being run again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Hooks {
    /// Before the node founds or joins.
    pub pre_join: Vec<String>,
    pub joined: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HostSettings {
    /// Kernel modules and sysctls beyond those that Kubernetes needs.
    pub modules: Vec<String>,
    pub sysctls: BTreeMap<String, String>,
    /// Default: `disable`.
    pub swap: Option<Swap>,
    /// What to do about an active ufw or firewalld. Default: `open`.
    pub firewall: Option<Firewall>,
    /// May nodeseed reboot the machine when a remedy needs it? Default: false.
    pub allow_reboot: Option<bool>,
    /// Checks of `node doctor`, by name, that must not stop the node.
    pub ignore_checks: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Swap {
    Disable,
    /// Leave it on, and tell the kubelet to bear it.
    Keep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Firewall {
    Open,
    Disable,
    Ignore,
}
