//! The checks. They judge by what happened to machines and stores, not by what the product believes.

use crate::kubernetes::ClusterId;
use crate::store::Lease;
use crate::world::{Millis, Node, SECOND, World};
use nodeseed_core::model::journal::{Journal, Stage};
use nodeseed_core::model::records::Storage;
use nodeseed_core::model::status::Progress;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    OneCluster,
    NothingOfValueWiped,
    Converges,
    SaysWhy,
    OneJoinAtATime,
    ServersStay,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub promise: Promise,
    pub what: String,
}

impl std::fmt::Display for Violation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "BROKEN {:?}: {}", self.promise, self.what)
    }
}

/// For a control plane to stop: one pause after a failure, one unanswered request, and the halt itself.
const GRACE: Millis = 30 * SECOND;

pub fn explains(progress: &Progress) -> bool {
    progress.waiting_for.is_some() || progress.problem.is_some()
}

impl World {
    fn blame(&mut self, node: usize, promise: Promise, deed: impl std::fmt::Display) {
        self.violate(promise, format!("{} {deed}", self.nodes[node].name));
    }

    pub fn ticket_in(&self, journal: &Journal) -> Option<ClusterId> {
        self.tickets.get(&journal.records.first()?.signature).copied()
    }

    fn lease_of(&self, node: &Node) -> Option<&Lease> {
        let Stage::Founding { claim: Some(claim) } = node.stage() else { return None };
        self.store.leases.get(&claim.id)
    }

    pub fn check_accepted(&mut self, id: ClusterId, era: u64) {
        self.cluster(id).accepted.insert(era);
        if self.clusters.iter().filter(|cluster| cluster.accepted.contains(&era)).count() > 1 {
            self.violate(Promise::OneCluster, format!("{id} is the second to be established in era {era}"));
        }
        if self.cluster(id).wiped {
            self.violate(Promise::NothingOfValueWiped, format!("{id} was established after it was wiped"));
        }
    }

    pub fn check_given_out(&mut self, id: ClusterId) {
        self.cluster(id).given_out = true;
        if self.clusters.iter().filter(|cluster| cluster.given_out && !cluster.abandoned).count() > 1 {
            self.violate(Promise::OneCluster, format!("{id} is the second into which a node has a way"));
        }
    }

    pub fn check_journal(&mut self, node: usize, journal: &Journal) {
        let stage = match &journal.stage {
            Stage::Elected { .. } => "Elected".into(),
            Stage::Founding { claim } => format!("Founding, claimed: {}", claim.is_some()),
            Stage::Publishing(publication) => {
                let cluster = ClusterId::named(&publication.cluster);
                self.tickets
                    .extend(publication.records.iter().map(|record| (record.signature.clone(), cluster)));
                if publication.claim.is_none() {
                    self.tally.count("events", "founder in doubt");
                }
                format!(
                    "Publishing {cluster}, claimed: {}, doubted: {}",
                    publication.claim.is_some(),
                    publication.doubted
                )
            }
            stage => format!("{stage:?}"),
        };
        self.note_of(node, format!("journals {stage}"));
        if let Some(cluster) = self.ticket_in(journal) {
            self.check_given_out(cluster);
        }
    }

    pub fn check_report(&mut self, node: usize, progress: Progress) {
        if !self.nodes[node].alive || self.nodes[node].progress == progress {
            return;
        }
        self.note_of(node, format!("says {}", progress.to_string().replace("\n ", ";")));
        if progress.joined {
            match progress.cluster.as_deref().map(ClusterId::named) {
                Some(cluster) if self.nodes[node].holds(cluster) => self.check_given_out(cluster),
                _ => self.blame(node, Promise::OneCluster, "shows as joined to a cluster that it is not in"),
            }
        }
        if explains(&self.nodes[node].progress) {
            self.nodes[node].explained_at = Some(self.now());
        }
        self.nodes[node].progress = progress;
    }

    pub fn check_founder(&mut self, node: usize, cluster: ClusterId, era: u64) {
        if self.datastore.is_some_and(|(first, first_era)| first != cluster && first_era == era) {
            self.blame(node, Promise::OneCluster, "founds with new keys on a datastore that is in use");
        }
        let now = self.now();
        let Some(own) = self.lease_of(&self.nodes[node]) else {
            return self.blame(node, Promise::OneCluster, "founds with no claim");
        };
        let running = self.nodes.iter().filter(|node| node.running).filter_map(|node| self.lease_of(node));
        if running
            .filter(|lease| lease.until > now && lease.store_id == own.store_id && lease.era == own.era)
            .count()
            > 1
        {
            self.blame(node, Promise::OneCluster, "founds beside another founder whose lease still runs");
        }
    }

    pub fn check_boot(&mut self, node: usize) {
        if self.nodes[node].running
            && matches!(self.nodes[node].stage(), Stage::Blank | Stage::Founding { .. })
        {
            self.blame(node, Promise::OneCluster, "boots an unpublished control plane");
        }
    }

    /// A control plane that no rule allows must stop soon.
    pub fn check_control_planes(&mut self) {
        let overdue = self.nodes.iter().position(|node| {
            let allowed = matches!(
                node.stage(),
                Stage::Publishing(_) | Stage::Joining | Stage::Member { .. } | Stage::Leaving(_)
            );
            let since = self.lease_of(node).map_or(0, |lease| lease.until).max(node.excused_at);
            node.running && node.alive && !allowed && self.now() > since + GRACE
        });
        if let Some(node) = overdue {
            self.blame(node, Promise::OneCluster, "keeps a control plane running with no lease");
        }
    }

    pub fn check_joiner(&mut self, node: usize, cluster: ClusterId) {
        if self.nodes[node].disk.data.is_some_and(|data| data.cluster != cluster) {
            self.blame(
                node,
                Promise::OneCluster,
                format!("joins {cluster} with another cluster on its disk"),
            );
        }
        let steady = self.weather.unsteady_until <= self.now();
        if self.has_etcd(node) && steady && self.nodes.iter().any(|other| other.in_join) {
            self.blame(node, Promise::OneJoinAtATime, "joins while another server does");
        }
        self.nodes[node].in_join = self.has_etcd(node);
    }

    pub fn check_wipe(&mut self, node: usize) {
        if self.shape.storage != Storage::Embedded && self.nodes[node].is_server() {
            self.blame(node, Promise::NothingOfValueWiped, "wipes though the datastore is external");
        }
        let Some(data) = self.nodes[node].disk.data else { return };
        self.tally.count("events", "wipe");
        // A node that the cluster does not count on, yet or any longer, holds only a copy.
        let is_counted = data.complete && self.cluster(data.cluster).registered.contains(&node);
        if !is_counted && !self.votes(node, data.cluster) {
            return;
        }
        let cluster = self.cluster(data.cluster);
        cluster.wiped = true;
        if !cluster.accepted.is_empty() || cluster.given_out {
            self.blame(
                node,
                Promise::NothingOfValueWiped,
                format!("wipes {}, whose ticket went out", data.cluster),
            );
        }
    }

    pub fn is_settled_in(&self, node: usize, cluster: ClusterId) -> bool {
        let Node { progress, running, disk, .. } = &self.nodes[node];
        (progress.joined && !explains(progress) && *running && disk.starts_at_boot)
            && *self.nodes[node].stage() == Stage::Member { settled: true }
            && self.nodes[node].holds(cluster)
            && (!self.has_etcd(node) || self.votes(node, cluster))
    }

    pub fn has_converged(&self) -> bool {
        let all_in = |cluster| (0..self.nodes.len()).all(|node| self.is_settled_in(node, cluster));
        self.seed_is_up() && self.store.in_flight == 0 && self.store.established().is_some_and(all_in)
    }
}
