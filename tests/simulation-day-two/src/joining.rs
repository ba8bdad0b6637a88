//! As much of joining as day two needs: blank machines replace dead ones, and removed ones come back.

use crate::etcd::Member;
use crate::world::{World, content};
use nodeseed_core::model::etcd::JoinNote;
use nodeseed_core::model::journal::{Identity, Stage};
use nodeseed_core::model::node::Machine;
use nodeseed_core::rules::member::clearing;
use nodeseed_core::rules::names::{Claim, Joining, for_joiner, judge_claim};
use nodeseed_core::rules::{etcd, turns};

impl World {
    pub fn wipe(&mut self, index: usize) {
        self.check_wipe(index, &clearing(self.machines[index].member.is_some()));
        self.machines[index].member = None;
        self.enter(index, Stage::Blank);
    }

    pub fn join(&mut self, index: usize) {
        let machine = &self.machines[index];
        let identity = Identity { name: machine.name.into(), address: machine.address };
        let is_slot_taken =
            machine.is_server() && self.joiner.as_ref().is_some_and(|(other, _)| *other != index);
        if machine.records.is_none()
            || is_slot_taken
            || !self.reaches_api(index)
            || !self.now.is_multiple_of(3)
        {
            return;
        }
        if machine.is_server() {
            let obstacles = etcd::obstacles(&self.etcd_members(), machine.name).unwrap_or_default();
            self.joiner =
                (!obstacles.is_empty()).then(|| (index, JoinNote { identity: identity.clone(), obstacles }));
            if self.joiner.is_some() {
                return;
            }
        }
        let own =
            Machine { address: Some(machine.address), cards: [machine.name.into()].into(), board: None };
        let holder = self.api.nodes().get(machine.name).map(AsRef::as_ref);
        match for_joiner(holder, &own, &machine.id, machine.is_server()) {
            Joining::Proceed => self.become_member(index, identity),
            Joining::Claim
                if matches!(judge_claim(holder, &self.api.state.roster, &own), Claim::RemoveHolder(_)) =>
            {
                self.delete_node(machine.name)
            }
            _ => {}
        }
    }

    pub fn become_member(&mut self, index: usize, identity: Identity) {
        self.machines[index].secret_keys = self.keys_in_ticket();
        let (id, machine) = (self.new_number(), &mut self.machines[index]);
        let Some(records) = machine.records.clone() else { return };
        if machine.is_server() {
            machine.member = Some(id);
            self.members.push(Member { id, machine: index, address: machine.address });
        }
        let trial = records.orders.trial_of(machine.pool()).filter(|_| !machine.is_released);
        machine.journal.running =
            turns::running_of_joiner(&records.orders, &self.spec).filter(|_| !machine.is_released);
        machine.content = Some(content(trial.map_or(&records.spec, |trial| &trial.spec), machine.pool()))
            .filter(|_| machine.journal.running.is_none());
        machine.last_up = self.now;
        (machine.journal.identity, machine.registers, machine.renews) = (Some(identity), true, false);
        self.enter(index, Stage::Member { settled: false });
    }
}
