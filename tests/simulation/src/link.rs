//! A double of the network between one client and the seed.

use crate::faults::{Fault, LATEST_MESSAGE, Moment};
use crate::mistakes::Miss;
use crate::process::Process;
use crate::removal::Removal;
use crate::store::name_of;
use crate::world::{Millis, SECOND, Sim, World, pause};
use nodeseed::seed::{Seed, SeedError};
use nodeseed_core::model::journal::Stage;
use nodeseed_core::problem::Problem;
use nodeseed_protocol::{Accepted, Caller, LONGEST_WAIT_SECONDS, Refusal, RefusalKind, Request, View};
use std::future::pending;
use std::time::Duration;
use tokio::task::spawn_local;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Link {
    sim: Sim,
    caller: Caller,
    name: String,
    /// None for the operator.
    node: Option<usize>,
}

/// What the network does with one exchange. None is a loss.
struct Fate {
    request: Option<Millis>,
    reply: Option<Millis>,
    repeated: bool,
}

fn silence() -> SeedError {
    SeedError::Silent(Problem::new("the seed does not answer", "check that it runs"))
}

fn lateness(world: &mut World) -> Millis {
    let longest = if world.rng.bool() { 9 * SECOND } else { LATEST_MESSAGE };
    world.rng.u64(..longest)
}

impl Link {
    pub fn of_operator(sim: &Sim) -> Self {
        Self { sim: sim.clone(), caller: Caller::Admin, name: "the operator".into(), node: None }
    }

    pub fn of_node(sim: &Sim, node: usize) -> Self {
        let (name, server) =
            sim.with(|world| (world.nodes[node].name.clone(), world.nodes[node].is_server()));
        let caller = if server { Caller::Server } else { Caller::Agent };
        Self { sim: sim.clone(), caller, name, node: Some(node) }
    }

    async fn tempt_fate(&self, moment: Moment, call: &str) {
        match self.node {
            Some(node) => Process { sim: self.sim.clone(), node }.tempt_fate(moment, call).await,
            None => self.sim.with(|world| {
                if matches!(moment, Moment::During) && world.strikes(Fault::SeedEmptied, call) {
                    world.note(format!("{}: FAULT SeedEmptied {moment:?} {call}", self.name));
                    world.empty_seed(0);
                }
            }),
        }
    }

    fn restarts(&self) -> u32 {
        self.sim.with(|world| world.store.restarts)
    }

    fn fate(&self, call: &str) -> Fate {
        self.sim.with(|world| {
            let mut latency = || Some(world.rng.u64(1..50));
            let mut fate = Fate { request: latency(), reply: latency(), repeated: false };
            for fault in Fault::OF_MESSAGES {
                if !world.strikes(fault, call) {
                    continue;
                }
                world.note(format!("{}: FAULT {fault:?} {call}", self.name));
                match fault {
                    Fault::LostRequest => fate.request = None,
                    Fault::LostReply => fate.reply = None,
                    Fault::LateRequest => fate.request = Some(lateness(world)),
                    Fault::LateReply => fate.reply = Some(lateness(world)),
                    _ => fate.repeated = true,
                }
            }
            fate
        })
    }

    /// The time that a message takes, if it gets through.
    fn passage(&self, delay: Option<Millis>) -> Option<Millis> {
        delay.filter(|_| !self.node.is_some_and(|node| self.sim.with(|world| world.is_cut_off(node))))
    }

    async fn travel(&self, delay: Option<Millis>) {
        match self.passage(delay) {
            Some(delay) => pause(delay).await,
            None => pending().await,
        }
    }

    /// A request that has left arrives whatever becomes of its sender.
    fn send(
        &self,
        request: Request,
        delay: Millis,
    ) -> impl Future<Output = Result<Accepted, SeedError>> + use<> {
        let Self { sim, caller, name, .. } = self.clone();
        sim.with(|world| world.store.in_flight += 1);
        let delivery = spawn_local(async move {
            pause(delay).await;
            sim.with(|world| {
                world.store.in_flight -= 1;
                if !world.seed_is_up() {
                    return Err(silence());
                }
                world.decide(&name, caller, request).map_err(SeedError::Refused)
            })
        });
        async { delivery.await.expect("the seed does not panic") }
    }

    async fn exchange(&self, request: Request) -> Result<Accepted, SeedError> {
        let call = name_of(&request);
        self.tempt_fate(Moment::Before, call).await;
        let fate = self.fate(call);
        let exchange = async {
            let Some(delay) = self.passage(fate.request) else { return pending().await };
            let mut answer = self.send(request.clone(), delay);
            if fate.repeated {
                let (gap, is_heard) = self.sim.with(|world| (lateness(world), world.rng.bool()));
                let second = self.send(request, delay + gap);
                if is_heard {
                    answer = second;
                }
            }
            self.tempt_fate(Moment::During, call).await;
            let answer = answer.await;
            let restarts = self.restarts();
            self.tempt_fate(Moment::After, call).await;
            if self.restarts() != restarts {
                return Err(silence());
            }
            self.travel(fate.reply).await;
            answer
        };
        timeout(PATIENCE, exchange).await.unwrap_or_else(|_| Err(silence()))
    }

    async fn long_poll(&self, seen: Option<&str>) -> Result<View, SeedError> {
        let (restarts, changed, end) = self.sim.with(|world| {
            (
                world.store.restarts,
                world.store.changed.clone(),
                world.seed_clock() + LONGEST_WAIT_SECONDS * SECOND,
            )
        });
        loop {
            let (view, now, expiry) = self.sim.with(|world| {
                let now = world.seed_clock();
                let connected = world.seed_is_up() && world.store.restarts == restarts;
                (connected.then(|| world.view(self.caller)), now, world.store.cluster.next_expiry_ms(now))
            });
            let view = view.ok_or_else(silence)?;
            if seen != Some(&view.tag) || now >= end {
                // A seed that goes down now takes the answer with it.
                pause(1).await;
                return if self.restarts() == restarts { Ok(view) } else { Err(silence()) };
            }
            let wait = expiry.unwrap_or(end).min(end) - now;
            let _ = timeout(Duration::from_millis(wait), changed.notified()).await;
        }
    }

    /// An exchange as a node would make it if it lacked this clause.
    async fn exchange_without(&self, clause: Removal, request: Request) -> Result<Accepted, SeedError> {
        let stage = self.node.map(|node| self.sim.with(|world| world.nodes[node].stage().clone()));
        let Some(Stage::Publishing(publication)) = stage else { return self.exchange(request).await };
        let (cluster, contents) = match &request {
            Request::Publish { cluster, contents, .. } => (cluster.clone(), contents.clone()),
            Request::Claim { .. } if clause == Removal::DoubterClaimsAgain => return Err(silence()),
            _ => return self.exchange(request).await,
        };
        let refill = Request::Refill { cluster, contents };
        let granting_store = publication.claim.map(|claim| claim.store_id);
        let mut request = request;
        if let (Removal::OneWrite, Request::Publish { contents, .. }) = (clause, &mut request) {
            contents.records.retain(|record| record.name != "agent/ticket");
        }
        match (clause, self.exchange(request).await) {
            (Removal::OneWrite, Ok(_)) => self.exchange(refill).await,
            (Removal::ConfirmationFirst, Err(SeedError::Silent(_))) => {
                Ok(Accepted { store_id: String::new(), claim_id: None, lease_ms: None })
            }
            (Removal::OnlyGrantingStoreCounts, Err(SeedError::Refused(mut refusal))) => {
                refusal.store_id = granting_store;
                Err(SeedError::Refused(refusal))
            }
            (Removal::OnlyConfirmedRefill, Err(SeedError::Refused(refusal)))
                if refusal.kind == RefusalKind::ClaimLost && refusal.store_id != granting_store =>
            {
                self.exchange(refill).await.map_err(|_| SeedError::Refused(refusal))
            }
            (_, answer) => answer,
        }
    }
}

impl Seed for Link {
    async fn act(&self, request: Request) -> Result<Accepted, SeedError> {
        match self.sim.with(|world| world.operator.miss.take_if(|_| self.node.is_none())) {
            Some(Miss::Lost) => return Err(silence()),
            Some(Miss::Refused) => {
                let refusal =
                    Refusal { kind: RefusalKind::Unavailable, message: "disk full".into(), store_id: None };
                return Err(SeedError::Refused(refusal));
            }
            None => {}
        }
        match self.sim.with(|world| world.removal) {
            Some(clause) => self.exchange_without(clause, request).await,
            None => self.exchange(request).await,
        }
    }

    async fn view(&self, seen: Option<&str>) -> Result<View, SeedError> {
        self.tempt_fate(Moment::Before, "view").await;
        let fate = self.fate("view");
        let exchange = async {
            self.travel(fate.request).await;
            let view = self.long_poll(seen).await;
            self.travel(fate.reply).await;
            self.tempt_fate(Moment::After, "view").await;
            view
        };
        let wait = Duration::from_secs(seen.map_or(0, |_| LONGEST_WAIT_SECONDS));
        timeout(wait + PATIENCE, exchange).await.unwrap_or_else(|_| Err(silence()))
    }
}
