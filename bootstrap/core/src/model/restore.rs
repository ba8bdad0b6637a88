//! The order to restore a cluster, and servers' answers to it.

use super::backup::{BackupId, Server};
use crate::spec::Version;
use serde::{Deserialize, Serialize};

/// It stands in the first records of a new era. Agents are told only the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RestoreOrder {
    pub cluster: String,
    /// The newest good one that was found, or the one that the operator chose.
    pub backup: Option<BackupId>,
    /// Any server can fetch it. Otherwise it is on some server's own disk.
    pub is_shared: bool,
    /// The operator chose it, so no newer data counts.
    pub is_chosen: bool,
    /// What the cluster last ran, for a spec that names only a channel.
    pub version: Option<Version>,
    pub awaited: Vec<Server>,
    /// The names and addresses of those that the operator says are gone.
    pub gone: Vec<String>,
    /// A server gave it, and `autoRestore.servers` says who must answer.
    pub is_unattended: bool,
}

impl RestoreOrder {
    pub fn is_gone(&self, server: &Server) -> bool {
        self.gone.iter().any(|word| server.is_called(word))
    }
}

/// A server's word that it will never again serve or join an era before this one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    pub era: u64,
    pub server: Server,
    /// The newest data on its own disk, or the chosen backup if that is there.
    pub holds: Option<BackupId>,
    /// The servers that this data knows of.
    pub peers: Vec<Server>,
}
