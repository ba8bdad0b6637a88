//! What a ticket's token, and a node that has joined, may do beyond Kubernetes' own rules.

use super::{name_owners, record_cache};
use crate::distro::{self, LocalNode};
use crate::kube::{Api, Objects, SYSTEM, metadata, tokens};
use anyhow::Result;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::rbac::v1::{
    self as rbac, ClusterRole, ClusterRoleBinding, PolicyRule, RoleBinding, RoleRef, Subject,
};
use kube::ResourceExt;
use nodeseed_core::spec::yaml;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use std::fmt::Debug;
use std::time::Duration;

/// Anybody may delete or change them, and no node would be able to join.
pub(crate) const CHECK_EVERY: Duration = Duration::from_secs(20);
const RBAC: &str = "rbac.authorization.k8s.io";
const JOINERS: &str = "nodeseed:guests";

pub(crate) async fn grant(api: &Api, node: &LocalNode) -> Result<()> {
    put(api.all(), Namespace { metadata: metadata(name_owners::NAMESPACE), ..Namespace::default() }).await?;
    let mut everywhere = vec![rule("", "nodes", &["get"])];
    if distro::of(&node.spec).requests_certificates() {
        everywhere.push(rule(
            "certificates.k8s.io",
            "certificatesigningrequests",
            &["create", "get", "list", "watch"],
        ));
        let of_this_minor = format!("kubelet-config-1.{}", node.version.minor);
        let names = ["kubeadm-config", "kubelet-config", &of_this_minor, "kube-proxy"];
        let configs = only(rule("", "configmaps", &["get"]), &names);
        allow(api, Some(SYSTEM), JOINERS, tokens::JOINERS, &[configs]).await?;
    }
    allow(api, None, JOINERS, tokens::JOINERS, &everywhere).await?;
    let claims = rule("coordination.k8s.io", "leases", &["create"]);
    allow(api, Some(name_owners::NAMESPACE), JOINERS, tokens::JOINERS, &[claims]).await?;
    let owners = rule("", "configmaps", &["get", "create", "update"]);
    allow(api, Some(name_owners::NAMESPACE), "nodeseed:servers", tokens::SERVERS, &[owners]).await?;
    let cache =
        PolicyRule { resource_names: Some(record_cache::agents_secrets()), ..rule("", "secrets", &["get"]) };
    allow(api, Some(SYSTEM), "nodeseed:nodes", "system:nodes", &[cache]).await
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.into()).collect()
}

pub(super) fn rule(group: &str, resource: &str, verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(owned(&[group])),
        resources: Some(owned(&[resource])),
        verbs: owned(verbs),
        ..PolicyRule::default()
    }
}

pub(super) fn only(rule: PolicyRule, names: &[&str]) -> PolicyRule {
    PolicyRule { resource_names: Some(owned(names)), ..rule }
}

async fn allow(
    api: &Api,
    namespace: Option<&str>,
    name: &str,
    group: &str,
    rules: &[PolicyRule],
) -> Result<()> {
    allow_to(api, namespace, name, vec![subject("Group", group)], rules).await
}

pub(super) fn subject(kind: &str, name: &str) -> Subject {
    Subject { api_group: Some(RBAC.into()), kind: kind.into(), name: name.into(), namespace: None }
}

fn role_named(kind: &str, name: &str) -> RoleRef {
    RoleRef { api_group: RBAC.into(), kind: kind.into(), name: name.into() }
}

/// A role of its own, and its binding.
pub(super) async fn allow_to(
    api: &Api,
    namespace: Option<&str>,
    name: &str,
    subjects: Vec<Subject>,
    rules: &[PolicyRule],
) -> Result<()> {
    let rules = Some(rules.to_vec());
    let Some(namespace) = namespace else {
        put(api.all(), ClusterRole { metadata: metadata(name), rules, aggregation_rule: None }).await?;
        return bind(api, name, name, subjects).await;
    };
    put(api.within(namespace), rbac::Role { metadata: metadata(name), rules }).await?;
    let binding = RoleBinding {
        metadata: metadata(name),
        role_ref: role_named("Role", name),
        subjects: Some(subjects),
    };
    put(api.within(namespace), binding).await
}

/// With no subjects, there is no binding.
pub(super) async fn bind(api: &Api, name: &str, role: &str, subjects: Vec<Subject>) -> Result<()> {
    let bindings = api.all::<ClusterRoleBinding>();
    if subjects.is_empty() {
        return if bindings.get(name).await?.is_some() { bindings.delete(name).await } else { Ok(()) };
    }
    let role_ref = role_named("ClusterRole", role);
    put(bindings, ClusterRoleBinding { metadata: metadata(name), role_ref, subjects: Some(subjects) }).await
}

async fn put<K>(objects: Objects<K>, object: K) -> Result<()>
where
    K: ResourceExt + Clone + Debug + Serialize + DeserializeOwned,
{
    let (name, wanted) = (object.name_any(), json!(object));
    if let Some(found) = objects.get(&name).await?.map(|found| json!(found)) {
        let mut repaired = found.clone();
        yaml::merge(&mut repaired, &wanted);
        if repaired == found {
            return Ok(());
        } else if found["roleRef"] == wanted["roleRef"] {
            return objects.patch(&name, &wanted).await.map(drop);
        }
        // A binding's role cannot be changed.
        objects.delete(&name).await?;
    }
    objects.write(&object).await.map(drop)
}
