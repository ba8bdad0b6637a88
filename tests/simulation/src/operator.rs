//! An operator who runs the real `open` again and again.

use crate::link::Link;
use crate::mistakes::Miss;
use crate::removal::Removal;
use crate::world::{MINUTE, Millis, SECOND, Sim, pause};
use nodeseed::operator::opening::{self, Opened};

const GLANCE: Millis = 5 * SECOND;

#[derive(Default)]
pub struct Operator {
    /// What the cluster directory remembers.
    pub opened: Option<Opened>,
    /// The next `open` is to replace. Only a documented limit sets this, and a store that accepts it ends it.
    pub replaces: bool,
    /// What becomes of the next request.
    pub miss: Option<Miss>,
    pub is_busy: bool,
    pub has_replaced: bool,
    pub has_acted: bool,
    pub has_left: bool,
}

pub async fn keep_opening(sim: Sim) {
    let (first, longest) =
        sim.with(|world| (world.rng.u64(..10 * SECOND), [MINUTE, 3 * MINUTE][world.rng.usize(..2)]));
    pause(first).await;
    while !sim.with(|world| world.operator.has_left) {
        sim.with(|world| {
            if world.rng.u8(..8) == 0 {
                world.note("the operator: edits the spec");
                world.spec.tls_sans = vec![format!("{}.invalid", world.now())];
            }
        });
        let replaces = sim.with(|world| world.operator.replaces);
        open(&sim, replaces).await;
        // Before asking for a replacement again, the operator looks whether the last took effect.
        while replaces && sim.with(|world| world.store.in_flight > 0) {
            pause(SECOND).await;
        }
        for _ in 0..sim.with(|world| world.rng.u64(1..longest / GLANCE)) {
            pause(GLANCE).await;
            if sim.with(|world| world.operator.replaces) {
                break;
            }
        }
    }
}

pub async fn open(sim: &Sim, asked_to_replace: bool) {
    let (keys, spec, earlier, replace, records_late) = sim.with(|world| {
        world.operator.is_busy = true;
        let mut earlier = world
            .operator
            .opened
            .clone()
            .filter(|_| asked_to_replace || !world.lacks(Removal::OpenKeepsToItsStore));
        let mut replace = asked_to_replace;
        if let Some(earlier) = &mut earlier {
            earlier.established &= !world.lacks(Removal::DirectoryRemembersCluster);
            let is_ahead = earlier.asked_era.unwrap_or(earlier.era) > world.store.cluster.edition.era.max(1);
            replace |= is_ahead && world.lacks(Removal::PlainOpenNeverReplaces);
        }
        (world.keys.clone(), world.spec.clone(), earlier, replace, world.lacks(Removal::OpenRecordsFirst))
    });
    let record = |opened: Opened| sim.with(|world| world.operator.opened = Some(opened));
    let mut unrecorded = None;
    let remember = |opened: &Opened| {
        if records_late && !replace {
            unrecorded = Some(opened.clone());
        } else {
            record(opened.clone());
        }
        Ok(())
    };
    let result =
        opening::open(&Link::of_operator(sim), &keys, &spec, earlier.as_ref(), replace, remember).await;
    if let Some(opened) = unrecorded.filter(|_| result.is_ok()) {
        record(opened);
    }
    sim.with(|world| {
        world.operator.is_busy = false;
        world
            .tally
            .count("events", if result.is_ok() { "open succeeded" } else { "open failed or was refused" });
        world.note(format!(
            "the operator: open, replace: {replace}: {:?}",
            result.map_err(|error| error.to_string())
        ));
    });
}
