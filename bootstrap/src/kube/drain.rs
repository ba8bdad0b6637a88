//! Moves pods off a node, as far as their disruption budgets allow.

use super::api::Api;
use super::nodes;
use super::objects::with_field;
use super::transport::{causes_of, status_of};
use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use nodeseed_core::model::node::{Node, Remaining};
use nodeseed_core::model::node_labels::CORDONED;
use reqwest::StatusCode;
use serde_json::json;

/// Cordons the node and asks once for each pod to go. Returns what is still there, and why.
pub(crate) async fn evict(api: &Api, node: &Node) -> Result<Vec<Remaining>> {
    if !node.is_unschedulable {
        let patch = json!({"metadata": {"labels": {CORDONED: "true"}}, "spec": {"unschedulable": true}});
        nodes::of(api).patch(&node.name, &patch).await?;
    }
    let pods = api.all::<Pod>().list(&with_field("spec.nodeName", &node.name)).await?;
    let mut left = Vec::new();
    for pod in pods.iter().filter(|pod| must_move(pod)) {
        let (name, namespace) = (pod.name_any(), pod.namespace().unwrap_or_default());
        let mut hold = None;
        if pod.metadata.deletion_timestamp.is_none() {
            match api.within::<Pod>(&namespace).evict(&name).await.map_err(|error| (status_of(&error), error))
            {
                Ok(()) => {}
                Err((Some(StatusCode::NOT_FOUND), _)) => continue,
                Err((Some(StatusCode::TOO_MANY_REQUESTS), error)) => {
                    let which: String = causes_of(&error).map(|cause| format!(" ({cause})")).collect();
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

pub(crate) async fn uncordon(api: &Api, name: &str) -> Result<()> {
    let patch = json!({"metadata": {"labels": {CORDONED: null}}, "spec": {"unschedulable": null}});
    nodes::of(api).patch(name, &patch).await.map(drop)
}

/// Static pods and those of DaemonSets belong to their node.
fn must_move(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    !pod.annotations().contains_key("kubernetes.io/config.mirror")
        && !pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet")
        && !matches!(phase, Some("Succeeded" | "Failed"))
}
