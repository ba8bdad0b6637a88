//! Gives nodes their turns to change or to renew certificates: servers one at a time, then agents in batches.

use super::context::{BUSY_INTERVAL, INTERVAL, KeeperContext};
use crate::distro;
use crate::kube::{Api, drain, labelled, nodes};
use crate::log::say;
use anyhow::Result;
use nodeseed_core::model::node::Node;
use nodeseed_core::model::node_labels::{self, DRAINING, GRANTED};
use nodeseed_core::model::orders::Orders;
use nodeseed_core::rules::rollout::{
    AfterDrain, Verdict, after_drain, is_to_be_uncordoned, judge, may_restart_a_server, start_of_turn,
};
use nodeseed_core::spec::Spec;
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::Instant;

/// Since when this keeper has drained each node.
#[derive(Default)]
pub(crate) struct Drains(BTreeMap<String, Instant>);

/// Returns how long to wait before looking again.
pub(crate) async fn advance(context: &KeeperContext, api: &Api, drains: &mut Drains) -> Result<Duration> {
    let (spec, orders) = (&context.opened.spec, &context.opened.orders);
    if !has_work(api, orders).await? {
        return Ok(INTERVAL);
    }
    let asked = Instant::now();
    let nodes = nodes::list(api, node_labels::POOL).await?;
    // A large cluster takes a while to list, and is then asked less often.
    let pause = BUSY_INTERVAL.max(4 * asked.elapsed());
    drains.0.retain(|name, _| {
        nodes.iter().any(|node| node.name == *name && node.turn.as_deref() == Some(DRAINING))
    });
    for node in &nodes {
        match node.turn.as_deref() {
            Some(DRAINING) => {
                let since = *drains.0.entry(node.name.clone()).or_insert_with(Instant::now);
                evict(api, spec, node, since.elapsed()).await?;
            }
            _ if is_to_be_uncordoned(node) => drain::uncordon(api, &node.name).await?,
            _ => {}
        }
    }
    let Verdict::Turns(chosen) = judge(&nodes, spec, orders) else {
        let has_turns = nodes.iter().any(|node| node.turn.is_some());
        // Halted until `apply` takes the failure off that Node.
        if let Some(failed) = nodes.iter().find(|node| node.failure.is_some()).filter(|_| !has_turns) {
            nodes::await_change_of(api, failed, 6 * INTERVAL).await?;
            return Ok(pause);
        }
        let moves = has_turns || orders.servers_differ;
        return Ok(if moves { pause } else { pause.max(INTERVAL) });
    };
    if chosen[0].is_server && spec.has_embedded_etcd() {
        let members = distro::of(spec).etcd_members(&context.host, &context.node, None).await?;
        if !may_restart_a_server(&members) {
            return Ok(pause);
        }
    }
    for node in chosen {
        say(&format!("keeper: it is the turn of {}", node.name));
        nodes::mark(
            api,
            &node.name,
            json!({node_labels::TURN: start_of_turn(node, spec, nodes.len())}),
            json!({}),
        )
        .await?;
    }
    Ok(pause)
}

async fn has_work(api: &Api, orders: &Orders) -> Result<bool> {
    let behind =
        |(pool, serial)| format!("{}={pool},{1},{1}!={serial}", node_labels::POOL, node_labels::SERIAL);
    let marked = [node_labels::RENEWS, node_labels::TURN, node_labels::CORDONED].map(String::from);
    for selector in orders.serials.iter().map(behind).chain(marked) {
        // From the API server's cache.
        if !nodes::of(api).list_metadata(&labelled(&selector).at("0")).await?.items.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn evict(api: &Api, spec: &Spec, node: &Node, elapsed: Duration) -> Result<()> {
    let (turn, failure) = match after_drain(node, spec, &drain::evict(api, node).await?, elapsed) {
        AfterDrain::Wait => return Ok(()),
        AfterDrain::Grant => (Some(GRANTED), None),
        AfterDrain::Fail(reason) => (None, Some(reason)),
    };
    nodes::mark(api, &node.name, json!({node_labels::TURN: turn}), json!({node_labels::FAILURE: failure}))
        .await
        .map(drop)
}
