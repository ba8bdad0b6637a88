//! What the lifecycle asks of a machine. Every operation may be cut short and asked for again.

use super::journal::{Identity, Journal};
use super::status::Progress;
use crate::records::{Access, Brief};
use anyhow::Result;

pub trait Machine {
    /// Returns once the journal is durable.
    fn save(&self, journal: &Journal) -> Result<()>;
    fn report(&self, progress: Progress);

    /// Makes the host fit, and installs the distribution unless the node is a member. Starts no cluster.
    async fn prepare(&self, brief: &Brief, journal: &Journal) -> Result<Identity>;
    /// Whether something completes TLS at the spec's endpoint.
    async fn endpoint_answers(&self, brief: &Brief) -> bool;

    /// Creates the cluster, or finishes the one begun, up to a ready API. It does not start at boot yet.
    async fn found(&self, brief: &Brief) -> Result<()>;
    /// Mints fresh ways into the running cluster.
    async fn grant(&self, brief: &Brief) -> Result<Access>;
    /// Whether another node has joined this one's cluster.
    async fn has_company(&self, brief: &Brief) -> Result<bool>;

    /// The etcd members that must go before this server can join.
    async fn obstacles(&self, brief: &Brief) -> Result<Vec<u64>>;
    /// Joins, or finishes the join begun. A server has joined when it votes.
    /// It starts at boot from the outset: another server may hold the slot until this one is back.
    async fn join(&self, brief: &Brief) -> Result<()>;
    /// After a failed join: true once it is certain that the cluster does not count on this node.
    async fn withdraw(&self, brief: &Brief) -> Result<bool>;

    /// Runs the node now and at every boot, pointed at the brief's servers.
    async fn start(&self, brief: &Brief, journal: &Journal) -> Result<()>;
    /// Labels, taints, kubeconfigs and hooks.
    async fn settle(&self, brief: &Brief) -> Result<()>;
    /// Stops the control plane, now and at boot, and keeps its data. Needs no `prepare`.
    async fn halt(&self, brief: &Brief) -> Result<()>;
    /// Halts, and erases the cluster's state from this machine. Needs no `prepare`.
    async fn wipe(&self, brief: &Brief) -> Result<()>;
}
