//! Removes the nodes that have been silent for longer than their pool allows.

use super::context::{INTERVAL, KeeperContext, LONGEST_WATCH};
use super::departures;
use super::events::{self, Reason};
use crate::kube::{Api, nodes};
use anyhow::Result;
use jiff::Timestamp;
use nodeseed_core::rules::sweep::{Fate, decide, limits};
use std::collections::BTreeSet;
use std::time::Duration;

/// Returns how long to wait before looking again. `held` has the nodes of which it has said that they stay.
pub(crate) async fn sweep(
    context: &KeeperContext,
    api: &Api,
    held: &mut BTreeSet<String>,
) -> Result<Duration> {
    let spec = &context.opened.spec;
    let Some(shortest) = limits(spec).map(|(_, seconds)| seconds).min() else { return Ok(LONGEST_WATCH) };
    let nodes = nodes::list(api, "").await?;
    let fates = decide(&nodes, spec, Timestamp::now());
    *held = fates.iter().filter_map(|(node, _)| held.take(&node.name)).collect();
    for (node, fate) in fates {
        let name = &node.name;
        match fate {
            Fate::Remove if departures::forget(context, api, node).await? => {
                let message =
                    format!("removed {name}, which was silent for longer than its pool's removeAfter");
                events::tell(api, node, Reason::Removed, &message).await;
            }
            Fate::Hold { together } if held.insert(name.clone()) => {
                let message = format!(
                    "{name} stays, because {together} of {} nodes fell silent together and the network may be the cause; \
                     if they are gone for good, run `nodeseed remove`",
                    nodes.len()
                );
                events::tell(api, node, Reason::SweepHeld, &message).await;
            }
            _ => {}
        }
    }
    Ok((Duration::from_secs(shortest.into()) / 10).clamp(INTERVAL, LONGEST_WATCH))
}
