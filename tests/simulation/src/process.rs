//! The nodeseed process on one machine, started again and again as systemd would.

use crate::faults::Moment;
use crate::link::Link;
use crate::promises::Promise;
use crate::world::{Millis, Sim, pause};
use anyhow::Result;
use nodeseed::net::Retry;
use nodeseed::node::driver::state::{Driver, Source};
use nodeseed::seed::follow;
use nodeseed_core::model::journal::Journal;
use nodeseed_core::spec::Role;
use std::future::pending;
use tokio::sync::watch;

pub struct Process {
    pub sim: Sim,
    pub node: usize,
}

pub fn add_machine(sim: &Sim, role: Role, boots_at: Millis) -> usize {
    let node = sim.with(|world| world.add_node(role, boots_at));
    tokio::task::spawn_local(Process { sim: sim.clone(), node }.supervise());
    node
}

impl Process {
    async fn supervise(self) {
        let killed = self.sim.with(|world| world.nodes[self.node].killed.clone());
        loop {
            while let left @ 1.. =
                self.sim.with(|world| world.nodes[self.node].back_at.saturating_sub(world.now()))
            {
                pause(left).await;
            }
            self.boot();
            tokio::select! {
                biased;
                () = killed.notified() => {}
                ended = self.live() => {
                    let what = format!("node {} ended by itself: {ended:?}", self.node);
                    return self.sim.with(|world| world.violate(Promise::Converges, what));
                }
            }
        }
    }

    fn boot(&self) {
        self.sim.with(|world| {
            world.note_of(self.node, "starts");
            let now = world.now();
            let node = &mut world.nodes[self.node];
            node.alive = true;
            node.excused_at = now;
            if !std::mem::replace(&mut node.powered, true) {
                let is_refused = node.disk.starts_at_boot && world.start_service(self.node).is_err();
                world.nodes[self.node].start_is_retried = is_refused;
                world.check_boot(self.node);
            }
        });
    }

    async fn live(&self) -> Result<()> {
        let (stored, name, key, jitter) = self.sim.with(|world| {
            let node = &world.nodes[self.node];
            (
                node.disk.journal_text.clone(),
                node.name.clone(),
                world.keys.of(node.role).clone(),
                world.rng.u64(..),
            )
        });
        let journal = Journal::resume(stored.as_deref(), name)?;
        self.sim.with(|world| world.nodes[self.node].disk.journal = Some(journal.clone()));
        let seed = Link::of_node(&self.sim, self.node);
        let (sender, news) = watch::channel(None);
        let driver = Driver::new(self, Source::Seed { seed: seed.clone(), key, news }, journal, jitter)?;
        tokio::select! {
            biased;
            () = follow(&seed, &sender, Retry::seeded(jitter / 2)) => {}
            () = nodeseed::node::driver::run(driver) => {}
        }
        Ok(())
    }

    /// Lets a fault strike here, and tells whether the process is still alive.
    pub fn survives(&self, moment: Moment, call: &str) -> bool {
        self.sim.with(|world| {
            if world.nodes[self.node].alive {
                world.tempt_fate(self.node, moment, call);
            }
            world.nodes[self.node].alive
        })
    }

    /// Never returns to a process that has been killed.
    pub async fn tempt_fate(&self, moment: Moment, call: &str) {
        if !self.survives(moment, call) {
            pending().await
        }
    }
}
