//! Whether a store still holds all that it acknowledged, and what follows if it may not.

use crate::{Cluster, Phase};

/// A running server gives up on a long-poll that went unanswered, and asks again, within this time.
pub const CLAIMS_WAIT_MS: u64 = 90_000;

/// What a store notes with each write that bears on founding. Later it is compared with what is found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    /// How many such writes there were.
    pub writes: u64,
    /// What the storage says of where the data lies. No copy has the same. Empty in a store that never noted it.
    pub place: String,
    /// Changes when the machine or the database server starts.
    pub boot: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Continuity {
    Whole,
    /// A power cut and a disk that was rolled back to a snapshot look alike.
    Rebooted,
    /// A new store, or one of a format without checkpoints.
    Unknown,
    /// A copy, or a store that has lost writes.
    Broken,
}

impl Continuity {
    pub fn of(stored: &Checkpoint, found: &Checkpoint) -> Self {
        if stored.place.is_empty() {
            Self::Unknown
        } else if stored.place != found.place || stored.writes < found.writes {
            Self::Broken
        } else if stored.boot != found.boot {
            Self::Rebooted
        } else {
            Self::Whole
        }
    }

    /// Founders and operators trust a store by its id, so one that may have forgotten something takes a new id.
    pub fn keeps_store_id(self, clusters: &[Cluster]) -> bool {
        match self {
            Self::Whole | Self::Rebooted => true,
            Self::Unknown => !clusters.is_empty() && clusters.iter().all(Cluster::is_established),
            Self::Broken => false,
        }
    }

    /// The cluster as the store may go on with it.
    pub fn resume(self, cluster: &Cluster, now_ms: u64) -> Cluster {
        let mut cluster = cluster.clone();
        match (self, &cluster.phase) {
            (Self::Whole, _) | (_, Phase::Established { .. }) | (Self::Rebooted, Phase::Closed) => {}
            (Self::Rebooted, _) => cluster.rebooted_ms = Some(now_ms),
            (Self::Unknown | Self::Broken, _) => cluster.end_era(),
        }
        cluster
    }
}
