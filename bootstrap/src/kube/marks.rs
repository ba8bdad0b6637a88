//! The labels and annotations through which a node, the keeper and the operator talk about one Node.
//! A kubelet's certificate can write only those of its own Node.

use super::{Api, nodes};
use crate::config::{Span, Taint, Version};
use anyhow::Result;
use jiff::Timestamp;
use nodeseed_protocol::sha256_hex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::net::IpAddr;

pub const POOL: &str = "nodeseed/pool";
pub const ID: &str = "nodeseed/id";
/// Digests of the pool's labels and taints that the Node has been given.
pub const LABELS: &str = "nodeseed/labels";
pub const TAINTS: &str = "nodeseed/taints";
/// In place of a digest: the machine's own document sets its taints.
pub const OWN: &str = "own";
/// The configuration that it runs. Set when it has settled.
pub const SERIAL: &str = "nodeseed/serial";
pub const RENEWS: &str = "nodeseed/renews";
pub const TURN: &str = "nodeseed/turn";
pub const DRAINING: &str = "draining";
pub const GRANTED: &str = "granted";
/// The keeper cordoned it, and so may undo that.
pub const CORDONED: &str = "nodeseed/cordoned";
/// Holds the deadline after which it goes, whatever its pods' disruption budgets say.
pub const LEAVING: &str = "nodeseed/leaving";
/// The node has journalled that it leaves, and will not take its Node's loss for a mishap.
pub const AGREES: &str = "nodeseed/agrees";

/// Annotation: the keys of labels that the machine's own document sets.
pub const OWN_LABELS: &str = "nodeseed/own-labels";
/// Annotation: why its turn failed. It halts the rollout.
pub const FAILURE: &str = "nodeseed/failure";
/// Annotation: why it may not leave.
pub const REFUSAL: &str = "nodeseed/refusal";
/// Annotation: with no deadline, how long its drain may be held before it is told to stay.
pub const PATIENCE: &str = "nodeseed/patience";
/// Annotation: the addresses of its machine's network cards, with spaces between.
pub const CARDS: &str = "nodeseed/cards";

pub fn digest(pool: &str, settings: Value) -> String {
    sha256_hex(json!([pool, settings]).to_string())[..16].into()
}

/// What tells a taint from others on its Node.
pub fn taint_name(taint: &Taint) -> String {
    format!("{}:{}", taint.key, taint.effect)
}

/// A null takes a label or an annotation away. False when the Node is gone.
pub async fn set(api: &Api, name: &str, labels: Value, annotations: Value) -> Result<bool> {
    let patch = json!({"metadata": {"labels": labels, "annotations": annotations}});
    Ok(api.patch(&nodes::path(name), &patch).await?.is_some())
}

pub async fn refuse_leave(api: &Api, name: &str, reason: &str) -> Result<()> {
    set(api, name, json!({LEAVING: null, AGREES: null}), json!({REFUSAL: reason})).await.map(drop)
}

/// What tells one machine from another, also after it has been re-imaged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub address: Option<IpAddr>,
    /// The firmware's UUID, in lower case and without dashes.
    pub board: Option<String>,
    pub cards: BTreeSet<String>,
}

/// The little that matters of a Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub name: String,
    pub id: Option<String>,
    pub pool: Option<String>,
    pub is_server: bool,
    pub is_ready: bool,
    /// Since when Kubernetes has missed its kubelet.
    pub silent_since: Option<Timestamp>,
    pub version: Option<Version>,
    pub labels: Option<String>,
    pub taints: Option<String>,
    pub serial: Option<u64>,
    pub renews: bool,
    pub turn: Option<String>,
    pub failure: Option<String>,
    pub is_unschedulable: bool,
    pub is_cordoned_by_keeper: bool,
    pub leaving: Option<Span>,
    pub patience: Option<Span>,
    pub agrees: bool,
    pub refusal: Option<String>,
    pub machine: Machine,
}

impl Entry {
    pub fn of(node: &Value) -> Self {
        let label = |key: &str| node["metadata"]["labels"][key].as_str().map(str::to_owned);
        let annotation = |key: &str| node["metadata"]["annotations"][key].as_str().map(str::to_owned);
        let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
        let ready = conditions.find(|condition| condition["type"] == "Ready").unwrap_or(&Value::Null);
        let since = ready["lastTransitionTime"].as_str().and_then(|time| time.parse().ok());
        let board = node["status"]["nodeInfo"]["systemUUID"].as_str().filter(|id| !id.is_empty());
        Self {
            name: nodes::name(node).into(),
            id: label(ID),
            pool: label(POOL),
            is_server: label(nodes::SERVER_LABEL).is_some(),
            is_ready: ready["status"] == "True",
            silent_since: (ready["status"] == "Unknown").then(|| since.unwrap_or_else(Timestamp::now)),
            version: node["status"]["nodeInfo"]["kubeletVersion"].as_str().and_then(|text| text.parse().ok()),
            labels: label(LABELS),
            taints: label(TAINTS),
            serial: label(SERIAL).and_then(|serial| serial.parse().ok()),
            renews: label(RENEWS).is_some(),
            turn: label(TURN),
            failure: annotation(FAILURE),
            is_unschedulable: node["spec"]["unschedulable"] == true,
            is_cordoned_by_keeper: label(CORDONED).is_some(),
            leaving: label(LEAVING).map(|span| span.parse().unwrap_or(Span::Never)),
            agrees: label(AGREES).is_some(),
            patience: annotation(PATIENCE).and_then(|span| span.parse().ok()),
            refusal: annotation(REFUSAL),
            machine: Machine {
                address: nodes::address(node),
                board: board.map(|id| id.to_lowercase().replace('-', "")),
                cards: annotation(CARDS).unwrap_or_default().split_whitespace().map(String::from).collect(),
            },
        }
    }

    pub fn is_live(&self) -> bool {
        self.silent_since.is_none()
    }

    pub async fn get(api: &Api, name: &str) -> Result<Option<Self>> {
        Ok(api.get(&nodes::path(name)).await?.as_ref().map(Self::of))
    }

    /// In pages, since a Node is large and a cluster may have thousands.
    pub async fn list(api: &Api, selector: &str) -> Result<Vec<Self>> {
        let (mut entries, mut next) = (Vec::new(), String::new());
        loop {
            let query = [("labelSelector", selector), ("limit", "50"), ("continue", &next)];
            let page = api.list(nodes::NODES, &query).await?;
            entries.extend(nodes::items(&page).iter().map(Self::of));
            next = page["metadata"]["continue"].as_str().unwrap_or_default().into();
            if next.is_empty() {
                return Ok(entries);
            }
        }
    }
}
