//! Judges whether an object is ready.

use crate::kube::Api;
use crate::kube::nodes::{self, has_condition};
use anyhow::{Result, bail};
use nodeseed_core::spec::manifest::Reference;
use serde_json::Value;

pub fn is_workload(object: &Reference) -> bool {
    let kinds = [("apps", "Deployment"), ("apps", "DaemonSet"), ("apps", "StatefulSet"), ("batch", "Job")];
    object.is_crd() || kinds.contains(&(object.group(), &object.kind))
}

pub async fn pods_on_silent_nodes(api: &Api, daemons: &Value) -> Result<u64> {
    let metadata = &daemons["metadata"];
    let pods = format!("/api/v1/namespaces/{}/pods", metadata["namespace"].as_str().unwrap_or_default());
    let is_its = |pod: &Value| pod["metadata"]["ownerReferences"][0]["uid"] == metadata["uid"];
    let mut count = 0;
    for node in nodes::list(api, "").await?.iter().filter(|node| !node.is_live()) {
        let list =
            api.list_metadata(&pods, &[("fieldSelector", &format!("spec.nodeName={}", node.name))]).await?;
        count += u64::from(nodes::items(&list).iter().any(is_its));
    }
    Ok(count)
}

/// What is still awaited of it, if anything. `stranded` of its pods are on silent nodes, and are not awaited.
pub fn shortfall(
    object: &Reference,
    live: Option<&Value>,
    condition: Option<&str>,
    stranded: u64,
) -> Result<Option<String>> {
    let Some(live) = live else { return Ok(Some(format!("{object} to exist"))) };
    let status = &live["status"];
    let needs = |condition: &str| {
        (!has_condition(live, condition, "True")).then(|| format!("{object} to be {condition}"))
    };
    let count = |value: &Value| value.as_u64().unwrap_or(0);
    let (wanted, current, ready, in_all) = match (condition, object.kind.as_str()) {
        (Some(condition), _) => return Ok(needs(condition)),
        _ if !is_workload(object) => return Ok(None),
        _ if object.is_crd() => return Ok(needs("Established")),
        (_, "Job") if has_condition(live, "Failed", "True") => bail!("{object} has failed"),
        (_, "Job") => return Ok(needs("Complete")),
        (_, "DaemonSet") => (
            &status["desiredNumberScheduled"],
            "updatedNumberScheduled",
            "numberReady",
            "currentNumberScheduled",
        ),
        _ => (&live["spec"]["replicas"], "updatedReplicas", "readyReplicas", "replicas"),
    };
    // Until then its counts are those of its earlier form, or 0 of 0.
    if count(&status["observedGeneration"]) < count(&live["metadata"]["generation"]) {
        return Ok(Some(format!("{object} to be seen by its controller")));
    }
    let strategy = &live["spec"]["updateStrategy"];
    let rolls_by_hand = strategy["type"] == "OnDelete" || count(&strategy["rollingUpdate"]["partition"]) > 0;
    let [wanted, current, ready, in_all] =
        [wanted, &status[current], &status[ready], &status[in_all]].map(count);
    let outdated = if rolls_by_hand { 0 } else { in_all.saturating_sub(current) };
    let (ready, wanted) =
        (ready.saturating_sub(outdated.saturating_sub(stranded)), wanted.saturating_sub(stranded));
    Ok((ready < wanted).then(|| format!("{object}: {ready} of {wanted} pods are ready")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn awaited(kind: &str, spec: Value, status: Value) -> Option<String> {
        let live = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
        shortfall(&Reference::new("apps/v1", kind, "default", "web"), Some(&live), None, 0).unwrap()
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
        let live = json!({"status": {"desiredNumberScheduled": 4, "numberReady": 2}});
        let daemons = Reference::new("apps/v1", "DaemonSet", "default", "net");
        let awaited = |stranded| shortfall(&daemons, Some(&live), None, stranded).unwrap();
        assert_eq!(
            (awaited(1).unwrap().as_str(), awaited(2)),
            ("DaemonSet net: 2 of 3 pods are ready", None)
        );
    }
}
