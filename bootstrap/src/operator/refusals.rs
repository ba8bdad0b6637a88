//! The changes of a spec that a running cluster cannot take.

use super::change::differences;
use crate::config::{Cni, Release, Spec, Version};
use crate::distro;
use crate::kube::marks::Entry;
use crate::problem::BadInput;
use anyhow::{Result, ensure};
use std::collections::BTreeSet;

const NEVER_CHANGE: [&str; 7] =
    ["name", "distribution", "podCidrs", "serviceCidrs", "datastore", "apiPort", "generations.server"];

/// Names every reason at once.
pub fn check(from: &Spec, to: &Spec, nodes: &[Entry]) -> Result<()> {
    let mut faults = Vec::new();
    let changed = differences(from, to);
    for fixed in NEVER_CHANGE.iter().chain(distro::of(from).fixed_keys()) {
        let is_under = |key: &str| {
            key.strip_prefix(fixed).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        if changed.iter().any(|difference| is_under(&difference.key)) {
            faults.push(format!(
                "{fixed}: never changes in a founded cluster; put it back, or found a new cluster"
            ));
        }
    }
    if to.generations.agent < from.generations.agent {
        faults.push(format!(
            "generations.agent: the cluster is at {}; this directory is out of date",
            from.generations.agent
        ));
    }
    for pool in nodes.iter().filter_map(|node| node.pool.as_deref()).collect::<BTreeSet<_>>() {
        if from.role_of(pool).is_some() && from.role_of(pool) != to.role_of(pool) {
            faults.push(format!("pools.{pool}: has nodes, so it must stay, with its role; take them out with `nodeseed remove`"));
        }
    }
    let network = |spec: &Spec| spec.cni.as_ref().map_or("flannel", Cni::name);
    if network(from) != network(to) && ![network(from), network(to)].contains(&"none") {
        faults.push(
            "cni: a pod network cannot be exchanged under running pods; put it back, or found a new cluster"
                .into(),
        );
    }
    if from.version != to.version && from.distribution == to.distribution {
        let running: Vec<Version> =
            nodes.iter().filter(|node| node.is_server).filter_map(|node| node.version).collect();
        faults.extend(version_fault(&to.version, &running).map(|fault| format!("version: {fault}")));
        let is_behind = |runs: Version| matches!(to.version, Release::Exact(wanted) if runs < wanted);
        let foreign = nodes.iter().filter(|node| node.is_server && node.pool.is_none());
        faults.extend(foreign.filter(|node| node.version.is_some_and(is_behind)).map(|node| {
            format!(
                "version: nodeseed did not build the server {}; upgrade or replace that one first",
                node.name
            )
        }));
    }
    let lines: Vec<String> = faults.iter().map(|fault| format!("cluster.yaml: {fault}")).collect();
    ensure!(faults.is_empty(), BadInput(format!("{}\nnothing was changed", lines.join("\n"))));
    Ok(())
}

fn version_fault(wanted: &Release, running: &[Version]) -> Option<String> {
    let Release::Exact(wanted) = wanted else {
        return Some("a channel could lead each node to another release; name one, like v1.34.3+k3s1".into());
    };
    let (oldest, newest) = (running.iter().min()?, running.iter().max()?);
    if wanted < newest {
        Some(format!("a server runs {newest}, and there is no downgrade; write that or a later version"))
    } else if wanted.minor > oldest.minor + 1 {
        Some(format!(
            "a server runs {oldest}, and no minor version may be skipped; apply a v1.{} first",
            oldest.minor + 1
        ))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::change::tests::spec;

    fn refusal(change: &str, running: &[&str]) -> String {
        let server = |version: &&str| Entry {
            is_server: true,
            version: version.parse().ok(),
            pool: Some("server".into()),
            ..Entry::default()
        };
        let nodes: Vec<Entry> = running.iter().map(server).collect();
        check(&spec("kubeadm", ""), &spec("kubeadm", change), &nodes)
            .err()
            .map(|error| error.to_string())
            .unwrap_or_default()
    }

    #[test]
    fn a_version_may_only_rise_by_one_minor() {
        assert_eq!(refusal("version: v1.34.0", &["v1.33.4"]), "");
        assert!(refusal("version: v1.33.3", &["v1.33.4"]).contains("no downgrade"));
        assert!(refusal("version: v1.35.0", &["v1.33.4"]).contains("apply a v1.34 first"));
        assert!(refusal("version: v1.35.0", &["v1.34.3", "v1.33.4"]).contains("apply a v1.34 first"));
        assert!(refusal("version: v1.33.9", &["v1.34.3", "v1.33.4"]).contains("no downgrade"));
    }

    #[test]
    fn what_never_changes_is_refused_all_at_once() {
        let change = "name: d, podCidrs: [10.9.0.0/16], datastore: {endpoint: 'https://x'}, endpoint: api, pools: {server: null}";
        let refusal = refusal(change, &["v1.33.4"]);
        for key in ["name", "podCidrs", "datastore", "endpoint", "pools.server"] {
            assert!(refusal.contains(&format!("cluster.yaml: {key}: ")), "{key} in {refusal}");
        }
    }
}
