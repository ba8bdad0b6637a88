//! Changes what a member's k3s starts with.

use super::{config, data, launch, layout};
use crate::distro::{Encryption, LocalNode, etcd};
use crate::host::Host;
use anyhow::Result;
use nodeseed_core::model::records::Ticket;
use nodeseed_core::model::step::{Content, ServiceState, Step};
use nodeseed_core::spec::{Secret, yaml};
use serde_json::json;
use std::time::Duration;

pub(crate) async fn restart(host: &Host, node: &LocalNode, ticket: Option<&Ticket>) -> Result<()> {
    let _task = host.begin("restarting k3s".into());
    launch::start(host, node, &restart_steps(host, node, ticket)?).await
}

/// k3s renews, when it starts, the certificates that end within 90 days.
pub(crate) async fn renew(host: &Host, node: &LocalNode, ticket: Option<&Ticket>) -> Result<()> {
    // kube-vip holds the old kubeconfig. Its pod stays away until k3s has started, and is then written again.
    let pods =
        Vec::from_iter(config::kube_vip(node).into_iter().filter(|step| matches!(step, Step::File { .. })));
    let mut steps = Vec::from_iter(pods.iter().filter_map(|pod| Some(Step::remove(pod.path()?))));
    let is_other = |step: &Step| pods.iter().all(|pod| pod.path() != step.path());
    steps.extend(restart_steps(host, node, ticket)?.into_iter().filter(is_other));
    let _task = host.begin("restarting k3s".into());
    launch::start(host, node, &steps).await
}

pub(super) fn restart_steps(host: &Host, node: &LocalNode, ticket: Option<&Ticket>) -> Result<Vec<Step>> {
    let mut node = node.clone();
    if config::joins_by_document(&node) {
        node.setup.spec.k3s.agent_token = host.read(layout::AGENT_TOKEN)?.map(Secret::Text);
    }
    let node = &node;
    // An only server has nobody to name, and its data outranks `cluster-init`.
    let ticket = ticket.filter(|ticket| !config::join_targets(node, ticket).is_empty());
    let encrypts = data::encryption_of_this_server(host, node) == Encryption::Default;
    let mut steps = config::steps(node, ticket, encrypts)?;
    // A new binary, or a certificate near its end, changes no file of these.
    steps.insert(steps.len() - 1, Step::service(layout::service(node.role), ServiceState::Stopped));
    Ok(steps)
}

/// k3s makes certificates for the new address by itself, but is not ready until its member has that too.
pub(crate) async fn readdress(host: &Host, node: &LocalNode, ticket: Option<&Ticket>) -> Result<()> {
    host.apply(&[Step::service(layout::service(node.role), ServiceState::Stopped)]).await?;
    host.kill_host_network_pods().await?;
    let login = || super::restore::etcd_login(host, node);
    let is_own = |name: &str| name.rsplit_once('-').is_some_and(|(start, _)| start == node.name);
    host.apply(&restart_steps(host, node, ticket)?).await?;
    if config::has_etcd(node) {
        etcd::move_member(node, ticket, is_own, login).await?;
    }
    // The old address may still be what flannel is told. An agent may have no way to the API until it has settled.
    let _ = crate::net::poll("flannel's address", Duration::from_secs(30), async || {
        launch::follow_address(host, node).await
    })
    .await;
    Ok(())
}

/// A removed server sets its data aside and goes by this file: with `cluster-init` it would found a second cluster.
pub(crate) async fn repoint(host: &Host, node: &LocalNode, ticket: &Ticket) -> Result<()> {
    let targets: Vec<String> =
        config::join_targets(node, ticket).iter().map(|to| format!("https://{to}")).collect();
    let Some(text) = host.read(layout::CONFIG)?.filter(|_| config::has_etcd(node) || !node.is_server())
    else {
        return Ok(());
    };
    let mut written = yaml::read(text.as_bytes())?;
    if targets.is_empty() || targets.iter().any(|target| written["server"] == *target) {
        return Ok(());
    }
    yaml::merge(&mut written, &json!({"server": targets[0], "cluster-init": null}));
    let body = Content::Private(yaml::write(&written));
    host.apply(&[Step::File { path: layout::CONFIG.into(), mode: config::mode(node), owner: None, body }])
        .await
        .map(drop)
}
