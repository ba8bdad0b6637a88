//! What `up` and `apply` wait for before they call a cluster well.

use super::{Overview, ReportedNode};
use crate::addons;
use crate::operator::example;
use nodeseed_core::model::activity::Activity;
use nodeseed_core::model::addon_status::AddonStatus;
use nodeseed_core::spec::{Role, Spec};

const MOST_NAMED: usize = 5;
/// What a machine in a warm pool says that it waits for. It is as it should be.
const WARM_POOL: &str = "its autoscaling group to put it in service";

impl Overview {
    /// What `up` still waits for, such as "2 of 3 joined in pool server".
    pub fn shortfall(&self, spec: &Spec) -> Vec<String> {
        let healthy = || self.nodes.iter().map(|node| &node.status).filter(|status| status.healthy);
        let mut missing = Vec::new();
        for (name, pool) in spec.pools_or_default() {
            let joined =
                healthy().filter(|status| status.pool == name && status.role == spec.role_of(&name)).count();
            if let Some(count) = pool.count.filter(|&count| joined < count as usize) {
                missing.push(format!("{joined} of {count} joined in pool {name}"));
            }
        }
        if missing.is_empty()
            && (self.cluster.is_none() || !healthy().any(|status| status.role == Some(Role::Server)))
        {
            missing.push("no server has joined".into());
        }
        [missing, self.unwell()].concat()
    }

    /// A line for each live node, and each add-on, that is not well.
    pub fn unwell(&self) -> Vec<String> {
        let server = self.spec.as_ref().and_then(|spec| example::server(spec).ok());
        let wanted = server.as_ref().map(addons::names).unwrap_or_default();
        self.nodes.iter().filter_map(node_fault).chain(addon_faults(&wanted, &self.addons)).collect()
    }
}

fn node_fault(node: &ReportedNode) -> Option<String> {
    let (name, progress) = (&node.status.name, &node.status.progress);
    if node.is_silent() || progress.step == Activity::Left {
        return None;
    }
    match &progress.problem {
        Some(problem) => Some(format!("{name}: {}", first_line(&problem.cause))),
        None if progress.waiting_for.as_deref() == Some(WARM_POOL) => None,
        None if progress.step == Activity::Leaving => Some(format!("{name} is leaving")),
        None if progress.step == Activity::Updating => Some(format!("{name} is changing")),
        None if !progress.joined => Some(format!("{name} has not joined")),
        None => (node.status.ready == Some(false)).then(|| not_ready(name)),
    }
}

pub(crate) fn not_ready(name: &str) -> String {
    format!("{name} is not Ready in Kubernetes")
}

fn addon_faults(wanted: &[String], reported: &[AddonStatus]) -> Vec<String> {
    let unheard = wanted.iter().filter(|name| reported.iter().all(|addon| addon.name != **name));
    let fault = |addon: &AddonStatus| match &addon.problem {
        Some(problem) => format!("add-on {} has failed: {}", addon.name, first_line(&problem.cause)),
        None => addon.to_string(),
    };
    let unwell = reported.iter().filter(|addon| !addon.is_well()).map(fault);
    unheard.map(|name| format!("add-on {name} has not begun")).chain(unwell).collect()
}

fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

/// On one line, however large the fleet.
pub(crate) fn summary(faults: &[String]) -> String {
    let (named, others) = faults.split_at(faults.len().min(MOST_NAMED));
    let more = (!others.is_empty()).then(|| format!("; and {} more", others.len()));
    named.join("; ") + &more.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    #[test]
    fn every_live_node_must_have_joined_and_be_well() {
        let problem = json!({"cause": "the kubelet exits\nits log"});
        for (said, age, fault) in [
            (json!({"step": "joined", "joined": true, "ready": true}), 0, ""),
            (json!({"step": "joined", "joined": true}), 0, ""),
            (json!({"step": "joined", "joined": true, "ready": false}), 0, "a1 is not Ready in Kubernetes"),
            (json!({"step": "joined", "joined": true, "problem": problem}), 0, "a1: the kubelet exits"),
            (json!({"step": "updating", "joined": true}), 0, "a1 is changing"),
            (json!({"step": "preparing"}), 0, "a1 has not joined"),
            (json!({"step": "preparing", "problem": problem}), 600, ""),
            (json!({"step": "waiting", "waitingFor": WARM_POOL}), 0, ""),
            (json!({"step": "left"}), 0, ""),
        ] {
            let mut node = ReportedNode {
                status: serde_json::from_value(said.clone()).unwrap(),
                seen_seconds_ago: age,
                step_seconds: None,
                timeline: Vec::new(),
                log: Vec::new(),
                process: None,
            };
            node.status.name = "a1".into();
            assert_eq!(node_fault(&node).unwrap_or_default(), fault, "{said}");
        }
    }

    #[test]
    fn every_add_on_must_have_been_heard_of_and_be_ready() {
        let failed =
            |cause: &str| json!([{"name": "flannel", "state": "failed", "problem": {"cause": cause}}]);
        let ready = json!({"name": "flannel", "state": "ready"});
        let cases: [(Value, &str); 6] = [
            (json!([ready]), ""),
            (json!([]), "add-on flannel has not begun"),
            (
                json!([{"name": "flannel", "state": "waiting", "waitingFor": "pods"}]),
                "add-on flannel: waiting for pods",
            ),
            (json!([ready, {"name": "old", "state": "removing"}]), "add-on old: removing"),
            (failed("no download"), "add-on flannel has failed: no download"),
            (failed("the DaemonSet weave is a pod network already, so flannel is left out"), ""),
        ];
        for (said, faults) in cases {
            let reported: Vec<AddonStatus> = serde_json::from_value(said).unwrap();
            assert_eq!(summary(&addon_faults(&["flannel".into()], &reported)), faults);
        }
    }
}
