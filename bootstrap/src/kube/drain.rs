//! Moves pods off a node, as far as their disruption budgets allow.

use super::api::Api;

use super::objects::with_field;
use super::transport::{cause_of, status_of};
use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use nodeseed_core::model::node::{Node, Remaining};

use reqwest::StatusCode;

use std::cell::OnceCell;
use std::collections::BTreeSet;

const CORDON: &str = "node.kubernetes.io/unschedulable";

/// One attempt to empty a node.
#[derive(Default)]
pub(crate) struct Drain {
    /// The uids of the pods that it found at first.
    first: OnceCell<BTreeSet<String>>,
}

impl Drain {
    /// Asks once for each pod of a cordoned node to go. Returns what is still there, and why.
    pub(crate) async fn evict(&self, api: &Api, node: &Node) -> Result<Vec<Remaining>> {
        let mut pods = movable_pods(api, node).await?;
        let first = self.first.get_or_init(|| pods.iter().filter_map(Pod::uid).collect());
        // One that tolerates the cordon may be put back here each time that it is evicted.
        pods.retain(|pod| pod.uid().is_some_and(|uid| first.contains(&uid)) || !tolerates_cordon(pod));
        let mut left = Vec::new();
        for pod in &pods {
            left.extend(evict(api, pod).await?);
        }
        Ok(left)
    }
}

/// None if the pod has gone.
async fn evict(api: &Api, pod: &Pod) -> Result<Option<Remaining>> {
    let remains = |hold| Ok(Some(Remaining { pod: full_name(pod), hold }));
    if pod.metadata.deletion_timestamp.is_some() {
        return remains(None);
    }
    let Err(error) =
        api.within::<Pod>(&pod.namespace().unwrap_or_default()).evict(&pod.name_any(), pod.uid()).await
    else {
        return remains(None);
    };
    match (status_of(&error), cause_of(&error, "DisruptionBudget")) {
        (Some(StatusCode::NOT_FOUND), _) => Ok(None),
        (_, Some(which)) => remains(Some(format!("is held by its disruption budget ({which})"))),
        (Some(_), None) => remains(Some(format!("cannot be evicted: {error:#}"))),
        (None, None) => Err(error),
    }
}

/// A sentence for each pod that a drain would end for good.
pub(crate) async fn losses(api: &Api, node: &Node) -> Result<Vec<String>> {
    let is_unowned = |pod: &&Pod| pod.owner_references().iter().all(|owner| owner.controller != Some(true));
    let loss = |pod| format!("the pod {} has no controller, so nothing will start it again", full_name(pod));
    Ok(movable_pods(api, node).await?.iter().filter(is_unowned).map(loss).collect())
}

async fn movable_pods(api: &Api, node: &Node) -> Result<Vec<Pod>> {
    let pods = api.all::<Pod>().list(&with_field("spec.nodeName", &node.name)).await?;
    Ok(pods.into_iter().filter(must_move).collect())
}

fn full_name(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

fn tolerates_cordon(pod: &Pod) -> bool {
    let admits = |field: &Option<String>, value| [value, ""].contains(&field.as_deref().unwrap_or_default());
    let mut tolerations = pod.spec.iter().flat_map(|spec| spec.tolerations.iter().flatten());
    tolerations.any(|it| admits(&it.key, CORDON) && admits(&it.effect, "NoSchedule"))
}

/// Static pods and those of DaemonSets belong to their node.
fn must_move(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    !pod.annotations().contains_key("kubernetes.io/config.mirror")
        && !pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet")
        && !matches!(phase, Some("Succeeded" | "Failed"))
}
