//! Node objects.

use super::Api;
use crate::config::Taint;
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::net::IpAddr;

pub const NODES: &str = "/api/v1/nodes";
/// k3s and kubeadm both mark servers so, and no kubelet may.
pub const SERVER_LABEL: &str = "node-role.kubernetes.io/control-plane";
/// kubeadm sets it on servers, and load balancers then pass them over.
pub const NO_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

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
    let list = api.list(NODES, &[("labelSelector", SERVER_LABEL)]).await?;
    let live = items(&list).iter().filter(|node| !has_condition(node, "Ready", "Unknown"));
    let mut addresses: Vec<IpAddr> = live.filter_map(address).collect();
    addresses.sort();
    addresses.dedup();
    Ok(addresses)
}

/// As nodeseed allows them: also fit for a label's value and a URL's path.
pub fn is_name(text: &str) -> bool {
    let is_label = |part: &str| {
        let inner =
            part.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
        inner && !part.is_empty() && !part.starts_with('-') && !part.ends_with('-')
    };
    text.len() <= 63 && text.split('.').all(is_label)
}
