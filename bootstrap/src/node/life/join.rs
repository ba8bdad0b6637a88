//! Joins this machine to a cluster.

use super::local::LocalMachine;
use super::{names, obstacles};
use crate::distro::Node;
use crate::net;
use crate::node::{pool, version};
use anyhow::{Context, Result};
use nodeseed_core::model::records::{Brief, Ticket};

pub async fn obstacles(machine: &LocalMachine, brief: &Brief) -> Result<Vec<u64>> {
    let (host, node, _) = machine.ready()?;
    // Once it has begun, a silent member may be this server itself.
    if machine.found_state(&node).is_some() {
        return Ok(Vec::new());
    }
    let ticket = nearest_first(&node, brief).await?;
    obstacles::find(&host, &node, &ticket, !machine.has_seen_etcd.replace(true)).await
}

pub async fn await_vote(machine: &LocalMachine) {
    match machine.ready() {
        Ok((host, node, _)) => obstacles::await_vote(&host, &node).await,
        Err(_) => std::future::pending().await,
    }
}

pub async fn await_name(machine: &LocalMachine, brief: &Brief) -> Result<()> {
    let (_, node, _) = machine.ready()?;
    // Once it has begun, the Node may be its own.
    match machine.found_state(&node) {
        Some(_) => Ok(()),
        None => names::await_name(&machine.host, &node, &nearest_first(&node, brief).await?).await,
    }
}

pub async fn join(machine: &LocalMachine, brief: &Brief) -> Result<()> {
    take_clusters_version(machine, ticket(brief)?).await?;
    let (host, node, distro) = machine.ready()?;
    machine.vigil.unsettle();
    let ticket = nearest_first(&node, brief).await?;
    tokio::select! {
        joined = machine.begin(distro.join(&host, &node, &ticket)) => joined,
        taken = names::outrun(&node, &ticket) => Err(taken.into()),
    }
}

pub async fn withdraw(machine: &LocalMachine, brief: &Brief) -> Result<bool> {
    let (host, node, distro) = machine.ready()?;
    distro.withdraw(&host, &node, ticket(brief)?).await
}

/// A node that was prepared before there was a cluster may have another release than the founder.
async fn take_clusters_version(machine: &LocalMachine, ticket: &Ticket) -> Result<()> {
    let (host, node, distro) = machine.ready()?;
    let version =
        version::choose(&host, &node, &version::recall(&host, distro, &node).await?, Some(ticket)).await?;
    if version == node.version {
        return Ok(());
    }
    let node = Node { version, ..Node::clone(&node) };
    host.prepare(&pool::needs(&node)).await?;
    distro.install(&host, &node, &distro.installed(&host, &node).await?).await?;
    machine.board.update(|status| status.version = Some(version.to_string()));
    machine.prepared.replace(Some((host, node.into())));
    Ok(())
}

fn ticket(brief: &Brief) -> Result<&Ticket> {
    brief.ticket.as_ref().context("the node holds no ticket")
}

/// Clients try the servers in turn, and would lose seconds on each request to a dead one at the head.
async fn nearest_first(node: &Node, brief: &Brief) -> Result<Ticket> {
    let mut ticket = ticket(brief)?.clone();
    let others = ticket.servers.iter().copied().filter(|server| *server != node.address());
    let nearest = net::accepting(others, node.api_port()).next().await;
    ticket.servers.sort_by_key(|server| Some(*server) != nearest);
    Ok(ticket)
}
