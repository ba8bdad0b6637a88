//! What both distributions do alike.

use super::Node;
use anyhow::{Context, Result};
use ipnet::IpNet;
use nodeseed_core::model::step::Step;
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::{Artifacts, Audit, Spec, yaml};
use serde_json::{Value, json};
use std::path::PathBuf;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout_at};

const POLL: Duration = Duration::from_millis(200);

/// Polls something local until it succeeds. When time runs out, its last failure is the cause.
pub async fn poll<T>(
    awaited: &str,
    patience: Duration,
    mut check: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let deadline = Instant::now() + patience;
    let mut last = anyhow::anyhow!("no answer");
    while let Ok(attempt) = timeout_at(deadline, check()).await {
        match attempt {
            Ok(value) => return Ok(value),
            Err(error) => last = error,
        }
        if Instant::now() + POLL >= deadline {
            break;
        }
        sleep(POLL).await;
    }
    Err(last).with_context(|| format!("waited {} s for {awaited}", patience.as_secs()))
}

/// Where `PROJECT/VERSION/FILE` comes from: the air-gap directory, the mirror, or else `official`/FILE.
pub fn artifact_source(
    artifacts: &Artifacts,
    project: &str,
    version: &str,
    file: &str,
    official: &str,
) -> String {
    match (&artifacts.directory, &artifacts.mirror) {
        (Some(directory), _) => directory.join(project).join(version).join(file).display().to_string(),
        (None, Some(mirror)) => {
            format!("{}/{project}/{}/{file}", mirror.trim_end_matches('/'), version.replace('+', "%2B"))
        }
        (None, None) => format!("{official}/{file}"),
    }
}

/// The spec's networks, or else the default of the node's family. `ipv6` has that family's, for pods and services.
pub fn networks(node: &Node, ipv6: [&str; 2]) -> (Vec<IpNet>, Vec<IpNet>) {
    let given = node.spec.pod_cidrs.iter().chain(&node.spec.service_cidrs).map(|network| network.addr());
    let mut families: Vec<usize> = Vec::new();
    for family in given.map(|address| usize::from(address.is_ipv6())) {
        if !families.contains(&family) {
            families.push(family);
        }
    }
    if families.is_empty() {
        families.push(usize::from(node.address().is_ipv6()));
    }
    let ipv4 = node.spec.distribution.default_ipv4_networks();
    let choose = |given: &[IpNet], kind: usize| match given {
        [] => families
            .iter()
            .filter_map(|&family| [Some(ipv4[kind]), ipv6[kind].parse().ok()][family])
            .collect(),
        given => given.to_vec(),
    };
    (choose(&node.spec.pod_cidrs, 0), choose(&node.spec.service_cidrs, 1))
}

pub fn comma_separated(items: &[impl ToString]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

/// Of a list such as "10.42.0.0/16,fd00:42::/56".
pub fn parse_networks(list: &str) -> Vec<IpNet> {
    list.split(',').filter_map(|part| part.trim().parse().ok()).collect()
}

/// Has the spec name the networks that a cluster was found with, unless it amounts to them already.
pub fn take_networks(spec: &mut Spec, found: [Vec<IpNet>; 2]) {
    let defaults = spec.distribution.default_ipv4_networks();
    for ((given, default), found) in
        [&mut spec.pod_cidrs, &mut spec.service_cidrs].into_iter().zip(defaults).zip(found)
    {
        if !given.is_empty() || found != [default] {
            *given = found;
        }
    }
}

/// A datastore's address and keys cannot be guessed, and a wrong kind would mislead every server.
pub fn check_datastore(spec: &Spec, is_external: bool) -> Result<(), Problem> {
    match (is_external, &spec.datastore) {
        (true, None) => Err(Problem::new(
            "this cluster has an external datastore, and cluster.yaml names none",
            "add `datastore`, and run `nodeseed open` again",
        )),
        (false, Some(_)) => Err(Problem::new(
            "cluster.yaml names a datastore, and this cluster keeps its state on its servers",
            "remove `datastore`, and run `nodeseed open` again",
        )),
        _ => Ok(()),
    }
}

pub fn audit_log_path(audit: &Audit) -> PathBuf {
    audit.path.clone().unwrap_or_else(|| "/var/log/kubernetes/audit/audit.log".into())
}

/// The policy file, and the API server's flags that go with it.
pub fn audit(audit: &Audit, policy_path: &str) -> (Step, Vec<(&'static str, String)>) {
    let mut policy =
        json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata"}]});
    yaml::merge(&mut policy, &Value::Object(audit.policy.clone().unwrap_or_default()));
    let flags = vec![
        ("audit-policy-file", policy_path.to_owned()),
        ("audit-log-path", audit_log_path(audit).display().to_string()),
        ("audit-log-maxage", audit.max_age_days.unwrap_or(30).to_string()),
        ("audit-log-maxbackup", audit.max_backups.unwrap_or(10).to_string()),
        ("audit-log-maxsize", audit.max_size_mb.unwrap_or(100).to_string()),
    ];
    (Step::file(policy_path, 0o600, yaml::write(&policy)), flags)
}

/// The host of an etcd peer URL.
pub fn peer_address(url: &str) -> Option<std::net::IpAddr> {
    url::Url::parse(url).ok()?.host_str()?.trim_matches(['[', ']']).parse().ok()
}
