//! Kubernetes by kubeadm.

mod address;
mod checking;
mod client_certificate;
mod config;
mod containerd;
mod data;
mod datastore;
mod encryption;
mod etcd;
mod etcd_release;
mod install;
mod installing;
mod key_rotation;
mod key_types;
mod launch;
mod messages;
mod programs;
mod registries;
mod resolver;
mod restore;
mod steps;
pub(super) mod supplies;
mod survey;
#[cfg(test)]
mod tests;
mod ticket;
mod update;

use super::traits::{
    Data, Etcd, Install, Membership, Recovery, Service, Settings, Teardown, Tickets, Upkeep,
};
use super::{
    DataLayout, Distribution, FixedSetting, Installed, LocalNode, Setup, Source, Survey, TokenLogin,
    kube_vip, networks,
};
use crate::datastore::Target;
use crate::host::LogSource;
use crate::host::{Host, Needs};
use crate::kube::{Api, Credentials, nodes, tokens};
use crate::net;
use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use data::etcd_data;
use etcd::EtcdClient;
use ipnet::IpNet;
use nodeseed_core::model::backup::{DatastoreKind, Keys};
use nodeseed_core::model::etcd::EtcdMember;
use nodeseed_core::model::node_labels;
use nodeseed_core::model::records::{Storage, Ticket};
use nodeseed_core::model::requests::Unit;
use nodeseed_core::model::step::Step;
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::datastore::{Founder, Verdict};
use nodeseed_core::rules::round::NodeVersion;
use nodeseed_core::secret::PLACEHOLDER;
use nodeseed_core::spec::{self, Datastore, Endpoint, Join, Release, Role, Spec, Taint, Version};
use nodeseed_protocol::RootKey;
use serde_json::{Value, json};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use ticket::{Discovery, JoinCredentials};

const KUBELET: &str = "kubelet";
const PKI: &str = "/etc/kubernetes/pki";
const EXTERNAL_ETCD: &str = "/etc/kubernetes/pki/external-etcd";
const CONFIG: &str = "/etc/kubernetes/kubeadm.yaml";
const PATCHES: &str = "/etc/kubernetes/nodeseed-patches";
const DISCOVERY_CONF: &str = "/etc/kubernetes/discovery.conf";
const ADMIN_CONF: &str = "/etc/kubernetes/admin.conf";
const KUBELET_CONF: &str = "/etc/kubernetes/kubelet.conf";
const BOOTSTRAP_CONF: &str = "/etc/kubernetes/bootstrap-kubelet.conf";
const SUPER_ADMIN_CONF: &str = "/etc/kubernetes/super-admin.conf";
const MANIFESTS: &str = "/etc/kubernetes/manifests";
const ETCD_MANIFEST: &str = "/etc/kubernetes/manifests/etcd.yaml";
const API_MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Kubeadm;

fn settings(setup: &Setup) -> spec::Kubeadm {
    setup.spec.kubeadm.overlaid(&setup.pool.kubeadm)
}

fn endpoint(node: &LocalNode) -> Endpoint {
    node.spec
        .endpoint
        .clone()
        .unwrap_or_else(|| Endpoint { host: node.endpoint_name(), port: node.api_port() })
}

/// kubeadm's key, our file name and the PEM text.
fn external_etcd_files(datastore: &Datastore) -> impl Iterator<Item = (&'static str, &'static str, &str)> {
    let files = [
        ("caFile", "ca.crt", &datastore.ca),
        ("certFile", "client.crt", &datastore.cert),
        ("keyFile", "client.key", &datastore.key),
    ];
    files.into_iter().filter_map(|(key, file, text)| Some((key, file, text.as_ref()?.expose())))
}

fn etcd_client(host: &Host, node: &LocalNode, ticket: Option<&Ticket>) -> Result<(EtcdClient, Vec<IpAddr>)> {
    let Some(ticket) = ticket else { return Ok((EtcdClient::of_this_server(host)?, vec![node.address()])) };
    let etcd = JoinCredentials::of(ticket)?.etcd.context("the ticket holds no credentials for etcd")?;
    Ok((etcd, steps::others(node, &ticket.servers)))
}

impl Distribution for Kubeadm {}

impl Settings for Kubeadm {
    fn name(&self) -> &'static str {
        "kubeadm"
    }

    fn derive_secrets(&self, _: &mut Spec, _: &RootKey) {}

    fn keep_agents_part(&self, spec: &mut Spec) {
        spec.k3s = spec::K3s::default();
        spec.oidc = None;
        spec.kubeadm.cluster.clear();
        spec.kubeadm.init.clear();
        spec.kubeadm.proxy.clear();
        spec.kubeadm.join.remove("controlPlane");
    }

    fn networks(&self, node: &LocalNode) -> (Vec<IpNet>, Vec<IpNet>) {
        networks::in_force(node, ["fd00:10:244::/56", "fd00:10:96::/112"])
    }

    fn default_taints(&self, role: Role) -> Vec<Taint> {
        let taint =
            Taint { key: node_labels::SERVER_LABEL.into(), value: String::new(), effect: "NoSchedule" };
        if role == Role::Server { vec![taint] } else { Vec::new() }
    }

    fn api_from_any_node(&self, node: &LocalNode) -> Endpoint {
        endpoint(node)
    }

    fn cluster_domain(&self, setup: &Setup) -> Option<String> {
        json!(settings(setup).cluster)["networking"]["dnsDomain"].as_str().map(String::from)
    }

    fn proxy_mode(&self, setup: &Setup) -> Option<String> {
        settings(setup).proxy.get("mode")?.as_str().map(String::from)
    }

    fn passed_api_names(&self, node: &LocalNode) -> Vec<String> {
        serde_json::from_value(config::certificate_names(node)).unwrap_or_default()
    }

    fn pod_resolver(&self, node: &LocalNode) -> Option<PathBuf> {
        resolver::in_force(node)
    }

    fn merges_file(&self, setup: &Setup, path: &Path) -> bool {
        path == Path::new(containerd::CONFIG) && install::uses_containerd(setup)
    }
}

impl Data for Kubeadm {
    fn storage(&self, spec: &Spec) -> Storage {
        if spec.datastore.is_some() { Storage::Pinned } else { Storage::Embedded }
    }

    fn state_paths(&self, setup: &Setup) -> Vec<PathBuf> {
        let files =
            [KUBELET_CONF, BOOTSTRAP_CONF, ADMIN_CONF, ETCD_MANIFEST, API_MANIFEST].map(PathBuf::from);
        files.into_iter().chain(data::has_etcd(setup).then(|| etcd_data(setup).join("member"))).collect()
    }

    fn data_layout(&self, setup: &Setup) -> DataLayout {
        data::layout(setup)
    }

    fn custom_encryption(&self, setup: &Setup) -> Option<bool> {
        encryption::is_custom(setup).then_some(true)
    }

    fn external_datastore(&self, host: &Host, node: &LocalNode) -> Result<Option<Target>> {
        datastore::target(host, node)
    }

    fn founder(&self, host: &Host, _: &LocalNode) -> Result<Founder<'static>> {
        Ok(datastore::founder(host))
    }
}

#[async_trait(?Send)]
impl Install for Kubeadm {
    fn needs(&self, node: &LocalNode, needs: &mut Needs) {
        needs.tcp_ports.extend([10250, 10256]);
        needs.state_dirs.extend(["/etc/kubernetes".into(), etcd_data(node)]);
        if node.is_server() {
            needs.tcp_ports.extend([node.api_port(), 2379, 2380]);
        }
        needs.programs.extend(["mount", "losetup"].map(String::from));
        needs.programs.extend((node.version.minor < 32).then(|| "conntrack".into()));
        needs.programs.extend((node.version.minor < 33).then(|| "iptables".into()));
        needs.needs_cgroup_v2 =
            node.version.minor >= 35 && settings(node).kubelet.get("failCgroupV1") != Some(&json!(false));
    }

    fn install_steps(&self, node: &LocalNode, installed: &Installed) -> Result<Vec<Step>> {
        kube_vip::check(node)?;
        install::steps(node, installed)
    }

    async fn installed(&self, host: &Host, _: &Setup) -> Result<Installed> {
        install::inspect(host).await
    }

    async fn check_settings(&self, host: &Host, node: &LocalNode) -> Result<()> {
        checking::check(host, node).await
    }

    async fn choose_version(&self, _: &Host, setup: &Setup, installed: &Installed) -> Result<Version> {
        let Release::Exact(wanted) = setup.spec.version else {
            bail!("kubeadm has no channels: name a full version")
        };
        match installed.version.filter(|present| present.minor > wanted.minor) {
            Some(present) => Err(Problem::new(
                format!("this image has kubeadm {present}, which is newer than the cluster's {wanted}"),
                "boot an image with the cluster's minor version or with none: nodeseed never downgrades",
            ))?,
            None => Ok(wanted),
        }
    }

    async fn install(&self, host: &Host, node: &LocalNode, installed: &Installed) -> Result<()> {
        installing::install(host, node, installed).await
    }

    async fn finish_install(&self, host: &Host, node: &LocalNode) -> Result<()> {
        host.apply(install::missing_kubectl(host, node).as_slice()).await.map(drop)
    }

    async fn pull_ahead(&self, host: &Host, node: &LocalNode) -> Result<()> {
        installing::pull_ahead(host, node).await
    }
}

impl Tickets for Kubeadm {
    fn client_authority(&self, _: &Setup) -> [String; 2] {
        ["crt", "key"].map(|kind| format!("{PKI}/ca.{kind}"))
    }

    fn ticket_for(&self, join: &Join, _: Role) -> Result<Ticket> {
        let hash =
            join.ca_hash.as_deref().context("joining with kubeadm needs `join.caHash`")?.to_lowercase();
        let mut join_credentials = JoinCredentials::new(join.token.expose(), Discovery::Hash(hash.clone()));
        join_credentials.certificate_key = join.certificate_key.as_ref().map(|key| key.expose().into());
        Ok(Ticket { cluster: hash, servers: Vec::new(), join_credentials: json!(join_credentials) })
    }

    fn placeholder_join_credentials(&self, role: Role) -> Value {
        json!(JoinCredentials::placeholder(role))
    }

    fn token_groups(&self, role: Role) -> &'static str {
        match role {
            // Kubernetes approves this group's requests by itself.
            Role::Server => {
                "system:bootstrappers:kubeadm:default-node-token,system:bootstrappers:nodeseed:servers"
            }
            Role::Agent => tokens::JOINERS,
        }
    }

    fn token_login(&self, ticket: &Ticket) -> Option<TokenLogin> {
        let JoinCredentials { token, discovery: Discovery::Authority(authority), .. } =
            JoinCredentials::of(ticket).ok()?
        else {
            return None;
        };
        Some(TokenLogin { authority, token })
    }

    fn cluster_id(&self, host: &Host, _: &Setup) -> Result<String> {
        Ok(format!("sha256:{}", net::spki_sha256(&ticket::read_pki(host, "ca.crt")?)?))
    }

    fn join_credentials(&self, host: &Host, node: &LocalNode, role: Role, token: &str) -> Result<Value> {
        Ok(json!(JoinCredentials::gather(host, role, token, data::has_etcd(node))?))
    }
}

#[async_trait(?Send)]
impl Membership for Kubeadm {
    fn found_steps(&self, node: &LocalNode) -> Result<Vec<Step>> {
        steps::found(node, &[], Some(encryption::configuration(PLACEHOLDER)))
    }

    fn join_steps(&self, node: &LocalNode, ticket: &Ticket) -> Result<Vec<Step>> {
        steps::join(node, &JoinCredentials::of(ticket)?, &ticket.servers, &[])
    }

    async fn found(&self, host: &Host, node: &LocalNode, _: Verdict) -> Result<()> {
        launch::found(host, node).await
    }

    async fn join(&self, host: &Host, node: &LocalNode, ticket: &Ticket) -> Result<()> {
        installing::pull_during(host, node, launch::join(host, node, ticket)).await
    }

    async fn withdraw(&self, host: &Host, node: &LocalNode, ticket: &Ticket) -> Result<bool> {
        launch::withdraw(host, node, ticket).await
    }

    fn joins_through(&self, node: &LocalNode) -> Option<Endpoint> {
        node.spec.endpoint.clone()
    }

    async fn survey(&self, host: &Host, setup: &Setup) -> Result<Survey> {
        survey::survey(host, setup).await
    }
}

#[async_trait(?Send)]
impl Service for Kubeadm {
    fn log_source(&self, setup: &Setup, unit: Unit) -> Option<LogSource> {
        match unit {
            Unit::Containerd | Unit::Kubelet => Some(LogSource::Service(unit.name())),
            Unit::Etcd
            | Unit::KubeApiserver
            | Unit::KubeControllerManager
            | Unit::KubeScheduler
            | Unit::KubeVip => setup.is_server().then(|| LogSource::Pod(unit.name())),
            _ => None,
        }
    }

    fn start_steps(&self, node: &LocalNode, ticket: Option<&Ticket>) -> Result<Vec<Step>> {
        Ok(steps::start(node, ticket.map_or(&[], |ticket| &ticket.servers)))
    }

    async fn follow_host(&self, host: &Host, node: &LocalNode) -> Result<()> {
        resolver::follow_host(host, node).await
    }

    async fn try_sandbox(&self, host: &Host, node: &LocalNode) -> Result<()> {
        host.try_sandbox(&config::cri_socket(node), containerd::uses_systemd_cgroups(node)).await
    }

    fn has_static_control_plane(&self) -> bool {
        true
    }

    fn reloads_units(&self) -> bool {
        true
    }

    fn service(&self, _: &Setup) -> &'static str {
        KUBELET
    }

    fn explain_exit(&self, log: &str) -> Option<Problem> {
        messages::of_kubelet(log)
    }

    async fn restart(&self, host: &Host, _: &LocalNode, _: Option<&Ticket>) -> Result<()> {
        host.apply(&update::restart_kubelet()).await.map(drop)
    }

    async fn repoint(&self, host: &Host, node: &LocalNode, ticket: &Ticket) -> Result<()> {
        address::keep_name(host, node).await?;
        match steps::members_hosts(node, &ticket.servers) {
            Some(Step::Block { text, .. }) => host.put_block_in_pods(&text),
            _ => Ok(()),
        }
    }

    async fn readdress(
        &self,
        host: &Host,
        node: &LocalNode,
        earlier: &[IpAddr],
        ticket: Option<&Ticket>,
    ) -> Result<()> {
        address::readdress(host, node, earlier, ticket).await
    }

    fn credentials(&self, host: &Host, node: &LocalNode) -> Result<Credentials> {
        match node.role {
            Role::Server => Ok(Credentials::read(host, ADMIN_CONF)?.aimed_at(&node.api_at(node.address()))),
            Role::Agent => Credentials::read(host, KUBELET_CONF),
        }
    }
}

#[async_trait(?Send)]
impl Upkeep for Kubeadm {
    async fn update(&self, host: &Host, from: &LocalNode, to: &LocalNode, _: Option<&Ticket>) -> Result<()> {
        update::update(host, from, to).await
    }

    fn doubt_configuration(&self, host: &Host) -> Result<()> {
        update::doubt_configuration(host)
    }

    fn keep_programs(&self, host: &Host, node: &LocalNode) -> Result<()> {
        programs::keep(host, node)
    }

    async fn restore_programs(&self, host: &Host, node: &LocalNode) -> Result<()> {
        programs::restore(host, node).await
    }

    async fn etcd_upgrade_fault(&self, api: &Api, to: &LocalNode, _: &[Version]) -> Result<Option<String>> {
        etcd_release::upgrade_fault(api, to).await
    }

    fn renewal_stops_etcd(&self) -> bool {
        false
    }

    async fn renew(&self, host: &Host, node: &LocalNode, _: Option<&Ticket>) -> Result<()> {
        update::renew(host, node).await
    }

    fn requests_certificates(&self) -> bool {
        true
    }

    fn fixed_keys(&self) -> &'static [&'static str] {
        // Every kubeconfig on every node names the endpoint.
        &["endpoint", "kubeProxy"]
    }

    fn fixed_settings(&self, node: &LocalNode) -> Vec<FixedSetting> {
        data::fixed_settings(node)
    }

    fn settings_from_cluster(&self, spec: &Spec) -> Value {
        json!(spec.kubeadm.kubelet)
    }
}

#[async_trait(?Send)]
impl Etcd for Kubeadm {
    async fn etcd_members(
        &self,
        host: &Host,
        node: &LocalNode,
        ticket: Option<&Ticket>,
    ) -> Result<Vec<EtcdMember>> {
        let (etcd, servers) = etcd_client(host, node, ticket)?;
        etcd.members(&servers).await
    }

    async fn etcd_roster(
        &self,
        host: &Host,
        node: &LocalNode,
        ticket: Option<&Ticket>,
    ) -> Result<Vec<EtcdMember>> {
        let (etcd, servers) = etcd_client(host, node, ticket)?;
        etcd.roster(&servers).await
    }

    async fn remove_member(
        &self,
        host: &Host,
        node: &LocalNode,
        api: &Api,
        id: u64,
        its_node: Option<&NodeVersion>,
    ) -> Result<()> {
        let delete = async |which: Option<&NodeVersion>| match which {
            Some(which) => nodes::delete(api, which).await.map(drop),
            None => Ok(()),
        };
        // This server's API ends with its own member.
        delete(its_node.filter(|its| its.name == node.name)).await?;
        EtcdClient::of_this_server(host)?.remove(&[node.address()], id).await?;
        delete(its_node.filter(|its| its.name != node.name)).await
    }
}

#[async_trait(?Send)]
impl Recovery for Kubeadm {
    fn database(&self, _: &Host, setup: &Setup) -> Option<(DatastoreKind, PathBuf)> {
        data::has_etcd(setup).then(|| (DatastoreKind::Etcd, etcd_data(setup).join("member/snap/db")))
    }

    fn etcd_login(&self, host: &Host, _: &Setup) -> Result<[String; 3]> {
        let pem = |name| ticket::read_pki(host, name);
        Ok([pem("etcd/ca.crt")?, pem("etcd/healthcheck-client.crt")?, pem("etcd/healthcheck-client.key")?])
    }

    fn shared_keys(&self, host: &Host, setup: &Setup) -> Result<Keys> {
        restore::shared_keys(host, setup)
    }

    async fn restore(&self, host: &Host, node: &LocalNode, source: &Source) -> Result<()> {
        restore::restore(host, node, source).await
    }

    async fn register_restored(&self, host: &Host, node: &LocalNode) -> Result<()> {
        restore::register(host, node).await
    }

    async fn drop_cache(&self, host: &Host, node: &LocalNode, ticket: &Ticket) -> Result<()> {
        if node.version.minor < restore::FIRST_MINOR_WITH_BUMP {
            self.restart(host, node, Some(ticket)).await?;
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Teardown for Kubeadm {
    async fn halt(&self, host: &Host, setup: &Setup) -> Result<()> {
        launch::halt(host, setup).await
    }

    async fn wipe(&self, host: &Host, setup: &Setup) -> Result<()> {
        launch::wipe(host, setup).await
    }

    fn reset_steps(&self, setup: &Setup) -> Vec<Step> {
        [install::reset_steps(setup), vec![Step::remove("/var/lib/cni"), Step::remove("/var/log/pods")]]
            .concat()
    }
}
