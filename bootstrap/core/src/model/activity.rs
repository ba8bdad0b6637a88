//! The steps of a node's life, as its status names them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activity {
    #[default]
    Starting,
    Waiting,
    Preparing,
    Electing,
    Founding,
    Restoring,
    Publishing,
    Joining,
    Settling,
    Joined,
    Updating,
    Leaving,
    Left,
    Wiping,
    Stopped,
    /// Reported by a newer nodeseed.
    #[serde(other)]
    Unknown,
}

impl std::fmt::Display for Activity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
