//! The API server's audit log.

use nodeseed_core::model::step::Step;
use nodeseed_core::spec::{Audit, yaml};
use serde_json::{Value, json};
use std::path::PathBuf;

pub(crate) fn log_path(audit: &Audit) -> PathBuf {
    audit.path.clone().unwrap_or_else(|| "/var/log/kubernetes/audit/audit.log".into())
}

/// The policy file, and the API server's flags that go with it.
pub(crate) fn policy_and_flags(audit: &Audit, policy_path: &str) -> (Step, Vec<(&'static str, String)>) {
    let mut policy =
        json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata"}]});
    yaml::merge(&mut policy, &Value::Object(audit.policy.clone().unwrap_or_default()));
    let flags = vec![
        ("audit-policy-file", policy_path.to_owned()),
        ("audit-log-path", log_path(audit).display().to_string()),
        ("audit-log-maxage", audit.max_age_days.unwrap_or(30).to_string()),
        ("audit-log-maxbackup", audit.max_backups.unwrap_or(10).to_string()),
        ("audit-log-maxsize", audit.max_size_mb.unwrap_or(100).to_string()),
    ];
    (Step::file(policy_path, 0o600, yaml::write(&policy)), flags)
}
