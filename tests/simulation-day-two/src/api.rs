//! A model of the Kubernetes API: Nodes with versions and a past, the cluster's Secret, the Lease, and kubelets.

use crate::faults::Fault;
use crate::promises::RECENT;
use crate::world::{Seconds, World};
use nodeseed_core::model::cluster_state::ClusterState;
use nodeseed_core::model::node::{Labels, Machine, Node, Nodes};
use nodeseed_core::model::reports::{Order, Report};
use nodeseed_core::rules::round::NodeVersion;
use std::rc::Rc;

/// How long Kubernetes takes to miss a kubelet.
const GRACE: Seconds = 40;

pub struct Api {
    /// The Nodes after each write, with its time. The last is the present.
    pub history: Vec<(Seconds, Rc<Nodes>)>,
    pub state: ClusterState,
    pub state_version: u64,
    /// A keeper of the first release has written the Secret.
    pub has_clear: bool,
    /// The holder, and the version.
    pub lease: (Option<String>, u64),
    /// Every signed annotation that was ever written, by the Node's name, and whether it is an order.
    pub signed: Vec<(String, String, bool)>,
    pub answers_since: Seconds,
}

impl Api {
    pub fn new(state: ClusterState) -> Self {
        Self {
            history: vec![Default::default()],
            state,
            state_version: 0,
            has_clear: false,
            lease: (None, 0),
            signed: Vec::new(),
            answers_since: 0,
        }
    }

    pub fn nodes(&self) -> &Rc<Nodes> {
        &self.history[self.history.len() - 1].1
    }
}

impl World {
    pub fn reaches_api(&self, index: usize) -> bool {
        self.is_connected(index) && self.has_quorum()
    }

    pub fn change_nodes(&mut self, change: impl FnOnce(&mut Nodes)) {
        let mut nodes = Nodes::clone(self.api.nodes());
        change(&mut nodes);
        self.api.history.push((self.now, Rc::new(nodes)));
    }

    pub fn patch(&mut self, name: &str, change: impl FnOnce(&mut Node)) {
        let Some(mut node) = self.api.nodes().get(name).map(|node| Node::clone(node)) else { return };
        change(&mut node);
        if *self.api.nodes()[name] != node {
            node.resource_version = Some(self.new_number().to_string());
            self.change_nodes(|nodes| drop(nodes.insert(name.into(), node.into())));
        }
    }

    /// A patch has no precondition but the version, and a deletion has the uid too.
    pub fn is_current(&self, seen: &NodeVersion) -> bool {
        let node = self.api.nodes().get(&seen.name);
        node.is_some_and(|node| seen.version.is_none() || node.resource_version == seen.version)
    }

    pub fn delete_node(&mut self, name: &str) {
        self.change_nodes(|nodes| drop(nodes.remove(name)));
    }

    /// Writes an annotation, which readers then verify.
    pub fn annotate(
        &mut self,
        name: &str,
        text: Option<String>,
        is_order: bool,
        also: impl FnOnce(&mut Node),
    ) {
        let verifier = self.keys.agent.verifier();
        self.patch(name, |node| {
            match is_order {
                true => node.order = text.as_ref().and_then(|text| Order::verify(text, &node.uid, verifier)),
                false => {
                    node.report = text.as_ref().and_then(|text| Report::verify(text, &node.uid, verifier))
                }
            }
            also(node);
        });
        self.api.signed.extend(text.map(|text| (name.into(), text, is_order)));
    }

    /// A member's look at its own Node, which may be out of date.
    pub fn read_node(&mut self, name: &str) -> Option<Node> {
        let current = Node::clone(self.api.nodes().get(name)?);
        let age = if self.strikes(Fault::StaleRead) { self.rng.u64(..30) } else { return Some(current) };
        let earlier = self.api.history.iter().rfind(|(time, _)| time + age <= self.now);
        Some(
            earlier
                .and_then(|(_, nodes)| nodes.get(name).map(Rc::as_ref))
                .filter(|node| node.uid == current.uid)
                .cloned()
                .unwrap_or(current),
        )
    }

    /// One second of the kubelets and the controller manager.
    pub fn run_kubernetes(&mut self) {
        for index in 0..self.machines.len() {
            if self.is_up(index) {
                let machine = &mut self.machines[index];
                if self.now - std::mem::replace(&mut machine.last_up, self.now) > RECENT {
                    machine.up_since = self.now;
                }
            }
        }
        if !self.has_quorum() {
            self.api.answers_since = self.now;
            return;
        }
        for index in 0..self.machines.len() {
            let (is_up, today, machine) = (self.is_up(index), self.today(), &self.machines[index]);
            let (name, address, is_missed) = (
                machine.name,
                machine.address,
                machine.last_up.max(self.api.answers_since) + GRACE <= self.now,
            );
            match self.api.nodes().get(name) {
                None if is_up && machine.registers => self.register(index),
                Some(node) if is_up && (!node.is_ready || node.machine.address != Some(address)) => {
                    self.patch(name, |node| {
                        (node.is_ready, node.silent_since, node.machine.address) = (true, None, Some(address))
                    });
                }
                Some(node) if is_missed && node.is_live() => {
                    self.patch(name, |node| (node.is_ready, node.silent_since) = (false, Some(today)))
                }
                _ => {}
            }
            self.machines[index].registers &= !is_up;
        }
    }

    pub fn register(&mut self, index: usize) {
        let (number, machine) = (self.new_number().to_string(), &self.machines[index]);
        let node = Node {
            name: machine.name.into(),
            uid: number.clone(),
            resource_version: Some(number),
            is_ready: true,
            version: "v1.34.3".parse().ok(),
            machine: Machine {
                address: Some(machine.address),
                cards: [machine.name.into()].into(),
                board: None,
            },
            labels: Labels {
                id: Some(machine.id.clone()),
                pool: Some(machine.pool().into()),
                signs: !machine.is_released,
                ..Labels::default()
            },
            ..Node::default()
        };
        self.note_of(index, "registers");
        self.change_nodes(|nodes| drop(nodes.insert(node.name.clone(), node.into())));
    }
}
