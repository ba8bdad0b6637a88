//! Takes out the nodes that ask to leave, or were told to.

use super::cluster_state;
use super::context::{BUSY_INTERVAL, KeeperContext, LONGEST_WATCH};
use super::drains::Drains;
use super::events::{self, Reason};
use crate::distro;
use crate::kube::drain::{self, Drain};
use crate::kube::{Api, labelled, nodes};
use crate::log::say;
use anyhow::Result;
use nodeseed_core::model::node::{Node, Remaining};
use nodeseed_core::model::node_labels;
use nodeseed_core::rules::departures::{Decision, Departing, Removal, decide, must_be_woken};
use tokio::time::sleep;

pub(crate) async fn remove_leavers(context: &KeeperContext, api: &Api, drains: &mut Drains) -> Result<()> {
    let which = labelled(node_labels::LEAVING);
    let list = nodes::of(api).list(&which).await?;
    let leaving: Vec<Node> = list.iter().map(nodes::entry).collect();
    drains.retain(|name| leaving.iter().any(|node| node.name == name));
    if leaving.is_empty() {
        return nodes::of(api).await_change(&which, &list.metadata, LONGEST_WATCH).await;
    }
    // This server gives up the lease when it hears that it leaves.
    for node in leaving.iter().filter(|node| node.name != context.node.name) {
        if !drains.has(node) && must_be_woken(node) {
            cluster_state::wake(api, &context.opened.keyring()?.server, node.id.as_slice()).await?;
        }
        if let Some(reason) = advance(context, api, node, drains.of(api, node).await?).await? {
            refuse(api, node, &reason).await?;
            events::tell(api, node, Reason::RemovalRefused, &format!("{} stays: {reason}", node.name)).await;
            drains.retain(|name| name != node.name);
        }
    }
    sleep(BUSY_INTERVAL).await;
    Ok(())
}

pub(crate) async fn refuse(api: &Api, node: &Node, reason: &str) -> Result<()> {
    nodes::refuse_leave(api, &node.name, reason).await?;
    if node.is_cordoned_by_keeper {
        drain::uncordon(api, &node.name).await?;
    }
    Ok(())
}

/// Returns why the node must stay, if it must.
async fn advance(context: &KeeperContext, api: &Api, node: &Node, drain: &Drain) -> Result<Option<String>> {
    let (distro, name) = (distro::of(&context.node.spec), &node.name);
    let servers = match node.is_server {
        true => nodes::list(api, node_labels::SERVER_LABEL).await?,
        false => Vec::new(),
    };
    let (etcd, elapsed) = (context.etcd_around(node).await?, drain.elapsed());
    let mut pods: Option<Vec<Remaining>> = None;
    loop {
        let removal =
            match decide(&Departing { node, etcd: &etcd, servers: &servers, pods: pods.as_deref(), elapsed })
            {
                Decision::Evict => {
                    pods = Some(drain.evict(api, node).await?);
                    continue;
                }
                Decision::Wait => return Ok(None),
                Decision::Refuse(reason) => return Ok(Some(reason)),
                Decision::Remove(removal) => removal,
            };
        let is_removed = match removal {
            Removal::MemberAndNode(member) => {
                distro.remove_member(&context.host, &context.node, api, member).await.map(|()| true)?
            }
            Removal::Node => distro.remove_node(api, node).await?,
            Removal::NodeAndNotify => forget(context, api, node).await?,
        };
        if is_removed {
            for pod in pods.iter().flatten() {
                say(&format!("keeper: the deadline of {name} has passed, though {pod}"));
            }
            events::tell(api, node, Reason::Removed, &format!("removed {name}")).await;
        }
        return Ok(None);
    }
}

/// Deletes a Node whose machine does not know of it, and may yet return. False when the Node has changed meanwhile.
pub(crate) async fn forget(context: &KeeperContext, api: &Api, node: &Node) -> Result<bool> {
    let is_deleted = distro::of(&context.node.spec).remove_node(api, node).await?;
    if is_deleted {
        cluster_state::wake(api, &context.opened.keyring()?.server, node.id.as_slice()).await?;
    }
    Ok(is_deleted)
}
