//! Moves pods off a node, as far as their disruption budgets allow.

use super::{Api, causes_of, nodes, status_of};
use anyhow::Result;
use nodeseed_core::model::marks::CORDONED;
use nodeseed_core::model::node::{Entry, Remaining};
use reqwest::StatusCode;
use serde_json::{Value, json};

/// Cordons the node and asks once for each pod to go. Returns what is still there, and why.
pub async fn press(api: &Api, node: &Entry) -> Result<Vec<Remaining>> {
    if !node.is_unschedulable {
        let patch = json!({"metadata": {"labels": {CORDONED: "true"}}, "spec": {"unschedulable": true}});
        api.patch(&nodes::path(&node.name), &patch).await?;
    }
    let pods =
        api.list("/api/v1/pods", &[("fieldSelector", &format!("spec.nodeName={}", node.name))]).await?;
    let mut left = Vec::new();
    for pod in nodes::items(&pods).iter().filter(|pod| must_move(pod)) {
        let (name, namespace) = (nodes::name(pod), pod["metadata"]["namespace"].as_str().unwrap_or_default());
        let mut hold = None;
        if pod["metadata"]["deletionTimestamp"].is_null() {
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
            let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction");
            match api.write(&path, &eviction).await.map_err(|error| (status_of(&error), error)) {
                Ok(_) => {}
                Err((Some(StatusCode::NOT_FOUND), _)) => continue,
                Err((Some(StatusCode::TOO_MANY_REQUESTS), error)) => {
                    let which: String = causes_of(&error).iter().map(|cause| format!(" ({cause})")).collect();
                    hold = Some(format!("is held by its disruption budget{which}"));
                }
                Err((Some(_), error)) => hold = Some(format!("cannot be evicted: {error:#}")),
                Err((None, error)) => return Err(error),
            }
        }
        left.push(Remaining { pod: format!("{namespace}/{name}"), hold });
    }
    Ok(left)
}

pub async fn uncordon(api: &Api, name: &str) -> Result<()> {
    let patch = json!({"metadata": {"labels": {CORDONED: null}}, "spec": {"unschedulable": null}});
    api.patch(&nodes::path(name), &patch).await.map(drop)
}

/// Static pods and those of DaemonSets belong to their node.
fn must_move(pod: &Value) -> bool {
    let mut owners = pod["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    pod["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_null()
        && !owners.any(|owner| owner["kind"] == "DaemonSet")
        && !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
}
