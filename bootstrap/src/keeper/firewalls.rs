//! Tells the nodes that have a firewall where the other nodes are. Without such a node it does nothing.

use super::peers::{Addresses, await_change};
use super::{Duty, LONGEST_WATCH, ledger};
use crate::distro::shared::parse_networks;
use crate::kube::{Api, nodes};
use anyhow::Result;
use nodeseed_core::model::marks::FIREWALL;
use nodeseed_core::model::orders::Peers;
use serde_json::Value;
use std::collections::BTreeSet;

/// Brings the records up to date, and waits until they may not be.
pub(super) async fn publish_and_wait(duty: &Duty, api: &Api, known: &mut Addresses) -> Result<()> {
    let marked = api.list_metadata(nodes::NODES, &[("labelSelector", FIREWALL)]).await?;
    if nodes::items(&marked).is_empty() {
        publish(duty, api, None).await?;
        return api.await_change(nodes::NODES, FIREWALL, &marked, LONGEST_WATCH).await;
    }
    let (addresses, list) = known.gather(&duty.host, &duty.node, api).await?;
    let own_networks = |node: &Value| {
        let (metadata, networks) = (&node["metadata"], node["metadata"]["annotations"][FIREWALL].as_str());
        metadata["labels"]
            .get(FIREWALL)
            .map(|_| BTreeSet::from_iter(parse_networks(networks.unwrap_or_default())))
    };
    let firewalls = Vec::from_iter(nodes::items(&list).iter().filter_map(own_networks));
    publish(duty, api, Peers::of(&firewalls, addresses)).await?;
    await_change(api, &list).await
}

async fn publish(duty: &Duty, api: &Api, peers: Option<Peers>) -> Result<()> {
    if duty.brief.orders.peers == peers {
        return Ok(());
    }
    ledger::change(api, &duty.brief.keyring()?.server, |ledger| {
        Ok(std::mem::replace(&mut ledger.orders.peers, peers.clone()) != peers)
    })
    .await
}
