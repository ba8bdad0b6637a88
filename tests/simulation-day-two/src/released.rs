//! A double of the first release, whose members obey labels and whose keeper writes them.

use crate::member::member;
use crate::world::{Records, World};
use nodeseed_core::model::journal::{Departure, Stage};
use nodeseed_core::model::node::Node;
use nodeseed_core::model::node_labels::GRANTED;
use nodeseed_core::rules::member::Assurance;
use nodeseed_core::rules::turns::Outcome;

impl World {
    pub fn follow_labels(&mut self, index: usize, records: &Records) {
        let machine = &mut self.machines[index];
        // It does not know that a read may be out of date.
        let Some(own) = self.api.nodes().get(machine.name) else { return };
        let (labels, renews) = (&own.labels, machine.renews);
        let running = machine.journal.running.as_ref().map(|_| member(machine, records).shown_serial());
        let serial = running.unwrap_or(records.orders.serial_without_trial(machine.pool()));
        if let Some(terms) = labels.progress.leaving {
            self.enter(index, Stage::Leaving(Departure::ordered(terms.deadline)));
        } else if labels.serial.is_none() {
            self.enter(index, Stage::Member { settled: false });
        } else if labels.serial != Some(serial) || labels.renews != renews {
            let (name, keeps_turn) = (machine.name, renews && !labels.renews);
            self.patch(name, |node| {
                (node.labels.serial, node.labels.renews) = (Some(serial), renews);
                node.labels.progress.turn.take_if(|_| !keeps_turn);
            });
        } else if running.is_none() && !renews {
            machine.process.assurance = Some(Assurance::new(records.edition, &records.orders));
        } else if labels.progress.turn.as_deref() == Some(GRANTED) {
            self.begin_turn(index, renews, false);
        }
    }

    /// False while it cannot.
    pub fn end_turn_by_labels(&mut self, index: usize, outcome: &Outcome) -> bool {
        if let (Outcome::Undone(cause) | Outcome::Mixed(cause), true) = (outcome, self.reaches_api(index)) {
            self.patch(self.machines[index].name, |node| {
                (node.labels.progress.turn, node.labels.progress.failure) = (None, Some(cause.clone()))
            });
        }
        *outcome == Outcome::Done || self.reaches_api(index)
    }

    /// Whether it must stay.
    pub fn depart_by_labels(&mut self, own: &Node) -> bool {
        let is_leaving =
            self.api.nodes().get(&own.name).is_some_and(|node| node.labels.progress.leaving.is_some());
        self.patch(&own.name, |node| node.labels.agrees = is_leaving);
        !is_leaving
    }

    /// Its rounds are whole: what happens when one of them is paused is that release's own fault.
    pub fn run_released_keeper(&mut self) {
        let nodes = self.api.nodes().clone();
        let mut state = self.api.state.clone();
        let is_behind = |node: &Node| {
            node.labels
                .serial
                .zip(node.labels.pool.as_ref())
                .is_some_and(|(serial, pool)| serial < self.api.state.orders.serial(pool))
        };
        let servers_differ = nodes.values().any(|node| node.labels.is_server && is_behind(node));
        let is_due = |node: &&Node| {
            (is_behind(node) || node.labels.renews)
                && node.is_live()
                && (node.labels.is_server || !servers_differ)
        };
        let is_busy = |node: &Node| {
            let progress = &node.labels.progress;
            progress.turn.is_some()
                || progress.failure.is_some()
                || (node.labels.is_server && (progress.leaving.is_some() || !node.is_live()))
        };
        let all = || nodes.values().map(AsRef::as_ref);
        let is_clear = !all().any(is_busy) && self.etcd_members().iter().all(|member| member.reachable);
        let next = all().filter(|_| is_clear).filter(is_due).min_by_key(|node| !node.labels.is_server);
        state.stale |= state.earlier.take_if(|_| !servers_differ).is_some();
        if state.stale || !self.api.has_clear {
            state.stale = false;
            state.edition.era = 1;
            state.edition.revision =
                self.records.as_ref().map_or(0, |[servers, _]| servers.edition.revision) + 1;
            self.publish(&state, false);
            (self.api.state, self.api.has_clear, self.api.state_version) =
                (state, true, self.api.state_version + 1);
        }
        if let Some((node, index)) = next.and_then(|node| Some((node, self.named(&node.name)?))) {
            self.note(format!("the older keeper: it is the turn of {}", node.name));
            self.count("event: turn given by an older keeper");
            self.machines[index].permits.turn = true;
            self.patch(&node.name, |node| node.labels.progress.turn = Some(GRANTED.into()));
        }
    }
}
