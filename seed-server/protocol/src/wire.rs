//! The JSON under `/v1/clusters/{rootId}`. These types ignore unknown fields and only grow.

use crate::{Edition, Inbox, Record, Statement};
use serde::{Deserialize, Serialize};

/// The longest that `GET /v1/clusters/{rootId}?seen=TAG&wait=SECONDS` holds a request.
pub const LONGEST_WAIT_SECONDS: u64 = 55;

/// The body of `POST /v1/clusters/{rootId}/actions`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Request {
    /// Allows founding on this one store.
    Open {
        store_id: String,
        contents: Contents,
        #[serde(default)]
        replace: bool,
    },
    /// Ends founding in this era and all before it: the operator has seen their cluster established.
    Close {
        era: u64,
    },
    /// A server's order to restore. It opens the next era, if the cluster is still established at the edition `after`.
    Restore {
        store_id: String,
        after: Edition,
        contents: Contents,
    },
    /// A repeat with the same `attempt` gets the same claim, while that lasts.
    Claim {
        node: String,
        attempt: String,
        era: u64,
    },
    /// A pinned claim passes on by neither expiry nor release.
    Renew {
        claim_id: String,
        #[serde(default)]
        pin: bool,
    },
    Release {
        claim_id: String,
    },
    Publish {
        claim_id: String,
        era: u64,
        cluster: String,
        contents: Contents,
    },
    /// A confirmed server's records: they fill an empty seed, or follow older ones.
    Refill {
        cluster: String,
        contents: Contents,
    },
    /// Takes or renews the slot through which servers join one at a time.
    TakeSlot {
        holder: Statement,
    },
    FreeSlot {
        node: String,
    },
}

/// Records of one edition, which replace all that the seed holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Contents {
    pub records: Vec<Record>,
    pub agent_bearer_hash: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Accepted {
    pub store_id: String,
    pub claim_id: Option<String>,
    /// How long the claim or slot lasts from now.
    pub lease_ms: Option<u64>,
}

/// The body of every error response.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
#[error("{message}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
    /// Present when the rules of founding, run on that store, refused.
    pub store_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RefusalKind {
    Unauthorized,
    Forbidden,
    Malformed,
    NotFound,
    TooLarge,
    TooMany,
    Unavailable,
    OtherStore,
    NotOpen,
    /// The claim is over. In answer to a publish: none under it was or will be accepted by this store.
    ClaimLost,
    Outdated,
    OtherCluster,
    SlotTaken,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Closed,
    Open,
    Founding,
    Established,
}

/// What one caller may see of a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct View {
    /// Changes whenever anything else here does, but for the inbox.
    pub tag: String,
    pub store_id: String,
    pub state: State,
    pub era: u64,
    /// The id of the node that holds the claim, or that published under it.
    pub founder: Option<String>,
    pub records: Vec<Record>,
    pub slot: Option<Statement>,
    /// Only if the query named a node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inbox: Option<Inbox>,
}

/// The answer to `GET /v1/clusters/{rootId}/nodes`. Nodes `POST` a `Statement` there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nodes {
    pub nodes: Vec<Heard>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Heard {
    pub status: Statement,
    /// On the seed's clock.
    pub age_ms: u64,
}

/// The answer to `GET /v1/clusters/{rootId}/backups`. Each name below that takes `GET`, `PUT` and `DELETE`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backups {
    pub names: Vec<String>,
}
