//! `decide` with a state and a clock to run it on.

use crate::{keys, root};
use nodeseed_protocol::*;

pub const LEASE: u64 = 30_000;

#[derive(Clone, Default)]
pub struct Seed {
    pub cluster: Cluster,
    pub now: u64,
    decisions: u32,
}

pub type Reply = Result<Option<String>, RefusalKind>;

pub fn contents(era: u64, revision: u64) -> Contents {
    let seal = |role| Record::seal(&keys(), Subject::Ticket(role), Edition { era, revision }, &[], b"plain");
    Contents {
        records: vec![seal(Role::Server), seal(Role::Agent)],
        agent_bearer_hash: keys().agent.bearer_hash(),
    }
}

pub fn joining(node: &NodeKey) -> Statement {
    Statement::seal(&keys().server, node, Purpose::Joining, b"plain")
}

impl Seed {
    pub fn opened() -> Self {
        let mut seed = Self::default();
        seed.open(1, false).unwrap();
        seed
    }

    pub fn founding() -> (Self, String) {
        let mut seed = Self::opened();
        let claim_id = seed.claim("a", "first", 1).unwrap().unwrap();
        (seed, claim_id)
    }

    pub fn established() -> (Self, String) {
        let (mut seed, claim_id) = Self::founding();
        seed.publish(&claim_id).unwrap();
        (seed, claim_id)
    }

    pub fn ask(&mut self, caller: Caller, request: Request) -> Reply {
        let context = Context {
            root_id: root().id(),
            verifier: keys().server.verifier(),
            store_id: "store".into(),
            now_ms: self.now,
            lease_ms: LEASE,
            fresh_id: format!("claim-{}", self.decisions),
        };
        self.decisions += 1;
        let (cluster, reply) = decide(&self.cluster, caller, request, &context);
        self.cluster = cluster;
        reply.map(|accepted| accepted.claim_id).map_err(|refusal| {
            assert_eq!(refusal.store_id, Some(context.store_id));
            refusal.kind
        })
    }

    pub fn open(&mut self, era: u64, replace: bool) -> Reply {
        self.ask(
            Caller::Admin,
            Request::Open { store_id: "store".into(), contents: contents(era, 0), replace },
        )
    }

    pub fn claim(&mut self, node: &str, attempt: &str, era: u64) -> Reply {
        self.ask(Caller::Server, Request::Claim { node: node.into(), attempt: attempt.into(), era })
    }

    pub fn renew(&mut self, claim_id: &str, pin: bool) -> Reply {
        self.ask(Caller::Server, Request::Renew { claim_id: claim_id.into(), pin })
    }

    pub fn release(&mut self, claim_id: &str) -> Reply {
        self.ask(Caller::Server, Request::Release { claim_id: claim_id.into() })
    }

    pub fn publish(&mut self, claim_id: &str) -> Reply {
        let (claim_id, cluster) = (claim_id.into(), "one".into());
        self.ask(Caller::Server, Request::Publish { claim_id, era: 1, cluster, contents: contents(1, 1) })
    }

    pub fn refill(&mut self, cluster: &str, contents: Contents) -> Reply {
        self.ask(Caller::Server, Request::Refill { cluster: cluster.into(), contents })
    }

    pub fn take_slot(&mut self, holder: Statement) -> Reply {
        self.ask(Caller::Server, Request::TakeSlot { holder })
    }

    pub fn view(&self, caller: Caller) -> View {
        self.cluster.view(caller, "store", self.now)
    }

    pub fn state(&self) -> State {
        self.view(Caller::Server).state
    }
}
