//! The seed: the real rules round a double of its storage and clock.

use crate::kubernetes::ClusterId;
use crate::removal::{self, Removal};
use crate::world::{Millis, World};
use nodeseed_protocol::{
    Accepted, Caller, Checkpoint, Cluster, Context, Continuity, DEFAULT_LEASE_MS, Phase, Refusal, Request,
    View,
};
use std::collections::BTreeMap;
use std::rc::Rc;
use tokio::sync::Notify;

/// Where the storage says that the data lies, unless it is a copy.
pub const PLACE: &str = "here";

pub struct Lease {
    pub store_id: String,
    pub era: u64,
    pub until: Millis,
}

#[derive(Default)]
pub struct Store {
    pub cluster: Cluster,
    /// The checkpoint in the data, and what the storage round it shows.
    stored: Checkpoint,
    pub found: Checkpoint,
    /// The data before each checkpoint that this store has made under its present id.
    history: Vec<(Cluster, Checkpoint)>,
    /// As the data was when it was last open, with the number of its id.
    snapshot: Option<(Cluster, u32)>,
    id: u32,
    pub times_renamed: u32,
    /// It lost writes and kept its id, which only a removal allows. The operator must still replace the cluster.
    pub hides_loss: bool,
    pub restarts: u32,
    pub down_until: Millis,
    pub clock_ahead: Millis,
    pub changed: Rc<Notify>,
    /// Requests on their way here.
    pub in_flight: usize,
    /// Every claim that any store granted, by its id. Only the checks know this.
    pub leases: BTreeMap<String, Lease>,
}

impl Store {
    pub fn id(&self) -> String {
        format!("store{}", self.id)
    }

    fn rename(&mut self) {
        self.times_renamed += 1;
        self.id = self.times_renamed;
        self.history.clear();
    }

    fn checkpoint(&mut self) {
        self.found.writes += 1;
        self.found.place = PLACE.into();
        self.stored = self.found.clone();
    }

    fn write(&mut self, cluster: Cluster) {
        if self.cluster.differs_in_founding(&cluster) {
            if self.stored.place.is_empty() {
                self.checkpoint();
            }
            self.history.push((self.cluster.clone(), self.stored.clone()));
            self.checkpoint();
        }
        if matches!(cluster.phase, Phase::Open { .. }) {
            self.snapshot = Some((cluster.clone(), self.id));
        }
        self.cluster = cluster;
    }

    pub fn established(&self) -> Option<ClusterId> {
        let Phase::Established { cluster, .. } = &self.cluster.phase else { return None };
        Some(ClusterId::named(cluster))
    }
}

pub fn name_of(request: &Request) -> &'static str {
    match request {
        Request::Open { .. } => "open",
        Request::Restore { .. } => "restore",
        Request::Close { .. } => "close",
        Request::Claim { .. } => "claim",
        Request::Renew { .. } => "renew",
        Request::Release { .. } => "release",
        Request::Publish { .. } => "publish",
        Request::Refill { .. } => "refill",
        Request::TakeSlot { .. } => "take slot",
        Request::FreeSlot { .. } => "free slot",
    }
}

impl World {
    pub fn seed_clock(&self) -> Millis {
        self.now() + self.store.clock_ahead
    }

    pub fn seed_is_up(&self) -> bool {
        self.store.down_until <= self.now()
    }

    pub fn restart_seed(&mut self, outage: Millis) {
        self.store.restarts += 1;
        self.store.down_until = self.now() + outage;
        self.store.changed.notify_waiters();
        if !self.store.stored.place.is_empty() {
            self.recover_seed();
        }
    }

    fn recover_seed(&mut self) {
        let continuity = match (Continuity::of(&self.store.stored, &self.store.found), self.removal) {
            (Continuity::Broken, Some(Removal::StoreNoticesLoss))
            | (Continuity::Rebooted, Some(Removal::ClaimsWaitAfterReboot)) => Continuity::Whole,
            (continuity, _) => continuity,
        };
        self.note(format!("{}: finds itself {continuity:?}", self.store.id()));
        let keeps_id = continuity.keeps_store_id(std::slice::from_ref(&self.store.cluster));
        if !keeps_id && self.lacks(Removal::BrokenStoreChangesId) {
            self.store.hides_loss = true;
        } else if !keeps_id {
            self.store.rename();
        }
        if continuity != Continuity::Broken || !self.lacks(Removal::BrokenStoreCloses) {
            let back_at = self.store.down_until + self.store.clock_ahead;
            self.store.cluster = continuity.resume(&self.store.cluster, back_at);
        }
        self.store.checkpoint();
    }

    /// The last few writes that bear on founding are gone, as with the end of a log.
    pub fn lose_seed_writes(&mut self, outage: Millis) {
        for _ in 0..self.rng.u8(1..4) {
            if let Some(earlier) = self.store.history.pop() {
                (self.store.cluster, self.store.stored) = earlier;
            }
        }
        self.restart_seed(outage);
    }

    /// The seed boots with its data as it was when it was last open.
    pub fn restore_seed(&mut self, place: &str) {
        (self.store.cluster, self.store.id) = self.store.snapshot.clone().expect("the seed was once open");
        self.store.checkpoint();
        self.store.found.place = place.into();
        self.store.found.boot += "+";
        self.restart_seed(0);
    }

    pub fn empty_seed(&mut self, outage: Millis) {
        self.store.cluster = Cluster::default();
        self.store.rename();
        self.restart_seed(outage);
    }

    pub fn view(&self, caller: Caller) -> View {
        self.store.cluster.view(caller, &self.store.id(), self.seed_clock())
    }

    pub fn decide(&mut self, sender: &str, caller: Caller, request: Request) -> Result<Accepted, Refusal> {
        let context = Context {
            root_id: self.keys.server.root_id(),
            verifier: self.keys.server.verifier(),
            store_id: self.store.id(),
            now_ms: self.seed_clock(),
            lease_ms: DEFAULT_LEASE_MS,
            fresh_id: format!("{:016x}", self.rng.u64(..)),
        };
        let name = name_of(&request);
        let is_replacing = matches!(request, Request::Open { replace: true, .. });
        let renewed =
            if let Request::Renew { claim_id, .. } = &request { Some(claim_id.clone()) } else { None };
        let (cluster, reply) = removal::decide(self.removal, &self.store.cluster, caller, request, context);
        if cluster.edition.era > self.store.cluster.edition.era {
            self.operator.replaces &= !is_replacing;
            self.store.hides_loss = false;
        }
        self.store.write(cluster);
        self.store.changed.notify_waiters();
        let answer = reply.as_ref().map_or_else(|refusal| format!("{:?}", refusal.kind), |_| "ok".into());
        self.note(format!("{}: {name} from {sender}: {answer}", self.store.id()));
        if let Some(claim_id) = reply.as_ref().ok().and_then(|accepted| accepted.claim_id.clone().or(renewed))
        {
            let era = self.store.cluster.edition.era;
            let lease = Lease { store_id: self.store.id(), era, until: self.now() + DEFAULT_LEASE_MS };
            self.store.leases.insert(claim_id, lease);
        }
        if let Some(cluster) = self.store.established() {
            self.check_accepted(cluster, self.store.cluster.edition.era);
        }
        reply
    }
}
