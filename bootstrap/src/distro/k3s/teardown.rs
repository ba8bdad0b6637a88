//! Stopping a node, and erasing what it holds of a cluster.

use super::{K3s, etcd, layout};
use crate::distro::traits::Tickets;
use crate::distro::{LocalNode, Setup};
use crate::host::Host;
use crate::kube::failover::{self, FailoverApi};
use anyhow::Result;
use nodeseed_core::model::etcd::EtcdMember;
use nodeseed_core::model::facts::Init;
use nodeseed_core::model::records::Ticket;
use nodeseed_core::model::step::{Command, ServiceState, Step};
use nodeseed_core::spec::Role;

const ROLES: [Role; 2] = [Role::Server, Role::Agent];

/// Directories of the data directory, and what in each comes from the image or the user.
/// A mount inside a folder that goes would be detached with its data, so those that may have a disk are listed.
const SPARED: [(&str, &[&str]); 4] = [
    ("server/db", &[]),
    ("server", &["db", "manifests", "static"]),
    ("agent", &["images", "etc"]),
    ("agent/etc", &["containerd", "kubelet.conf.d"]),
];

pub(crate) async fn withdraw(host: &Host, node: &LocalNode, ticket: &Ticket) -> Result<bool> {
    let is_outside = async || {
        if !node.is_server() {
            return !host.exists(layout::in_data_dir(node, layout::KUBELET_CERTIFICATE))
                || has_no_node(node, ticket).await;
        }
        let may_be_this = |member: &EtcdMember| {
            member.node == node.name
                || member.address.is_none_or(|address| node.facts.addresses.contains(&address))
        };
        etcd::as_peers_know(host, node, ticket).await.is_ok_and(|members| !members.iter().any(may_be_this))
    };
    // A member is never stopped, and only a node that is stopped cannot become one after the answer.
    if !is_outside().await {
        return Ok(false);
    }
    halt(host).await?;
    Ok(is_outside().await)
}

/// k3s gives an agent its certificate before that has registered, and honours the certificate only with a Node.
async fn has_no_node(node: &LocalNode, ticket: &Ticket) -> bool {
    let Some(login) = K3s.token_login(ticket) else { return false };
    let find = async || {
        let servers = failover::endpoints(&node.spec, &ticket.servers);
        FailoverApi::with_token(&login.authority, &login.token, &servers)?.entry(&node.name).await
    };
    find().await.is_ok_and(|found| found.is_none_or(|found| found.labels.id.is_some_and(|id| id != node.id)))
}

pub(crate) async fn halt(host: &Host) -> Result<()> {
    let mut steps = Vec::new();
    for name in ROLES.map(layout::service).into_iter().filter(|name| host.has_service(name)) {
        steps.extend([ServiceState::Disabled, ServiceState::Stopped].map(|state| Step::service(name, state)));
    }
    let killall = host.which(layout::KILLALL);
    steps.extend(killall.map(|script| Step::Run(Command::new(&script.to_string_lossy(), &[]))));
    host.apply(&steps).await.map(drop)
}

pub(crate) fn wipe_steps(host: &Host, setup: &Setup) -> Vec<Step> {
    // The configuration goes first: with `cluster-init` and no data, a stray start would found a cluster.
    let fixed = [layout::CONFIG, layout::TOKEN, layout::AGENT_TOKEN, layout::ADMIN_KUBECONFIG];
    let mut steps: Vec<Step> = fixed.map(Step::remove).into();
    for (directory, spared) in SPARED {
        let directory = layout::in_data_dir(setup, directory);
        let state = host.list(&directory).into_iter().filter(|name| !spared.contains(&name.as_str()));
        steps.extend(state.map(|name| Step::remove(format!("{directory}/{name}"))));
    }
    // This notes which archives are in containerd's store, which has just gone.
    steps.push(Step::remove(layout::in_data_dir(setup, "agent/images/.cache.json")));
    // Where k3s was never set up, these are another distribution's.
    if ROLES.iter().any(|&role| host.has_service(layout::service(role))) {
        steps.extend(["/var/lib/kubelet", "/run/k3s", "/run/flannel"].map(Step::remove));
    }
    steps
}

pub(crate) fn reset_steps() -> Vec<Step> {
    let ours = [
        layout::NODE_IDENTITY,
        layout::CONFIG,
        layout::REGISTRIES,
        layout::AUDIT_POLICY,
        layout::OIDC_AUTHORITY,
        layout::DATASTORE_TLS,
    ];
    let env_files = [Init::Systemd, Init::OpenRc].map(|init| ROLES.map(|role| layout::env_file(role, init)));
    ours.map(Step::remove).into_iter().chain(env_files.concat().into_iter().map(Step::remove)).collect()
}
