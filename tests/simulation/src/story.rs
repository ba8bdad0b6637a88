//! One run: storms of faults, each followed by a calm in which the cluster must come right.

use crate::faults::Moment;
use crate::mistakes;
use crate::operator::keep_opening;
use crate::process::add_machine;
use crate::promises::{Promise, Violation};
use crate::removal::Removal;
use crate::world::{MINUTE, Millis, SECOND, Sim, Tally, World, pause};
use nodeseed_core::model::activity::Activity;
use nodeseed_core::model::records::Storage;
use nodeseed_core::spec::Role;
use tokio::task::{LocalSet, spawn_local};

const TICK: Millis = 2 * SECOND;
/// Outlasts every outage and late message, so that what is still stuck is stuck for good.
const OPERATOR_WAITS: Millis = 5 * MINUTE;
const MUST_CONVERGE_IN: Millis = 20 * MINUTE;
const MOST_STORMS: u32 = 3;

#[derive(Debug, PartialEq)]
pub struct Report {
    pub violation: Option<Violation>,
    pub tally: Tally,
    pub trace: Vec<String>,
}

pub fn run(number: u64, removal: Option<Removal>) -> Report {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    LocalSet::new().block_on(&runtime.expect("a runtime without I/O can be built"), async {
        let sim = Sim::new(World::new(number, removal));
        tell(&sim).await;
        sim.with(|world| {
            let outcome = match (&world.violation, world.operator.has_acted) {
                (Some(violation), _) => format!("broke {:?}", violation.promise),
                (None, false) => "converged by itself".into(),
                (None, true) => "converged after the operator's remedy".into(),
            };
            world.tally.count("outcomes", outcome);
            world.tally.count("shapes", format!("storage: {:?}", world.shape.storage));
            world.tally.count("shapes", format!("servers: {}", world.shape.servers));
            world.tally.count("shapes", format!("endpoint: {}", world.shape.endpoint));
            Report {
                violation: world.violation.take(),
                tally: world.tally.clone(),
                trace: world.trace.split_off(0),
            }
        })
    })
}

async fn tell(sim: &Sim) {
    let (servers, agents, spread) = sim
        .with(|world| (world.shape.servers, world.shape.agents, [0, 0, 40 * SECOND][world.rng.usize(..3)]));
    for role in [[Role::Server].repeat(servers), [Role::Agent].repeat(agents)].concat() {
        add_machine(sim, role, sim.with(|world| world.rng.u64(..=spread)));
    }
    spawn_local(keep_opening(sim.clone()));
    let mut storms = 0;
    let mut stormy = true;
    loop {
        if stormy {
            storms += 1;
            storm(sim).await;
        }
        let converged = calm(sim).await;
        if sim.with(|world| world.violation.is_some()) {
            return;
        }
        // Faults also strike while a remedy takes effect, and some strike a finished cluster.
        stormy = storms < MOST_STORMS && (!converged || sim.with(|world| world.rng.u8(..4) == 0));
        if converged && !stormy {
            break;
        }
    }
    if sim.with(|world| world.shape.storage == Storage::Embedded && world.rng.u8(..3) == 0)
        && !day_two(sim).await
    {
        return;
    }
    if sim.with(|world| {
        world.shape.servers < 5 && world.shape.storage == Storage::Embedded && world.rng.u8(..2) == 0
    }) {
        mistakes::make_one(sim).await;
        if !calm(sim).await {
            sim.with(|world| {
                world.violate(Promise::Converges, "the servers did not take the seed back".into())
            });
        }
    }
}

/// Lets time pass until `done`, which it returns, or a broken promise.
async fn watch(sim: &Sim, longest: Millis, mut done: impl FnMut(&mut World) -> bool) -> bool {
    for _ in 0..longest / TICK {
        pause(TICK).await;
        let ended = sim.with(|world| {
            world.retry_refused_starts();
            world.check_control_planes();
            world.remove_obstacle();
            while let Some(node) = world.nodes.iter().position(|node| node.progress.step == Activity::Left) {
                world.cut_power(node, 30 * SECOND);
            }
            world.violation.is_some() || done(world)
        });
        if ended {
            return true;
        }
    }
    false
}

async fn storm(sim: &Sim) {
    let length = sim.with(|world| {
        world.begin_storm();
        world.rng.u64(30 * SECOND..5 * MINUTE)
    });
    watch(sim, length, |world| {
        let node = world.rng.usize(..world.nodes.len());
        world.tempt_fate(node, Moment::During, "any moment");
        if world.rng.u16(..300) == 0 {
            world.renew_tickets();
        }
        false
    })
    .await;
    sim.with(World::end_storm);
}

/// Returns false if the operator had to begin a remedy.
async fn calm(sim: &Sim) -> bool {
    let began = sim.with(|world| world.now());
    let mut limit = None;
    let ended = watch(sim, MUST_CONVERGE_IN, |world| {
        limit = if world.now() > began + OPERATOR_WAITS { world.limit() } else { None };
        limit.is_some() || world.has_converged()
    })
    .await;
    sim.with(|world| match limit {
        Some(limit) => world.remedy(limit),
        None if ended => world.note("converged"),
        None => {
            let nodes: Vec<String> =
                world.nodes.iter().map(|node| format!("{}: {}", node.name, node.progress)).collect();
            world.violate(Promise::Converges, format!("stuck at no documented limit\n{}", nodes.join("\n")));
        }
    });
    limit.is_none()
}

/// A server is away, for less or more than its grace, while a new one boots and others leave and come back.
/// Returns whether the cluster came right.
async fn day_two(sim: &Sim) -> bool {
    sim.with(|world| {
        let (server, outage) =
            (world.rng.usize(..world.shape.servers), [2, 8][world.rng.usize(..2)] * MINUTE);
        world.note_of(server, format!("FAULT away for {} minutes", outage / MINUTE));
        world.cut_power(server, outage);
        for _ in 0..world.rng.u8(..3) {
            let node = world.rng.usize(..world.nodes.len());
            world.nodes[node].must_leave = true;
        }
    });
    add_machine(sim, Role::Server, 0);
    if sim.with(|world| world.rng.bool()) {
        storm(sim).await;
    }
    watch(sim, 8 * MINUTE, |_| false).await;
    while !calm(sim).await && sim.with(|world| world.violation.is_none()) {}
    sim.with(|world| world.violation.is_none())
}
