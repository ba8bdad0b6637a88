//! k3s: one binary, one service and one configuration file.

mod agent_password;
mod checking;
mod config;
mod containerd;
mod data;
mod datastore;
mod etcd;
mod flannel;
mod key_rotation;
mod launch;
mod layout;
mod messages;
mod options;
mod registries;
mod release;
mod restore;
mod service;
pub(super) mod supplies;
mod survey;
mod teardown;
#[cfg(test)]
mod tests;
mod tokens;
mod update;

use super::traits::{
    Data, Etcd, Install, Membership, Recovery, Service, Settings, Teardown, Tickets, Upkeep,
};
use super::{
    DataLayout, Distribution, Encryption, FixedSetting, Installed, LocalNode, Setup, Source, Survey,
    TokenLogin, kube_vip, networks,
};
use crate::datastore::Target;
use crate::host::LogSource;
use crate::host::{Host, Needs};
use crate::kube::{Api, Credentials, nodes, secrets};
use anyhow::{Context, Result};
use async_trait::async_trait;
use ipnet::IpNet;
use kube::api::{ListParams, Preconditions};
use nodeseed_core::model::backup::{DatastoreKind, Keys};
use nodeseed_core::model::etcd::EtcdMember;
use nodeseed_core::model::records::{Storage, Ticket};
use nodeseed_core::model::requests::Unit;
use nodeseed_core::model::step::{ServiceState, Step};
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::datastore::{Founder, Verdict};
use nodeseed_core::rules::round::NodeVersion;
use nodeseed_core::spec::{Endpoint, Join, Role, Secret, Spec, Taint, Version};
use nodeseed_protocol::RootKey;
use options::Options;
use serde_json::Value;
use std::net::IpAddr;
use std::path::PathBuf;

pub(crate) use config::SECRET_KEYS;

const PASSWORD_SUFFIX: &str = ".node-password.k3s";

pub(crate) struct K3s;

impl Distribution for K3s {}

impl Settings for K3s {
    fn name(&self) -> &'static str {
        "k3s"
    }

    fn derive_secrets(&self, spec: &mut Spec, root: &RootKey) {
        spec.k3s.token.get_or_insert_with(|| Secret::Text(root.password("k3s-token")));
        spec.k3s.agent_token.get_or_insert_with(|| Secret::Text(root.password("k3s-agent-token")));
    }

    fn keep_agents_part(&self, spec: &mut Spec) {
        options::keep_agents_part(spec);
    }

    fn networks(&self, node: &LocalNode) -> (Vec<IpNet>, Vec<IpNet>) {
        let mut node = node.clone();
        Options::of(&node).adopt_networks(&mut node.setup.spec);
        networks::in_force(&node, ["fd00:42::/56", "fd00:43::/112"])
    }

    fn has_flannel(&self) -> bool {
        true
    }

    fn default_taints(&self, _role: Role) -> Vec<Taint> {
        Vec::new()
    }

    /// A server's API listens there, and an agent's balancer.
    fn api_from_any_node(&self, node: &LocalNode) -> Endpoint {
        let loopback = if node.address().is_ipv6() { "::1" } else { "127.0.0.1" };
        Endpoint { host: loopback.into(), port: config::local_api_port(node) }
    }

    fn cluster_domain(&self, setup: &Setup) -> Option<String> {
        Options::of(setup).text("cluster-domain")
    }

    fn proxy_mode(&self, setup: &Setup) -> Option<String> {
        Options::of(setup).argument("kube-proxy-arg", "proxy-mode")
    }

    fn needs_kubeconfig_variable(&self) -> bool {
        true
    }
}

impl Data for K3s {
    fn storage(&self, spec: &Spec) -> Storage {
        if spec.datastore.is_some() { Storage::Shared } else { Storage::Embedded }
    }

    fn state_paths(&self, setup: &Setup) -> Vec<PathBuf> {
        let paths = ["server/db/etcd/member", "server/db/state.db", layout::KUBELET_CERTIFICATE];
        paths.map(|path| layout::in_data_dir(setup, path).into()).into()
    }

    fn data_layout(&self, setup: &Setup) -> DataLayout {
        data::layout(setup)
    }

    fn custom_encryption(&self, setup: &Setup) -> Option<bool> {
        data::custom_encryption(setup)
    }

    fn external_datastore(&self, host: &Host, node: &LocalNode) -> Result<Option<Target>> {
        datastore::target(host, node)
    }

    fn founder(&self, host: &Host, node: &LocalNode) -> Result<Founder<'static>> {
        datastore::founder(host, node)
    }
}

#[async_trait(?Send)]
impl Install for K3s {
    fn needs(&self, node: &LocalNode, needs: &mut Needs) {
        let options = Options::of(node);
        needs.tcp_ports.push(10250);
        if node.is_server() {
            needs.tcp_ports.push(node.api_port());
        }
        if config::has_etcd(node) {
            needs.tcp_ports.extend([2379, super::etcd::ETCD_PEER_PORT]);
        }
        // An agent is not told which backend the servers chose, nor whether nodes share their images.
        needs.tcp_ports.push(5001);
        if node.spec.uses_flannel() {
            needs.udp_ports.extend([8472, 51820, 51821]);
        }
        needs.state_dirs.push(layout::data_dir(node).into());
        needs.needs_cgroup_v2 = node.version.minor >= 35;
        if options.get("selinux") != Some(&Value::Bool(false)) {
            needs.selinux_policy = Some("/usr/share/selinux/packages/k3s.pp".into());
        }
    }

    fn install_steps(&self, node: &LocalNode, installed: &Installed) -> Result<Vec<Step>> {
        config::check(node)?;
        kube_vip::check(node)?;
        Ok(release::steps(node, installed))
    }

    async fn installed(&self, host: &Host, setup: &Setup) -> Result<Installed> {
        release::installed(host, setup).await
    }

    async fn check_settings(&self, host: &Host, node: &LocalNode) -> Result<()> {
        checking::check(host, node).await
    }

    async fn choose_version(&self, host: &Host, setup: &Setup, installed: &Installed) -> Result<Version> {
        release::choose(host, setup, installed).await
    }

    async fn next_version(&self, host: &Host, setup: &Setup, installed: &Installed) -> Result<Version> {
        release::choose_next(host, setup, installed).await
    }

    async fn install(&self, host: &Host, node: &LocalNode, installed: &Installed) -> Result<()> {
        config::check_families(node)?;
        let applied = host.apply(&self.install_steps(node, installed)?).await.map(drop);
        match installed.version.filter(|present| *present != node.version) {
            Some(present) => {
                applied.with_context(|| format!("cannot replace k3s {present} with {}", node.version))
            }
            None => applied,
        }
    }
}

impl Tickets for K3s {
    fn client_authority(&self, setup: &Setup) -> [String; 2] {
        ["crt", "key"].map(|kind| layout::in_data_dir(setup, &format!("server/tls/client-ca.{kind}")))
    }

    fn ticket_for(&self, join: &Join, role: Role) -> Result<Ticket> {
        tokens::ticket_for(join, role)
    }

    fn placeholder_join_credentials(&self, _role: Role) -> Value {
        tokens::placeholder_join_credentials()
    }

    fn cluster_version(&self, ticket: &Ticket) -> Option<Version> {
        tokens::JoinCredentials::of(ticket).ok()?.version
    }

    fn token_groups(&self, role: Role) -> &'static str {
        match role {
            Role::Server => {
                "system:bootstrappers:k3s:default-node-token,system:bootstrappers:nodeseed,system:bootstrappers:nodeseed:servers"
            }
            Role::Agent => "system:bootstrappers:k3s:default-node-token,system:bootstrappers:nodeseed",
        }
    }

    fn token_login(&self, ticket: &Ticket) -> Option<TokenLogin> {
        let join_credentials = tokens::JoinCredentials::of(ticket).ok()?;
        Some(TokenLogin { authority: join_credentials.authority?, token: join_credentials.login_token? })
    }

    fn cluster_id(&self, host: &Host, setup: &Setup) -> Result<String> {
        Ok(tokens::Token::of_server(host, setup)?.ca_hash)
    }

    fn join_credentials(&self, host: &Host, node: &LocalNode, role: Role, token: &str) -> Result<Value> {
        tokens::join_credentials(host, node, role, token)
    }
}

#[async_trait(?Send)]
impl Membership for K3s {
    fn found_steps(&self, node: &LocalNode) -> Result<Vec<Step>> {
        config::steps(node, None, true)
    }

    fn join_steps(&self, node: &LocalNode, ticket: &Ticket) -> Result<Vec<Step>> {
        config::steps(
            node,
            Some(ticket),
            tokens::JoinCredentials::of(ticket)?.encryption == Encryption::Default,
        )
    }

    async fn found(&self, host: &Host, node: &LocalNode, datastore: Verdict) -> Result<()> {
        launch::found(host, node, datastore).await
    }

    async fn join(&self, host: &Host, node: &LocalNode, ticket: &Ticket) -> Result<()> {
        launch::join(host, node, ticket).await
    }

    async fn withdraw(&self, host: &Host, node: &LocalNode, ticket: &Ticket) -> Result<bool> {
        teardown::withdraw(host, node, ticket).await
    }

    fn joins_through(&self, node: &LocalNode) -> Option<Endpoint> {
        config::joins_through(node)
    }

    async fn survey(&self, host: &Host, setup: &Setup) -> Result<Survey> {
        survey::survey(host, setup).await
    }

    async fn remove_node(&self, api: &Api, node: &NodeVersion) -> Result<bool> {
        let name = format!("{}{PASSWORD_SUFFIX}", node.name);
        let password = secrets::of(api).get(&name).await?;
        let is_deleted = nodes::delete(api, node).await?;
        // k3s deletes the password by itself, but only some time after the Node.
        if let Some(password) = password.filter(|_| is_deleted) {
            let seen = Preconditions { uid: password.metadata.uid, resource_version: None };
            nodes::unless_changed(secrets::of(api).delete_if(&name, seen).await)?;
        }
        Ok(is_deleted)
    }

    async fn names_given(&self, api: &Api) -> Result<Vec<String>> {
        let all = secrets::of(api).list_metadata(&ListParams::default()).await?;
        Ok(all
            .into_iter()
            .filter_map(|secret| Some(secret.metadata.name?.strip_suffix(PASSWORD_SUFFIX)?.into()))
            .collect())
    }
}

#[async_trait(?Send)]
impl Service for K3s {
    fn log_source(&self, setup: &Setup, unit: Unit) -> Option<LogSource> {
        match unit {
            Unit::Containerd => {
                Some(LogSource::File(layout::in_data_dir(setup, "agent/containerd/containerd.log").into()))
            }
            Unit::KubeVip => setup.is_server().then(|| LogSource::Pod(unit.name())),
            Unit::Nodeseed | Unit::CloudInit | Unit::Kernel => None,
            // One process holds them all.
            _ => Some(LogSource::Service(layout::service(setup.role).into())),
        }
    }

    fn start_steps(&self, node: &LocalNode, _ticket: Option<&Ticket>) -> Result<Vec<Step>> {
        let states = [ServiceState::Enabled, ServiceState::Running];
        let service = states.map(|state| Step::service(layout::service(node.role), state));
        Ok(config::kube_vip(node).into_iter().chain(service).collect())
    }

    async fn try_sandbox(&self, host: &Host, node: &LocalNode) -> Result<()> {
        let options = Options::of(node);
        let is_docker = options.get("docker").is_some_and(|on| *on == true);
        let own = if is_docker {
            "/run/k3s/cri-dockerd/cri-dockerd.sock"
        } else {
            "/run/k3s/containerd/containerd.sock"
        };
        // containerd takes a slice for a parent under either cgroup driver.
        host.try_sandbox(&options.text("container-runtime-endpoint").unwrap_or(own.into()), !is_docker).await
    }

    fn service(&self, setup: &Setup) -> &'static str {
        layout::service(setup.role)
    }

    fn explain_exit(&self, log: &str) -> Option<Problem> {
        Some(messages::explain_exit(log))
    }

    async fn restart(&self, host: &Host, node: &LocalNode, ticket: Option<&Ticket>) -> Result<()> {
        update::restart(host, node, ticket).await
    }

    async fn repoint(&self, host: &Host, node: &LocalNode, ticket: &Ticket) -> Result<()> {
        update::repoint(host, node, ticket).await
    }

    async fn readdress(
        &self,
        host: &Host,
        node: &LocalNode,
        _: &[IpAddr],
        ticket: Option<&Ticket>,
    ) -> Result<()> {
        update::readdress(host, node, ticket).await
    }

    fn credentials(&self, host: &Host, node: &LocalNode) -> Result<Credentials> {
        Credentials::read(host, &layout::kubeconfig(node))
    }
}

#[async_trait(?Send)]
impl Upkeep for K3s {
    async fn update(
        &self,
        host: &Host,
        from: &LocalNode,
        to: &LocalNode,
        ticket: Option<&Ticket>,
    ) -> Result<()> {
        if registries::step(&from.spec.registries).is_some()
            && registries::step(&to.spec.registries).is_none()
        {
            host.apply(&[Step::remove(layout::REGISTRIES)]).await?;
        }
        update::restart(host, to, ticket).await
    }

    fn renewal_stops_etcd(&self) -> bool {
        true
    }

    async fn renew(&self, host: &Host, node: &LocalNode, ticket: Option<&Ticket>) -> Result<()> {
        update::renew(host, node, ticket).await
    }

    async fn etcd_upgrade_fault(
        &self,
        _: &Api,
        to: &LocalNode,
        running: &[Version],
    ) -> Result<Option<String>> {
        Ok(etcd::upgrade_fault(to.version, running))
    }

    fn requests_certificates(&self) -> bool {
        false
    }

    fn fixed_keys(&self) -> &'static [&'static str] {
        &["k3s.token", "k3s.agentToken"]
    }

    fn fixed_settings(&self, node: &LocalNode) -> Vec<FixedSetting> {
        data::fixed_settings(node)
    }
}

#[async_trait(?Send)]
impl Etcd for K3s {
    async fn etcd_members(
        &self,
        host: &Host,
        node: &LocalNode,
        ticket: Option<&Ticket>,
    ) -> Result<Vec<EtcdMember>> {
        etcd::members(host, node, ticket).await
    }

    async fn etcd_roster(
        &self,
        host: &Host,
        node: &LocalNode,
        ticket: Option<&Ticket>,
    ) -> Result<Vec<EtcdMember>> {
        etcd::roster(host, node, ticket).await
    }

    async fn remove_member(
        &self,
        host: &Host,
        node: &LocalNode,
        api: &Api,
        id: u64,
        its_node: Option<&NodeVersion>,
    ) -> Result<()> {
        etcd::remove(host, node, api, id, its_node).await
    }
}

#[async_trait(?Send)]
impl Recovery for K3s {
    fn database(&self, host: &Host, setup: &Setup) -> Option<(DatastoreKind, PathBuf)> {
        restore::database(host, setup)
    }

    fn etcd_login(&self, host: &Host, setup: &Setup) -> Result<[String; 3]> {
        restore::etcd_login(host, setup)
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
        host.apply(&update::restart_steps(host, node, Some(ticket))?).await.map(drop)
    }
}

#[async_trait(?Send)]
impl Teardown for K3s {
    async fn halt(&self, host: &Host, setup: &Setup) -> Result<()> {
        teardown::halt(host).await?;
        kube_vip::release_address(host, setup).await
    }

    async fn wipe(&self, host: &Host, setup: &Setup) -> Result<()> {
        self.halt(host, setup).await?;
        host.apply(&teardown::wipe_steps(host, setup)).await.map(drop)
    }

    fn reset_steps(&self, _setup: &Setup) -> Vec<Step> {
        teardown::reset_steps()
    }
}
