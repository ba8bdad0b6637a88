//! The documented cases in which the operator must act. Each is drawn narrowly, lest it excuse a fault.

use crate::kubernetes::ClusterId;
use crate::promises::{Promise, explains};
use crate::world::{MINUTE, Node, SECOND, World};
use nodeseed_core::model::activity::Activity;
use nodeseed_core::model::journal::Stage;
use nodeseed_core::model::records::Storage;
use nodeseed_core::rules::lifecycle::Awaited;
use nodeseed_protocol::Phase;

#[derive(Clone, Copy, Debug)]
pub enum Limit {
    /// Every server is gone, or etcd's majority.
    ServersLost(ClusterId),
    /// The cluster lives on in k3s's datastore, but the seed is empty and no server knows it.
    SeedAndServersLost,
    SeedEmptiedBeforeFounding,
    PinnedFounderLost,
    /// A node is left with a cluster that was replaced, or whose founder could not learn if it counted.
    LeftBehind(usize),
    /// The seed lost a replacement before it had a founder, and a server of the earlier cluster refilled it.
    ReplacementLost(usize),
}

impl Limit {
    fn name(self) -> &'static str {
        match self {
            Self::ServersLost(_) => "servers lost",
            Self::SeedAndServersLost => "seed and servers lost, datastore kept",
            Self::SeedEmptiedBeforeFounding => "seed emptied before founding",
            Self::PinnedFounderLost => "kubeadm founder on a datastore lost",
            Self::LeftBehind(_) => "node left with another cluster",
            Self::ReplacementLost(_) => "replacement lost to the earlier cluster",
        }
    }
}

impl World {
    fn ticket_of(&self, node: &Node) -> Option<ClusterId> {
        node.disk.journal.as_ref().and_then(|journal| self.ticket_in(journal))
    }

    /// Whether anybody has a way into it, or has used one.
    fn is_known(&self, id: ClusterId) -> bool {
        let cluster = &self.clusters[id.0];
        let held = self.nodes.iter().any(|node| self.ticket_of(node) == Some(id));
        let joined = cluster.given_out && cluster.registered.len().max(cluster.members.len()) > 1;
        !cluster.abandoned && (held || joined || self.store.established() == Some(id))
    }

    fn is_left_behind(&self, node: &Node) -> bool {
        let fix = node.progress.problem.as_ref().and_then(|problem| problem.fix.as_ref());
        let stranded = matches!(node.stage(), Stage::Stranded { .. });
        let apart = match node.disk.data.map(|data| data.cluster).or(self.ticket_of(node)) {
            Some(id) if stranded => self.store.established() != Some(id),
            Some(id) => self.clusters[id.0].abandoned,
            None => stranded,
        };
        let in_doubt =
            matches!(node.stage(), Stage::Stranded { cluster: Some(_) }) && self.store.times_renamed > 0;
        // A stranded founder must have stopped by itself.
        (self.operator.has_replaced || in_doubt)
            && apart
            && !(stranded && node.running)
            && fix.is_some_and(|fix| fix.contains("node reset"))
    }

    fn misses_replacement(&self, node: &Node) -> bool {
        self.operator.has_replaced
            && node.progress.era > Some(self.store.cluster.edition.era)
            && node.progress.waiting_for.as_deref() == Awaited::Replacement.words()
    }

    pub fn limit(&self) -> Option<Limit> {
        if self.operator.replaces {
            return None;
        }
        let known = self.cluster_ids().find(|&id| self.is_known(id));
        let emptied = self.store.hides_loss
            || self.operator.opened.as_ref().is_some_and(|opened| opened.store_id != self.store.id());
        let can_refill = |node: &Node| {
            node.is_server()
                && (self.ticket_of(node).is_some() || matches!(node.stage(), Stage::Publishing(_)))
        };
        let remembered = |id: &str| {
            self.nodes
                .iter()
                .any(|node| node.disk.journal_text.as_ref().is_some_and(|text| text.contains(id)))
        };
        match (known, &self.store.cluster.phase) {
            (Some(id), _) if !self.survives(id) => Some(Limit::ServersLost(id)),
            (None, Phase::Closed) if emptied => Some(Limit::SeedEmptiedBeforeFounding),
            (Some(_), Phase::Closed)
                if emptied && self.shape.storage == Storage::Shared && !self.nodes.iter().any(can_refill) =>
            {
                Some(Limit::SeedAndServersLost)
            }
            (None, Phase::Founding(claim)) if claim.pinned && !remembered(&claim.id) => {
                Some(Limit::PinnedFounderLost)
            }
            (Some(_), Phase::Established { .. })
                if emptied
                    && let Some(node) = self.nodes.iter().position(|node| self.misses_replacement(node)) =>
            {
                Some(Limit::ReplacementLost(node))
            }
            _ => self.nodes.iter().position(|node| self.is_left_behind(node)).map(Limit::LeftBehind),
        }
    }

    pub fn remedy(&mut self, limit: Limit) {
        self.note(format!("the operator: finds {limit:?}"));
        self.tally.count("limits met", limit.name());
        self.operator.has_acted = true;
        match limit {
            Limit::LeftBehind(node) | Limit::ReplacementLost(node) => return self.reimage(node, SECOND),
            Limit::ServersLost(id) => {
                self.check_stuck_nodes_say_why();
                self.cluster(id).abandoned = true;
                for node in 0..self.nodes.len() {
                    if self.nodes[node].is_server() && self.nodes[node].holds(id) {
                        self.reimage(node, SECOND);
                    }
                }
            }
            _ => self.check_stuck_nodes_say_why(),
        }
        // A ticket that went only to disks since lost is in nobody's hands.
        for id in self.cluster_ids() {
            let known = self.is_known(id);
            self.cluster(id).given_out &= known;
        }
        self.operator.replaces = true;
        self.operator.has_replaced = true;
    }

    fn check_stuck_nodes_say_why(&mut self) {
        // An edited spec may have sent it back to a slow `prepare`, which is work and not a wait.
        let is_content = |node: &Node| node.progress.joined || node.progress.step == Activity::Preparing;
        let explained = |node: &Node| {
            explains(&node.progress) || node.explained_at.is_some_and(|at| at + MINUTE > self.now())
        };
        if let Some(node) = self.nodes.iter().find(|node| !is_content(node) && !explained(node)) {
            self.violate(
                Promise::SaysWhy,
                format!("{} is stuck and says only: {}", node.name, node.progress),
            );
        }
    }
}
