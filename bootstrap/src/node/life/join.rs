//! Joins this machine to a cluster.

use super::local::LocalMachine;
use super::{names, obstacles};
use crate::distro::LocalNode;
use crate::net;
use crate::node::{pool, version};
use anyhow::{Context, Result};
use nodeseed_core::model::records::{OpenedRecords, Ticket};

pub(crate) async fn obstacles(machine: &LocalMachine, opened: &OpenedRecords) -> Result<Vec<u64>> {
    let (host, node, _) = machine.ready()?;
    // Once it has begun, a silent member may be this server itself.
    if machine.found_state(&node).is_some() {
        return Ok(Vec::new());
    }
    let ticket = nearest_first(&node, opened).await?;
    obstacles::find(&host, &node, &ticket, !machine.has_seen_etcd.replace(true)).await
}

pub(crate) async fn await_vote(machine: &LocalMachine) {
    match machine.ready() {
        Ok((host, node, _)) => obstacles::await_vote(&host, &node).await,
        Err(_) => std::future::pending().await,
    }
}

pub(crate) async fn await_name(machine: &LocalMachine, opened: &OpenedRecords) -> Result<Option<String>> {
    let (_, node, _) = machine.ready()?;
    // Once it has begun, the Node may be its own.
    if machine.found_state(&node).is_some() {
        return Ok(None);
    }
    let ticket = nearest_first(&node, opened).await?;
    // A keeper of the first release gives no right to ask.
    if node.is_server()
        && opened.orders.are_signed
        && let Some(other) = names::take_for_server(&node, &ticket).await?
    {
        return Ok(Some(other));
    }
    names::await_name(&machine.host, &node, &ticket).await.map(|()| None)
}

pub(crate) async fn join(machine: &LocalMachine, opened: &OpenedRecords) -> Result<()> {
    take_clusters_version(machine, ticket(opened)?).await?;
    let (host, node, distro) = machine.ready()?;
    machine.unsettle();
    let ticket = nearest_first(&node, opened).await?;
    tokio::select! {
        joined = machine.begin(distro.join(&host, &node, &ticket)) => joined,
        taken = names::outrun(&node, &ticket) => Err(taken.into()),
    }
}

pub(crate) async fn withdraw(machine: &LocalMachine, opened: &OpenedRecords) -> Result<bool> {
    let (host, node, distro) = machine.ready()?;
    distro.withdraw(&host, &node, ticket(opened)?).await
}

/// A node that was prepared before there was a cluster may have another release than the founder.
async fn take_clusters_version(machine: &LocalMachine, ticket: &Ticket) -> Result<()> {
    let (host, node, distro) = machine.ready()?;
    let version =
        version::choose(&host, &node, &version::recall(&host, distro, &node).await?, Some(ticket)).await?;
    if version == node.version {
        return Ok(());
    }
    let node = LocalNode { version, ..LocalNode::clone(&node) };
    host.prepare(&pool::needs(&node)).await?;
    distro.install(&host, &node, &distro.installed(&host, &node).await?).await?;
    machine.reporter.update(|status| status.version = Some(version.to_string()));
    machine.prepared.replace(Some((host, node.into())));
    Ok(())
}

fn ticket(opened: &OpenedRecords) -> Result<&Ticket> {
    opened.ticket.as_ref().context("the node holds no ticket")
}

/// Clients try the servers in turn, and would lose seconds on each request to a dead one at the head.
async fn nearest_first(node: &LocalNode, opened: &OpenedRecords) -> Result<Ticket> {
    let mut ticket = ticket(opened)?.clone();
    let others = ticket.servers.iter().copied().filter(|server| *server != node.address());
    let nearest = net::accepting(others, node.api_port()).next().await;
    ticket.servers.sort_by_key(|server| Some(*server) != nearest);
    Ok(ticket)
}
