//! Gives nodes their turns to change or to renew certificates: servers one at a time, then agents in batches.

use super::context::{BUSY_INTERVAL, INTERVAL, KeeperContext};
use super::drains::Drains;
use super::events::{self, Reason};
use crate::kube::drain::{self, Drain};
use crate::kube::{Api, labelled, nodes};
use anyhow::Result;
use nodeseed_core::model::node::Node;
use nodeseed_core::model::node_labels::{self, DRAINING, GRANTED};
use nodeseed_core::model::orders::Orders;
use nodeseed_core::rules::rollout::{
    AfterDrain, Draining, Verdict, after_drain, is_to_be_uncordoned, judge, may_restart_a_server,
    start_of_turn,
};
use serde_json::json;
use std::time::Duration;
use tokio::time::Instant;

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
    drains
        .retain(|name| nodes.iter().any(|node| node.name == name && node.turn.as_deref() == Some(DRAINING)));
    for node in &nodes {
        match node.turn.as_deref() {
            Some(DRAINING) => evict(context, api, &nodes, node, drains.of(api, node).await?).await?,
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
    if !may_restart_a_server(&context.etcd_around(chosen[0]).await?) {
        return Ok(pause);
    }
    for node in chosen {
        set_turn(api, node, start_of_turn(node, spec, nodes.len())).await?;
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

async fn set_turn(api: &Api, node: &Node, turn: &str) -> Result<()> {
    if nodes::mark_as_seen(api, node, json!({node_labels::TURN: turn}), json!({})).await? && turn == GRANTED {
        events::tell(api, node, Reason::TurnGranted, &format!("it is the turn of {}", node.name)).await;
    }
    Ok(())
}

async fn evict(context: &KeeperContext, api: &Api, nodes: &[Node], node: &Node, drain: &Drain) -> Result<()> {
    let left = &drain.evict(api, node).await?;
    let etcd = &if left.is_empty() { context.etcd_around(node).await? } else { Vec::new() };
    match after_drain(&Draining { node, nodes, etcd, left, elapsed: drain.elapsed() }, &context.opened.spec) {
        AfterDrain::Wait => {}
        AfterDrain::Grant => set_turn(api, node, GRANTED).await?,
        AfterDrain::Fail(reason) => {
            let (turn, failure) = (json!({node_labels::TURN: null}), json!({node_labels::FAILURE: reason}));
            if nodes::mark_as_seen(api, node, turn, failure).await? {
                events::tell(api, node, Reason::TurnFailed, &format!("{} failed: {reason}", node.name)).await;
            }
        }
    }
    Ok(())
}
