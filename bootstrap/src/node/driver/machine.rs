//! What the lifecycle asks of a machine. Every operation may be cut short and asked for again.

use anyhow::{Result, bail};
use nodeseed_core::model::backup::{BackupId, Server};
use nodeseed_core::model::journal::{Departure, Identity, Journal};
use nodeseed_core::model::records::{Access, OpenedRecords, RecordCache};
use nodeseed_core::model::reports::Job;
use nodeseed_core::model::restore::Answer;
use nodeseed_core::model::status::Progress;
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::turns::Outcome;
use std::net::IpAddr;

const NO_RESTORE: &str = "this machine takes no part in restores";

/// Why a member cannot stay as it is.
pub enum WakeUp {
    /// The cluster lives on, and no longer counts on this node.
    Removed,
    /// Its Node has been made anew.
    Unsettled,
    /// Its Node has this uid.
    Registered(String),
    /// Go on to a later sequence, and at least to this one.
    Skip(u64),
    Turn {
        renews: bool,
        keeps_spec: bool,
    },
    /// Its turn is for this job. `boot` is the id of the present one.
    Work {
        job: Job,
        boot: String,
    },
    /// Its address is gone, and the machine has this one.
    Moved(IpAddr),
    Leave(Departure),
    /// Records from the cluster, as the seed gives none.
    Records(RecordCache),
    /// What is wrong now, if anything.
    Trouble(Option<Problem>),
}

/// What the driver knows that a watching machine does not.
pub struct DriverState<'a> {
    pub seed_answers: bool,
    pub trouble: Option<&'a Problem>,
}

pub trait Machine {
    fn pool(&self) -> &str;
    /// Returns once the journal is durable.
    fn save(&self, journal: &Journal) -> Result<()>;
    fn report(&self, progress: Progress);

    /// Has this boot's hooks run, and fails while a disk or the cluster's data is missing. Starts nothing.
    async fn await_disks(&self, opened: &OpenedRecords, journal: &Journal) -> Result<()>;
    /// Makes the host fit, and installs the distribution unless the node is a member. Starts no cluster.
    async fn prepare(&self, opened: &OpenedRecords, journal: &Journal) -> Result<Identity>;
    /// What keeps the machine out of service for now, such as a warm pool.
    async fn held_back(&self) -> Result<Option<String>>;
    /// Whether something completes TLS at the spec's endpoint.
    async fn endpoint_answers(&self, opened: &OpenedRecords) -> bool;
    /// Fails if an external datastore holds a cluster that this server may not continue.
    async fn check_datastore(&self, _brief: &OpenedRecords) -> Result<()> {
        Ok(())
    }

    /// Creates the cluster, or finishes the one begun, up to a ready API and guarded data. It does not start at boot yet.
    async fn found(&self, opened: &OpenedRecords) -> Result<()>;
    /// Mints fresh ways into the running cluster.
    async fn grant(&self, opened: &OpenedRecords) -> Result<Access>;
    /// Whether another node has joined this one's cluster.
    async fn has_other_nodes(&self, opened: &OpenedRecords) -> Result<bool>;

    /// Keeps the data of a server that has been halted as a backup on its own disk, if it has any.
    async fn back_up_stopped(&self, _opened: &OpenedRecords, _journal: &Journal) -> Result<()> {
        bail!(NO_RESTORE)
    }
    /// The best backup here for the order to restore, and the servers that it knows of.
    async fn holdings(&self, _opened: &OpenedRecords) -> Result<Option<(BackupId, Vec<Server>)>> {
        bail!(NO_RESTORE)
    }
    /// The servers' answers to any such order, the newest first.
    async fn answers(&self) -> Result<Vec<Answer>> {
        bail!(NO_RESTORE)
    }
    /// `autoRestore.servers`.
    async fn listed_servers(&self, _opened: &OpenedRecords) -> Result<Vec<IpAddr>> {
        bail!(NO_RESTORE)
    }
    /// As `found`, from a copy of this backup and from nothing else.
    async fn restore(&self, _opened: &OpenedRecords, _source: &BackupId) -> Result<()> {
        bail!(NO_RESTORE)
    }

    /// The etcd members that must go before this server can join.
    async fn obstacles(&self, opened: &OpenedRecords) -> Result<Vec<u64>>;
    /// Returns once no other node holds this one's name; or with another, if it may never have that.
    async fn await_name(&self, opened: &OpenedRecords) -> Result<Option<String>>;
    /// Joins, or finishes the join begun. A server has joined when it votes.
    /// It starts at boot from the outset: another server may hold the slot until this one is back.
    async fn join(&self, opened: &OpenedRecords) -> Result<()>;
    /// Returns when a server that is joining votes in etcd, which may be well before it has joined.
    async fn await_vote(&self);
    /// After a failed join: true once it is certain that the cluster does not count on this node.
    async fn withdraw(&self, opened: &OpenedRecords) -> Result<bool>;

    /// Runs the node now and at every boot, pointed at the records' servers.
    async fn start(&self, opened: &OpenedRecords, journal: &Journal) -> Result<()>;
    /// Labels, taints, kubeconfigs and hooks.
    async fn settle(&self, opened: &OpenedRecords, journal: &Journal) -> Result<()>;
    /// Waits until a member has something to do or to say.
    async fn watch(&self, opened: &OpenedRecords, journal: &Journal, driver_state: DriverState<'_>)
    -> WakeUp;
    /// The address that a member is to take, if its own is gone.
    async fn new_address(&self, _opened: &OpenedRecords, _journal: &Journal) -> Option<IpAddr> {
        None
    }
    /// Has the node's services take its new address.
    async fn readdress(&self, _opened: &OpenedRecords, _journal: &Journal) -> Result<()> {
        Ok(())
    }
    /// Takes the turn that the journal holds.
    async fn update(&self, opened: &OpenedRecords, journal: &Journal) -> Result<Outcome>;
    /// Has the cluster drain and forget this node. False if it refuses.
    async fn leave(&self, opened: &OpenedRecords, journal: &Journal) -> Result<bool>;
    /// Stops the control plane, now and at boot, and keeps its data. Needs no `prepare`.
    async fn halt(&self, opened: &OpenedRecords) -> Result<()>;
    /// Halts, and erases the cluster's state from this machine. Needs no `prepare`.
    async fn wipe(&self, opened: &OpenedRecords) -> Result<()>;
}
