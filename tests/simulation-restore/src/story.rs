//! One run: a cluster forms, and then disasters strike it, each with a storm of faults and a calm.

use crate::machine::add_machine;
use crate::orders::{open, restore};
use crate::promises::Promise;
use crate::world::{AFTER, Seconds, Sim, World, pause};
use nodeseed_core::rules::clauses::RestoreClause;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use tokio::task::{LocalSet, spawn_local};

const MUST_CONVERGE_IN: Seconds = 1800;
/// The operator runs `restore` again when it has not ended within this time.
const OPERATOR_WAITS: Seconds = 400;

#[derive(Debug, PartialEq)]
pub struct Report {
    pub broken: Option<Promise>,
    /// Each kind of thing that has happened.
    pub events: BTreeSet<String>,
    pub trace: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
enum Disaster {
    AllDestroyed,
    TwoDestroyed,
    /// One of the two that were given up comes back afterwards.
    OneReturns,
    /// The survivor is cut off from everything.
    SurvivorCutOff,
    /// Two servers go on by themselves, where nobody sees them.
    QuorumCutOff,
    OneAlone,
    BriefOutage,
    Rewind,
}

const DISASTERS: [Disaster; 8] = {
    use Disaster::*;
    [AllDestroyed, TwoDestroyed, OneReturns, SurvivorCutOff, QuorumCutOff, OneAlone, BriefOutage, Rewind]
};

pub fn run(number: u64, without: Option<RestoreClause>) -> Report {
    RestoreClause::remove(without);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let report = LocalSet::new().block_on(&runtime.expect("a runtime without I/O can be built"), async {
        let sim = Sim(Rc::new(RefCell::new(World::new(number))));
        tell(&sim).await;
        sim.with(|world| Report {
            broken: world.broken,
            events: world.events.clone(),
            trace: world.trace.split_off(0),
        })
    });
    RestoreClause::remove(None);
    report
}

/// Lets time pass until `done`, which it returns, or a broken promise.
async fn watch(sim: &Sim, longest: Seconds, done: impl Fn(&World) -> bool) -> bool {
    for _ in 0..longest {
        pause(1).await;
        let has_ended = sim.with(|world| {
            world.write();
            world.report();
            world.check_clusters();
            world.broken.is_some() || done(world)
        });
        if has_ended {
            return true;
        }
    }
    false
}

async fn tell(sim: &Sim) {
    (0..3).for_each(|_| add_machine(sim, 0));
    open(sim).await;
    calm(sim).await;
    open(sim).await;
    for _ in 0..2 {
        // Some restores take no backup in their era before the next disaster.
        if sim.with(|world| world.backups.is_empty() || world.rng.bool()) {
            sim.with(World::back_up);
        }
        watch(sim, 20, |_| false).await;
        let disaster = sim.with(|world| DISASTERS[world.rng.usize(..DISASTERS.len())]);
        strike(sim, disaster).await;
        calm(sim).await;
        if sim.with(|world| world.broken.is_some()) {
            return;
        }
    }
}

async fn strike(sim: &Sim, disaster: Disaster) {
    let (before, is_unattended) = sim.with(|world| {
        world.note(format!("DISASTER {disaster:?}, unattended: {}", world.is_unattended));
        world.events.insert(format!("{disaster:?}"));
        let mut existing = world.existing();
        world.rng.shuffle(&mut existing);
        (existing, world.is_unattended)
    });
    let (first, others) = (before[0], &before[1..]);
    let blanks = sim.with(|world| {
        let for_long = world.now() + 4 * AFTER;
        match disaster {
            Disaster::AllDestroyed => before.iter().for_each(|&node| world.destroy(node)),
            Disaster::OneReturns if !is_unattended => {
                world.cut_power(others[0], 5 * AFTER);
                world.vouched.insert(others[0]);
                others[1..].iter().for_each(|&node| world.destroy(node));
            }
            Disaster::TwoDestroyed | Disaster::OneReturns => {
                others.iter().for_each(|&node| world.destroy(node))
            }
            Disaster::SurvivorCutOff => {
                world.nodes[first].cut_off_until = for_long;
                others.iter().for_each(|&node| world.destroy(node));
            }
            Disaster::QuorumCutOff => {
                others.iter().for_each(|&node| world.nodes[node].cut_off_until = for_long)
            }
            Disaster::OneAlone => world.nodes[first].alone_until = for_long,
            Disaster::BriefOutage => {
                before.iter().for_each(|&node| world.nodes[node].alone_until = world.now() + AFTER / 2)
            }
            Disaster::Rewind => {}
        }
        if matches!(disaster, Disaster::AllDestroyed | Disaster::TwoDestroyed)
            && !is_unattended
            && world.rng.bool()
        {
            world.empty_seed();
        }
        3usize.saturating_sub(world.existing().len())
    });
    for index in 0..blanks {
        // The last is made late, at the worst just after a roll call has read the list.
        let delay = sim.with(|world| if index == 2 { AFTER + world.rng.u64(10..90) } else { 0 });
        let (sim, list_read) = (sim.clone(), sim.with(|world| world.list_read.clone()));
        spawn_local(async move {
            tokio::select! {
                biased;
                () = pause(delay) => {}
                () = list_read.notified() => {}
            }
            add_machine(&sim, 5);
        });
    }
    // Faults of their own would make a real outage of these.
    let is_calm = matches!(disaster, Disaster::OneAlone | Disaster::BriefOutage | Disaster::QuorumCutOff);
    sim.with(|world| world.storm = if is_calm { 0 } else { [0, 20, 60][world.rng.usize(..3)] });
    let chosen =
        sim.with(|world| world.backups.first().filter(|_| matches!(disaster, Disaster::Rewind)).cloned());
    for round in 0..12 {
        watch(sim, sim.with(|world| world.rng.u64(5..50)), |_| false).await;
        if (!is_unattended || chosen.is_some()) && (round == 0 || sim.with(|world| world.rng.u8(..6) == 0)) {
            spawn_local({
                let (sim, chosen) = (sim.clone(), chosen.clone());
                async move { restore(&sim, chosen).await }
            });
        } else {
            spawn_local({
                let sim = sim.clone();
                async move { open(&sim).await }
            });
        }
    }
    sim.with(|world| world.storm = 0);
}

async fn calm(sim: &Sim) {
    for _ in 0..MUST_CONVERGE_IN / OPERATOR_WAITS {
        if watch(sim, OPERATOR_WAITS, World::has_converged).await {
            return sim.with(|world| world.vouched.clear());
        }
        if sim.with(|world| !world.is_unattended) {
            restore(sim, None).await;
        }
    }
    sim.with(|world| {
        let nodes = Vec::from_iter(
            world.existing().into_iter().map(|node| format!("s{node}: {}", world.nodes[node].progress)),
        );
        world.require(false, Promise::Converges, &nodes.join("\n"));
    });
}
