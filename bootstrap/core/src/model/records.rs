//! What the sealed records hold.

use super::orders::Orders;
use crate::gzip;
use crate::problem::Problem;
use crate::secret::conceal;
use crate::spec::Spec;
use anyhow::{Context, Result, ensure};
use nodeseed_protocol::{Contents, Edition, Keyring, Record, RecordError, RoleKey, Subject, sha256_hex};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::net::IpAddr;

/// What this release understands. A record that requires more stops the node.
pub const FEATURES: [&str; 9] =
    ["k3s", "kubeadm", ADDONS, DISKS, ENCRYPTION, OIDC, CONTAINERD, GZIP, RESTORE];
/// A server that passed an order to restore over would found an empty cluster.
pub const RESTORE: &str = "restore";
/// A node that passed either over would run something else than its pool.
pub const OIDC: &str = "oidc";
pub const CONTAINERD: &str = "containerd";
/// The record's plain text is compressed.
pub const GZIP: &str = "gzip";
/// `hooks.boot` or `host.requireMounts`: a node that passed them over would start on the wrong disk.
pub const DISKS: &str = "disks";
/// A server that joined without the key could read no Secret.
pub const ENCRYPTION: &str = "secrets-encryption";
pub const ADDONS: &str = "addons";

/// What one role needs to join.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ticket {
    /// The hash of the cluster's certificate authority: its identity.
    pub cluster: String,
    pub servers: Vec<IpAddr>,
    /// Opaque outside the distribution.
    #[serde(rename = "wayIn")]
    pub join_credentials: Value,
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
pub struct SpecRecord {
    /// As JSON, so that whoever passes it on drops nothing that a newer nodeseed wrote.
    pub spec: Value,
    /// Servers seal the agents' records.
    pub agent_key: Option<String>,
    #[serde(default)]
    pub orders: Orders,
}

/// One edition of the records, opened: all that a node knows of its cluster.
#[derive(Clone)]
pub struct OpenedRecords {
    pub edition: Edition,
    pub spec: Spec,
    /// The same with any keys that this nodeseed does not know.
    pub spec_as_written: Value,
    /// That of `orders.trial`.
    pub trial_spec: Option<Spec>,
    pub orders: Orders,
    pub ticket: Option<Ticket>,
    /// On servers that have a seed.
    pub keys: Option<Keyring>,
    pub records: Vec<Record>,
}

impl OpenedRecords {
    /// For a node whose own document says it all.
    pub fn without_seed(spec: Spec, ticket: Option<Ticket>) -> Self {
        Self {
            edition: Edition::default(),
            spec_as_written: json!(spec),
            spec,
            trial_spec: None,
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
            ensure!(record.edition == edition, "the seed sent records of different eras or revisions");
        }
        let ticket = open::<Ticket>(records, key, Subject::Ticket(key.role()))?.map(|(_, ticket)| ticket);
        // Without this, a seed could withhold the ticket and pass a cluster off as not yet founded.
        ensure!(
            ticket.is_some() == (edition.revision > 0),
            "the seed left out the ticket of an established cluster"
        );
        let parse = |spec: &Value| {
            Spec::deserialize(spec)
                .inspect(Spec::conceal_secrets)
                .map_err(|_| unreadable(&Subject::Spec(key.role()).name()))
        };
        let agent = opened.agent_key.as_deref().inspect(|key| conceal(key)).map(str::parse).transpose()?;
        let keys = agent.map(|agent| Keyring { server: key.clone(), agent });
        opened.orders.key_rotation.iter().for_each(|rotation| conceal(&rotation.key));
        Ok(Some(Self {
            edition,
            spec: parse(&opened.spec)?,
            spec_as_written: opened.spec,
            trial_spec: opened.orders.trial.as_ref().map(|trial| parse(&trial.spec)).transpose()?,
            orders: opened.orders,
            ticket,
            keys,
            records: records.to_vec(),
        }))
    }

    /// The spec that the pool is to run.
    pub fn spec_of(&self, pool: &str) -> &Spec {
        self.trial_spec.as_ref().filter(|_| self.orders.trial_of(pool).is_some()).unwrap_or(&self.spec)
    }

    pub fn cluster(&self) -> Option<&str> {
        self.ticket.as_ref().map(|ticket| ticket.cluster.as_str())
    }

    /// That, or the cluster that these records order to be restored.
    pub fn subject(&self) -> Option<&str> {
        self.cluster().or(self.orders.restore.as_ref().map(|order| order.cluster.as_str()))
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

pub fn kubeconfig(records: &[Record], server_key: &RoleKey) -> Result<Option<Value>> {
    Ok(open(records, server_key, Subject::Kubeconfig)?.map(|(_, kubeconfig)| kubeconfig))
}

fn open<T: DeserializeOwned>(
    records: &[Record],
    key: &RoleKey,
    subject: Subject,
) -> Result<Option<(Edition, T)>> {
    let Some(record) = subject.find(records) else { return Ok(None) };
    let plain = record.open(key, &FEATURES).map_err(explain)?;
    let plain = if record.requires.iter().any(|feature| feature == GZIP) {
        gzip::unpack(&plain)
    } else {
        Some(plain)
    };
    let content = plain.and_then(|plain| serde_json::from_slice(&plain).ok());
    Ok(Some((record.edition, content.ok_or_else(|| unreadable(&record.name))?)))
}

/// serde's own message may quote a secret.
fn unreadable(record: &str) -> Problem {
    Problem::new(format!("this nodeseed cannot read the record {record}"), NEWER)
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

/// Where the cluster's state lives, which decides what may be wiped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// On the servers.
    Embedded,
    /// Outside, and the next founder continues the same cluster.
    Shared,
    /// Outside, and only the founder that began has its keys.
    Pinned,
}

/// A copy of the sealed records inside the cluster, for members that cannot get them from the seed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RecordCache {
    /// The agents' key, once it has been rotated. This is how those that have joined outlive that.
    pub key: Option<String>,
    pub records: Vec<Record>,
}
