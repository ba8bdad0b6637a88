//! Takes out the nodes that ask to leave, or were told to.

use super::cluster_state;
use super::context::{BUSY_INTERVAL, KeeperContext, LONGEST_WATCH};
use crate::distro;
use crate::kube::{Api, drain, labelled, nodes};
use crate::log::say;
use anyhow::Result;
use nodeseed_core::model::node::{Node, Remaining};
use nodeseed_core::model::node_labels;
use nodeseed_core::rules::departures::{Decision, Departing, Removal, decide, must_be_woken};
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// Since when this keeper has known of each departure.
#[derive(Default)]
pub(crate) struct Departures(BTreeMap<String, Instant>);

pub(crate) async fn remove_leavers(
    context: &KeeperContext,
    api: &Api,
    departures: &mut Departures,
) -> Result<()> {
    let which = labelled(node_labels::LEAVING);
    let list = nodes::of(api).list(&which).await?;
    let leaving: Vec<Node> = list.iter().map(nodes::entry).collect();
    departures.0.retain(|name, _| leaving.iter().any(|node| node.name == *name));
    if leaving.is_empty() {
        return nodes::of(api).await_change(&which, &list.metadata, LONGEST_WATCH).await;
    }
    // This server gives up the lease when it hears that it leaves.
    for node in leaving.iter().filter(|node| node.name != context.node.name) {
        if !departures.0.contains_key(&node.name) {
            if must_be_woken(node) {
                cluster_state::wake(api, &context.opened.keyring()?.server, node.id.as_slice()).await?;
            }
            departures.0.insert(node.name.clone(), Instant::now());
        }
        if let Some(reason) = advance(context, api, node, departures.0[&node.name].elapsed()).await? {
            say(&format!("keeper: {} stays: {reason}", node.name));
            refuse(api, node, &reason).await?;
            departures.0.remove(&node.name);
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
async fn advance(
    context: &KeeperContext,
    api: &Api,
    node: &Node,
    elapsed: Duration,
) -> Result<Option<String>> {
    let (distro, name) = (distro::of(&context.node.spec), &node.name);
    let etcd = match node.is_server && context.node.spec.has_embedded_etcd() {
        true => distro.etcd_members(&context.host, &context.node, None).await?,
        false => Vec::new(),
    };
    let mut pods: Option<Vec<Remaining>> = None;
    loop {
        let removal = match decide(&Departing { node, etcd: &etcd, pods: pods.as_deref(), elapsed }) {
            Decision::Evict => {
                pods = Some(drain::evict(api, node).await?);
                continue;
            }
            Decision::Wait => return Ok(None),
            Decision::Refuse(reason) => return Ok(Some(reason)),
            Decision::Remove(removal) => removal,
        };
        for pod in pods.iter().flatten() {
            say(&format!("keeper: the deadline of {name} has passed, though {pod}"));
        }
        say(&format!("keeper: removing {name}"));
        match removal {
            Removal::MemberAndNode(member) => {
                distro.remove_member(&context.host, &context.node, api, member).await?
            }
            Removal::Node => distro.remove_node(api, name).await?,
            Removal::NodeAndNotify => forget(context, api, std::slice::from_ref(node)).await?,
        }
        return Ok(None);
    }
}

/// Deletes Nodes whose machines do not know of it, and may yet return.
pub(crate) async fn forget(context: &KeeperContext, api: &Api, gone: &[Node]) -> Result<()> {
    for node in gone {
        distro::of(&context.node.spec).remove_node(api, &node.name).await?;
    }
    let ids: Vec<_> = gone.iter().filter_map(|node| node.id.clone()).collect();
    cluster_state::wake(api, &context.opened.keyring()?.server, &ids).await
}
