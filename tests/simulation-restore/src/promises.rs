//! The checks. They judge by what happened to machines and their data, not by what the product believes.

use crate::world::{AFTER, World};
use nodeseed_core::model::backup::BackupId;
use nodeseed_core::model::journal::Stage;
use nodeseed_core::model::records::OpenedRecords;

/// A status that an order goes by may be this old, and the order takes a while.
const STALE: u64 = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    OneCluster,
    NeverEmpty,
    NewestData,
    EveryMachineAnswers,
    LiveClusterIsLeftAlone,
    RevisionsRise,
    Converges,
}

impl World {
    pub fn require(&mut self, holds: bool, promise: Promise, otherwise: &str) {
        if !holds {
            self.note(format!("BROKEN {promise:?}: {otherwise}"));
            self.broken.get_or_insert(promise);
        }
    }

    pub fn check_founding(&mut self) {
        self.require(
            self.backups.is_empty(),
            Promise::NeverEmpty,
            "an empty cluster is founded where there was one",
        );
    }

    pub fn check_restore(&mut self, node: usize, opened: &OpenedRecords, source: &BackupId, revision: u64) {
        let (era, order) = (opened.edition.era, opened.orders.restore.clone().unwrap_or_default());
        self.note(format!("s{node}: restores {:?} in era {era}", source.rank()));
        self.events.insert(format!(
            "restored from {}",
            if self.backups.contains(source) { "a backup" } else { "a survivor" }
        ));
        let earlier = || self.etcds.iter().filter(|etcd| etcd.era < era && etcd.is_announced);
        let highest = earlier().map(|etcd| etcd.revision).max();
        let old_serves = self.serving().iter().any(|&etcd| self.etcds[etcd].era < era);
        self.require(!old_serves, Promise::OneCluster, "a restore begins while an earlier era serves");
        self.require(
            Some(revision) > highest,
            Promise::RevisionsRise,
            "the new era's revision is not the highest",
        );

        let counted = self.existing().into_iter().filter(|node| !self.vouched.contains(node));
        let newest =
            counted.map(|node| self.nodes[node].newest).chain(order.backup.as_ref().map(BackupId::rank));
        let newest = newest.filter(|(of, _)| *of < era).max();
        self.require(
            order.is_chosen || Some(source.rank()) >= newest,
            Promise::NewestData,
            "there is newer data",
        );
        let is_destroyed = |&other: &usize| self.nodes[other].is_destroyed;
        let all = !order.is_unattended || self.nodes[node].unheard.iter().all(is_destroyed);
        self.require(all, Promise::EveryMachineAnswers, "a machine that exists has not answered");
    }

    pub fn announce(&mut self, etcd: usize) {
        self.etcds[etcd].is_announced = true;
    }

    pub fn check_unattended_order(&mut self) {
        self.note("a server orders a restore");
        self.events.insert("unattended order".into());
        let was_down =
            |node: usize| self.nodes[node].last_long_outage.is_some_and(|time| time + STALE >= self.now());
        // One that was made while the order was on its way is left to the roll call.
        let has_booted = |node: &usize| self.nodes[*node].journal.is_some();
        let is_due = self.existing().into_iter().filter(has_booted).all(was_down);
        self.require(
            is_due,
            Promise::LiveClusterIsLeftAlone,
            "some machine was not without a quorum for long",
        );
    }

    pub fn check_operators_order(&mut self, is_chosen: bool, api_answers: bool) {
        self.events.insert(if is_chosen { "chosen order" } else { "order" }.into());
        self.require(
            is_chosen || !api_answers,
            Promise::LiveClusterIsLeftAlone,
            "a running cluster is restored unasked",
        );
    }

    /// Every second.
    pub fn check_clusters(&mut self) {
        let (serving, now) = (self.serving(), self.now());
        self.require(serving.len() < 2, Promise::OneCluster, "two clusters take writes");
        let latest = self.etcds.iter().rposition(|etcd| etcd.is_announced);
        for node in self.existing() {
            if latest.is_some_and(|etcd| self.quorum_from(node, etcd).is_some()) {
                self.nodes[node].last_quorum = now;
            } else if now - self.nodes[node].last_quorum + 15 >= AFTER {
                self.nodes[node].last_long_outage = Some(now);
            }
        }
    }

    pub fn has_converged(&self) -> bool {
        let [etcd] = self.serving()[..] else { return false };
        let is_in = |node: usize| {
            let node = &self.nodes[node];
            node.is_running
                && node.progress.joined
                && node.data.is_some_and(|data| data.etcd == etcd)
                && *node.stage() == Stage::Member { settled: true }
        };
        self.seed.is_established()
            && self.seed.edition.era == self.etcds[etcd].era
            && self.existing().into_iter().all(is_in)
    }
}
