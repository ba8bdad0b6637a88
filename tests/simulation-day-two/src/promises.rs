//! The checks. They judge by what happened to machines, and by what was truly asked for.

use crate::world::{MINUTE, Records, Seconds, World, content};
use nodeseed_core::model::cluster_state::ClusterState;
use nodeseed_core::model::journal::Stage;
use nodeseed_core::model::roster::{Entry, Turn};
use nodeseed_core::rules::keeper::live_servers;
use nodeseed_core::rules::member::Clearing;
use nodeseed_core::rules::rollout::{Verdict, judge};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    QuorumIsKept,
    OneServerAtATime,
    NoLiveDataIsErased,
    AgentsGainNoRights,
    /// No node changes, restarts or goes unless that was due.
    NothingUnasked,
    NothingIsForgotten,
    RenewalsNeedNoOperator,
    /// While one node is away for a reboot, no other begins one but for its batch.
    RebootsWait,
    SecretsStayReadable,
    Converges,
}

/// No look can show what has happened since it was taken.
pub const RECENT: Seconds = 10;

impl World {
    pub fn violate(&mut self, promise: Promise, what: String) {
        self.note(format!("BROKEN {promise:?}: {what}"));
        self.violation.get_or_insert((promise, what));
    }

    fn blame(&mut self, index: usize, promise: Promise, deed: &str) {
        self.violate(promise, format!("{} {deed}", self.machines[index].name));
    }

    /// Unless the members that are down went only just now.
    pub fn blame_for_quorum(&mut self, id: u64, deed: &str) {
        let was_up = self
            .members
            .iter()
            .filter(|it| it.id != id && self.machines[it.machine].last_up + RECENT > self.now);
        if 2 * was_up.count() < self.members.len() {
            self.violate(Promise::QuorumIsKept, format!("the keeper {deed}"));
        }
    }

    fn other_in_turn(&self, index: usize) -> Option<usize> {
        (0..self.machines.len()).find(|&other| {
            other != index && self.machines[other].is_in_turn() && self.member_of(other).is_some()
        })
    }

    pub fn check_turn(&mut self, index: usize) {
        let machine = &self.machines[index];
        let is_granted = self
            .api
            .state
            .roster
            .nodes
            .get(machine.name)
            .is_some_and(|it| it.is_granted() && it.sequence() == machine.journal.sequence);
        if !machine.permits.turn && !is_granted && !machine.is_released {
            self.blame(index, Promise::NothingUnasked, "takes a turn that nobody granted");
        }
        if let Some(other) = self.other_in_turn(index).filter(|_| self.machines[index].is_server()) {
            self.blame(
                index,
                Promise::OneServerAtATime,
                &format!("takes a turn beside {}", self.machines[other].name),
            );
        }
    }

    /// One or two members have no quorum to spare, whoever restarts.
    pub fn check_restart(&mut self, index: usize, wanted: Option<&Value>, stops_etcd: bool) {
        let (machine, size) = (&self.machines[index], self.members.len());
        let was_up = self
            .members
            .iter()
            .filter(|it| it.machine != index && self.machines[it.machine].last_up + RECENT > self.now)
            .count();
        let is_needed = self.etcd_seen_by(index).is_some() && size >= 3 && 2 * was_up <= size;
        // The first release acts on a label however old it is.
        let is_excused = machine.is_released && machine.permits.granted_at + RECENT / 2 < self.now;
        let is_needless = wanted.is_some()
            && wanted == machine.content.as_ref()
            && !self.has_had_released
            && !self.has_been_restored;
        if stops_etcd && is_needed && !is_excused {
            self.blame(index, Promise::QuorumIsKept, "stops an etcd member that the quorum needs");
        } else if is_needless {
            self.blame(index, Promise::NothingUnasked, "restarts for what it runs already");
        }
    }

    pub fn check_leave(&mut self, index: usize) {
        if !self.machines[index].permits.leave {
            self.blame(index, Promise::AgentsGainNoRights, "leaves on nobody's order");
        }
    }

    pub fn check_wipe(&mut self, index: usize, clearing: &Clearing) {
        self.count("event: removed node returns");
        if self.member_of(index).is_some()
            || (self.machines[index].is_server() && *clearing == Clearing::Erase)
        {
            self.blame(index, Promise::NoLiveDataIsErased, "clears the data of a member, or keeps no copy");
        }
    }

    pub fn check_deletion(&mut self, name: &str) {
        let (Some(index), nodes) = (self.named(name), self.api.nodes()) else { return };
        let is_cut_off = |machine: &&crate::world::Machine| {
            machine.permits.is_among_many && machine.cut_off_until > self.now
        };
        let together = self
            .machines
            .iter()
            .filter(is_cut_off)
            // The promise is to nodes that went within two minutes, and not to those of two separate partitions.
            .filter(|it| it.last_up.abs_diff(self.machines[index].last_up) <= 2 * crate::world::MINUTE)
            .filter(|it| nodes.get(it.name).is_some_and(|node| !node.is_live()))
            .count();
        let is_among_many = is_cut_off(&&self.machines[index]) && together >= 4 && 2 * together > nodes.len();
        if !self.machines[index].permits.leave && (nodes[name].is_live() || is_among_many) {
            self.blame(
                index,
                Promise::NothingUnasked,
                "loses its Node, though it lives or is cut off among many",
            );
        }
    }

    pub fn check_records(&mut self, servers: &Records) {
        if servers.spec.get("later").is_none() {
            self.violate(Promise::NothingIsForgotten, "the records lack a key of the spec".into());
        }
    }

    /// Before a keeper's write takes effect.
    pub fn check_state(&mut self, next: &ClusterState) {
        if self.wanted.iter().any(|(pool, wanted)| content(next.spec_of(pool), pool) != *wanted) {
            self.violate(Promise::NothingIsForgotten, "a keeper has undone an apply".into());
        }
        let (before, servers) = (self.api.state.roster.clone(), live_servers(&next.roster, self.api.nodes()));
        for index in 0..self.machines.len() {
            let (now, machine) = (self.now, &mut self.machines[index]);
            let (earlier, entry) = (before.nodes.get(machine.name), next.roster.nodes.get(machine.name));
            if entry.is_some_and(|it| {
                it.is_granted()
                    && earlier.is_none_or(|was| !was.is_granted() || was.sequence() != it.sequence())
            }) {
                (machine.permits.turn, machine.permits.granted_at) = (true, now);
            }
            let reboots =
                |entry: &Entry| entry.is_granted() && entry.turn.as_ref().is_some_and(Turn::reboots);
            let is_away = |(name, other): (&String, &Entry)| {
                let is_beside = other.is_server != machine.is_server() || other.failure.is_some();
                name != machine.name && reboots(other) && is_beside
            };
            let is_hasty = entry.is_some_and(reboots)
                && !earlier.is_some_and(reboots)
                && next.roster.nodes.iter().any(is_away);
            let leaves = entry.filter(|it| {
                it.departure.is_some() && earlier.is_none_or(|earlier| earlier.departure.is_none())
            });
            let is_asked = leaves.is_some_and(|it| {
                machine.permits.requests.remove(&it.sequence()) || it.id.as_ref() != Some(&machine.id)
            });
            machine.permits.leave |= is_asked;
            let has_its_node = earlier.is_some_and(|it| it.node(machine.name, self.api.nodes()).is_some());
            if is_hasty {
                self.blame(index, Promise::RebootsWait, "is to reboot while another is away");
            } else if !machine.is_server()
                && (next.roster.is_server(machine.name) || servers.contains(&machine.address))
            {
                self.blame(index, Promise::AgentsGainNoRights, "counts as a server");
            } else if leaves.is_some() && !is_asked && !self.has_had_released && !self.has_been_restored {
                self.blame(index, Promise::AgentsGainNoRights, "is to leave on nobody's order");
            } else if entry.is_none() && has_its_node {
                self.blame(
                    index,
                    Promise::NothingIsForgotten,
                    "has its key forgotten, though its Node is there",
                );
            }
        }
        for removal in next.roster.removals.iter().filter(|removal| !before.removals.contains(removal)) {
            let Some(member) = self.members.iter().find(|member| Some(member.id) == removal.member) else {
                continue;
            };
            let (index, machine) = (member.machine, &self.machines[member.machine]);
            let away =
                if machine.member == Some(member.id) { self.now - machine.last_up } else { Seconds::MAX };
            // A server that has just come back, or whose keeper was paused, could not be known to.
            let is_known = machine.up_since + 6 * MINUTE < self.now;
            if removal.replacement.is_some() && away < 4 * MINUTE && is_known {
                self.blame(
                    index,
                    Promise::NoLiveDataIsErased,
                    "is replaced, though it was only briefly away",
                );
            } else if away == 0 && is_known && self.other_in_turn(index).is_some() {
                self.blame(
                    index,
                    Promise::OneServerAtATime,
                    "is taken out while another server has its turn",
                );
            }
        }
    }

    /// None once all is as it should be.
    pub fn shortfall(&self) -> Option<String> {
        let (state, nodes) = (&self.api.state, self.api.nodes());
        for (index, machine) in self.machines.iter().enumerate() {
            let entry = state.roster.nodes.get(machine.name);
            let node = entry.and_then(|entry| entry.node(machine.name, nodes));
            let fault = match (entry, node) {
                _ if machine.is_gone() => self.member_of(index).map(|_| "is gone, but still a member"),
                _ if machine.journal.stage != (Stage::Member { settled: true }) || !self.is_up(index) => {
                    Some("is no running member")
                }
                _ if machine.is_server()
                    && self.member_of(index).is_none_or(|it| it.address != machine.address) =>
                {
                    Some("is not in etcd")
                }
                _ if machine.content.as_ref() != Some(&self.wanted[machine.pool()]) => {
                    Some("does not run the spec")
                }
                (Some(entry), Some(node))
                    if entry.is_server == machine.is_server()
                        && entry.report.is_some()
                        && entry.id.as_ref() == Some(&machine.id) =>
                {
                    let progress = &node.labels.progress;
                    let is_busy = entry.turn.is_some()
                        || entry.departure.is_some()
                        || progress.turn.is_some()
                        || progress.leaving.is_some();
                    (is_busy
                        || node.is_unschedulable
                        || machine.renews
                        || (machine.wants_reboot && !machine.is_released)
                        || entry.reboots)
                        .then_some("is still busy or cordoned")
                }
                _ => Some("is not known to the keeper"),
            };
            if let Some(fault) = fault {
                return Some(format!("{} {fault}", machine.name));
            }
        }
        let verdict = judge(state, nodes);
        let is_done = verdict == Verdict::Done
            && state.roster.removals.is_empty()
            && state.roster.budget.is_none()
            && state.orders.key_rotation.as_ref().is_none_or(|rotation| rotation.is_done())
            && !state.stale;
        (!is_done)
            .then(|| format!("the rollout is at {verdict:?}, and the budget at {:?}", state.roster.budget))
    }
}
