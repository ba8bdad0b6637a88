//! Reboots and new keys for Secrets: the operator's orders, what a node does in such a turn, and their checks.

use crate::promises::Promise;
use crate::turn::Work;
use crate::world::{MINUTE, World};
use nodeseed_core::model::key_rotation::KeyStage;
use nodeseed_core::model::reports::Job;
use nodeseed_core::rules::turns::{self, Outcome};
use nodeseed_core::rules::{key_rotation, reboots, rollout};

impl World {
    fn may_order(&self) -> bool {
        !self.api.has_clear && !self.has_had_released && rollout::refuse_if_halted(&self.api.state).is_ok()
    }

    /// For one node, or for all.
    pub fn order_reboots(&mut self, index: usize) {
        let (nodes, is_all) = (self.api.nodes().clone(), self.rng.bool());
        let entries = self
            .api
            .state
            .roster
            .nodes
            .iter()
            .filter(|(name, _)| is_all || *name == self.machines[index].name);
        let fit = entries.filter(|(name, entry)| reboots::obstacle(name, entry, &nodes).is_none());
        let names = Vec::from_iter(fit.map(|(name, _)| name.clone()));
        if self.may_order() {
            self.machines
                .iter_mut()
                .for_each(|machine| machine.permits.reboot |= names.contains(&machine.name.into()));
            self.change_state(|state| reboots::order(&mut state.roster, &nodes, &names));
        }
    }

    pub fn order_new_key(&mut self) {
        let key = self.new_number().to_string();
        if self.may_order() {
            self.change_state(|state| drop(key_rotation::begin(state, key)));
        }
    }

    pub fn begin_job(&mut self, index: usize, job: Job) {
        self.check_turn(index);
        self.note_of(index, format!("begins {job:?}"));
        let (today, machine) = (self.today(), &self.machines[index]);
        let is_asked = if job == Job::RequiredReboot { machine.wants_reboot } else { machine.permits.reboot };
        if job.is_reboot() && !is_asked {
            self.violate(Promise::NothingUnasked, format!("{} reboots unasked", machine.name));
        }
        let machine = &mut self.machines[index];
        machine.journal = turns::begin_job(&machine.journal, job, machine.boots.to_string(), today);
    }

    /// One second of it.
    pub fn do_job(&mut self, index: usize) {
        let (now, machine) = (self.now, &self.machines[index]);
        let (Some((job, boot)), Some(records)) = (machine.journal.job.clone(), machine.records.clone())
        else {
            return;
        };
        let may_stop = !machine.is_server()
            || turns::may_stop(self.etcd_seen_by(index).as_deref(), machine.name, true, true);
        let outcome = match (job, machine.process.work) {
            (_, _) if job.is_reboot() && boot != machine.boots.to_string() => {
                self.count("event: reboot");
                self.machines[index].wants_reboot = false;
                Outcome::Done
            }
            (_, Some(Work::Restarting { until })) if until > now => return,
            (_, Some(_)) => Outcome::Done,
            _ if !may_stop => Outcome::Undone("another server is down".into()),
            (Job::Keys(_, stage), None) => {
                self.check_restart(index, None, true);
                let rotation = records.orders.key_rotation.clone().expect("its records hold the order");
                let (until, machine) = (now + self.rng.u64(5..MINUTE), &mut self.machines[index]);
                let mut earlier = machine.secret_keys.clone();
                earlier.retain(|key| *key != rotation.key);
                machine.secret_keys = match stage.max(rotation.stage_of(&machine.secret_keys)) {
                    KeyStage::Missing | KeyStage::Reads => [earlier, vec![rotation.key]].concat(),
                    KeyStage::Writes => [vec![rotation.key], earlier].concat(),
                    KeyStage::Alone => vec![rotation.key],
                };
                (machine.process.work, machine.stopped_until) = (Some(Work::Restarting { until }), until);
                return;
            }
            (_, None) => {
                self.check_restart(index, None, true);
                let longest = if self.rng.u8(..8) == 0 { 15 * MINUTE } else { MINUTE };
                let until = now + self.rng.u64(5..longest);
                return self.cut_power(index, until);
            }
        };
        let target = records.orders.serial(self.machines[index].pool());
        self.end_turn(index, &outcome, target);
    }

    /// Those that a server which joins now gets with its ticket: some running server's.
    pub fn keys_in_ticket(&self) -> Vec<String> {
        let mut servers = self.members.iter().map(|member| &self.machines[member.machine]);
        servers
            .find(|it| it.journal.is_member() && !it.is_gone() && !it.secret_keys.is_empty())
            .map_or(vec!["0".into()], |it| it.secret_keys.clone())
    }

    /// Every running server writes a Secret and reads them all, and the keeper stores them again when that is due.
    pub fn use_secrets(&mut self) {
        let running = Vec::from_iter(
            (0..self.machines.len()).filter(|&it| self.is_up(it) && self.member_of(it).is_some()),
        );
        let writers =
            Vec::from_iter(running.iter().filter_map(|&it| self.machines[it].secret_keys.first().cloned()));
        let awaits_rewrite =
            self.api.state.orders.key_rotation.as_ref().is_some_and(|it| it.awaits_rewrite());
        if awaits_rewrite && self.has_quorum() && !writers.is_empty() {
            self.count("event: Secrets rewritten");
            self.stored_under.clear();
            self.change_state(|state| {
                state.orders.key_rotation.iter_mut().for_each(|rotation| rotation.is_rewritten = true);
                state.stale = true;
            });
        }
        self.stored_under.extend(writers);
        let is_blind =
            |&it: &usize| self.stored_under.iter().any(|key| !self.machines[it].secret_keys.contains(key));
        if let Some(index) = running.into_iter().find(is_blind) {
            self.violate(
                Promise::SecretsStayReadable,
                format!("{} cannot read a Secret", self.machines[index].name),
            );
        }
    }
}
