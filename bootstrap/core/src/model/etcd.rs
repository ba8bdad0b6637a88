//! The members of an embedded etcd, and a server that waits to become one.

use super::journal::Identity;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;
use std::time::Instant;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EtcdMember {
    pub id: u64,
    /// Its Node's name; empty if it never started.
    pub node: String,
    pub address: Option<IpAddr>,
    pub learner: bool,
    /// Whether it answered this machine just now and, where that can be seen, knew a leader.
    pub reachable: bool,
}

/// The members as one server found them.
#[derive(Clone, Debug)]
pub struct EtcdView {
    pub members: Vec<EtcdMember>,
    pub began: Instant,
    pub ended: Instant,
}

/// What the server in the join slot tells the keeper.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JoinNote {
    #[serde(flatten)]
    pub identity: Identity,
    /// The etcd members that it waits to see removed.
    pub obstacles: Vec<u64>,
}
