//! What the keeper tells nodes beside the spec.

use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Orders {
    /// By pool. `apply` raises it when the pool's nodes must each take a turn to change.
    pub serials: BTreeMap<String, u64>,
    /// Some servers have yet to take theirs.
    pub servers_differ: bool,
    /// By pool: what it has had, and no longer has.
    pub retired: BTreeMap<String, Retired>,
    /// The ids of nodes that should look at their Node, which an idle agent otherwise never does.
    pub summoned: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Retired {
    pub labels: BTreeSet<String>,
    /// As `key:Effect`.
    pub taints: BTreeSet<String>,
}

impl Orders {
    pub fn serial(&self, pool: &str) -> u64 {
        self.serials.get(pool).copied().unwrap_or(0)
    }
}
