//! A double of a server's machine, on which the real driver runs. A fault may strike before, in and after each call.

use crate::link::Link;
use crate::orders::watch_for_outage;
use crate::world::{CLUSTER, Data, Etcd, Node, Seconds, Sim, World, address, pause};
use anyhow::{Context, Result, bail, ensure};
use nodeseed::net::Retry;
use nodeseed::node::driver::machine::{DriverState, Machine, WakeUp};
use nodeseed::node::driver::state::{Driver, Source};
use nodeseed_core::model::backup::{BackupId, Server};
use nodeseed_core::model::journal::{Identity, Journal, Stage};
use nodeseed_core::model::records::{Access, OpenedRecords, Ticket};
use nodeseed_core::model::restore::Answer;
use nodeseed_core::model::status::Progress;
use nodeseed_core::rules::restore::revision_bump;
use nodeseed_core::rules::turns::Outcome;
use serde_json::{Value, json};
use std::future::pending;
use std::net::IpAddr;
use tokio::sync::watch;

pub struct Process {
    sim: Sim,
    node: usize,
}

pub fn add_machine(sim: &Sim, boots_in: Seconds) {
    let node = sim.with(|world| {
        world.nodes.push(Node {
            back_at: world.now() + boots_in,
            last_quorum: world.now(),
            ..Node::default()
        });
        world.nodes.len() - 1
    });
    tokio::task::spawn_local(Process { sim: sim.clone(), node }.supervise());
}

impl Process {
    async fn supervise(self) {
        let killed = self.own(|node| node.killed.clone());
        loop {
            while self.sim.with(|world| world.nodes[self.node].back_at > world.now()) {
                pause(2).await;
            }
            self.own(|node| {
                (node.is_alive, node.is_running) = (true, node.is_running || node.starts_at_boot)
            });
            tokio::select! {
                biased;
                () = killed.notified() => {}
                ended = self.live() => panic!("s{} ended by itself: {ended:?}", self.node),
            }
        }
    }

    async fn live(&self) -> Result<()> {
        let stored = self.own(|node| node.journal.as_ref().map(|journal| json!(journal).to_string()));
        let journal = Journal::resume(stored.as_deref(), self.node.to_string())?;
        self.own(|node| node.journal = Some(journal.clone()));
        let (key, jitter) = self.sim.with(|world| (world.keys.server.clone(), world.rng.u64(..)));
        let (seed, (sender, news)) =
            (Link { sim: self.sim.clone(), node: Some(self.node) }, watch::channel(None));
        let driver = Driver::new(self, Source::Seed { seed: seed.clone(), key, news }, journal, jitter)?;
        tokio::select! {
            biased;
            () = nodeseed::seed::follow(&seed, &sender, Retry::seeded(!jitter)) => {}
            () = nodeseed::node::driver::run(driver) => {}
            () = watch_for_outage(&seed, self.node) => {}
        }
        Ok(())
    }

    fn own<T>(&self, action: impl FnOnce(&mut Node) -> T) -> T {
        self.sim.with(|world| action(&mut world.nodes[self.node]))
    }

    /// Fails the call, or ends the process.
    fn tempt_fate(&self, moment: &str, call: &str) -> Result<()> {
        self.sim.with(|world| {
            if world.nodes[self.node].is_alive && world.strikes() {
                let (fault, outage) = (world.rng.usize(..4), world.rng.u64(1..60));
                let name = ["power cut", "crash", "partition", "failure"][fault];
                world.note(format!("s{}: FAULT {name} {moment} {call}", self.node));
                world.events.insert(format!("{name} {moment} {call}"));
                match fault {
                    0 => world.cut_power(self.node, outage),
                    1 => world.crash(self.node, 1),
                    2 => {
                        world.nodes[self.node].cut_off_until =
                            world.nodes[self.node].cut_off_until.max(world.now() + outage)
                    }
                    _ => bail!("{call} failed"),
                }
            }
            ensure!(world.nodes[self.node].is_alive, "killed");
            Ok(())
        })
    }

    async fn call<T>(
        &self,
        call: &str,
        takes: Seconds,
        effect: impl FnOnce(&mut World) -> Result<T>,
    ) -> Result<T> {
        let result = async {
            self.tempt_fate("before", call)?;
            pause(self.sim.with(|world| world.rng.u64(1..=takes))).await;
            let result = self.sim.with(effect)?;
            self.tempt_fate("after", call).map(|()| result)
        };
        let result = result.await;
        if self.own(|node| node.is_alive) { result } else { pending().await }
    }

    fn begin_etcd(&self, world: &mut World, era: u64, revision: u64) {
        world.etcds.push(Etcd { era, members: [self.node].into(), revision, is_announced: false });
        let (data, node) = (Data { etcd: world.etcds.len() - 1, revision }, &mut world.nodes[self.node]);
        (node.data, node.is_running) = (Some(data), true);
    }

    fn stop(&self, world: &mut World) {
        (world.nodes[self.node].is_running, world.nodes[self.node].starts_at_boot) = (false, false);
    }
}

pub fn etcd_of(ticket: Option<&Ticket>) -> Result<usize> {
    Ok(ticket.and_then(|ticket| ticket.join_credentials.as_u64()).context("there is no ticket")? as usize)
}

impl Machine for Process {
    fn pool(&self) -> &str {
        "server"
    }

    fn save(&self, journal: &Journal) -> Result<()> {
        self.tempt_fate("before", "save")?;
        self.sim.with(|world| {
            world.note(format!("s{}: journals {}", self.node, json!(journal.stage)["name"]));
            world.nodes[self.node].journal = Some(journal.clone());
            if let (Stage::Publishing(_), Some(data)) = (&journal.stage, world.nodes[self.node].data) {
                world.announce(data.etcd);
            }
        });
        // A write that has been made does not fail.
        let _ = self.tempt_fate("after", "save");
        Ok(())
    }

    fn report(&self, progress: Progress) {
        self.own(|node| node.progress = if node.is_alive { progress } else { Progress::default() });
    }

    async fn await_disks(&self, _: &OpenedRecords, _: &Journal) -> Result<()> {
        self.call("disks", 1, |_| Ok(())).await
    }

    async fn prepare(&self, _: &OpenedRecords, _: &Journal) -> Result<Identity> {
        self.call("prepare", 5, |_| {
            Ok(Identity { name: format!("s{}", self.node), address: address(self.node) })
        })
        .await
    }

    async fn held_back(&self) -> Result<Option<String>> {
        Ok(None)
    }

    async fn endpoint_answers(&self, _: &OpenedRecords) -> bool {
        false
    }

    async fn found(&self, opened: &OpenedRecords) -> Result<()> {
        self.call("found", 10, |world| {
            world.check_founding();
            self.begin_etcd(world, opened.edition.era, 1);
            Ok(())
        })
        .await
    }

    async fn grant(&self, _: &OpenedRecords) -> Result<Access> {
        self.call("grant", 1, |world| {
            let etcd = world.nodes[self.node].data.context("nothing runs here")?.etcd;
            let ticket =
                Ticket { cluster: CLUSTER.into(), servers: Vec::new(), join_credentials: etcd.into() };
            Ok(Access { server: ticket.clone(), agent: ticket, kubeconfig: Value::Null })
        })
        .await
    }

    /// Restored data has the agents' Nodes.
    async fn has_other_nodes(&self, opened: &OpenedRecords) -> Result<bool> {
        self.call("company", 1, |_| Ok(opened.orders.restore.is_some())).await
    }

    async fn back_up_stopped(&self, opened: &OpenedRecords, _: &Journal) -> Result<()> {
        self.call("back up", 5, |world| {
            let backup =
                world.nodes[self.node].data.map(|data| world.backup_of(opened.edition.era, data.revision));
            world.nodes[self.node].backups.extend(backup);
            Ok(())
        })
        .await
    }

    async fn holdings(&self, opened: &OpenedRecords) -> Result<Option<(BackupId, Vec<Server>)>> {
        let order = opened.orders.restore.as_ref().context("there is no order")?;
        self.call("answer", 2, |world| {
            let fitting = world.nodes[self.node]
                .backups
                .iter()
                .filter(|id| !order.is_chosen || order.backup.as_ref() == Some(id));
            Ok(fitting.max_by_key(|id| id.rank()).map(|id| (id.clone(), Vec::new())))
        })
        .await
    }

    async fn answers(&self) -> Result<Vec<Answer>> {
        self.call("answers", 4, |world| {
            ensure!(world.reaches_seed(self.node), "the seed does not answer");
            let is_behind = |other: &usize| world.nodes[*other].era() < world.nodes[self.node].era();
            world.nodes[self.node].unheard = world.existing().into_iter().filter(is_behind).collect();
            Ok(world.statuses.values().filter_map(|status| status.progress.restore.clone()).collect())
        })
        .await
    }

    async fn listed_servers(&self, _: &OpenedRecords) -> Result<Vec<IpAddr>> {
        self.call("list", 4, |world| {
            world.list_read.notify_waiters();
            Ok(world.existing().into_iter().map(address).collect())
        })
        .await
    }

    async fn restore(&self, opened: &OpenedRecords, source: &BackupId) -> Result<()> {
        self.call("restore", 20, |world| {
            ensure!(
                world.backups.contains(source) || world.nodes[self.node].backups.contains(source),
                "no store has it"
            );
            let revision = source.revision + revision_bump(source, opened.edition.era);
            world.check_restore(self.node, opened, source, revision);
            self.begin_etcd(world, opened.edition.era, revision);
            Ok(())
        })
        .await
    }

    async fn obstacles(&self, _: &OpenedRecords) -> Result<Vec<u64>> {
        Ok(Vec::new())
    }

    async fn await_name(&self, _: &OpenedRecords) -> Result<Option<String>> {
        Ok(None)
    }

    async fn join(&self, opened: &OpenedRecords) -> Result<()> {
        let etcd = etcd_of(opened.ticket.as_ref())?;
        self.call("join", 10, |world| {
            if world.nodes[self.node].data.is_none() {
                world.quorum_from(self.node, etcd).context("etcd has no quorum")?;
                let existing = world.existing();
                world.etcds[etcd].members.retain(|member| existing.contains(member));
                world.etcds[etcd].members.insert(self.node);
                world.nodes[self.node].data = Some(Data { etcd, revision: world.etcds[etcd].revision });
            }
            (world.nodes[self.node].is_running, world.nodes[self.node].starts_at_boot) = (true, true);
            Ok(())
        })
        .await
    }

    async fn await_vote(&self) {
        pending().await
    }

    async fn withdraw(&self, _: &OpenedRecords) -> Result<bool> {
        Ok(false)
    }

    async fn start(&self, _: &OpenedRecords, _: &Journal) -> Result<()> {
        self.call("start", 1, |world| {
            (world.nodes[self.node].is_running, world.nodes[self.node].starts_at_boot) = (true, true);
            Ok(())
        })
        .await
    }

    async fn settle(&self, _: &OpenedRecords, _: &Journal) -> Result<()> {
        self.call("settle", 1, |_| Ok(())).await
    }

    async fn watch(&self, _: &OpenedRecords, _: &Journal, _: DriverState<'_>) -> WakeUp {
        pending().await
    }

    async fn update(&self, _: &OpenedRecords, _: &Journal) -> Result<Outcome> {
        bail!("nobody is given a turn here")
    }

    async fn leave(&self, _: &OpenedRecords, _: &Journal) -> Result<bool> {
        bail!("nobody leaves here")
    }

    async fn halt(&self, _: &OpenedRecords) -> Result<()> {
        self.call("halt", 2, |world| {
            self.stop(world);
            Ok(())
        })
        .await
    }

    async fn wipe(&self, _: &OpenedRecords) -> Result<()> {
        self.call("wipe", 2, |world| {
            self.stop(world);
            world.nodes[self.node].data = None;
            Ok(())
        })
        .await
    }
}
