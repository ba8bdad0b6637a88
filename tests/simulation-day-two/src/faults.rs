//! What goes wrong, what is asked for meanwhile, and when.

use crate::world::{MINUTE, NEVER, Permits, Process, Seconds, World};
use Fault::*;
use nodeseed_core::model::journal::Journal;
use nodeseed_core::spec::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Fault {
    CrashAtWrite,
    PausedKeeper,
    /// The whole machine stands still, and its clock too, so that two keepers are at work when it goes on.
    SuspendedMachine,
    LostReply,
    StaleRead,
    PowerCut,
    Partition,
    MassPartition,
    Death,
    Reimage,
    NewServer,
    DeletedNode,
    NewAddress,
    HostileAgent,
    UpgradedNodeseed,
    HeldPod,
    Apply,
    Resume,
    Remove,
    Leave,
    Renew,
    Reboot,
    Patch,
    NewKey,
}

impl Fault {
    /// Chances in 10,000 at each write, read or second, in a storm of the least strength.
    pub(crate) fn base_rate(self) -> u32 {
        match self {
            HostileAgent => 600,
            CrashAtWrite | PausedKeeper | LostReply | StaleRead => 80,
            Apply | Renew | Resume => 40,
            PowerCut | Partition | HeldPod | SuspendedMachine | UpgradedNodeseed => 15,
            Reboot | Patch | NewKey | Remove | Leave | DeletedNode | NewAddress => 10,
            MassPartition | Death | Reimage | NewServer => 5,
        }
    }
}

impl World {
    pub fn strikes(&mut self, fault: Fault) -> bool {
        let rate = self.storm.iter().find(|(kind, _)| *kind == fault).map(|(_, rate)| *rate);
        let struck = rate.is_some_and(|rate| self.rng.u32(..10_000) < rate);
        if struck {
            self.count(format!("fault: {fault:?}"));
        }
        struck
    }

    pub fn crash(&mut self, index: usize) {
        self.note_of(index, "FAULT crashes");
        (self.machines[index].process, self.machines[index].idle_until) = (Process::default(), self.now + 2);
    }

    pub fn cut_power(&mut self, index: usize, until: Seconds) {
        let machine = &mut self.machines[index];
        machine.boots += 1;
        (machine.process, machine.off_until, machine.registers) =
            (Process::default(), machine.off_until.max(until), true);
    }

    /// One second of the storm.
    pub fn tempt_fate(&mut self) {
        for (fault, _) in self.storm.clone() {
            if !matches!(fault, CrashAtWrite | PausedKeeper | LostReply | StaleRead) && self.strikes(fault) {
                let index = self.rng.usize(..self.machines.len());
                if !self.machines[index].is_gone() {
                    self.strike(fault, index);
                }
            }
        }
    }

    fn strike(&mut self, fault: Fault, index: usize) {
        let longest = if self.rng.u8(..4) == 0 { 8 * MINUTE } else { MINUTE };
        let (until, has_api) = (self.now + self.rng.u64(5..longest), self.has_quorum());
        if !matches!(fault, HostileAgent | Apply | Resume | Remove) {
            self.note_of(index, format!("FAULT {fault:?}, until {until}"));
        }
        let (name, role) = (self.machines[index].name, self.machines[index].role);
        match fault {
            PowerCut => self.cut_power(index, until),
            Partition => self.machines[index].cut_off_until = until,
            MassPartition => self.cut_agents_off(self.now + 5 * MINUTE),
            SuspendedMachine => {
                let machine = &mut self.machines[index];
                (machine.idle_until, machine.cut_off_until) = (until, machine.cut_off_until.max(until));
                machine.process.keeper.stand_still(self.now, until);
            }
            Death if self.may_lose(index) && self.add_machine(role, false).is_some() => {
                self.cut_power(index, NEVER)
            }
            Reimage if self.may_lose(index) => {
                self.cut_power(index, until);
                let (machine, journal) = (&mut self.machines[index], Journal::new(String::new()));
                (machine.id, machine.journal, machine.member, machine.records) =
                    (journal.key.node_id(), journal, None, None);
                machine.permits = Permits { leave: machine.permits.leave, ..Permits::default() };
            }
            NewServer => drop(self.add_machine(Role::Server, false)),
            DeletedNode if has_api && self.may_delete_node(index) => self.delete_node(name),
            NewAddress if !self.machines[index].is_released => {
                self.machines[index].address = self.new_address()
            }
            HostileAgent => self.run_hostile_agent(),
            UpgradedNodeseed => self.upgrade(index),
            HeldPod => self.machines[index].pod_held_until = until + MINUTE,
            Apply if has_api => self.apply_anything(),
            Resume if has_api => self.resume(),
            Remove if has_api => self.remove(index),
            Leave => self.ask_to_leave(index),
            Reboot if has_api => self.order_reboots(index),
            Patch => (self.machines[index].wants_reboot, self.machines[index].process.next_look) = (true, 0),
            NewKey if has_api => self.order_new_key(),
            Renew => (self.machines[index].renews, self.machines[index].process.next_look) = (true, 0),
            _ => {}
        }
    }

    pub fn upgrade(&mut self, index: usize) {
        if std::mem::take(&mut self.machines[index].is_released) {
            self.note_of(index, "is upgraded");
            self.machines[index].process = Process::default();
        }
    }

    fn cut_agents_off(&mut self, until: Seconds) {
        for index in 0..self.machines.len() {
            let is_up = self.is_up(index);
            let machine = &mut self.machines[index];
            if !machine.is_server() && is_up {
                (machine.cut_off_until, machine.permits.is_among_many) = (until, true);
            }
        }
    }

    /// An older keeper would forget the turn of a server, and an older agent rests before any keeper knows of it.
    fn may_delete_node(&self, index: usize) -> bool {
        let (machine, roster) = (&self.machines[index], &self.api.state.roster);
        match machine.is_server() {
            true => self.machines.iter().all(|it| !it.is_server() || !it.is_released),
            false => {
                !machine.is_released
                    || roster
                        .nodes
                        .get(machine.name)
                        .is_some_and(|it| it.node(machine.name, self.api.nodes()).is_some())
            }
        }
    }

    /// A cluster that loses etcd's majority for good needs a restore, which is another story.
    fn may_lose(&self, index: usize) -> bool {
        let is_whole = |member: &crate::etcd::Member| {
            self.machines[member.machine].member == Some(member.id)
                && !self.machines[member.machine].is_gone()
        };
        !self.machines[index].is_server() || (self.members.len() >= 3 && self.members.iter().all(is_whole))
    }
}
