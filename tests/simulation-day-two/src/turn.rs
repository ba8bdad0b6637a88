//! What a node does in its turn: it downloads, stops Kubernetes for a while, and says how that went.

use crate::world::{MINUTE, Seconds, World, content};
use nodeseed_core::model::journal::Stage;
use nodeseed_core::rules::turns::{self, Outcome};

/// Content with which every change fails.
pub const BAD: &str = "bad";

#[derive(Clone, Copy)]
pub enum Work {
    Downloading { until: Seconds },
    Restarting { until: Seconds },
}

impl World {
    pub fn begin_turn(&mut self, index: usize, renews: bool, keeps_spec: bool) {
        self.check_turn(index);
        self.enter(index, Stage::Updating { renews, keeps_spec });
    }

    pub fn take_turn(&mut self, index: usize) {
        let (now, machine) = (self.now, &self.machines[index]);
        let (Stage::Updating { keeps_spec, .. }, Some(records)) =
            (&machine.journal.stage, machine.records.clone())
        else {
            return;
        };
        let (changes, pool) = (!keeps_spec && machine.journal.running.is_some(), machine.pool());
        let trial = records.orders.trial_of(pool).filter(|_| !machine.is_released);
        let wanted = content(trial.map_or(&records.spec, |trial| &trial.spec), pool);
        let outcome = match machine.process.work {
            None => {
                // The first release does not look at etcd again, so a long download would be its own fault.
                let longest = if machine.is_released || self.rng.bool() { 1 } else { 2 * MINUTE };
                self.machines[index].process.work =
                    Some(Work::Downloading { until: now + self.rng.u64(..longest) });
                return;
            }
            Some(Work::Downloading { until } | Work::Restarting { until }) if until > now => return,
            Some(Work::Downloading { until }) => {
                let stops_etcd = changes || self.renewal_stops_etcd;
                let looks = machine.is_server() && !machine.is_released;
                if !looks
                    || turns::may_stop(self.etcd_seen_by(index).as_deref(), machine.name, changes, stops_etcd)
                {
                    return self.restart(index, changes.then_some(&wanted), stops_etcd);
                } else if until + 3 * MINUTE > now {
                    return;
                }
                match (changes, &machine.content) {
                    (false, _) => Outcome::RenewalFailed("another server is down".into()),
                    (true, Some(_)) => Outcome::Undone("another server is down".into()),
                    (true, None) => Outcome::Mixed("another server is down".into()),
                }
            }
            Some(Work::Restarting { .. }) if changes && wanted == BAD => match &machine.content {
                Some(_) => Outcome::Undone("bad".into()),
                None => Outcome::Mixed("bad".into()),
            },
            Some(Work::Restarting { .. }) => {
                let machine = &mut self.machines[index];
                machine.content = if changes { Some(wanted) } else { machine.content.take() };
                machine.renews &= !matches!(machine.journal.stage, Stage::Updating { renews: true, .. });
                Outcome::Done
            }
        };
        self.end_turn(index, &outcome, records.orders.serial(pool));
    }

    fn restart(&mut self, index: usize, wanted: Option<&serde_json::Value>, stops_etcd: bool) {
        self.check_restart(index, wanted, stops_etcd);
        self.note_of(index, "restarts");
        let (until, can_go_back) = (self.now + self.rng.u64(5..MINUTE), self.rng.bool());
        let machine = &mut self.machines[index];
        if wanted.is_some_and(|wanted| wanted != BAD || !(can_go_back || machine.is_released)) {
            machine.content = None;
        }
        (machine.process.work, machine.registers) = (Some(Work::Restarting { until }), true);
        machine.stopped_until = if stops_etcd { until } else { 0 };
    }

    pub fn end_turn(&mut self, index: usize, outcome: &Outcome, target: u64) {
        if self.machines[index].is_released && !self.end_turn_by_labels(index, outcome) {
            return;
        }
        self.note_of(index, format!("ends its turn: {outcome:?}"));
        let machine = &mut self.machines[index];
        let (sequence, running) = (machine.journal.sequence, machine.journal.running.clone());
        machine.journal = turns::end_turn(&machine.journal, outcome, target);
        if machine.is_released {
            (machine.journal.sequence, machine.journal.failure) = (sequence, None);
            machine.journal.running = running.filter(|_| *outcome != Outcome::Done);
        }
        (machine.process.work, machine.process.next_look, machine.permits.turn) = (None, 0, false);
    }
}
