//! Node objects.

use super::api::Api;
use super::objects::{Objects, labelled};
use super::transport::status_of;
use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use kube::api::{ListParams, Preconditions};
use nodeseed_core::model::node::{Labels, Machine, Node, Nodes, ProgressLabels};
use nodeseed_core::model::node_labels;
use nodeseed_core::model::reports::{Order, Report, Terms};
use nodeseed_core::rules::round::{NodeUpdate, NodeVersion};
use nodeseed_core::spec::{Span, Taint};
use nodeseed_protocol::{RoleKey, Verifier};
use reqwest::StatusCode;
use serde_json::{Value, json};
use std::collections::BTreeMap;

use std::net::IpAddr;
use std::time::Duration;

pub fn of(api: &Api) -> Objects<core::Node> {
    api.all()
}

/// Without its report and its order.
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
    let terms = |deadline: String| Terms {
        deadline: deadline.parse().unwrap_or(Span::Never),
        patience: annotation(node_labels::PATIENCE).and_then(|span| span.parse().ok()),
    };
    Node {
        name: node.name_any(),
        uid: node.uid().unwrap_or_default(),
        resource_version: node.resource_version(),
        is_ready: is("True"),
        silent_since: is("Unknown").then(|| since.unwrap_or_else(Timestamp::now)),
        version: info.and_then(|info| info.kubelet_version.parse().ok()),
        is_unschedulable: node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)),
        labels: Labels {
            id: label(node_labels::ID),
            pool: label(node_labels::POOL),
            is_server: label(node_labels::SERVER_LABEL).is_some(),
            signs: label(node_labels::SIGNS).is_some(),
            labels_digest: label(node_labels::LABELS),
            taints_digest: label(node_labels::TAINTS),
            serial: label(node_labels::SERIAL).and_then(|serial| serial.parse().ok()),
            renews: label(node_labels::RENEWS).is_some(),
            agrees: label(node_labels::AGREES).is_some(),
            progress: ProgressLabels {
                turn: label(node_labels::TURN),
                is_cordoned: label(node_labels::CORDONED).is_some(),
                leaving: label(node_labels::LEAVING).map(terms),
                failure: annotation(node_labels::FAILURE),
                refusal: annotation(node_labels::REFUSAL),
            },
        },
        report: None,
        order: None,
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

pub(crate) fn verified(node: &core::Node, verifier: Verifier) -> Node {
    let (entry, annotation) = (entry(node), |key: &str| node.annotations().get(key));
    Node {
        report: annotation(node_labels::REPORT).and_then(|text| Report::verify(text, &entry.uid, verifier)),
        order: annotation(node_labels::ORDER).and_then(|text| Order::verify(text, &entry.uid, verifier)),
        ..entry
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

pub(crate) async fn find_verified(api: &Api, name: &str, verifier: Verifier) -> Result<Option<Node>> {
    Ok(of(api).get(name).await?.map(|node| verified(&node, verifier)))
}

/// All of them, and the version at which they were so. In pages, since a cluster may have thousands.
pub(crate) async fn list(api: &Api, read: impl Fn(&core::Node) -> Node) -> Result<(Nodes, String)> {
    let (mut nodes, mut which) = (Nodes::new(), ListParams::default().limit(50));
    loop {
        let page = of(api).list(&which).await?;
        nodes.extend(page.iter().map(|node| (node.name_any(), read(node).into())));
        which.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if which.continue_token.is_none() {
            return Ok((nodes, page.metadata.resource_version.unwrap_or_default()));
        }
    }
}

/// By their labels, for a cluster that has no roster yet.
pub(crate) async fn live_servers(api: &Api) -> Result<Vec<IpAddr>> {
    let servers = of(api).list(&labelled(node_labels::SERVER_LABEL)).await?;
    Ok(servers.iter().map(entry).filter(Node::is_live).filter_map(|server| server.machine.address).collect())
}

/// A null takes a label or an annotation away. False when the Node is gone.
pub async fn mark(api: &Api, name: &str, labels: Value, annotations: Value) -> Result<bool> {
    of(api).patch(name, &json!({"metadata": {"labels": labels, "annotations": annotations}})).await
}

/// False when the Node is gone, or has changed since it was read.
pub(crate) async fn patch(api: &Api, target: &NodeVersion, mut patch: Value) -> Result<bool> {
    patch["metadata"]["resourceVersion"] = json!(target.version);
    unless_changed(of(api).patch(&target.name, &patch).await)
}

/// As a patch.
pub(crate) fn progress_labels(labels: &ProgressLabels) -> Value {
    json!({"metadata": {
        "labels": {
            node_labels::TURN: labels.turn,
            node_labels::CORDONED: labels.is_cordoned.then_some("true"),
            node_labels::LEAVING: labels.leaving.map(|terms| terms.deadline),
        },
        "annotations": {
            node_labels::PATIENCE: labels.leaving.and_then(|terms| terms.patience),
            node_labels::FAILURE: labels.failure,
            node_labels::REFUSAL: labels.refusal,
        },
    }})
}

/// As `patch`.
pub(crate) async fn update(
    api: &Api,
    target: &NodeVersion,
    update: &NodeUpdate,
    key: &RoleKey,
) -> Result<bool> {
    let mut body = progress_labels(&update.labels);
    body["metadata"]["annotations"][node_labels::ORDER] =
        json!(update.order.as_ref().map(|order| order.sign(&target.uid, key)));
    body["spec"] = json!({"unschedulable": update.is_unschedulable.then_some(true)});
    // A node of the first release leaves this to the keeper.
    if update.labels.leaving.is_none() {
        body["metadata"]["labels"][node_labels::AGREES] = Value::Null;
    }
    if update.drops_server_label {
        body["metadata"]["labels"][node_labels::SERVER_LABEL] = Value::Null;
    }
    patch(api, target, body).await
}

/// False when the Node is gone or has changed: its machine may be back, or another may have its name.
pub(crate) async fn delete(api: &Api, target: &NodeVersion) -> Result<bool> {
    let seen = Preconditions { uid: Some(target.uid.clone()), resource_version: target.version.clone() };
    unless_changed(of(api).delete_if(&target.name, seen).await)
}

/// False in place of a conflict.
pub(crate) fn unless_changed(written: Result<bool>) -> Result<bool> {
    match written {
        Err(error) if status_of(&error) == Some(StatusCode::CONFLICT) => Ok(false),
        written => written,
    }
}

/// Watches, since a fleet that polled would keep the API from the keeper's writes.
pub async fn await_labels(api: &Api, name: &str, wanted: &BTreeMap<String, String>) -> Result<()> {
    loop {
        let node = get(api, name).await?;
        if wanted.iter().all(|(key, value)| node.labels().get(key) == Some(value)) {
            return Ok(());
        }
        of(api).await_change_since(&node, Duration::from_secs(10)).await?;
    }
}

/// Returns when the Node has changed, or after `at_most`.
pub(crate) async fn await_change_of(api: &Api, node: &Node, at_most: Duration) -> Result<()> {
    of(api).await_change_of(&node.name, node.resource_version.as_deref(), at_most).await
}
