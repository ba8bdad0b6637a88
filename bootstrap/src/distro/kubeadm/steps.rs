//! Founding and joining with kubeadm, as steps.

use super::config::{self, AUDIT_POLICY};
use super::ticket::{self, Discovery, JoinCredentials};
use super::{
    ADMIN_CONF, CONFIG, DISCOVERY_CONF, EXTERNAL_ETCD, KUBELET, MANIFESTS, PATCHES, SUPER_ADMIN_CONF,
    encryption, external_etcd_files,
};
use crate::distro::{LocalNode, audit, kube_vip, oidc};
use anyhow::{Result, ensure};
use nodeseed_core::model::step::{Command, ServiceState, Step};
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::yaml;
use serde_json::json;
use std::net::IpAddr;

/// `skipped` are the phases that an earlier attempt makes unfit to run again. With kube-vip, its pod is the last step.
pub(crate) fn found(
    node: &LocalNode,
    skipped: &[&str],
    encryption_keys: Option<String>,
) -> Result<Vec<Step>> {
    let mut skipped = skipped.to_vec();
    if node.spec.kube_proxy == Some(false) {
        skipped.push("addon/kube-proxy");
    }
    let mut steps = vec![Step::service(KUBELET, ServiceState::Disabled)];
    steps.extend(endpoint_entries(node, &[node.address()]));
    let encryption_keys = encryption_keys.filter(|_| !encryption::is_custom(node));
    let encrypts = encryption_keys.is_some();
    steps.extend(encryption_keys.map(|keys| Step::private_file(encryption::PATH, keys)));
    let floating = |kubeconfig| kube_vip::of(node).and_then(|_| kube_vip::step(node, MANIFESTS, kubeconfig));
    steps.extend(floating(kubeconfig_during_init(node)));
    steps.extend(run(
        node,
        config::init(node, encrypts),
        &["init", "--skip-token-print"],
        skipped,
        &super::settings(node).init,
    )?);
    steps.extend(floating(ADMIN_CONF));
    Ok(steps)
}

/// From 1.29 admin.conf has no rights until init grants them, which it does through the floating address.
pub(crate) fn kubeconfig_during_init(node: &LocalNode) -> &'static str {
    if node.version.minor >= 29 { SUPER_ADMIN_CONF } else { ADMIN_CONF }
}

pub(crate) fn join(
    node: &LocalNode,
    join_credentials: &JoinCredentials,
    servers: &[IpAddr],
    skipped: &[&str],
) -> Result<Vec<Step>> {
    // From the start: a server that votes must come back after a power cut, joined or not.
    let mut steps = vec![Step::service(KUBELET, ServiceState::EnabledUnread)];
    steps.extend(endpoint_entries(node, &others(node, servers)));
    steps.extend(join_credentials.shared_files().map(|(name, text)| ticket::key_file(name, text)));
    if let Discovery::Authority(authority) = &join_credentials.discovery {
        steps.push(Step::file(DISCOVERY_CONF, 0o600, config::discovery(node, authority)));
    }
    steps.extend(run(
        node,
        config::join(node, join_credentials),
        &["join"],
        skipped.to_vec(),
        &super::settings(node).join,
    )?);
    Ok(steps)
}

pub(crate) fn start(node: &LocalNode, servers: &[IpAddr]) -> Vec<Step> {
    let kubelet = [ServiceState::Enabled, ServiceState::Running].map(|state| Step::service(KUBELET, state));
    members_hosts(node, servers)
        .into_iter()
        .chain(kube_vip::step(node, MANIFESTS, ADMIN_CONF))
        .chain(kubelet)
        .collect()
}

pub(crate) fn members_hosts(node: &LocalNode, servers: &[IpAddr]) -> Option<Step> {
    let own = node.is_server().then(|| node.address());
    endpoint_entries(node, &own.into_iter().chain(others(node, servers)).collect::<Vec<_>>())
}

pub(crate) fn others(node: &LocalNode, servers: &[IpAddr]) -> Vec<IpAddr> {
    servers.iter().copied().filter(|&server| server != node.address()).collect()
}

pub(crate) fn hosts_block(text: String) -> Step {
    Step::Block { path: "/etc/hosts".into(), owner: None, text }
}

fn endpoint_entries(node: &LocalNode, servers: &[IpAddr]) -> Option<Step> {
    let lines = servers.iter().map(|server| format!("{server} {}\n", node.endpoint_name()));
    node.spec.endpoint.is_none().then(|| hosts_block(lines.collect()))
}

pub(crate) fn kubelet_patch(node: &LocalNode) -> Result<Option<Step>> {
    if node.pool.kubeadm.kubelet.is_empty() {
        return Ok(None);
    }
    if node.version.minor < 25 {
        let cause = "a pool's own `kubeadm.kubelet` needs Kubernetes 1.25";
        return Err(Problem::new(cause, "move it to the top level of cluster.yaml").into());
    }
    let patch = yaml::write(&json!(node.pool.kubeadm.kubelet));
    Ok(Some(Step::file(format!("{PATCHES}/kubeletconfiguration+merge.yaml"), 0o600, patch)))
}

/// kubeadm's configuration, checked, and the files that it names.
pub(crate) fn configure(node: &LocalNode, config: String) -> Result<Vec<Step>> {
    Ok(files(node, config)?.into_iter().chain(validation(node)).collect())
}

/// kubeadm itself only warns of a misspelt key.
fn validation(node: &LocalNode) -> Option<Step> {
    let command = Command::new("kubeadm", &["config", "validate", "--config", CONFIG]);
    (node.version.minor >= 28).then_some(Step::Run(command))
}

fn files(node: &LocalNode, config: String) -> Result<Vec<Step>> {
    let oidc = node.spec.oidc.as_ref().filter(|_| node.is_server());
    ensure!(
        config::has_v1beta4(node.version) || oidc.is_none_or(|oidc| oidc.required_claims.len() < 2),
        Problem::new(
            "this kubeadm takes only one of `oidc.requiredClaims`",
            "keep one, or use v1.31 or later"
        )
    );
    // Without it an agent's kubelet complains every second.
    let owner = super::install::owner(node);
    let mut steps = vec![Step::Directory { path: MANIFESTS.into(), mode: 0o755, owner }];
    if let Some(audit) = node.spec.audit.as_ref().filter(|_| node.is_server()) {
        steps.push(audit::policy_and_flags(audit, AUDIT_POLICY).0);
    }
    steps.extend(oidc.and_then(|it| oidc::authority_and_flags(it, config::OIDC_AUTHORITY).0));
    for (_, file, text) in node.spec.datastore.iter().flat_map(external_etcd_files) {
        steps.push(Step::private_file(format!("{EXTERNAL_ETCD}/{file}"), text));
    }
    steps.extend(kubelet_patch(node)?);
    steps.push(Step::private_file(CONFIG, config));
    Ok(steps)
}

fn run<'a>(
    node: &LocalNode,
    config: String,
    command: &[&str],
    mut skipped: Vec<&'a str>,
    theirs: &'a nodeseed_core::spec::PassThrough,
) -> Result<Vec<Step>> {
    let mut steps = files(node, config)?;
    // Only a user can have misspelt anything, and a join's configuration has little of theirs.
    steps.extend(validation(node).filter(|_| command != ["join"] || !theirs.is_empty()));
    let mut kubeadm = Command::new("kubeadm", &[command, &["--config", CONFIG]].concat());
    if !skipped.is_empty() {
        // The flag replaces the configuration's list.
        let listed = theirs.get("skipPhases").and_then(|phases| phases.as_array());
        skipped.extend(listed.into_iter().flatten().filter_map(|phase| phase.as_str()));
        kubeadm.args.push(format!("--skip-phases={}", skipped.join(",")));
    }
    steps.push(Step::Run(kubeadm));
    Ok(steps)
}
