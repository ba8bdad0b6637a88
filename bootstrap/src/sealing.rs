//! Seals the records, with no more in the agents' than they may know.

use crate::addons;
use crate::distro::{self, Encryption};
use anyhow::Result;
use nodeseed_core::gzip;
use nodeseed_core::model::cluster_state::{ClusterState, Derived, parse_spec};
use nodeseed_core::model::orders::Orders;
use nodeseed_core::model::records::{
    ADDONS, Access, CONTAINERD, DISKS, ENCRYPTION, GZIP, OIDC, RESTORE, SpecRecord,
};
use nodeseed_core::model::restore::RestoreOrder;
use nodeseed_core::rules::tickets::{Publication, publication};
use nodeseed_core::spec::{Pool, Role, Spec};
use nodeseed_protocol::{Contents, Edition, Keyring, Record, Subject};
use serde_json::{Value, json};

/// Up to here all the records fit a seed and a Secret of the first release, whose nodes cannot unpack any.
const MOST_UNPACKED: usize = 740 << 10;
const WORTH_PACKING: usize = 64 << 10;

/// Seals the spec for both roles and, once there is a cluster, the ways into it.
pub fn seal(keys: &Keyring, edition: Edition, spec: &Spec, access: Option<&Access>) -> Contents {
    let (orders, derived) = (Orders { are_signed: true, ..Orders::default() }, derive(spec));
    let publication = Publication {
        servers: (json!(spec), orders.clone()),
        agents: (derived.for_agents, orders),
        requires: derived.requires.into_iter().collect(),
    };
    seal_publication(keys, edition, spec, publication, access)
}

/// The records that open `era` with an order to restore. `spec` and `orders` are the cluster's latest.
pub fn seal_order(
    keys: &Keyring,
    era: u64,
    spec: &Value,
    orders: &Orders,
    order: RestoreOrder,
) -> Result<Contents> {
    let orders = Orders { restore: Some(order), ..orders.after_restore(era) };
    seal_with(keys, Edition { era, revision: 0 }, spec, orders, None)
}

/// As `seal`, for a cluster that has had orders.
pub fn seal_with(
    keys: &Keyring,
    edition: Edition,
    spec: &Value,
    orders: Orders,
    access: Option<&Access>,
) -> Result<Contents> {
    let state = ClusterState { spec: spec.clone(), orders, ..ClusterState::default() };
    Ok(seal_publication(keys, edition, &parse_spec(spec)?, publication(&state, derive)?, access))
}

pub(crate) fn derive(spec: &Spec) -> Derived {
    let has_disks = |pool: &Pool| !pool.hooks.boot.is_empty() || !pool.host.require_mounts.is_empty();
    let mut requires = vec![distro::of(spec).name()];
    requires.extend(addons::are_named_in(spec).then_some(ADDONS));
    requires.extend(spec.pools.values().any(has_disks).then_some(DISKS));
    requires.extend(spec.oidc.is_some().then_some(OIDC));
    requires.extend(spec.pools.values().any(|pool| !pool.containerd.is_empty()).then_some(CONTAINERD));
    Derived {
        for_agents: json!(agents_part(spec)),
        requires: requires.into_iter().map(String::from).collect(),
    }
}

/// `spec` is the servers', as far as this nodeseed understands it.
pub(crate) fn seal_publication(
    keys: &Keyring,
    edition: Edition,
    spec: &Spec,
    publication: Publication,
    access: Option<&Access>,
) -> Contents {
    let Publication { servers, agents, requires } = publication;
    let is_restored = servers.1.restored_in.is_some();
    let for_servers = SpecRecord { spec: servers.0, agent_key: Some(keys.agent.expose()), orders: servers.1 };
    let for_agents = SpecRecord { spec: agents.0, agent_key: None, orders: agents.1 };
    let mut plain = vec![
        (Subject::Spec(Role::Server), json!(for_servers)),
        (Subject::Spec(Role::Agent), json!(for_agents)),
    ];
    if let Some(access) = access {
        plain.push((Subject::Ticket(Role::Server), json!(access.server)));
        plain.push((Subject::Ticket(Role::Agent), json!(access.agent)));
        plain.push((Subject::Kubeconfig, access.kubeconfig.clone()));
    }
    let encrypts = access.is_some_and(|access| Encryption::of(spec, &access.server) == Encryption::Default);
    let plain =
        Vec::from_iter(plain.into_iter().map(|(subject, value)| (subject, value.to_string().into_bytes())));
    let is_large = plain.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() > MOST_UNPACKED;
    let seal = |(subject, bytes): (Subject, Vec<u8>)| {
        let packs = is_large && bytes.len() > WORTH_PACKING;
        let own = [
            (encrypts && subject == Subject::Ticket(Role::Server)).then_some(ENCRYPTION),
            (is_restored && subject == Subject::Spec(Role::Server)).then_some(RESTORE),
            packs.then_some(GZIP),
        ];
        let requires = Vec::from_iter(requires.iter().map(String::as_str).chain(own.into_iter().flatten()));
        Record::seal(keys, subject, edition, &requires, &if packs { gzip::pack(&bytes) } else { bytes })
    };
    Contents { records: plain.into_iter().map(seal).collect(), agent_bearer_hash: keys.agent.bearer_hash() }
}

/// What agents may know of the spec.
pub(crate) fn agents_part(spec: &Spec) -> Spec {
    let mut part = Spec { datastore: None, audit: None, backup: None, machines: Vec::new(), ..spec.clone() };
    part.pools.retain(|name, _| spec.role_of(name) == Some(Role::Agent));
    addons::keep_agents_part(&mut part);
    distro::of(spec).keep_agents_part(&mut part);
    part
}
