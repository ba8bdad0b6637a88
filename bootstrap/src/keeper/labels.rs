//! The labels that an agent's kubelet may not set on itself. Servers set their own.

use crate::config::labels::kubelet_may_set;
use crate::config::{Role, Spec};
use crate::distro::POOL_LABEL;
use crate::kube::{Api, nodes};
use anyhow::Result;
use nodeseed_protocol::sha256_hex;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::time::Duration;

/// Holds a digest of the labels given, so that the API server can pick out the Nodes that lack them.
const DONE_LABEL: &str = "nodeseed/labelled";
const LONGEST_WATCH: Duration = Duration::from_secs(300);

/// Labels every Node that is due, or else waits until one is.
pub async fn apply_and_wait(spec: &Spec, api: &Api) -> Result<()> {
    let due = due(spec);
    if due.is_empty() {
        tokio::time::sleep(LONGEST_WATCH).await;
        return Ok(());
    }
    let pools: Vec<&str> = due.keys().copied().collect();
    let digests: Vec<&str> = due.values().filter_map(|labels| labels[DONE_LABEL].as_str()).collect();
    let selector =
        format!("{POOL_LABEL} in ({}),{DONE_LABEL} notin ({})", pools.join(","), digests.join(","));
    let list = api.list_metadata(nodes::NODES, &[("labelSelector", &selector), ("limit", "200")]).await?;
    if nodes::items(&list).is_empty() {
        return api.await_change(nodes::NODES, &selector, &list, LONGEST_WATCH).await;
    }
    for node in nodes::items(&list) {
        let labels = node["metadata"]["labels"][POOL_LABEL].as_str().and_then(|pool| due.get(pool));
        api.patch(&nodes::path(nodes::name(node)), &json!({"metadata": {"labels": labels}})).await?;
    }
    Ok(())
}

/// Only agents' pools: a Node names its own pool, and must not earn a server's labels by that.
fn due(spec: &Spec) -> BTreeMap<&str, Value> {
    let mut due = BTreeMap::new();
    for (name, pool) in spec.pools.iter().filter(|(name, _)| spec.role_of(name) == Some(Role::Agent)) {
        let restricted: BTreeMap<_, _> =
            pool.labels.iter().filter(|(key, _)| !kubelet_may_set(key)).collect();
        if !restricted.is_empty() {
            let mut labels = json!(restricted);
            labels[DONE_LABEL] = json!(sha256_hex(json!([name, restricted]).to_string())[..16]);
            due.insert(name.as_str(), labels);
        }
    }
    due
}
