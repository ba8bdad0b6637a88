//! Wakes an agent whose Node somebody has deleted. An idle agent never looks at the API, and would not notice.

use super::cluster_state;
use super::context::{KeeperContext, LONGEST_WATCH};
use crate::kube::{Api, labelled, nodes, status_of};
use anyhow::Result;
use nodeseed_core::model::node_labels::{AGREES, ID, SERVER_LABEL};
use tokio::time::timeout;

/// `version` is how far this keeper has followed the Nodes.
pub(crate) async fn wake_next(context: &KeeperContext, api: &Api, version: &mut String) -> Result<()> {
    let mut reached = version.clone();
    let deleted = timeout(LONGEST_WATCH, nodes::of(api).next_deletion(&labelled(ID), &mut reached)).await;
    if matches!(&deleted, Ok(Err(error)) if status_of(error).is_some()) {
        // The API may no longer have that version, or may have been restored to before it.
        version.clear();
    }
    let labels = deleted.unwrap_or(Ok(None))?.and_then(|node| node.labels).unwrap_or_default();
    // A server watches its own Node, and a node that has agreed to leave knows.
    if let Some(id) =
        labels.get(ID).filter(|_| !labels.contains_key(SERVER_LABEL) && !labels.contains_key(AGREES))
    {
        cluster_state::wake(api, &context.opened.keyring()?.server, std::slice::from_ref(id)).await?;
    }
    *version = reached;
    Ok(())
}
