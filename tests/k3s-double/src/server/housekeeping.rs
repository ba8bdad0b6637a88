//! The controller manager's part: silent Nodes, their taints, and Secrets that have had their day.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Server, node_password};
use crate::client::{Client, elements, name_of, unless};
use crate::node::{LEASES, NODES, condition, set_condition};
use crate::token_command::{BOOTSTRAP_TOKENS, SECRETS, secret_field};
use crate::{log, switches};

const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

/// Each Node's last renewal, and when we saw it. Only our own clock is trusted.
type Heartbeats = HashMap<String, (Value, Instant)>;

impl Server {
    /// With embedded etcd its leader acts. Otherwise every server does, which is harmless.
    pub(super) async fn is_in_charge(&self) -> Result<bool> {
        Ok(!self.datastore.is_embedded_etcd() || self.etcd.is_leader().await?)
    }

    pub(super) async fn keep_house(&self) -> Result<()> {
        let mut heartbeats = Heartbeats::new();
        log::repeat("Checking nodes", Duration::from_secs(1), async || {
            // Time without an API, or out of charge, does not count against a Node.
            let earlier = std::mem::take(&mut heartbeats);
            if self.is_in_charge().await? {
                sweep(&self.api.admin, &earlier, &mut heartbeats).await?;
            }
            Ok(())
        })
        .await
    }
}

async fn sweep(api: &Client, earlier: &Heartbeats, heartbeats: &mut Heartbeats) -> Result<()> {
    // Nodes are listed last, so that nothing of a new Node looks abandoned.
    let passwords = api.list(node_password::ALL).await?;
    let tokens = api.list(BOOTSTRAP_TOKENS).await?;
    let leases = api.list(LEASES).await?;
    let nodes = api.list(NODES).await?;

    let grace = switches::value("node-grace").and_then(|seconds| seconds.parse().ok()).unwrap_or(20);
    for node in &nodes {
        let lease = leases.iter().find(|lease| name_of(lease) == name_of(node));
        let renewed = lease.map(|lease| lease["spec"]["renewTime"].clone()).unwrap_or_default();
        let unchanged = earlier.get(name_of(node)).filter(|(before, _)| *before == renewed);
        let seen = unchanged.map_or_else(Instant::now, |(_, seen)| *seen);
        heartbeats.insert(name_of(node).to_owned(), (renewed, seen));
        if seen.elapsed() > Duration::from_secs(grace) {
            set_condition(api, node, "Ready", "Unknown", "NodeStatusUnknown").await?;
        }
        unless(409, taint_by_readiness(api, node).await)?;
    }

    let orphans = passwords.iter().filter(|secret| node_password::is_orphan(secret, &nodes));
    for secret in orphans.chain(tokens.iter().filter(|token| has_expired(token))) {
        unless(404, api.delete(&format!("{SECRETS}/{}", name_of(secret))).await)?;
    }
    for lease in leases.iter().filter(|lease| !heartbeats.contains_key(name_of(lease))) {
        unless(404, api.delete(&format!("{LEASES}/{}", name_of(lease))).await)?;
    }
    Ok(())
}

fn has_expired(token: &Value) -> bool {
    let expiration = secret_field(token, "expiration");
    expiration.is_some_and(|text| text.parse::<Timestamp>().ok().is_none_or(|time| time < Timestamp::now()))
}

async fn taint_by_readiness(api: &Client, node: &Value) -> Result<()> {
    let wanted = match condition(node, "Ready").and_then(|ready| ready["status"].as_str()) {
        Some("True") => None,
        Some("Unknown") => Some(UNREACHABLE),
        _ => Some(NOT_READY),
    };
    let (ours, mut taints): (Vec<_>, Vec<_>) = elements(&node["spec"]["taints"])
        .iter()
        .cloned()
        .partition(|taint| taint["key"] == NOT_READY || taint["key"] == UNREACHABLE);
    if !ours.iter().map(|taint| taint["key"].as_str()).eq(wanted.map(Some)) {
        taints.extend(wanted.map(|key| json!({"key": key, "effect": "NoSchedule"})));
        let version = &node["metadata"]["resourceVersion"];
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"taints": taints}});
        api.patch(&format!("{NODES}/{}", name_of(node)), &patch).await?;
    }
    Ok(())
}
