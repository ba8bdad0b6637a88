//! A stand-in for the keeper: it clears the way for the server in the join slot, and renews the tickets.

use crate::world::World;
use nodeseed::node::JoinNote;
use nodeseed::records;
use nodeseed_protocol::{Caller, Edition, Purpose, Request};

impl World {
    /// Removes one member that the slot names, if it is a learner or its disk is gone.
    pub fn remove_obstacle(&mut self) {
        let Some(id) = self.store.established().filter(|&id| self.seed_is_up() && self.api(id).is_ok())
        else {
            return;
        };
        let members = self.clusters[id.0].members.iter();
        let removable = members.filter(|&(&node, _)| !self.votes(node, id) && !self.nodes[node].in_join);
        let removable: Vec<(usize, u64)> = removable.map(|(&node, member)| (node, member.id)).collect();
        if removable.is_empty() {
            return;
        }
        let note =
            self.view(Caller::Server).slot.and_then(|slot| slot.open(&self.keys.server, Purpose::Joining));
        let Some(note) = note.and_then(|note| serde_json::from_slice::<JoinNote>(&note).ok()) else { return };
        if let Some((node, member)) =
            removable.into_iter().find(|(_, member)| note.obstacles.contains(member))
        {
            self.note(format!("keeper: removes member {member} of {id}"));
            self.tally.count("events", "etcd member removed");
            self.cluster(id).members.remove(&node);
        }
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
        let contents = records::seal(&self.keys, edition, &self.spec, Some(&id.access()));
        self.tickets.extend(contents.records.iter().map(|record| (record.signature.clone(), id)));
        self.tally.count("events", "tickets renewed");
        // A refusal is in the trace, and the next renewal tries again.
        let _ =
            self.decide("the keeper", Caller::Server, Request::Refill { cluster: id.to_string(), contents });
    }
}
