//! Makes a datastore that has just been restored fit for its new era, before any node is given a way in.

use super::cluster_state::Stored;
use crate::distro::{self, LocalNode};
use crate::kube::{Api, nodes, tokens};
use anyhow::{Result, ensure};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ListParams;
use nodeseed_core::model::cluster_state::ClusterState;
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::model::roster::Roster;
use nodeseed_core::rules::round::NodeVersion;
use nodeseed_protocol::Edition;
use serde_json::json;

/// `began` is when this machine started on the data. It may be run again.
pub(crate) async fn begin_era(
    api: &Api,
    node: &LocalNode,
    order: &OpenedRecords,
    began: Timestamp,
) -> Result<()> {
    tokens::revoke_all(api).await?;
    let Some(keys) = &order.keys else { return remove_servers(api, node, &Roster::default(), began).await };
    let (state, stored) = Stored::get(api, &keys.server).await?;
    let mut state = state.unwrap_or_default();
    remove_servers(api, node, &state.roster, began).await?;
    state.roster.nodes.retain(|_, entry| !entry.is_server);
    for entry in state.roster.nodes.values_mut() {
        (entry.turn, entry.departure, entry.failure) = (None, None, None);
    }
    (state.roster.budget, state.roster.removals) = (None, Vec::new());
    // The order has the latest spec and keys, which the data may not.
    let mut state = ClusterState {
        spec: order.spec_as_written.clone(),
        orders: order.orders.after_restore(order.edition.era),
        earlier: None,
        agent_key: (order.spec.generations.agent > 0).then(|| keys.agent.expose()),
        stale: true,
        edition: Edition { revision: 1, ..order.edition },
        servers: Vec::new(),
        ..state
    };
    ensure!(
        stored.write(api, &keys.server, &mut state).await?,
        "the Secret kube-system/nodeseed changed meanwhile"
    );
    Ok(())
}

async fn remove_servers(api: &Api, own: &LocalNode, roster: &Roster, began: Timestamp) -> Result<()> {
    for found in nodes::of(api).list_metadata(&ListParams::default()).await? {
        let name = found.name_any();
        let has_label = found.labels().contains_key(nodeseed_core::model::node_labels::SERVER_LABEL);
        // An agent can label its own Node.
        let is_server = roster.nodes.get(&name).map_or(has_label, |entry| entry.is_server);
        let is_new = found.creation_timestamp().is_some_and(|made| made.0.as_second() >= began.as_second());
        if (name == own.name && !is_new) || (name != own.name && is_server) {
            let lost =
                NodeVersion { name: name.clone(), uid: found.uid().unwrap_or_default(), version: None };
            distro::of(&own.spec).remove_node(api, &lost).await?;
            // k3s would keep it until it has removed a member that is gone already.
            nodes::of(api).patch(&name, &json!({"metadata": {"finalizers": null}})).await?;
        }
    }
    Ok(())
}
