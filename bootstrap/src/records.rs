//! What the sealed records hold.

use crate::addons;
use crate::config::{Pool, Role, Spec};
use crate::distro::{self, Encryption};
use crate::orders::Orders;
use crate::problem::Problem;
use crate::secret::conceal;
use anyhow::{Context, Result, ensure};
use nodeseed_protocol::{Contents, Edition, Keyring, Record, RecordError, RoleKey, Subject, sha256_hex};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::net::IpAddr;

/// What this release understands. A record that requires more stops the node.
const FEATURES: [&str; 5] = ["k3s", "kubeadm", ADDONS, DISKS, ENCRYPTION];
/// `hooks.boot` or `host.requireMounts`: a node that passed them over would start on the wrong disk.
const DISKS: &str = "disks";
/// A server that joined without the key could read no Secret.
const ENCRYPTION: &str = "secrets-encryption";
const ADDONS: &str = "addons";

/// What one role needs to join.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ticket {
    /// The hash of the cluster's certificate authority: its identity.
    pub cluster: String,
    pub servers: Vec<IpAddr>,
    /// Opaque outside the distribution.
    pub way_in: Value,
}

/// What a server hands out: both tickets, and the operator's kubeconfig.
#[derive(Clone)]
pub struct Access {
    pub server: Ticket,
    pub agent: Ticket,
    pub kubeconfig: Value,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SpecRecord {
    spec: Spec,
    /// Servers seal the agents' records.
    agent_key: Option<String>,
    #[serde(default)]
    orders: Orders,
}

/// One edition of the records, opened: all that a node knows of its cluster.
#[derive(Clone)]
pub struct Brief {
    pub edition: Edition,
    pub spec: Spec,
    pub orders: Orders,
    pub ticket: Option<Ticket>,
    /// On servers that have a seed.
    pub keys: Option<Keyring>,
    pub records: Vec<Record>,
}

impl Brief {
    /// For a node whose own document says it all.
    pub fn without_seed(spec: Spec, ticket: Option<Ticket>) -> Self {
        Self {
            edition: Edition::default(),
            spec,
            orders: Orders::default(),
            ticket,
            keys: None,
            records: Vec::new(),
        }
    }

    pub fn open(records: &[Record], key: &RoleKey) -> Result<Option<Self>> {
        let Some((edition, opened)) = open::<SpecRecord>(records, key, Subject::Spec(key.role()))? else {
            return Ok(None);
        };
        for record in records {
            record.verify(&key.root_id(), key.verifier()).map_err(explain)?;
            ensure!(record.edition == edition, "the seed mixed records of several editions");
        }
        let ticket = open::<Ticket>(records, key, Subject::Ticket(key.role()))?.map(|(_, ticket)| ticket);
        // Without this, a seed could withhold the ticket and pass a cluster off as not yet founded.
        ensure!(
            ticket.is_some() == (edition.revision > 0),
            "the seed left out the ticket of an established cluster"
        );
        opened.spec.conceal_secrets();
        let agent = opened.agent_key.as_deref().inspect(|key| conceal(key)).map(str::parse).transpose()?;
        let keys = agent.map(|agent| Keyring { server: key.clone(), agent });
        Ok(Some(Self {
            edition,
            spec: opened.spec,
            orders: opened.orders,
            ticket,
            keys,
            records: records.to_vec(),
        }))
    }

    pub fn cluster(&self) -> Option<&str> {
        self.ticket.as_ref().map(|ticket| ticket.cluster.as_str())
    }

    /// Whether Secrets are encrypted at rest. Only servers' records tell, once there is a cluster.
    pub fn encrypts_secrets(&self) -> Option<bool> {
        self.ticket.as_ref().map(|ticket| !Encryption::of(&self.spec, ticket).is_off())
    }

    pub fn spec_digest(&self) -> String {
        sha256_hex(json!(self.spec).to_string())
    }

    pub fn keyring(&self) -> Result<&Keyring> {
        self.keys.as_ref().context("only a server that has a seed holds the cluster's keys")
    }

    /// The records as they go back into a seed.
    pub fn contents(&self) -> Result<Contents> {
        Ok(Contents { records: self.records.clone(), agent_bearer_hash: self.keyring()?.agent.bearer_hash() })
    }
}

/// Seals the spec for both roles and, once there is a cluster, the ways into it.
pub fn seal(keys: &Keyring, edition: Edition, spec: &Spec, access: Option<&Access>) -> Contents {
    let both = (spec, &Orders::default());
    seal_apart(keys, edition, both, both, access)
}

/// As `seal`, for the time in which servers have a newer spec than agents.
pub fn seal_apart(
    keys: &Keyring,
    edition: Edition,
    (spec, orders): (&Spec, &Orders),
    (agents_spec, agents_orders): (&Spec, &Orders),
    access: Option<&Access>,
) -> Contents {
    let for_servers =
        SpecRecord { spec: spec.clone(), agent_key: Some(keys.agent.expose()), orders: orders.clone() };
    let for_agents =
        SpecRecord { spec: agents_part(agents_spec), agent_key: None, orders: agents_orders.clone() };
    let mut plain = vec![
        (Subject::Spec(Role::Server), json!(for_servers)),
        (Subject::Spec(Role::Agent), json!(for_agents)),
    ];
    if let Some(access) = access {
        plain.push((Subject::Ticket(Role::Server), json!(access.server)));
        plain.push((Subject::Ticket(Role::Agent), json!(access.agent)));
        plain.push((Subject::Kubeconfig, access.kubeconfig.clone()));
    }
    let mut requires = vec![distro::of(spec).name()];
    requires.extend(addons::are_named_in(spec).then_some(ADDONS));
    let has_disks = |pool: &Pool| !pool.hooks.boot.is_empty() || !pool.host.require_mounts.is_empty();
    requires.extend(spec.pools.values().chain(agents_spec.pools.values()).any(has_disks).then_some(DISKS));
    let encrypts = access.is_some_and(|access| Encryption::of(spec, &access.server) == Encryption::Default);
    let seal = |(subject, value): (Subject, Value)| {
        let own = (encrypts && subject == Subject::Ticket(Role::Server)).then_some(ENCRYPTION);
        let requires = Vec::from_iter(requires.iter().copied().chain(own));
        Record::seal(keys, subject, edition, &requires, value.to_string().as_bytes())
    };
    Contents { records: plain.into_iter().map(seal).collect(), agent_bearer_hash: keys.agent.bearer_hash() }
}

pub fn kubeconfig(records: &[Record], server_key: &RoleKey) -> Result<Option<Value>> {
    Ok(open(records, server_key, Subject::Kubeconfig)?.map(|(_, kubeconfig)| kubeconfig))
}

/// What agents may know of the spec.
pub fn agents_part(spec: &Spec) -> Spec {
    let mut part = Spec { datastore: None, audit: None, ..spec.clone() };
    part.pools.retain(|name, _| spec.role_of(name) == Some(Role::Agent));
    addons::keep_agents_part(&mut part);
    distro::of(spec).keep_agents_part(&mut part);
    part
}

fn open<T: DeserializeOwned>(
    records: &[Record],
    key: &RoleKey,
    subject: Subject,
) -> Result<Option<(Edition, T)>> {
    let Some(record) = subject.find(records) else { return Ok(None) };
    let plain = record.open(key, &FEATURES).map_err(explain)?;
    // serde's own message may quote a secret.
    let unreadable = |_| Problem::new(format!("this nodeseed cannot read the record {}", record.name), NEWER);
    Ok(Some((record.edition, serde_json::from_slice(&plain).map_err(unreadable)?)))
}

const NEWER: &str = "boot an image with a newer nodeseed";

fn explain(error: RecordError) -> Problem {
    let fix = match error {
        RecordError::Forged(_) => "check that the seed is your own, and that this key belongs to its cluster",
        RecordError::OtherKey(_) => "render the user-data again: this key has been replaced",
        RecordError::Unsupported(_) => NEWER,
    };
    Problem::new(error.to_string(), fix)
}
