//! What several presets are made of.

use crate::addons::addon::{Edit, Manifest, Need, Source, Stage};
use crate::addons::context::Context;
use crate::kube::metadata_in;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use nodeseed_core::spec::manifest::Reference;
use nodeseed_core::spec::{BgpPeer, yaml};
use serde_json::{Value, json};

pub(crate) const POD: &str = "/spec/template/spec";
pub(crate) const CONTAINER: &str = "/spec/template/spec/containers/0";

pub(crate) fn inline(objects: &[Value]) -> Source {
    Source::Inline(objects.iter().map(yaml::write).collect::<Vec<_>>().join("---\n"))
}

pub(crate) fn apply(sources: Vec<Source>, edits: Vec<Edit>) -> Stage {
    Stage::Apply(Manifest { sources, namespace: "default".into(), edits })
}

pub(crate) fn await_workload(kind: &str, namespace: &str, name: &str) -> Stage {
    Stage::Await(Need::Object(Reference::new("apps/v1", kind, namespace, name), None))
}

/// Lets a controller run on the servers, so that nothing waits for a first agent.
pub(crate) fn server_tolerations(context: &Context) -> Vec<Value> {
    let taints = context.server_taints.iter();
    taints.map(|taint| json!({"key": taint.key, "operator": "Exists", "effect": taint.effect})).collect()
}

pub(crate) fn run_on_servers(context: &Context, name: &'static str) -> Edit {
    Edit {
        kind: "Deployment",
        name,
        pointer: POD,
        key: "tolerations",
        value: server_tolerations(context).into(),
    }
}

/// The variables with which a Kubernetes client finds the API when no Service works.
pub(crate) fn api_variables(context: &Context) -> Vec<(&'static str, String)> {
    let api = context.api.iter();
    api.flat_map(|api| {
        [("KUBERNETES_SERVICE_HOST", api.host.clone()), ("KUBERNETES_SERVICE_PORT", api.port.to_string())]
    })
    .collect()
}

/// By its address, so that a change to the list leaves the other sessions alone.
pub(crate) fn peer_name(peer: &BgpPeer) -> String {
    format!("peer-{}", peer.address).replace(['.', ':'], "-").trim_end_matches('-').into()
}

pub(crate) fn config_map(namespace: &str, name: &str, data: Vec<(&str, String)>) -> Value {
    let data = Some(data.into_iter().map(|(key, value)| (key.into(), value)).collect());
    json!(ConfigMap { metadata: metadata_in(namespace, name), data, ..ConfigMap::default() })
}

pub(crate) fn password_secret(namespace: &str, name: &str, kind: Option<&str>, password: &str) -> Value {
    json!(Secret {
        metadata: metadata_in(namespace, name),
        type_: kind.map(String::from),
        string_data: Some([("password".into(), password.into())].into()),
        ..Secret::default()
    })
}
