//! Tells the nodes that have a firewall where the other nodes are. Without such a node it does nothing.

use super::context::{KeeperContext, LONGEST_WATCH};
use super::peers::{Addresses, await_change};
use super::term::Term;
use crate::distro::networks::parse_networks;
use crate::kube::{labelled, nodes};
use anyhow::Result;
use kube::ResourceExt;
use nodeseed_core::model::node_labels::FIREWALL;
use nodeseed_core::model::orders::Peers;
use std::collections::BTreeSet;

/// Brings the records up to date, and waits until they may not be.
pub(super) async fn publish_and_wait(
    context: &KeeperContext,
    term: &Term<'_>,
    known: &mut Addresses,
) -> Result<()> {
    let (api, which) = (term.api, labelled(FIREWALL));
    let marked = nodes::of(api).list_metadata(&which).await?;
    if marked.items.is_empty() {
        publish(context, term, None).await?;
        return nodes::of(api).await_change(&which, &marked.metadata, LONGEST_WATCH).await;
    }
    let (addresses, list) = known.gather(&context.host, &context.node, api).await?;
    let with_firewall = list.iter().filter(|node| node.labels().contains_key(FIREWALL));
    let networks = with_firewall.map(|node| node.annotations().get(FIREWALL).map_or("", String::as_str));
    let firewalls = Vec::from_iter(networks.map(|own| BTreeSet::from_iter(parse_networks(own))));
    publish(context, term, Peers::of(&firewalls, addresses)).await?;
    await_change(api, &list).await
}

async fn publish(context: &KeeperContext, term: &Term<'_>, peers: Option<Peers>) -> Result<()> {
    if context.opened.orders.peers == peers {
        return Ok(());
    }
    loop {
        let mut draft = term.draft().await?;
        draft.state.stale |= std::mem::replace(&mut draft.state.orders.peers, peers.clone()) != peers;
        if term.store(draft).await?.is_some() {
            return Ok(());
        }
    }
}
