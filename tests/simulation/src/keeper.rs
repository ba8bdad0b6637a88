//! As much of a keeper as founding needs. The simulation of day two runs the real one.

use crate::kubernetes::{ClusterId, address_of};
use crate::promises::Promise;

use crate::world::{MINUTE, World};
use anyhow::Result;
use nodeseed::node::driver::machine::WakeUp;
use nodeseed::sealing;
use nodeseed_core::model::etcd::{EtcdMember, JoinNote};
use nodeseed_core::model::journal::Departure;
use nodeseed_core::rules::etcd::{Absences, can_spare, voter_grace};
use nodeseed_core::spec::Span;
use nodeseed_protocol::{Caller, Edition, Purpose, Request};
use tokio::time::Instant;

impl World {
    fn etcd_members(&self, id: ClusterId) -> Vec<EtcdMember> {
        let members = self.clusters[id.0].members.iter().map(|(&node, member)| {
            let works = self.nodes[node].running && (member.votes || self.nodes[node].in_join);
            EtcdMember {
                id: member.id,
                node: node.to_string(),
                address: Some(address_of(node)),
                learner: !member.votes,
                reachable: works && self.member(node, id).is_some(),
            }
        });
        members.collect()
    }

    /// Removes one member that the server in the slot names.
    pub fn remove_obstacle(&mut self) {
        let Some(id) = self.store.established().filter(|&id| self.seed_is_up() && self.api(id).is_ok())
        else {
            self.absences = Absences::default();
            return;
        };
        let members = self.etcd_members(id);
        self.absences.note(&members, Instant::now().into_std());
        if members.iter().all(|member| member.reachable) {
            return;
        }
        let note =
            self.view(Caller::Server).slot.and_then(|slot| slot.open(&self.keys.server, Purpose::Joining));
        let Some(note) = note.and_then(|note| serde_json::from_slice::<JoinNote>(&note).ok()) else { return };
        let grace = voter_grace(&self.spec);
        let Some(member) = self.absences.removable(&members, &note, grace, Instant::now().into_std()) else {
            return;
        };
        let node: usize = member.node.parse().expect("members are named by number");
        // The rest of the five minutes may pass between two of the keeper's looks.
        if self.votes(node, id) && self.nodes[node].powered_off_at + 4 * MINUTE > self.now() {
            let what = format!("{} was evicted, though only briefly away", self.nodes[node].name);
            self.violate(Promise::ServersStay, what);
        }
        self.tally.count(
            "events",
            if self.votes(node, id) { "absent server replaced" } else { "etcd member removed" },
        );
        self.take_out(node, id);
    }

    fn take_out(&mut self, node: usize, id: ClusterId) {
        self.note(format!("keeper: takes {} out of {id}", self.nodes[node].name));
        self.cluster(id).members.remove(&node);
        self.cluster(id).registered.remove(&node);
        if self.api(id).is_err() {
            self.violate(
                Promise::ServersStay,
                format!("{id} lost its quorum with {}", self.nodes[node].name),
            );
        }
    }

    pub fn let_leave(&mut self, node: usize, id: ClusterId) -> Result<bool> {
        self.api_from(node, id)?;
        let stays = self.member(node, id).is_some_and(|member| !can_spare(&self.etcd_members(id), member.id));

        self.tally.count("events", if stays { "leave refused" } else { "node left" });
        if !stays {
            self.take_out(node, id);
        }
        Ok(!stays)
    }

    pub fn wake_up(&mut self, node: usize) -> Option<WakeUp> {
        if std::mem::take(&mut self.nodes[node].must_leave) {
            return Some(WakeUp::Leave(Departure { returns: true, ..Departure::ordered(Span::Never) }));
        }
        let id = self.nodes[node].disk.data?.cluster;
        let is_removed =
            self.has_etcd(node) && self.member(node, id).is_none() && self.api_from(node, id).is_ok();
        is_removed.then_some(WakeUp::Removed)
    }

    pub fn renew_tickets(&mut self) {
        let journals = self.nodes.iter().filter(|node| node.is_server() && node.progress.joined);
        let Some(journal) = journals.filter_map(|node| node.disk.journal.as_ref()).next() else { return };
        let Some(id) = self.ticket_in(journal).filter(|&id| self.seed_is_up() && self.api(id).is_ok()) else {
            return;
        };
        let era = journal.records[0].edition.era;
        self.cluster(id).revision += 1;
        let edition = Edition { era, revision: self.cluster(id).revision };
        let contents = sealing::seal(&self.keys, edition, &self.spec, Some(&id.access()));
        self.tickets.extend(contents.records.iter().map(|record| (record.signature.clone(), id)));
        self.tally.count("events", "tickets renewed");
        // A refusal is in the trace, and the next renewal tries again.
        let _ =
            self.decide("the keeper", Caller::Server, Request::Refill { cluster: id.to_string(), contents });
    }
}
