//! A double of the machine. Each call has a first effect and a last, and may be cut short round either.

use crate::faults::{Fault, Moment};
use crate::kubernetes::{ClusterId, address_of};
use crate::process::Process;
use crate::removal::Removal;
use crate::world::{MINUTE, Millis, SECOND, World, pause};
use anyhow::{Context, Result, bail, ensure};
use nodeseed::node::driver::machine::{DriverState, Machine, WakeUp};
use nodeseed_core::model::guard::Guard;
use nodeseed_core::model::journal::{Identity, Journal, Publication, Stage};
use nodeseed_core::model::records::{Access, OpenedRecords, Storage};
use nodeseed_core::model::status::Progress;
use nodeseed_core::rules::turns::Outcome;

fn ticket_of(opened: &OpenedRecords) -> Result<ClusterId> {
    opened.cluster().map(ClusterId::named).context("there is no ticket")
}

impl Process {
    async fn call<T>(
        &self,
        call: &str,
        longest: Millis,
        begin: impl FnOnce(&mut World) -> Result<()>,
        finish: impl FnOnce(&mut World) -> Result<T>,
    ) -> Result<T> {
        self.tempt_fate(Moment::Before, call).await;
        let half = self.sim.with(|world| {
            world.note_of(self.node, call);
            world.rng.u64(longest / 3..=longest / 2)
        });
        let mut result = self.sim.with(begin);
        if result.is_ok() {
            pause(half).await;
            self.tempt_fate(Moment::During, call).await;
            result = self.may_fail(call);
        }
        pause(if result.is_ok() { half } else { SECOND }).await;
        let result = result.and_then(|()| self.sim.with(finish));
        self.tempt_fate(Moment::After, call).await;
        result
    }

    async fn ask<T>(&self, call: &str, answer: impl FnOnce(&mut World) -> Result<T>) -> Result<T> {
        self.call(call, SECOND / 5, |_| Ok(()), answer).await
    }

    fn may_fail(&self, call: &str) -> Result<()> {
        self.sim.with(|world| {
            if world.strikes(Fault::FailedCall, call) {
                world.note_of(self.node, format!("FAULT FailedCall {call}"));
                world.nodes[self.node].excused_at = world.now();
                bail!("{call} failed");
            }
            Ok(())
        })
    }

    /// The cluster on this disk, if its API answers here.
    fn own_cluster(&self, world: &World) -> Result<ClusterId> {
        let node = &world.nodes[self.node];
        let data =
            node.disk.data.filter(|data| data.complete && node.running).context("nothing runs here")?;
        world.api(data.cluster).map(|()| data.cluster)
    }

    fn write_journal(&self, world: &mut World, mut journal: Journal) -> Result<()> {
        world.check_journal(self.node, &journal);
        match (world.removal, &mut journal.stage) {
            (Some(Removal::PublishingIsJournalled), Stage::Publishing(_)) => {
                world.nodes[self.node].disk.journal = Some(journal);
                return Ok(());
            }
            (Some(Removal::DoubterKeepsRunning), Stage::Publishing(Publication { claim: None, .. })) => {
                world.nodes[self.node].running = false;
            }
            (
                Some(Removal::DoubtIsRemembered),
                Stage::Publishing(Publication { claim: Some(_), doubted, .. }),
            ) if *doubted => {
                *doubted = false;
                // The driver reads the journal only when it starts.
                world.kill(self.node, SECOND);
            }
            _ => {}
        }
        let now = world.now();
        let node = &mut world.nodes[self.node];
        if *node.stage() != journal.stage {
            node.excused_at = now;
        }
        node.disk.journal_text = Some(serde_json::to_string(&journal)?);
        node.disk.journal = Some(journal);
        Ok(())
    }

    fn begin_founding(&self, world: &mut World, era: u64) -> Result<()> {
        world.nodes[self.node].disk.guard.datastore = None;
        world.note_mounts(self.node);
        world.start_service(self.node)?;
        let own = world.nodes[self.node].disk.data.map(|data| data.cluster);
        let shared =
            world.datastore.filter(|_| world.shape.storage == Storage::Shared).map(|(cluster, _)| cluster);
        let cluster = own.or(shared).unwrap_or_else(|| world.new_cluster());
        if own.is_none() {
            world.enrol(self.node, cluster, true);
        }
        world.nodes[self.node].disk.starts_at_boot |= world.lacks(Removal::LoserStaysOffAtBoot);
        world.check_founder(self.node, cluster, era);
        if world.shape.storage != Storage::Embedded {
            world.datastore = Some((cluster, era));
        }
        Ok(())
    }

    fn begin_joining(&self, world: &mut World, cluster: ClusterId) -> Result<()> {
        world.note_mounts(self.node);
        world.check_joiner(self.node, cluster);
        self.reach_peers(world, cluster)?;
        if world.nodes[self.node].disk.data.is_none() {
            ensure!(
                !world.has_etcd(self.node) || world.obstacles(self.node, cluster).is_empty(),
                "etcd refuses"
            );
            world.enrol(self.node, cluster, false);
        }
        world.nodes[self.node].disk.starts_at_boot = true;
        world.start_service(self.node)
    }

    fn reach_peers(&self, world: &World, cluster: ClusterId) -> Result<()> {
        let node = &world.nodes[self.node];
        let has_joined = node.disk.data.is_some_and(|data| data.complete);
        if node.is_server() && (has_joined || world.shape.storage == Storage::Shared) {
            return Ok(());
        }
        world.api_from(self.node, cluster)
    }

    fn stop(&self, world: &mut World) {
        let node = &mut world.nodes[self.node];
        (node.running, node.disk.starts_at_boot) = (false, false);
    }
}

impl Machine for Process {
    fn pool(&self) -> &str {
        "simulated"
    }

    fn save(&self, journal: &Journal) -> Result<()> {
        ensure!(self.survives(Moment::Before, "save"), "killed");
        self.may_fail("save")?;
        self.sim.with(|world| self.write_journal(world, journal.clone()))?;
        ensure!(self.survives(Moment::After, "save"), "killed");
        Ok(())
    }

    fn report(&self, progress: Progress) {
        self.sim.with(|world| world.check_report(self.node, progress));
    }

    async fn await_disks(&self, _: &OpenedRecords, _: &Journal) -> Result<()> {
        self.ask("disks", |world| world.await_disks(self.node)).await
    }

    async fn prepare(&self, _: &OpenedRecords, journal: &Journal) -> Result<Identity> {
        // A download or a user's hook can outlast a lease.
        let longest = self.sim.with(|world| if world.rng.u8(..16) == 0 { 2 * MINUTE } else { 2 * SECOND });
        let finish = |world: &mut World| {
            let foreign = journal.stage == Stage::Blank && world.nodes[self.node].disk.data.is_some();
            ensure!(!foreign || world.shape.storage == Storage::Shared, "the disk holds an unknown cluster");
            Ok(Identity { name: world.nodes[self.node].name.clone(), address: address_of(self.node) })
        };
        self.call("prepare", longest, |_| Ok(()), finish).await
    }

    async fn held_back(&self) -> Result<Option<String>> {
        Ok(None)
    }

    async fn endpoint_answers(&self, opened: &OpenedRecords) -> bool {
        let answers = |world: &mut World| {
            let any_api = world.nodes.iter().any(|node| node.is_server() && node.running);
            let answers = any_api && !world.is_cut_off(self.node) && !world.lacks(Removal::EndpointCheck);
            Ok(answers || world.lacks(Removal::OnlyTlsCounts))
        };
        opened.spec.endpoint.is_some() && self.ask("endpoint", answers).await.unwrap_or(false)
    }

    async fn found(&self, opened: &OpenedRecords) -> Result<()> {
        loop {
            let longest = self.sim.with(|world| match world.nodes[self.node].disk.data {
                Some(data) if data.complete => 3 * SECOND,
                _ => world.shape.founding_takes,
            });
            let begin = |world: &mut World| self.begin_founding(world, opened.edition.era);
            let finish = |world: &mut World| {
                ensure!(world.shape.unfit != Some(self.node), "this machine cannot found");
                world.complete(self.node);
                Ok(())
            };
            let result = self.call("found", longest, begin, finish).await;
            if result.is_ok() || !self.sim.with(|world| world.lacks(Removal::FailureReleases)) {
                return result;
            }
        }
    }

    async fn grant(&self, _: &OpenedRecords) -> Result<Access> {
        self.ask("grant", |world| self.own_cluster(world).map(ClusterId::access)).await
    }

    async fn has_other_nodes(&self, _: &OpenedRecords) -> Result<bool> {
        self.ask("company", |world| {
            let node = &world.nodes[self.node];
            let data = node.disk.data.filter(|_| node.running).context("nothing runs here")?;
            let other_nodes = world.cluster(data.cluster).members.len() > 1 || {
                let cluster = self.own_cluster(world)?;
                world.cluster(cluster).registered.iter().any(|&node| node != self.node)
            };
            Ok(other_nodes && !world.lacks(Removal::CompanyConfirms))
        })
        .await
    }

    async fn obstacles(&self, opened: &OpenedRecords) -> Result<Vec<u64>> {
        let cluster = ticket_of(opened)?;
        self.ask("obstacles", |world| match world.nodes[self.node].disk.data {
            Some(_) => Ok(Vec::new()),
            None => world.api_from(self.node, cluster).map(|()| world.obstacles(self.node, cluster)),
        })
        .await
    }

    async fn await_name(&self, _: &OpenedRecords) -> Result<Option<String>> {
        Ok(None)
    }

    async fn join(&self, opened: &OpenedRecords) -> Result<()> {
        let cluster = ticket_of(opened)?;
        let finish = |world: &mut World| {
            self.reach_peers(world, cluster)?;
            ensure!(
                !world.has_etcd(self.node) || world.member(self.node, cluster).is_some(),
                "its learner is gone"
            );
            world.complete(self.node);
            Ok(())
        };
        let longest = self.sim.with(|world| if world.rng.u8(..8) == 0 { MINUTE } else { 6 * SECOND });
        let result = self.call("join", longest, |world| self.begin_joining(world, cluster), finish).await;
        self.sim.with(|world| world.nodes[self.node].in_join = false);
        result
    }

    /// Here a server gets its vote as the last step of its join.
    async fn await_vote(&self) {
        std::future::pending().await
    }

    async fn withdraw(&self, opened: &OpenedRecords) -> Result<bool> {
        let cluster = ticket_of(opened)?;
        self.ask("withdraw", |world| {
            let Some(data) = world.nodes[self.node].disk.data else { return Ok(true) };
            world.api_from(self.node, cluster)?;
            if !data.complete && world.member(self.node, cluster).is_some() {
                world.cluster(cluster).members.remove(&self.node);
            }
            Ok(!data.complete || (world.has_etcd(self.node) && world.member(self.node, cluster).is_none()))
        })
        .await
    }

    async fn start(&self, _: &OpenedRecords, _: &Journal) -> Result<()> {
        let begin = |world: &mut World| {
            let disk = &mut world.nodes[self.node].disk;
            ensure!(disk.data.is_some_and(|data| data.complete), "there is nothing to start");
            disk.starts_at_boot = true;
            Ok(())
        };
        self.call("start", SECOND, begin, |world| world.start_service(self.node)).await
    }

    async fn settle(&self, _: &OpenedRecords, _: &Journal) -> Result<()> {
        self.ask("settle", |world| self.own_cluster(world).map(|cluster| world.check_given_out(cluster)))
            .await
    }

    async fn watch(&self, _: &OpenedRecords, _: &Journal, _: DriverState<'_>) -> WakeUp {
        loop {
            if let Some(wake_up) = self.sim.with(|world| world.wake_up(self.node)) {
                return wake_up;
            }
            pause(10 * SECOND).await;
        }
    }

    async fn update(&self, _: &OpenedRecords, _: &Journal) -> Result<Outcome> {
        bail!("nobody is given a turn here")
    }

    async fn leave(&self, opened: &OpenedRecords, _: &Journal) -> Result<bool> {
        let cluster = ticket_of(opened)?;
        self.call("leave", 4 * SECOND, |_| Ok(()), |world| world.let_leave(self.node, cluster)).await
    }

    async fn halt(&self, _: &OpenedRecords) -> Result<()> {
        let finish = |world: &mut World| {
            let ignored = match world.nodes[self.node].stage() {
                Stage::Stranded { .. } => Removal::DoubterStops,
                _ => Removal::LoserStops,
            };
            if !world.lacks(ignored) {
                self.stop(world);
            }
            Ok(())
        };
        self.call("halt", 2 * SECOND, |_| Ok(()), finish).await
    }

    async fn wipe(&self, _: &OpenedRecords) -> Result<()> {
        let begin = |world: &mut World| {
            world.check_has_disk(self.node, "takes its data for wiped");
            world.check_wipe(self.node);
            self.stop(world);
            world.nodes[self.node].disk.data.iter_mut().for_each(|data| data.complete = false);
            Ok(())
        };
        let finish = |world: &mut World| {
            world.nodes[self.node].disk.data = None;
            world.nodes[self.node].disk.guard = Guard::default();
            Ok(())
        };
        self.call("wipe", 2 * SECOND, begin, finish).await
    }
}
