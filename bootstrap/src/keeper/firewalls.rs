//! Tells the nodes that have a firewall where the other nodes are. Without such a node it does nothing.

use super::cluster_state;
use super::context::{KeeperContext, LONGEST_WATCH};
use super::peers::{Addresses, await_change};
use crate::distro::networks::parse_networks;
use crate::kube::{Api, labelled, nodes};
use anyhow::Result;
use kube::ResourceExt;
use nodeseed_core::model::node_labels::FIREWALL;
use nodeseed_core::model::orders::Peers;
use std::collections::BTreeSet;

/// Brings the records up to date, and waits until they may not be.
pub(super) async fn publish_and_wait(
    context: &KeeperContext,
    api: &Api,
    known: &mut Addresses,
) -> Result<()> {
    let which = labelled(FIREWALL);
    let marked = nodes::of(api).list_metadata(&which).await?;
    if marked.items.is_empty() {
        publish(context, api, None).await?;
        return nodes::of(api).await_change(&which, &marked.metadata, LONGEST_WATCH).await;
    }
    let (addresses, list) = known.gather(&context.host, &context.node, api).await?;
    let with_firewall = list.iter().filter(|node| node.labels().contains_key(FIREWALL));
    let networks = with_firewall.map(|node| node.annotations().get(FIREWALL).map_or("", String::as_str));
    let firewalls = Vec::from_iter(networks.map(|own| BTreeSet::from_iter(parse_networks(own))));
    publish(context, api, Peers::of(&firewalls, addresses)).await?;
    await_change(api, &list).await
}

async fn publish(context: &KeeperContext, api: &Api, peers: Option<Peers>) -> Result<()> {
    if context.opened.orders.peers == peers {
        return Ok(());
    }
    cluster_state::change(api, &context.opened.keyring()?.server, |state| {
        Ok(std::mem::replace(&mut state.orders.peers, peers.clone()) != peers)
    })
    .await
}
