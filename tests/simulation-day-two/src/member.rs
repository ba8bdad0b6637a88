//! A node's nodeseed: it gathers what the real rules ask for, and does what they say.

use crate::faults::Fault;
use crate::world::{Machine, Records, World};
use nodeseed_core::model::journal::{Departure, Stage};
use nodeseed_core::model::node::Node;
use nodeseed_core::rules::certificates::Renewal;
use nodeseed_core::rules::member::{
    Assurance, Beginning, Doubt, Member, Standing, Task, confirm_it_has_left_etcd, is_in_quorum,
};
use nodeseed_core::rules::round::NodeVersion;
use nodeseed_core::rules::{address, departures, turns};
use std::time::Duration;

pub fn member<'a>(machine: &'a Machine, records: &'a Records) -> Member<'a> {
    Member {
        name: machine.name,
        id: &machine.id,
        pool: machine.pool(),
        is_server: machine.is_server(),
        has_seed: true,
        journal: &machine.journal,
        orders: &records.orders,
        version: None,
        expires: None,
        renewal: if machine.renews { Renewal::Due } else { Renewal::In(Duration::MAX) },
        has_pod_network: true,
        reboots: machine.wants_reboot && !machine.is_released,
        keys: (machine.is_server() && !machine.is_released).then(|| machine.secret_keys.clone()),
    }
}

impl World {
    /// One second of it.
    pub fn run_member(&mut self, index: usize) {
        if self.machines[index].journal.is_member() {
            self.follow_address(index);
        }
        if !self.machines[index].is_in_turn() {
            self.take_records(index);
        }
        match self.machines[index].journal.stage {
            Stage::Blank => self.join(index),
            Stage::Wiping => self.wipe(index),
            Stage::Updating { .. } if self.machines[index].journal.job.is_some() => self.do_job(index),
            Stage::Updating { .. } => self.take_turn(index),
            Stage::Member { settled: false }
                if self.reaches_api(index) && self.api.nodes().contains_key(self.machines[index].name) =>
            {
                self.settle(index)
            }
            Stage::Member { .. } | Stage::Leaving(_) => self.watch(index),
            _ => {}
        }
    }

    pub fn enter(&mut self, index: usize, stage: Stage) {
        self.note_of(index, format!("journals {stage:?}"));
        let machine = &mut self.machines[index];
        let sequence = machine.journal.sequence;
        machine.journal = turns::enter(&machine.journal, stage);
        if machine.is_released {
            machine.journal.sequence = sequence;
        }
        (machine.process.next_look, machine.process.assurance) = (0, None);
        machine.process.doubts.clear();
    }

    fn take_records(&mut self, index: usize) {
        let machine = &self.machines[index];
        let latest = self.records.as_ref().map(|both| &both[usize::from(!machine.is_server())]);
        let Some(latest) = latest
            .filter(|it| machine.records.as_ref().is_none_or(|held| held.edition < it.edition))
            .cloned()
        else {
            return;
        };
        if !self.is_connected(index) || self.rng.u8(..3) > 0 {
            return;
        }
        let machine = &mut self.machines[index];
        let serial = |records: &Records| match machine.is_released {
            true => records.orders.serial_without_trial(machine.pool()),
            false => records.orders.serial(machine.pool()),
        };
        let running = turns::running_after(
            &machine.journal,
            machine.records.as_deref().map(|held| (serial(held), &*self.spec)),
            serial(&latest),
        );
        // The first release never forgets that it was behind.
        machine.journal.running = running.or(machine.journal.running.take().filter(|_| machine.is_released));
        (machine.records, machine.process.next_look) = (Some(latest), 0);
    }

    fn follow_address(&mut self, index: usize) {
        let (now, machine) = (self.now, &mut self.machines[index]);
        let Some(own) = machine.journal.identity.as_ref().map(|identity| identity.address) else { return };
        if own != machine.address {
            let missing_for = Duration::from_secs(now - *machine.process.address_lost.get_or_insert(now));
            if address::may_move(own, "10.0.0.0/16".parse().expect("it is a network"), missing_for) {
                machine.journal = address::moved(&machine.journal, machine.address);
                (machine.registers, machine.process.address_lost, machine.process.assurance) =
                    (true, None, None);
            }
        } else if !machine.journal.moved_from.is_empty() && self.reaches_api(index) {
            let id = self.machines[index].member;
            self.members
                .iter_mut()
                .filter(|member| Some(member.id) == id)
                .for_each(|member| member.address = own);
            self.machines[index].journal.moved_from.clear();
        }
    }

    fn settle(&mut self, index: usize) {
        let machine = &self.machines[index];
        let Some(records) = machine.records.clone() else { return };
        let (id, is_server, serial) =
            (machine.id.clone(), machine.is_server(), member(machine, &records).shown_serial());
        self.patch(machine.name, |node| {
            (node.labels.id, node.labels.serial) = (Some(id), Some(serial));
            node.labels.is_server |= is_server;
        });
        self.enter(index, Stage::Member { settled: true });
    }

    fn watch(&mut self, index: usize) {
        let (now, instant, reaches_api) = (self.now, self.instant(), self.reaches_api(index));
        let machine = &mut self.machines[index];
        let Some(records) = machine.records.clone().filter(|_| machine.journal.moved_from.is_empty()) else {
            return;
        };
        let is_assured = machine
            .process
            .assurance
            .is_some_and(|it| it.holds(&machine.id, records.edition, &records.orders));
        if matches!(member(machine, &records).begin(is_assured), Beginning::Rest(_)) {
            return;
        }
        let version = self.api.nodes().get(machine.name).and_then(|node| node.resource_version.clone());
        if machine.process.next_look > now && machine.process.seen == version {
            return;
        }
        (machine.process.next_look, machine.process.seen, machine.process.assurance) =
            (now + 10, version, None);
        if !reaches_api {
            machine.process.doubts.is_certain(Doubt::Unanswered, instant);
            return;
        }
        let found = self.read_node(self.machines[index].name);
        if let Stage::Leaving(departure) = self.machines[index].journal.stage {
            return self.depart(index, &records, found, departure);
        }
        let known = self.etcd_seen_by(index).unwrap_or_default();
        let has_left_etcd =
            self.machines[index].is_server() && !is_in_quorum(&known, self.machines[index].address);
        if has_left_etcd
            && confirm_it_has_left_etcd(&self.etcd_members(), self.machines[index].address).is_err()
        {
            return;
        }
        let machine = &mut self.machines[index];
        let mut doubts = std::mem::take(&mut machine.process.doubts);
        let standing =
            member(machine, &records).standing(found.as_ref(), has_left_etcd, &mut doubts, instant);
        machine.process.doubts = doubts;
        match (standing, found) {
            (Standing::Member, _) if machine.is_released => self.follow_labels(index, &records),
            (Standing::Member, Some(own)) => self.follow_node(index, &records, &own),
            (Standing::Unregistered, _) => machine.registers = true,
            (Standing::Removed { has_node }, _) => {
                if has_node {
                    self.delete_node(self.machines[index].name);
                }
                self.enter(index, Stage::Wiping);
            }
            _ => machine.process.next_look = now + 3,
        }
    }

    fn follow_node(&mut self, index: usize, records: &Records, own: &Node) {
        let (instant, task) = (self.instant(), member(&self.machines[index], records).task(own));
        let is_safe = |keeps_spec: bool| {
            let machine = &self.machines[index];
            let stops_etcd = !keeps_spec || self.renewal_stops_etcd;
            turns::has_budget(&self.api.state.roster, machine.name, machine.journal.sequence)
                && turns::may_stop(self.etcd_seen_by(index).as_deref(), machine.name, !keeps_spec, stops_etcd)
        };
        let is_unsafe = self.machines[index].is_server()
            && match task {
                Task::TakeTurn { keeps_spec, .. } => !is_safe(keeps_spec),
                Task::Work(_) => !is_safe(false),
                _ => false,
            };
        let machine = &mut self.machines[index];
        if !is_unsafe {
            machine.process.turn_doubts.clear();
        }
        match task {
            Task::Leave { deadline } => {
                self.check_leave(index);
                self.enter(index, Stage::Leaving(Departure::ordered(deadline)));
            }
            Task::Settle => self.enter(index, Stage::Member { settled: false }),
            Task::NoteNode => (machine.journal.node, machine.process.next_look) = (Some(own.uid.clone()), 0),
            Task::Skip(known) => {
                (machine.journal, machine.process.next_look) = (turns::skip(&machine.journal, known), 0)
            }
            Task::TakeTurn { renews, keeps_spec } if !is_unsafe => self.begin_turn(index, renews, keeps_spec),
            Task::Work(job) if !is_unsafe => self.begin_job(index, job),
            Task::TakeTurn { .. } | Task::Work(_)
                if machine.process.turn_doubts.is_certain(Doubt::UnsafeTurn, instant) =>
            {
                machine.journal = turns::skip(&machine.journal, 0);
                self.count("event: turn given back");
            }
            Task::Rest => machine.process.assurance = Some(Assurance::new(records.edition, &records.orders)),
            Task::Report => self.report(index, records, own),
            Task::TakeTurn { .. } | Task::Work(_) | Task::Watch | Task::Stay(_) => {}
        }
    }

    fn report(&mut self, index: usize, records: &Records, own: &Node) {
        if self.strikes(Fault::CrashAtWrite) {
            return self.crash(index);
        }
        if !self.is_current(&NodeVersion::as_seen(own)) {
            return;
        }
        let machine = &self.machines[index];
        let (member, id) = (member(machine, records), machine.id.clone());
        let (report, labels, serial) =
            (member.report(own), member.labels_for_keeper(own), member.shown_serial());
        let text = report.sign(&own.uid, &machine.journal.key, self.keys.of(machine.role));
        self.note_of(
            index,
            format!(
                "reports {}: serial {}, renews {}, agrees {}",
                report.sequence, report.serial, report.renews, report.agrees
            ),
        );
        self.machines[index].permits.requests.extend(report.leaves.map(|_| report.sequence));
        self.annotate(&own.name, Some(text), false, |node| {
            node.labels.progress = labels;
            (node.labels.id, node.labels.serial) = (Some(id), Some(serial));
            (node.labels.renews, node.labels.agrees) = (report.renews, report.agrees);
        });
    }

    fn depart(&mut self, index: usize, records: &Records, found: Option<Node>, departure: Departure) {
        let machine = &self.machines[index];
        let own = found.filter(|node| member(machine, records).owns(node));
        let stays = match own.as_ref().map(|own| (member(machine, records).task(own), own)) {
            Some((_, own)) if machine.is_released => self.depart_by_labels(own),
            Some((Task::Report, own)) => return self.report(index, records, own),
            Some((task, _)) => matches!(task, Task::Stay(_) | Task::Skip(_)),
            None if self.member_of(index).is_none() => {
                self.count("event: node left");
                return self.enter(index, Stage::Left(departure));
            }
            None => !departures::is_under_way(&self.api.state.roster, machine.name),
        };
        if stays {
            self.enter(index, Stage::Member { settled: true });
        }
    }
}
