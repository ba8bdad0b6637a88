//! Judges whether an object is ready.

use crate::kube::{Api, nodes, with_field};
use anyhow::{Result, bail};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::DynamicObject;
use nodeseed_core::spec::manifest::Reference;
use serde::de::DeserializeOwned;

pub(crate) fn is_workload(object: &Reference) -> bool {
    let kinds = [("apps", "Deployment"), ("apps", "DaemonSet"), ("apps", "StatefulSet"), ("batch", "Job")];
    object.is_crd() || kinds.contains(&(object.group(), &object.kind))
}

pub(crate) async fn pods_on_silent_nodes(api: &Api, daemons: &DynamicObject) -> Result<i32> {
    let pods = api.within::<Pod>(&daemons.namespace().unwrap_or_default());
    let mut count = 0;
    for node in nodes::list(api, nodes::entry).await?.0.values().filter(|node| !node.is_live()) {
        let list = pods.list_metadata(&with_field("spec.nodeName", &node.name)).await?;
        let mut owners = list.iter().filter_map(|pod| pod.owner_references().first());
        count += i32::from(owners.any(|owner| Some(&owner.uid) == daemons.metadata.uid.as_ref()));
    }
    Ok(count)
}

/// What is still awaited of it, if anything. `stranded` of its pods are on silent nodes, and are not awaited.
pub(crate) fn shortfall(
    object: &Reference,
    live: Option<&DynamicObject>,
    condition: Option<&str>,
    stranded: i32,
) -> Result<Option<String>> {
    let Some(live) = live else { return Ok(Some(format!("{object} to exist"))) };
    let needs =
        |condition: &str| (!has_condition(live, condition)).then(|| format!("{object} to be {condition}"));
    let pods = match (condition, object.kind.as_str()) {
        (Some(condition), _) => return Ok(needs(condition)),
        _ if !is_workload(object) => return Ok(None),
        _ if object.is_crd() => return Ok(needs("Established")),
        (_, "Job") if has_condition(live, "Failed") => bail!("{object} has failed"),
        (_, "Job") => return Ok(needs("Complete")),
        (_, "DaemonSet") => Pods::of_daemon_set(typed(live)?),
        (_, "StatefulSet") => Pods::of_stateful_set(typed(live)?),
        _ => Pods::of_deployment(typed(live)?),
    };
    // Until then its counts are those of its earlier form, or 0 of 0.
    if pods.generation.unwrap_or(0) < live.metadata.generation.unwrap_or(0) {
        return Ok(Some(format!("{object} to be seen by its controller")));
    }
    let less = |count: i32, others: i32| (count - others).max(0);
    let outdated = if pods.rolls_by_hand { 0 } else { less(pods.in_all, pods.updated) };
    let (ready, wanted) = (less(pods.ready, less(outdated, stranded)), less(pods.wanted, stranded));
    Ok((ready < wanted).then(|| format!("{object}: {ready} of {wanted} pods are ready")))
}

/// The object may be of any kind, and kinds share only this convention.
fn has_condition(live: &DynamicObject, kind: &str) -> bool {
    let mut conditions = live.data["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == kind && condition["status"] == "True")
}

/// Through text, as kube reads them: a second reader of a pod's spec would be compiled in otherwise.
fn typed<K: DeserializeOwned>(live: &DynamicObject) -> Result<K> {
    Ok(serde_json::from_str(&serde_json::to_string(live)?)?)
}

/// A workload's pods, as its controller last counted them.
struct Pods {
    generation: Option<i64>,
    wanted: i32,
    in_all: i32,
    updated: i32,
    ready: i32,
    rolls_by_hand: bool,
}

impl Pods {
    fn of_deployment(Deployment { spec, status, .. }: Deployment) -> Self {
        let status = status.unwrap_or_default();
        Self {
            generation: status.observed_generation,
            wanted: spec.and_then(|spec| spec.replicas).unwrap_or(0),
            in_all: status.replicas.unwrap_or(0),
            updated: status.updated_replicas.unwrap_or(0),
            ready: status.ready_replicas.unwrap_or(0),
            rolls_by_hand: false,
        }
    }

    fn of_stateful_set(StatefulSet { spec, status, .. }: StatefulSet) -> Self {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let strategy = spec.update_strategy.unwrap_or_default();
        Self {
            generation: status.observed_generation,
            wanted: spec.replicas.unwrap_or(0),
            in_all: status.replicas,
            updated: status.updated_replicas.unwrap_or(0),
            ready: status.ready_replicas.unwrap_or(0),
            rolls_by_hand: strategy.type_.as_deref() == Some("OnDelete")
                || strategy.rolling_update.and_then(|it| it.partition) > Some(0),
        }
    }

    fn of_daemon_set(DaemonSet { spec, status, .. }: DaemonSet) -> Self {
        let status = status.unwrap_or_default();
        Self {
            generation: status.observed_generation,
            wanted: status.desired_number_scheduled,
            in_all: status.current_number_scheduled,
            updated: status.updated_number_scheduled.unwrap_or(0),
            ready: status.number_ready,
            rolls_by_hand: spec.and_then(|spec| spec.update_strategy?.type_).as_deref() == Some("OnDelete"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn awaited(kind: &str, spec: Value, status: Value) -> Option<String> {
        let live = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
        shortfall(
            &Reference::new("apps/v1", kind, "default", "web"),
            Some(&serde_json::from_value(live.clone()).unwrap()),
            None,
            0,
        )
        .unwrap()
    }

    #[test]
    fn a_fresh_daemon_set_is_not_ready_with_none_of_none() {
        assert!(awaited("DaemonSet", json!({}), json!({"desiredNumberScheduled": 0})).is_some());
        assert_eq!(
            awaited("DaemonSet", json!({}), json!({"observedGeneration": 2, "desiredNumberScheduled": 0})),
            None
        );
    }

    #[test]
    fn the_pods_of_an_earlier_form_do_not_count() {
        let status = |replicas| json!({"observedGeneration": 2, "replicas": replicas, "updatedReplicas": 1, "readyReplicas": 1});
        let one = json!({"replicas": 1});
        assert_eq!(
            awaited("Deployment", one.clone(), status(2)).unwrap(),
            "Deployment web: 0 of 1 pods are ready"
        );
        assert_eq!(awaited("Deployment", one, status(1)), None);
    }

    #[test]
    fn a_daemon_set_does_not_wait_for_its_pods_on_silent_nodes() {
        let live = json!({"metadata": {}, "status": {"desiredNumberScheduled": 4, "numberReady": 2}});
        let daemons = Reference::new("apps/v1", "DaemonSet", "default", "net");
        let awaited = |stranded| {
            shortfall(&daemons, Some(&serde_json::from_value(live.clone()).unwrap()), None, stranded).unwrap()
        };
        assert_eq!(
            (awaited(1).unwrap().as_str(), awaited(2)),
            ("DaemonSet net: 2 of 3 pods are ready", None)
        );
    }
}
