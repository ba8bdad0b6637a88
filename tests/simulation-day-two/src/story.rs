//! One run: a cluster forms, and storms of faults and requests are each followed by a calm in which it must come right.

use crate::faults::Fault;
use crate::promises::Promise;
use crate::turn::BAD;
use crate::world::{MINUTE, Seconds, World};
use clap::ValueEnum;
use nodeseed_core::model::journal::Identity;
use nodeseed_core::rules::clauses::Clause;
use nodeseed_core::rules::rollout::{Verdict, judge};
use nodeseed_core::spec::Role;
use serde_json::json;
use std::collections::BTreeMap;

/// Outlasts the limit on a turn that never ends.
const MUST_CONVERGE_IN: Seconds = 150 * MINUTE;

#[derive(Debug, PartialEq)]
pub struct Report {
    pub violation: Option<(Promise, String)>,
    pub counts: BTreeMap<String, u64>,
    pub trace: Vec<String>,
}

pub fn run(number: u64, without: Option<Clause>) -> Report {
    Clause::remove(without);
    let pool = json!({"env": {"CONTENT": "0"}, "removeAfter": "2m", "drainDeadline": "1m", "batch": 2});
    let spec = json!({"name": "c", "distribution": "kubeadm", "version": "v1.34.3", "pools": {"server": pool, "agent": pool}, "later": 0});
    let mut world = World::new(number, spec);
    // While a node obeys labels, no keeper can protect it from those of a hostile agent.
    let (is_mixed, is_hostile) = [(true, false), (false, true), (false, false)][world.rng.usize(..3)];
    world.form(is_mixed);
    for _ in 0..2 {
        let backup = world.api.state.clone();
        world.storm(is_hostile);
        world.calm();
        if !is_mixed && !is_hostile && world.rng.u8(..3) == 0 {
            world.restore(backup);
        }
    }
    (0..world.machines.len()).for_each(|index| world.upgrade(index));
    world.calm();
    Clause::remove(None);
    Report { violation: world.violation, counts: world.counts, trace: world.trace }
}

impl World {
    fn form(&mut self, is_mixed: bool) {
        let (servers, agents) = ([1, 2, 3, 3, 3, 3, 3, 5][self.rng.usize(..8)], self.rng.usize(1..=5));
        for (number, role) in
            [[Role::Server].repeat(servers), [Role::Agent].repeat(agents)].concat().into_iter().enumerate()
        {
            // The changelog has one server upgraded first.
            let is_released = is_mixed && number != servers - 1 && self.rng.u8(..4) > 0;
            self.add_machine(role, is_released);
            self.note(format!(
                "{}: boots, with the first release: {is_released}",
                self.machines[number].name
            ));
        }
        let state = self.api.state.clone();
        self.publish(&state, !is_mixed);
        self.machines[0].records = self.records.as_ref().map(|[servers, _]| servers.clone());
        self.become_member(
            0,
            Identity { name: self.machines[0].name.into(), address: self.machines[0].address },
        );
        self.calm();
    }

    /// Lets time pass until `is_done`, which it returns, or a broken promise.
    fn pass(&mut self, longest: Seconds, mut is_done: impl FnMut(&mut Self) -> bool) -> bool {
        for _ in 0..longest {
            if self.violation.is_some() || (self.now.is_multiple_of(10) && is_done(self)) {
                return true;
            }
            self.now += 1;
            self.tempt_fate();
            self.run_kubernetes();
            self.use_secrets();
            for index in 0..self.machines.len() {
                let is_running = |world: &Self| {
                    world.machines[index].off_until.max(world.machines[index].idle_until) <= world.now
                };
                if is_running(self) {
                    self.run_member(index);
                }
                if is_running(self) && self.machines[index].is_server() {
                    self.run_keeper(index);
                }
            }
            let holder = self.joiner.as_ref().map(|(index, _)| *index);
            self.joiner = self.joiner.take().filter(|_| holder.is_some_and(|index| self.is_connected(index)));
        }
        false
    }

    /// Each storm has only some kinds of fault, so that no kind always drowns the others.
    fn storm(&mut self, is_hostile: bool) {
        for &fault in Fault::value_variants() {
            let strength = match fault {
                Fault::HostileAgent => u32::from(is_hostile) * self.rng.u32(1..4),
                Fault::Apply => self.rng.u32(1..3),
                _ => [0, 0, 1, 2, 4][self.rng.usize(..5)],
            };
            self.storm.extend((strength > 0).then(|| (fault, strength * fault.base_rate())));
        }
        self.note(format!("storm: {:?}", self.storm));
        let length = self.rng.u64(3 * MINUTE..12 * MINUTE);
        self.pass(length, |_| false);
        self.storm.clear();
    }

    /// The operator comes only once every certificate is renewed, and then only to a rollout that has halted.
    fn calm(&mut self) {
        self.note("calm");
        let is_renewed = |world: &mut Self| {
            world.keep_one_server_upgraded();
            world.machines.iter().all(|it| !it.renews || it.is_gone() || it.is_released)
        };
        if !self.pass(MUST_CONVERGE_IN, is_renewed) {
            self.violate(Promise::RenewalsNeedNoOperator, "a node is still waiting to renew".into());
        }
        let is_done = self.pass(MUST_CONVERGE_IN, |world| {
            world.keep_one_server_upgraded();
            let is_halted = matches!(judge(&world.api.state, world.api.nodes()), Verdict::Halted(_));
            let is_bad = world.wanted.values().any(|wanted| wanted == BAD);
            if is_bad && world.has_quorum() {
                let mended = ["server", "agent"].map(|pool| {
                    if world.wanted[pool] == BAD { json!("0") } else { world.wanted[pool].clone() }
                });
                world.apply(mended, false);
            } else if is_halted && !world.api.state.stale && world.has_quorum() {
                world.resume();
            }
            world.shortfall().is_none()
        });
        if let Some(shortfall) = self.shortfall().filter(|_| !is_done) {
            self.violate(Promise::Converges, shortfall);
        }
    }

    /// As the changelog asks. What an older keeper alone does with a cluster is not this release's to promise.
    fn keep_one_server_upgraded(&mut self) {
        let servers = Vec::from_iter(
            (0..self.machines.len())
                .filter(|&it| self.member_of(it).is_some() && !self.machines[it].is_gone()),
        );
        if let Some(&first) =
            servers.first().filter(|_| servers.iter().all(|&it| self.machines[it].is_released))
        {
            self.upgrade(first);
        }
    }

    /// The spec and its serials go back to an earlier time, and the operator applies a change before any node has heard.
    fn restore(&mut self, backup: nodeseed_core::model::cluster_state::ClusterState) {
        self.note("FAULT the cluster's Secret is restored");
        self.count("fault: Restore");
        let state = &mut self.api.state;
        (state.spec, state.orders.serials, state.orders.trial) =
            (backup.spec, backup.orders.serials, backup.orders.trial);
        (state.former_serials, self.has_been_restored) = (backup.former_serials, true);
        self.apply([json!("after"), json!("after")], false);
        self.calm();
    }
}
