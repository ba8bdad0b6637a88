//! `cluster.yaml`. The same types travel as JSON in sealed records, where unknown keys are ignored.

use super::Reboot;
use super::mistake::Collector;
use super::pass_through::take_ours;
use super::schema::{Cidr, RoleName};
use super::{
    Addons, AddressChoice, Backup, Cni, DEFAULT_API_PORT, Endpoint, Mode, Release, Secret, Span, Taint,
};
use super::{Admit, ListedMachine};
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
    /// A DNS label. Up to 46 characters for kubeadm with no `endpoint`.
    pub name: String,
    /// Where nodes find the seed. Required in `cluster.yaml`; absent in a standalone server's inline spec.
    pub seed: Option<SeedAddress>,
    /// Which Kubernetes is installed.
    pub distribution: DistributionName,
    /// k3s: `v1.34.3+k3s1`, or a channel: `stable`, `latest`, `v1.34`. kubeadm: `v1.34.3`, from v1.15.0.
    pub version: Release,
    /// `HOST[:PORT]` of a load balancer, floating address or DNS name in front of the servers. The port
    /// defaults to 6443. Default: kube-vip's address, or none.
    pub endpoint: Option<Endpoint>,
    /// The port on which each server's API listens. Default: 6443.
    pub api_port: Option<u16>,
    /// More names and addresses for the API's certificate.
    #[serde(default)]
    pub tls_sans: Vec<String>,
    /// The pods' networks, at most one of each family. Left out, it follows the families of `serviceCidrs`.
    /// Default: 10.42.0.0/16 on k3s, 10.244.0.0/16 on kubeadm.
    #[serde(default)]
    #[schemars(with = "Vec<Cidr>")]
    pub pod_cidrs: Vec<IpNet>,
    /// The Services' networks: the same families in the same order as `podCidrs`, and no overlap. Left out,
    /// it follows those families. Default: 10.43.0.0/16 on k3s, 10.96.0.0/12 on kubeadm.
    #[serde(default)]
    #[schemars(with = "Vec<Cidr>")]
    pub service_cidrs: Vec<IpNet>,
    /// A datastore outside the cluster. Default: embedded.
    pub datastore: Option<Datastore>,
    /// Backups of the datastore, the keys and the spec, or `off`. See docs/backups.md. Default: each hour, to the
    /// servers and the seed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<Backup>,
    /// The pod network: `flannel`, `calico` or `cilium`, alone or as the key of its settings. `none` leaves
    /// it to you. See docs/addons.md#pod-networks. Default: `flannel`.
    pub cni: Option<Cni>,
    /// A floating address, addresses for load balancers, and your own manifests and charts. See
    /// docs/addons.md.
    #[serde(default, skip_serializing_if = "Addons::is_empty")]
    pub addons: Addons,
    /// Whether kube-proxy runs. Default: true, unless the pod network replaces it.
    pub kube_proxy: Option<bool>,
    /// The API's audit log. `audit: {}` turns it on. Default: off.
    pub audit: Option<Audit>,
    /// Lets people log in with an OpenID Connect provider's tokens. See docs/configuration.md#oidc.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oidc: Option<Oidc>,
    /// Where programs come from when the image does not hold them. Default: their official downloads.
    #[serde(default)]
    pub artifacts: Artifacts,
    /// Mirrors and credentials for container images.
    #[serde(default)]
    pub registries: Registries,
    /// Only with `distribution: k3s`.
    #[serde(default)]
    pub k3s: K3s,
    /// Only with `distribution: kubeadm`.
    #[serde(default)]
    pub kubeadm: Kubeadm,
    /// Each number gives that role another key.
    #[serde(default)]
    pub generations: Generations,
    /// Nodes that share a role and settings, by name: a DNS label other than `seed`. At least one pool holds
    /// servers. Default: `server` and `agent`.
    #[serde(default)]
    pub pools: BTreeMap<String, Pool>,
    /// Machines that are known by a MAC address or a serial number. See docs/admission.md#a-rack.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub machines: Vec<ListedMachine>,
    /// The keys whose values came by reference, once those are resolved. No document may set it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub fetched: Option<std::collections::BTreeSet<String>>,
}

impl Serialize for Spec {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

/// Fills in what the add-ons and pass-throughs imply, so that no reader of `endpoint` need know of them.
impl<'de> Deserialize<'de> for Spec {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut value = Value::deserialize(deserializer)?;
        take_ours(&mut Collector::new(""), "", &mut value, None);
        let mut spec = Self::deserialize(value).map_err(serde::de::Error::custom)?;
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
    pub fn has_embedded_etcd(&self) -> bool {
        self.datastore.is_none()
    }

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
        let is_default =
            self.pools.is_empty() && [Role::Server, Role::Agent].iter().any(|role| role.name() == pool);
        let given = self.pools.get(pool).map(|settings| settings.role).or(is_default.then_some(None))?;
        Some(given.unwrap_or(default_role(pool)))
    }
}

pub(crate) fn default_role(pool: &str) -> Role {
    if pool == Role::Server.name() { Role::Server } else { Role::Agent }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SeedAddress {
    /// The seed's https URL.
    pub url: String,
    /// The URLs of its other replicas, asked in turn when one fails. See docs/seed.md#replicas.
    #[serde(default, rename = "fallbackUrls", skip_serializing_if = "Vec::is_empty")]
    pub fallback_urls: Vec<String>,
    /// `sha256:` hashes of the seed's public key. `[]` trusts the system's authorities instead. Default: the
    /// key derived from the root.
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
    /// etcd's URLs with commas between them; for k3s also `postgres://` or `mysql://`.
    pub endpoint: Secret,
    /// The authority of its certificate, as PEM text.
    pub ca: Option<Secret>,
    /// The client's certificate, as PEM text.
    pub cert: Option<Secret>,
    /// The client's key, as PEM text.
    pub key: Option<Secret>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Audit {
    /// An `audit.k8s.io/v1` Policy. Default: the metadata of every request.
    pub policy: Option<PassThrough>,
    /// The log's file on each server. Default: `/var/log/kubernetes/audit/audit.log`.
    pub path: Option<PathBuf>,
    /// How many days a rotated file is kept. Default: 30.
    pub max_age_days: Option<u32>,
    /// How many rotated files are kept. Default: 10.
    pub max_backups: Option<u32>,
    /// The size, in megabytes, at which the file is rotated. Default: 100.
    pub max_size_mb: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Oidc {
    /// The provider's https URL, exactly as its tokens name their issuer.
    pub issuer_url: String,
    /// The audience that tokens must name.
    pub client_id: String,
    /// The authority of the provider's certificate, as PEM text. Default: the system's.
    pub ca: Option<Secret>,
    /// The claim that holds the user's name. Default: `sub`.
    pub username_claim: Option<String>,
    /// Put before each user's name, or `-` for nothing. Default: `oidc:`.
    pub username_prefix: Option<String>,
    /// The claim that holds the user's groups. Default: none.
    pub groups_claim: Option<String>,
    /// Put before each group's name, so that the provider cannot name `system:masters`. Default: `oidc:`.
    pub groups_prefix: Option<String>,
    /// Claims that tokens must have, with their values. Before Kubernetes 1.31, kubeadm takes only one.
    #[serde(default)]
    pub required_claims: BTreeMap<String, String>,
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
    /// The mirrors' URLs.
    pub endpoints: Vec<String>,
    /// k3s only: image names, as patterns, and their replacements.
    pub rewrite: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RegistryAccess {
    /// The name to log in with.
    pub username: Option<Secret>,
    /// The password of `username`.
    pub password: Option<Secret>,
    /// The authority of the registry's certificate: a path on the node.
    pub ca_file: Option<PathBuf>,
    /// The client's certificate: a path on the node.
    pub cert_file: Option<PathBuf>,
    /// The client's key: a path on the node.
    pub key_file: Option<PathBuf>,
    /// Accept any certificate. Default: false.
    pub insecure_skip_verify: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct K3s {
    /// Laid over ours in `config.yaml`. From the top level, agents get only the keys that they accept. See
    /// docs/k3s.md#configuration.
    pub config: PassThrough,
    /// The mode of `config.yaml`. Default: 0600.
    pub config_mode: Option<Mode>,
    /// The servers' token, at the top level only. A plain password: no `K10` prefix, and not shaped like a
    /// bootstrap token. Default: derived from the root key.
    pub token: Option<Secret>,
    /// The agents' token, under the same rules as `token`. Neither leaves the servers. Default: derived
    /// from the root key.
    pub agent_token: Option<Secret>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Kubeadm {
    /// Laid over our ClusterConfiguration. See docs/kubeadm.md#configuration.
    pub cluster: PassThrough,
    /// Laid over our InitConfiguration.
    pub init: PassThrough,
    /// Laid over our JoinConfiguration.
    pub join: PassThrough,
    /// Laid over our KubeletConfiguration.
    pub kubelet: PassThrough,
    /// Laid over our KubeProxyConfiguration.
    pub proxy: PassThrough,
    /// The container runtime's socket. Default: containerd's.
    pub cri_socket: Option<String>,
    /// Where the control plane's images come from. Default: `registry.k8s.io`.
    pub image_repository: Option<String>,
    /// kubeadm's checks that must not stop it.
    pub ignore_preflight_errors: Vec<String>,
    /// Create a `kube` system user that owns Kubernetes' directories. Default: false.
    pub kube_user: Option<bool>,
}

pub const CONTAINERD_SOCKET: &str = "unix:///run/containerd/containerd.sock";

pub fn is_containerd_socket(socket: &str) -> bool {
    socket.replace("/var/run/", "/run/").ends_with(CONTAINERD_SOCKET.trim_start_matches("unix://"))
}

/// Raising a number replaces that role's key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Generations {
    /// Fixed at founding. Default: 0.
    pub server: u32,
    /// `nodeseed rotate` raises it. See docs/day-two.md#rotating-the-agents-key. Default: 0.
    pub agent: u32,
}

/// Nodes that share a role and settings. A node document's `node` has most of the same keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Pool {
    /// Control plane or worker. Default: `server` in the pool named so, otherwise `agent`.
    #[schemars(with = "Option<RoleName>")]
    pub role: Option<Role>,
    /// How many nodes `up` waits for; never a limit.
    pub count: Option<u32>,
    /// Keeps the key out of the pool's user-data: `approve`, `tpm` or `{aws: …}` says how a machine gets it. See
    /// docs/admission.md. Default: the user-data holds the key, unless it is a server's and is served for PXE.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admit: Option<Admit>,
    /// Where each machine fetches its key, such as `{exec: …}`, for `render` to write in the key's place. See
    /// docs/admission.md#keys-from-a-secret-store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Secret>,
    /// The disk, under `/dev`, to which machines that boot by PXE install the image. See docs/admission.md#installing-to-a-disk.
    /// Default: they run from memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<PathBuf>,
    /// The node's name; quote it. May hold `{hostname}`, `{id}`, `{ip}` and `{mac}`, and on a cloud
    /// `{instanceId}`, `{instanceType}`, `{zone}` and `{region}`. See docs/user-data.md#clouds. Default:
    /// `{hostname}`.
    pub name: Option<String>,
    /// The node's address, or a CIDR or an interface that has it. See docs/hosts.md#the-nodes-address.
    /// Default: the default route's.
    pub address: Option<AddressChoice>,
    /// The Node's `providerID`. May hold the same placeholders as `name`, and `{providerId}`, the cloud's
    /// own.
    pub provider_id: Option<String>,
    /// The Node's labels. None may be under `nodeseed/`, and agents may not have the `control-plane`, `etcd`
    /// or `master` role.
    pub labels: BTreeMap<String, String>,
    /// Each is `key=value:Effect` or `key:Effect`. `[]` means none; `taints:` with no value is refused.
    /// Default: the distribution's.
    pub taints: Option<Vec<Taint>>,
    /// Admin kubeconfigs for the users of a server.
    pub kubeconfig: UserKubeconfigs,
    /// What the command is called in the profiles of `kubeconfig.users`. Default: `kubectl`.
    pub kubectl: Option<String>,
    /// Variables, each on one line, for the Kubernetes services, hooks and downloads. Proxies go here.
    pub env: BTreeMap<String, Secret>,
    /// Files to write on the node.
    pub files: Vec<UserFile>,
    /// Shell commands, run as root. Each must bear being run again, and is retried until it succeeds. They
    /// get `NODESEED_CLUSTER`, `_NAME`, `_ADDRESS`, `_ROLE` and `_POOL`.
    pub hooks: Hooks,
    /// How the machine is prepared. See docs/hosts.md.
    pub host: HostSettings,
    /// How long after Kubernetes has missed a Node it is deleted; at least `10s`. Not for servers that hold
    /// an etcd member. Default: `never`.
    pub remove_after: Option<Span>,
    /// Servers: how long one must be silent before a waiting replacement takes its place in etcd; at least
    /// `10s`. Default: `5m`.
    pub replace_after: Option<Span>,
    /// When a node leaves the cluster by itself. A reboot never counts. See docs/day-two.md#leaving.
    pub leave_on: Option<Vec<LeaveOn>>,
    /// How long a drain may take. Then a node that leaves on a notice or a power-off goes regardless; `remove`,
    /// `node leave` and an upgrade stop, and name the disruption budget that holds. Default: `5m`.
    pub drain_deadline: Option<Span>,
    /// Agents: how many change at once. Default: a tenth of the pool, and at least one.
    pub batch: Option<u32>,
    /// Reboots in turns and with no command, for patches. See docs/operating.md#unattended-patching. Default: never.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reboot: Option<Reboot>,
    /// Servers: the port that answers `GET /readyz`. See docs/day-two.md#readyz.
    pub ready_port: Option<u16>,
    /// Laid over containerd's configuration, with the keys of its `config.toml`. See docs/containerd.md.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub containerd: PassThrough,
    /// Laid over the cluster's.
    pub k3s: K3s,
    /// Laid over the cluster's.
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
    /// Who gets one. Servers only.
    pub users: Vec<String>,
    /// The context's name. Default: the cluster's name.
    pub context: Option<String>,
    /// Set `KUBECONFIG` in each user's shell profile. Default: false; true on k3s, whose kubectl otherwise
    /// ignores `~/.kube/config`.
    pub export: Option<bool>,
    /// Load kubectl's completion in each user's shell profile. Default: false.
    pub completion: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UserFile {
    /// An absolute path.
    pub path: PathBuf,
    /// The file's text.
    pub content: Secret,
    /// In octal. Default: 0600.
    pub mode: Option<Mode>,
    /// A user. Default: `root`.
    pub owner: Option<String>,
}

/// Shell commands. Each must bear being run again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Hooks {
    /// At every boot, before anything is installed or started: the place to mount disks. See docs/disks.md.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub boot: Vec<String>,
    /// After the install, before the node creates or joins the cluster.
    pub pre_join: Vec<String>,
    /// After the join.
    pub joined: Vec<String>,
    /// Before a reboot by nodeseed, once the node is drained. If one fails, the reboots halt.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pre_reboot: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HostSettings {
    /// Kernel modules beyond those that Kubernetes needs.
    pub modules: Vec<String>,
    /// Sysctls beyond those that Kubernetes needs.
    pub sysctls: BTreeMap<String, String>,
    /// Mount points without which nothing is installed or started, at the first boot or any later one. See
    /// docs/disks.md.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub require_mounts: Vec<PathBuf>,
    /// `keep` leaves it on, and tells the kubelet to bear it. Default: `disable`.
    pub swap: Option<Swap>,
    /// What to do about an active ufw or firewalld. Default: `open`.
    pub firewall: Option<Firewall>,
    /// Further networks that hold only this cluster's nodes, and that a firewall lets reach its ports.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<Cidr>")]
    pub node_networks: Vec<IpNet>,
    /// Sources of a server's user-data that its pods may reach all the same. Whoever reads that is cluster-admin.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pods_may_reach: Vec<UserDataSource>,
    /// May nodeseed reboot the machine when a remedy needs it? Default: false.
    pub allow_reboot: Option<bool>,
    /// Checks of `node doctor` that must not stop the node: `clock`, `hostname`, `programs`, `storage`,
    /// `selinux`, `modules`, `sysctls`, `swap`, `resolver`, `firewall`, `cgroups`.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum UserDataSource {
    Metadata,
    BootUrl,
}
