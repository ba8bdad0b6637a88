//! Node objects.

use super::Api;
use anyhow::{Context, Result};
use jiff::Timestamp;
use nodeseed_core::model::marks;
use nodeseed_core::model::node::{Entry, Machine};
use nodeseed_core::spec::{Span, Taint};
use serde_json::{Value, json};
use std::net::IpAddr;
use std::time::Duration;

pub const NODES: &str = "/api/v1/nodes";

pub fn path(name: &str) -> String {
    format!("{NODES}/{name}")
}

pub fn items(list: &Value) -> &[Value] {
    list["items"].as_array().map_or(&[], Vec::as_slice)
}

pub fn name(node: &Value) -> &str {
    node["metadata"]["name"].as_str().unwrap_or_default()
}

pub fn has_condition(node: &Value, kind: &str, status: &str) -> bool {
    let conditions = node["status"]["conditions"].as_array();
    conditions.is_some_and(|all| {
        all.iter().any(|condition| condition["type"] == kind && condition["status"] == status)
    })
}

pub fn address(node: &Value) -> Option<IpAddr> {
    let internal =
        node["status"]["addresses"].as_array()?.iter().find(|address| address["type"] == "InternalIP")?;
    internal["address"].as_str()?.parse().ok()
}

pub fn taint(taint: &Taint) -> Value {
    json!({"key": taint.key, "value": taint.value, "effect": taint.effect})
}

pub async fn get(api: &Api, name: &str) -> Result<Value> {
    api.get(&path(name)).await?.with_context(|| format!("the Node {name} is not registered"))
}

/// The servers whose kubelets still report. NotReady for want of a pod network counts as live.
pub async fn live_servers(api: &Api) -> Result<Vec<IpAddr>> {
    let list = api.list(NODES, &[("labelSelector", marks::SERVER_LABEL)]).await?;
    let live = items(&list).iter().filter(|node| !has_condition(node, "Ready", "Unknown"));
    let mut addresses: Vec<IpAddr> = live.filter_map(address).collect();
    addresses.sort();
    addresses.dedup();
    Ok(addresses)
}

pub fn entry(node: &Value) -> Entry {
    let label = |key: &str| node["metadata"]["labels"][key].as_str().map(str::to_owned);
    let annotation = |key: &str| node["metadata"]["annotations"][key].as_str().map(str::to_owned);
    let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
    let ready = conditions.find(|condition| condition["type"] == "Ready").unwrap_or(&Value::Null);
    let since = ready["lastTransitionTime"].as_str().and_then(|time| time.parse().ok());
    let board = node["status"]["nodeInfo"]["systemUUID"].as_str().filter(|id| !id.is_empty());
    Entry {
        name: name(node).into(),
        resource_version: node["metadata"]["resourceVersion"].as_str().map(String::from),
        id: label(marks::ID),
        pool: label(marks::POOL),
        is_server: label(marks::SERVER_LABEL).is_some(),
        is_ready: ready["status"] == "True",
        silent_since: (ready["status"] == "Unknown").then(|| since.unwrap_or_else(Timestamp::now)),
        version: node["status"]["nodeInfo"]["kubeletVersion"].as_str().and_then(|text| text.parse().ok()),
        labels: label(marks::LABELS),
        taints: label(marks::TAINTS),
        serial: label(marks::SERIAL).and_then(|serial| serial.parse().ok()),
        renews: label(marks::RENEWS).is_some(),
        turn: label(marks::TURN),
        failure: annotation(marks::FAILURE),
        is_unschedulable: node["spec"]["unschedulable"] == true,
        is_cordoned_by_keeper: label(marks::CORDONED).is_some(),
        leaving: label(marks::LEAVING).map(|span| span.parse().unwrap_or(Span::Never)),
        agrees: label(marks::AGREES).is_some(),
        patience: annotation(marks::PATIENCE).and_then(|span| span.parse().ok()),
        refusal: annotation(marks::REFUSAL),
        machine: Machine {
            address: address(node),
            board: board.map(|id| id.to_lowercase().replace('-', "")),
            cards: annotation(marks::CARDS)
                .unwrap_or_default()
                .split_whitespace()
                .map(String::from)
                .collect(),
        },
    }
}

pub async fn find(api: &Api, name: &str) -> Result<Option<Entry>> {
    Ok(api.get(&path(name)).await?.as_ref().map(entry))
}

/// In pages, since a Node is large and a cluster may have thousands.
pub async fn list(api: &Api, selector: &str) -> Result<Vec<Entry>> {
    let (mut entries, mut next) = (Vec::new(), String::new());
    loop {
        let query = [("labelSelector", selector), ("limit", "50"), ("continue", &next)];
        let page = api.list(NODES, &query).await?;
        entries.extend(items(&page).iter().map(entry));
        next = page["metadata"]["continue"].as_str().unwrap_or_default().into();
        if next.is_empty() {
            return Ok(entries);
        }
    }
}

/// A null takes a label or an annotation away. False when the Node is gone.
pub async fn mark(api: &Api, name: &str, labels: Value, annotations: Value) -> Result<bool> {
    let patch = json!({"metadata": {"labels": labels, "annotations": annotations}});
    Ok(api.patch(&path(name), &patch).await?.is_some())
}

pub async fn refuse_leave(api: &Api, name: &str, reason: &str) -> Result<()> {
    mark(api, name, json!({marks::LEAVING: null, marks::AGREES: null}), json!({marks::REFUSAL: reason}))
        .await
        .map(drop)
}

/// Returns when the Node has changed, or after `at_most`.
pub async fn await_change_of(api: &Api, node: &Entry, at_most: Duration) -> Result<()> {
    let metadata = json!({"name": node.name, "resourceVersion": node.resource_version});
    api.await_change_of(NODES, &json!({"metadata": metadata}), at_most).await
}
