//! The seed's real rules, behind a network that loses messages.

use crate::world::{Sim, World, pause};
use nodeseed::seed::{Seed, SeedError};
use nodeseed_core::problem::Problem;
use nodeseed_protocol::{Accepted, Caller, Context, DEFAULT_LEASE_MS, Request, View, decide};
use std::time::Duration;
use tokio::time::{sleep, timeout};

const LATENCY: Duration = Duration::from_millis(20);
/// A waiter sees a lease run out within this time.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Link {
    pub sim: Sim,
    /// None for the operator.
    pub node: Option<usize>,
}

impl World {
    pub fn view(&self, caller: Caller) -> View {
        self.seed.view(caller, &self.store.to_string(), self.now_ms())
    }
}

impl Link {
    fn caller(&self) -> Caller {
        self.node.map_or(Caller::Admin, |_| Caller::Server)
    }

    /// One way.
    pub async fn travel(&self) -> Result<(), SeedError> {
        sleep(LATENCY).await;
        if self.sim.with(|world| self.node.is_some_and(|node| !world.reaches_seed(node)) || world.strikes()) {
            pause(10).await;
            return Err(SeedError::Silent(Problem::new("the seed does not answer", "check that it runs")));
        }
        Ok(())
    }
}

impl Seed for Link {
    async fn act(&self, request: Request) -> Result<Accepted, SeedError> {
        if let (Some(node), Request::Publish { .. }) = (self.node, &request) {
            // Chance alone seldom parts a founder from the seed just here.
            self.sim.with(|world| {
                if world.storm > 0 && world.rng.u8(..4) == 0 {
                    world.nodes[node].cut_off_until = world.now() + 100;
                }
            });
        }
        self.travel().await?;
        let reply = self.sim.with(|world| {
            let context = Context {
                root_id: world.keys.server.root_id(),
                verifier: world.keys.server.verifier(),
                store_id: world.store.to_string(),
                now_ms: world.now_ms(),
                lease_ms: DEFAULT_LEASE_MS,
                fresh_id: world.rng.u64(..).to_string(),
            };
            let is_unattended_order = matches!(request, Request::Restore { .. });
            let (after, reply) = decide(&world.seed, self.caller(), request, &context);
            if is_unattended_order && reply.is_ok() {
                world.check_unattended_order();
            }
            if std::mem::replace(&mut world.seed, after) != world.seed {
                world.seed_changed.notify_waiters();
            }
            reply
        });
        self.travel().await?;
        reply.map_err(SeedError::Refused)
    }

    async fn view(&self, seen: Option<&str>) -> Result<View, SeedError> {
        self.travel().await?;
        let changed = self.sim.with(|world| world.seed_changed.clone());
        for _ in 0..10 {
            if seen != Some(&self.sim.with(|world| world.view(self.caller())).tag) {
                break;
            }
            let _ = timeout(LOOK_AGAIN, changed.notified()).await;
        }
        let view = self.sim.with(|world| world.view(self.caller()));
        self.travel().await.map(|()| view)
    }
}
