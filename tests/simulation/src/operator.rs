//! An operator who runs the real `open` again and again.

use crate::link::Link;
use crate::removal::Removal;
use crate::world::{MINUTE, Millis, SECOND, Sim, pause};
use nodeseed::operator::opening::{self, Opened};

const GLANCE: Millis = 5 * SECOND;

#[derive(Default)]
pub struct Operator {
    /// What the cluster directory remembers.
    pub opened: Option<Opened>,
    /// The next `open` is to replace. Only a documented limit sets this.
    pub replaces: bool,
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
        open(&sim).await;
        for _ in 0..sim.with(|world| world.rng.u64(1..longest / GLANCE)) {
            pause(GLANCE).await;
            if sim.with(|world| world.operator.replaces) {
                break;
            }
        }
    }
}

async fn open(sim: &Sim) {
    let (keys, spec, earlier, replace, records_late) = sim.with(|world| {
        let earlier = world.operator.opened.clone();
        let earlier =
            earlier.filter(|_| world.operator.replaces || !world.lacks(Removal::OpenKeepsToItsStore));
        (
            world.keys.clone(),
            world.spec.clone(),
            earlier,
            world.operator.replaces,
            world.lacks(Removal::OpenRecordsFirst),
        )
    });
    let record = |opened: Opened| {
        sim.with(|world| {
            world.operator.opened = Some(opened);
            world.operator.replaces &= !replace;
        });
    };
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
        world
            .tally
            .count("events", if result.is_ok() { "open succeeded" } else { "open failed or was refused" });
        world.note(format!(
            "the operator: open, replace: {replace}: {:?}",
            result.map_err(|error| error.to_string())
        ));
    });
}
