//! Removes the nodes that have been silent for longer than their pool allows.

use super::context::{INTERVAL, KeeperContext, LONGEST_WATCH};
use super::departures;
use crate::kube::{Api, nodes};
use crate::log::say;
use anyhow::Result;
use jiff::Timestamp;
use nodeseed_core::model::node_labels;
use nodeseed_core::rules::sweep::{is_overdue, limits};
use nodeseed_core::spec::Span;
use std::time::Duration;

/// Returns how long to wait before looking again.
pub(crate) async fn sweep(context: &KeeperContext, api: &Api) -> Result<Duration> {
    let (spec, mut pause) = (&context.opened.spec, LONGEST_WATCH);
    for (pool, seconds) in limits(spec) {
        pause = pause.min(INTERVAL.max(Duration::from_secs(seconds.into()) / 10));
        let mut dead = nodes::list(api, &format!("{}={pool}", node_labels::POOL)).await?;
        dead.retain(|node| is_overdue(node, spec, Timestamp::now()));
        for node in &dead {
            say(&format!("keeper: removing {}, silent for over {}", node.name, Span::Seconds(seconds)));
        }
        if !dead.is_empty() {
            departures::forget(context, api, &dead).await?;
        }
    }
    Ok(pause)
}
