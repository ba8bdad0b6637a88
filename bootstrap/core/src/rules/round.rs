//! What one round of the keeper knows, remembers and decides.

use super::clauses::Clause;
use super::etcd::Absences;
use crate::model::etcd::{EtcdMember, EtcdView, JoinNote};
use crate::model::node::{Node, Nodes, ProgressLabels, Remaining};
use crate::model::reports::Order;
use crate::model::roster::Removal;
use crate::spec::Spec;
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// Somewhat more than a look at one dead member takes.
pub(super) const VIEW_HOLDS: Duration = Duration::from_secs(5);

pub struct Seen<'a> {
    pub spec: &'a Spec,
    /// They may be out of date, but are never older than the keeper's term.
    pub nodes: &'a Nodes,
    /// None while etcd does not answer. An external datastore has no members.
    pub etcd: Option<&'a EtcdView>,
    /// What is left on each node that is being drained.
    pub pods: &'a BTreeMap<String, Vec<Remaining>>,
    /// The server that waits to join.
    pub joiner: Option<&'a JoinNote>,
    /// On k3s a server's renewal restarts its etcd member too.
    pub renewal_stops_etcd: bool,
    pub now: Instant,
    pub today: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    /// A turn, by its sequence, as are the next two.
    Reserved(u64),
    Granted(u64),
    SilentInTurn(u64),
    Leaving,
    Draining,
    Drained,
    Held,
}

/// What a keeper remembers within its term. No two machines' clocks are compared.
#[derive(Default)]
pub struct Memory {
    pub(super) absences: Absences,
    /// A timer runs for as long as every round asks for it.
    pub(super) timers: BTreeMap<(String, Timer), Instant>,
    pub(super) asked: BTreeSet<(String, Timer)>,
    /// The view of etcd on which removals were last tried.
    pub(super) tried: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Cordoned,
    Uncordoned,
    PodWithoutController,
    Draining,
    TurnGranted,
    TurnDone,
    TurnFailed,
    RemovalRefused,
    Removed,
    EtcdMemberRemoved,
    SweepHeld,
    Relabelled,
    CertificateApproved,
    CertificateDenied,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub node: String,
    pub reason: Reason,
    pub message: String,
}

/// The version of a Node for which alone a write holds.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeVersion {
    pub name: String,
    pub uid: String,
    pub version: Option<String>,
}

impl NodeVersion {
    pub fn as_seen(node: &Node) -> Self {
        let version = node.resource_version.clone().filter(|_| Clause::ConditionalNodes.holds());
        Self { name: node.name.clone(), uid: node.uid.clone(), version }
    }
}

/// What the keeper writes on a Node.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeUpdate {
    pub order: Option<Order>,
    pub labels: ProgressLabels,
    pub is_unschedulable: bool,
    /// An agent has it, which would draw pods that are meant for servers.
    pub drops_server_label: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Update(NodeVersion, NodeUpdate),
    /// A Node without an etcd member.
    Delete(NodeVersion),
    RemoveServer(Removal),
}

/// To be carried out only once the state has been written.
#[derive(Debug, Default)]
pub struct Plan {
    /// Each with the Events to write if it takes effect.
    pub actions: Vec<(Action, Vec<Event>)>,
    pub events: Vec<Event>,
    /// A decision waits for a view of etcd that begins at this time or later.
    pub wants_view_from: Option<Instant>,
    /// A dead server has made room for the one that waits to join.
    pub wakes_joiner: bool,
    /// Silent nodes that stay, because so many fell silent together.
    pub held: usize,
    /// Something is under way that sends no event.
    pub is_busy: bool,
}

pub(super) struct Round<'a> {
    pub seen: &'a Seen<'a>,
    pub memory: &'a mut Memory,
    pub plan: Plan,
}

impl<'a> Round<'a> {
    pub(super) fn since(&mut self, name: &str, timer: Timer) -> Instant {
        self.memory.asked.insert((name.into(), timer));
        *self.memory.timers.entry((name.into(), timer)).or_insert(self.seen.now)
    }

    pub(super) fn time_in(&mut self, name: &str, timer: Timer) -> Duration {
        self.seen.now - self.since(name, timer)
    }

    pub(super) fn tell(&mut self, node: &str, reason: Reason, message: String) {
        self.plan.events.push(Event { node: node.into(), reason, message });
    }

    /// The members, if they were looked at since then, and only just now. Otherwise it asks for such a look.
    pub(super) fn etcd_since(&mut self, since: Instant) -> Option<&'a [EtcdMember]> {
        let now = self.seen.now;
        let view = self.seen.etcd.filter(|view| view.began >= since && now - view.ended < VIEW_HOLDS);
        if view.is_none() {
            let from = self.seen.etcd.map_or(since, |view| since.max(view.ended));
            self.plan.wants_view_from = self.plan.wants_view_from.max(Some(from));
        }
        view.map(|view| &view.members[..])
    }
}

impl Memory {
    /// Takes each view of etcd, or the failure to get one.
    pub fn note_etcd(&mut self, view: Option<&EtcdView>) {
        match view {
            Some(view) => self.absences.note(&view.members, view.ended),
            None => self.absences = Absences::default(),
        }
    }
}
