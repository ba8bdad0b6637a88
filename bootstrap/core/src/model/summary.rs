//! What the keeper shows to holders of a kubeconfig who have no root key. It holds no secret.

use super::addon_status::AddonStatus;
use super::backup::PlaceStatus;
use super::orders::Trial;
use nodeseed_protocol::sha256_hex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// In `kube-system`.
pub const SECRET: &str = "nodeseed-summary";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Summary {
    pub name: String,
    /// Of the root key's id, which salts the specs' digests and so is not told.
    pub key_digest: String,
    pub verifier: String,
    pub cluster: Option<String>,
    pub era: u64,
    pub secrets_encrypted: Option<bool>,
    /// Masked, as is the trial's. Null if they are too large.
    pub spec: Value,
    pub trial: Option<Trial>,
    pub serials: BTreeMap<String, u64>,
    pub servers_differ: bool,
    pub addons: Vec<AddonStatus>,
    /// The id of the keeper's node, whose backups these are.
    pub keeper: String,
    pub backups: Vec<PlaceStatus>,
}

pub fn key_digest(root_id: &str) -> String {
    sha256_hex(format!("summary {root_id}"))[..16].into()
}
