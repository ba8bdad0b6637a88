//! What a ticket's token, and a node that has joined, may do beyond Kubernetes' own rules.

use super::names::CLAIMS_NAMESPACE;
use super::parcel;
use crate::distro::{self, Node};
use crate::kube::{Api, nodes, tokens};
use anyhow::Result;
use nodeseed_core::spec::Role;
use serde_json::{Value, json};

const RBAC: &str = "rbac.authorization.k8s.io";
const GUESTS: &str = "nodeseed:guests";

pub async fn grant(api: &Api, node: &Node) -> Result<()> {
    let rule = |group: &str, resource: &str, verbs: &[&str]| json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
    let only = |mut rule: Value, names: &[&str]| {
        rule["resourceNames"] = json!(names);
        rule
    };
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": CLAIMS_NAMESPACE}});
    put(api, "/api/v1/namespaces", &namespace).await?;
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
        allow(api, Some("kube-system"), GUESTS, tokens::GUESTS, &[configs]).await?;
    }
    allow(api, None, GUESTS, tokens::GUESTS, &everywhere).await?;
    let claims = rule("coordination.k8s.io", "leases", &["create"]);
    allow(api, Some(CLAIMS_NAMESPACE), GUESTS, tokens::GUESTS, &[claims]).await?;
    let parcel = only(rule("", "secrets", &["get"]), &[parcel::secret(Role::Agent)]);
    allow(api, Some("kube-system"), "nodeseed:nodes", "system:nodes", &[parcel]).await
}

async fn allow(api: &Api, namespace: Option<&str>, name: &str, group: &str, rules: &[Value]) -> Result<()> {
    let (kind, place) = match namespace {
        Some(namespace) => ("Role", format!("/apis/{RBAC}/v1/namespaces/{namespace}/role")),
        None => ("ClusterRole", format!("/apis/{RBAC}/v1/clusterrole")),
    };
    let (version, metadata) = (format!("{RBAC}/v1"), json!({"name": name}));
    let role = json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules});
    let binding = json!({
        "apiVersion": version,
        "kind": format!("{kind}Binding"),
        "metadata": metadata,
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
        "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": group}],
    });
    put(api, &format!("{place}s"), &role).await?;
    put(api, &format!("{place}bindings"), &binding).await
}

async fn put(api: &Api, collection: &str, object: &Value) -> Result<()> {
    if api.write(collection, object).await?.is_none() {
        api.patch(&format!("{collection}/{}", nodes::name(object)), object).await?;
    }
    Ok(())
}
