//! What may befall a cluster that runs well, and would make a second one but for a clause of the rules.

use crate::link::Link;
use crate::operator::open;
use crate::process::add_machine;
use crate::store::PLACE;
use crate::world::{MINUTE, Millis, SECOND, Sim, World, pause};
use nodeseed::operator::opening;
use nodeseed::sealing;
use nodeseed::seed::Seed;
use nodeseed_core::spec::Role;
use nodeseed_protocol::{Edition, OPEN_LAPSES_AFTER_MS, Request};

const AWAY: Millis = 3 * MINUTE;

/// How a replacing `open` fails to take effect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Miss {
    Refused,
    Lost,
}

impl World {
    fn cut_off_all(&mut self, span: Millis) {
        let back = self.now() + span;
        self.nodes.iter_mut().for_each(|node| node.cut_off_until = back);
        self.unsettle_seed();
    }

    fn announce(&mut self, mistake: String) {
        self.note(format!("FAULT {mistake}"));
        self.tally.count("mistakes", mistake);
    }
}

/// Each ends with a new server, which founds if anything lets it.
pub async fn make_one(sim: &Sim) {
    sim.with(|world| world.operator.has_left = true);
    while sim.with(|world| world.operator.is_busy || world.store.in_flight > 0) {
        pause(SECOND).await;
    }
    match sim.with(|world| world.rng.u8(..5)) {
        0 => open_from_a_fresh_checkout(sim).await,
        1 => miss_a_replacement(sim).await,
        2 => restore_a_copy(sim),
        3 => deliver_a_late_open(sim).await,
        _ => restore_a_snapshot(sim).await,
    }
    add_machine(sim, Role::Server, 0);
}

/// An emptied seed is opened. Three clauses narrow that window, and each case here is one that they close.
async fn open_from_a_fresh_checkout(sim: &Sim) {
    let (keys, spec, a_day_passes) = sim.with(|world| {
        let a_day_passes = world.rng.u8(..3) == 0;
        let guard = match (a_day_passes, world.shape.endpoint) {
            (true, _) => "the open lapses",
            (false, true) => "the endpoint answers",
            (false, false) => {
                world.shape.founding_takes = 4 * AWAY;
                "a refill evicts the claim"
            }
        };
        world.announce(format!("open from a fresh checkout, but {guard}"));
        world.cut_off_all(AWAY);
        world.empty_seed(0);
        (world.keys.clone(), world.spec.clone(), a_day_passes)
    });
    let opened = opening::open(&Link::of_operator(sim), &keys, &spec, None, false, |_| Ok(())).await;
    opened.expect("nothing keeps a fresh checkout from opening an empty seed");
    if a_day_passes {
        sim.with(|world| world.store.clock_ahead += OPEN_LAPSES_AFTER_MS);
    }
}

/// The operator asks for a replacement in vain, thinks better of it, and later runs a plain `open`.
async fn miss_a_replacement(sim: &Sim) {
    sim.with(|world| {
        let (miss, emptied) = ([Miss::Refused, Miss::Lost][world.rng.usize(..2)], world.rng.bool());
        world.announce(format!("a replacement is {miss:?}, at an emptied seed: {emptied}"));
        world.operator.miss = Some(miss);
        if emptied {
            world.cut_off_all(AWAY);
            world.empty_seed(0);
        }
    });
    open(sim, true).await;
    sim.with(|world| {
        let store_id = world.store.id();
        if let Some(opened) = world.operator.opened.as_mut().filter(|_| world.rng.bool()) {
            // As the first release left the directory.
            (opened.store_id, opened.established) = (store_id, false);
            opened.era = opened.asked_era.take().unwrap_or(opened.era + 1);
        }
    });
    open(sim, false).await;
}

/// An `open` that set out before the cluster was established arrives now, while the servers are away.
async fn deliver_a_late_open(sim: &Sim) {
    let request = sim.with(|world| {
        world.announce("an open arrives late".into());
        world.cut_off_all(2 * AWAY);
        let edition = Edition { revision: 0, ..world.store.cluster.edition };
        let contents = sealing::seal(&world.keys, edition, &world.spec, None);
        Request::Open { store_id: world.store.id(), contents, replace: false }
    });
    // Only what the seed does with it matters.
    let _ = Link::of_operator(sim).act(request).await;
}

/// A backup from when the seed was open is put back while the servers are away.
fn restore_a_copy(sim: &Sim) {
    sim.with(|world| {
        world.announce("a copy is restored".into());
        world.cut_off_all(2 * AWAY);
        world.restore_seed("elsewhere");
    });
}

/// The seed's whole disk goes back to when it was open, which the store takes for a reboot. Either the servers
/// reach it soon, or the operator does.
async fn restore_a_snapshot(sim: &Sim) {
    open(sim, false).await;
    let servers_are_away = sim.with(|world| {
        let away = world.rng.bool();
        world.announce(format!("a snapshot is restored, with the servers away: {away}"));
        world.cut_off_all(if away { 2 * AWAY } else { 10 * SECOND });
        world.restore_seed(PLACE);
        away
    });
    if servers_are_away {
        open(sim, false).await;
    }
}
