//! Node objects.

use super::api::Api;
use super::objects::{Objects, labelled};
use super::transport::status_of;
use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use kube::api::{DeleteParams, Preconditions};
use nodeseed_core::model::node::{Machine, Node};
use nodeseed_core::model::node_labels;
use nodeseed_core::spec::{Span, Taint};
use reqwest::StatusCode;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

pub fn of(api: &Api) -> Objects<core::Node> {
    api.all()
}

pub fn entry(node: &core::Node) -> Node {
    let label = |key: &str| node.labels().get(key).cloned();
    let annotation = |key: &str| node.annotations().get(key).cloned();
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let ready = conditions.find(|condition| condition.type_ == "Ready");
    let is = |status: &str| ready.is_some_and(|ready| ready.status == status);
    let since = ready
        .and_then(|ready| Timestamp::from_second(ready.last_transition_time.as_ref()?.0.as_second()).ok());
    let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
    let board = info.map(|info| &info.system_uuid).filter(|id| !id.is_empty());
    Node {
        name: node.name_any(),
        uid: node.uid(),
        resource_version: node.resource_version(),
        id: label(node_labels::ID),
        pool: label(node_labels::POOL),
        is_server: label(node_labels::SERVER_LABEL).is_some(),
        is_ready: is("True"),
        silent_since: is("Unknown").then(|| since.unwrap_or_else(Timestamp::now)),
        version: info.and_then(|info| info.kubelet_version.parse().ok()),
        labels: label(node_labels::LABELS),
        taints: label(node_labels::TAINTS),
        serial: label(node_labels::SERIAL).and_then(|serial| serial.parse().ok()),
        renews: label(node_labels::RENEWS).is_some(),
        turn: label(node_labels::TURN),
        failure: annotation(node_labels::FAILURE),
        is_unschedulable: node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)),
        is_cordoned_by_keeper: label(node_labels::CORDONED).is_some(),
        leaving: label(node_labels::LEAVING).map(|span| span.parse().unwrap_or(Span::Never)),
        agrees: label(node_labels::AGREES).is_some(),
        patience: annotation(node_labels::PATIENCE).and_then(|span| span.parse().ok()),
        refusal: annotation(node_labels::REFUSAL),
        machine: Machine {
            address: address(node),
            board: board.map(|id| id.to_lowercase().replace('-', "")),
            cards: annotation(node_labels::CARDS)
                .unwrap_or_default()
                .split_whitespace()
                .map(String::from)
                .collect(),
        },
    }
}

pub(crate) fn addresses(node: &core::Node) -> impl Iterator<Item = &core::NodeAddress> {
    node.status.iter().flat_map(|status| status.addresses.iter().flatten())
}

pub(crate) fn address(node: &core::Node) -> Option<IpAddr> {
    addresses(node).find(|address| address.type_ == "InternalIP")?.address.parse().ok()
}

pub(crate) fn taint(Taint { key, value, effect }: &Taint) -> core::Taint {
    core::Taint { key: key.clone(), value: Some(value.clone()), effect: (*effect).into(), time_added: None }
}

pub async fn get(api: &Api, name: &str) -> Result<core::Node> {
    of(api).get(name).await?.with_context(|| format!("the Node {name} is not registered"))
}

pub(crate) async fn find(api: &Api, name: &str) -> Result<Option<Node>> {
    Ok(of(api).get(name).await?.as_ref().map(entry))
}

/// In pages, since a Node is large and a cluster may have thousands.
pub(crate) async fn list(api: &Api, selector: &str) -> Result<Vec<Node>> {
    let (mut entries, mut which) = (Vec::new(), labelled(selector).limit(50));
    loop {
        let page = of(api).list(&which).await?;
        entries.extend(page.iter().map(entry));
        which.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if which.continue_token.is_none() {
            return Ok(entries);
        }
    }
}

/// The servers whose kubelets still report. NotReady for want of a pod network counts as live.
pub(crate) async fn live_servers(api: &Api) -> Result<Vec<IpAddr>> {
    let live = list(api, node_labels::SERVER_LABEL).await?.into_iter().filter(Node::is_live);
    Ok(BTreeSet::from_iter(live.filter_map(|server| server.machine.address)).into_iter().collect())
}

/// A null takes a label or an annotation away. False when the Node is gone.
pub(crate) async fn mark(api: &Api, name: &str, labels: Value, annotations: Value) -> Result<bool> {
    of(api).patch(name, &json!({"metadata": {"labels": labels, "annotations": annotations}})).await
}

/// As `mark`, but false too when the Node has changed since it was read.
pub(crate) async fn mark_as_seen(api: &Api, node: &Node, labels: Value, annotations: Value) -> Result<bool> {
    let metadata =
        json!({"resourceVersion": node.resource_version, "labels": labels, "annotations": annotations});
    unless_changed(of(api).patch(&node.name, &json!({"metadata": metadata})).await)
}

/// False when the Node has changed since it was read: its machine may be back, or another may have its name.
pub(crate) async fn delete_as_seen(api: &Api, node: &Node) -> Result<bool> {
    let seen = Preconditions { uid: node.uid.clone(), resource_version: node.resource_version.clone() };
    let deleted = of(api).delete_with(&node.name, &DeleteParams::default().preconditions(seen)).await;
    unless_changed(deleted.map(|()| true))
}

/// False in place of a conflict.
pub(crate) fn unless_changed(written: Result<bool>) -> Result<bool> {
    match written {
        Err(error) if status_of(&error) == Some(StatusCode::CONFLICT) => Ok(false),
        written => written,
    }
}

pub(crate) async fn refuse_leave(api: &Api, name: &str, reason: &str) -> Result<()> {
    let labels = json!({node_labels::LEAVING: null, node_labels::AGREES: null});
    mark(api, name, labels, json!({node_labels::REFUSAL: reason})).await.map(drop)
}

/// Returns when the Node has changed, or after `at_most`.
pub(crate) async fn await_change_of(api: &Api, node: &Node, at_most: Duration) -> Result<()> {
    of(api).await_change_of(&node.name, node.resource_version.as_deref(), at_most).await
}
