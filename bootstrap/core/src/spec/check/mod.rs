//! What the schema cannot say. The checks read the fitted value, not the Rust types, so that they
//! still run when another part of the document is wrong.

mod addons;
mod admission;
mod backup;
mod custom;
mod effects;
mod field;
mod node;
mod pass_through;
mod pool;
mod sources;
mod spec;
mod syntax;
mod upkeep;

use super::mistake::Collector;
use super::schema::Kind;
use super::{DistributionName, NodeDocument, Secret, Spec};
use crate::problem::BadInput;
use field::Field;
use serde_json::Value;
use std::cell::RefCell;

/// A cause and its fix.
type Fault = (&'static str, &'static str);

/// What the rest of the document says about the part being checked.
#[derive(Clone, Copy)]
struct Scope {
    kind: Kind,
    /// Unknown when it is mistyped, or kept at the seed.
    distribution: Option<DistributionName>,
}

pub(crate) fn document(kind: Kind, value: &Value, report: &RefCell<Collector>) {
    let root = Field::root(value, report);
    match kind {
        _ if !value.is_object() => {}
        Kind::Node => node::check(&root),
        Kind::Cluster => {
            root.at("seed").require("missing", "add `seed: {url: \"https://HOST:9443\"}`");
            spec::check(&root, kind);
        }
    }
}

pub(crate) fn effects(kind: Kind, value: &Value, report: &RefCell<Collector>) {
    if value.is_object() {
        effects::check(&Field::root(value, report), kind);
    }
}

/// Judges the secrets of a spec that were only references when it was read.
pub(crate) fn resolved_spec(prefix: &str, spec: &Spec) -> Result<(), BadInput> {
    let token_fault =
        |token: &Option<Secret>| token.as_ref().and_then(|token| spec::password_fault(token.expose()));
    let store = spec.datastore.as_ref().map(|store| store.endpoint.expose());
    reject(&format!("{prefix}k3s.token"), token_fault(&spec.k3s.token))?;
    reject(&format!("{prefix}k3s.agentToken"), token_fault(&spec.k3s.agent_token))?;
    let peers = spec.addons.kube_vip.iter().flat_map(|vip| &vip.bgp).flat_map(|bgp| &bgp.peers);
    for (index, peer) in peers.enumerate() {
        let fault = peer.password.as_ref().and_then(|it| addons::kube_vip_password_fault(it.expose()));
        reject(&format!("{prefix}addons.kubeVip.bgp.peers[{index}].password"), fault)?;
    }
    custom::resolved(prefix, &spec.addons)?;
    let backup_key = spec.backup_settings().key;
    reject(&format!("{prefix}backup.key"), backup_key.and_then(|key| backup::key_fault(key.expose())))?;
    let authority = spec.oidc.as_ref().and_then(|oidc| oidc.ca.as_ref());
    reject(&format!("{prefix}oidc.ca"), authority.and_then(|ca| syntax::PEM.fault(ca.expose())))?;
    reject(
        &format!("{prefix}datastore.endpoint"),
        store.and_then(|url| spec::store_fault(url, spec.distribution)),
    )
}

pub(crate) fn resolved_node(document: &NodeDocument) -> Result<(), BadInput> {
    let role = Some(document.role);
    reject("seed.key", document.seed.as_ref().and_then(|seed| node::key_fault(seed.key.expose(), role)))?;
    if let Some(join) = &document.join {
        let token = join.token.expose();
        reject("join.token", node::token_fault(token, role, document.distribution))?;
        reject(
            "join.caHash",
            (join.ca_hash.is_none() && !node::holds_ca_hash(token)).then_some(node::NO_CA_HASH),
        )?;
    }
    document.cluster.as_ref().map_or(Ok(()), |spec| resolved_spec("cluster.", spec))
}

fn reject(key: &str, fault: Option<Fault>) -> Result<(), BadInput> {
    fault.map_or(Ok(()), |(cause, fix)| Err(BadInput(format!("{key}: {cause}\nfix: {fix}"))))
}
