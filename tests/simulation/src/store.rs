//! The seed: the real rules round a double of its storage and clock.

use crate::kubernetes::ClusterId;
use crate::removal;
use crate::world::{Millis, World};
use nodeseed_protocol::{
    Accepted, Caller, Cluster, Context, DEFAULT_LEASE_MS, Phase, Refusal, Request, View,
};
use std::collections::BTreeMap;
use std::rc::Rc;
use tokio::sync::Notify;

pub struct Lease {
    pub store_id: String,
    pub era: u64,
    pub until: Millis,
}

#[derive(Default)]
pub struct Store {
    pub cluster: Cluster,
    pub times_emptied: u32,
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
        format!("store{}", self.times_emptied)
    }

    pub fn established(&self) -> Option<ClusterId> {
        let Phase::Established { cluster, .. } = &self.cluster.phase else { return None };
        Some(ClusterId::named(cluster))
    }
}

pub fn name_of(request: &Request) -> &'static str {
    match request {
        Request::Open { .. } => "open",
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
    }

    pub fn empty_seed(&mut self, outage: Millis) {
        self.store.cluster = Cluster::default();
        self.store.times_emptied += 1;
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
        let renewed =
            if let Request::Renew { claim_id, .. } = &request { Some(claim_id.clone()) } else { None };
        let (cluster, reply) = removal::decide(self.removal, &self.store.cluster, caller, request, context);
        self.store.cluster = cluster;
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
