//! A server's keeper: the Lease, its term, and rounds of the real rules, whose writes may be cut short or come late.

use crate::faults::Fault;
use crate::world::{MINUTE, Records, Seconds, World};
use nodeseed_core::model::cluster_state::{ClusterState, Derived};
use nodeseed_core::model::etcd::EtcdView;
use nodeseed_core::model::journal::Stage;
use nodeseed_core::model::node::{Node, Remaining};
use nodeseed_core::model::roster::Removal;
use nodeseed_core::rules::lease::{Bid, Candidate, PATIENCE, RENEWAL, holder_name};
use nodeseed_core::rules::round::{Action, Event, Memory, NodeVersion, Seen};
use nodeseed_core::rules::{keeper, tickets};
use nodeseed_protocol::Edition;
use serde_json::json;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

#[derive(Default)]
pub struct Keeper {
    /// With the version of the Lease that it last saw.
    candidate: Option<(Candidate<'static>, u64)>,
    /// It holds the Lease, as far as it knows, until then.
    deadline: Seconds,
    next_renewal: Seconds,
    begins_at: Seconds,
    term: Option<Term>,
}

impl Keeper {
    /// It goes on for a few seconds afterwards before it next looks at the Lease.
    pub fn stand_still(&mut self, from: Seconds, until: Seconds) {
        if let Some(term) = self.term.as_mut().filter(|_| self.deadline > from) {
            (self.deadline, self.next_renewal, term.lags_until) =
                (until + 10, until + RENEWAL.as_secs(), until + 10);
        }
    }
}

struct Term {
    number: u64,
    /// How much of the Nodes' history it has heard of, and until when it hears no more.
    cache: usize,
    lags_until: Seconds,
    view: Option<EtcdView>,
    wants_view_from: Option<Instant>,
    next_view: Seconds,
    memory: Memory,
    /// The versions that its last round went by, and when it runs another anyway.
    last_round: (usize, u64),
    next_round: Seconds,
    writes: VecDeque<Write>,
    decided_at: Seconds,
}

#[expect(clippy::large_enum_variant, reason = "a round has only a few")]
enum Write {
    State(Box<ClusterState>, Option<u64>, Vec<Event>),
    Records(Box<ClusterState>),
    Act(Action),
}

impl World {
    /// One second of it.
    pub fn run_keeper(&mut self, index: usize) {
        let machine = &mut self.machines[index];
        let mut keeper = std::mem::take(&mut machine.process.keeper);
        if !matches!(machine.journal.stage, Stage::Member { settled: true } | Stage::Leaving(_)) {
            return;
        }
        // A request that was on its way arrives, however long the process was paused.
        let lives = keeper.term.as_mut().is_none_or(|term| self.write(index, term));
        if lives && self.machines[index].idle_until <= self.now {
            self.hold_lease(index, &mut keeper);
            if !self.work(index, &mut keeper) {
                return;
            }
        }
        if lives {
            self.machines[index].process.keeper = keeper;
        }
    }

    fn has_own_api(&self, index: usize) -> bool {
        self.member_of(index).is_some_and(|own| self.takes_part(own)) && self.has_quorum()
    }

    fn hold_lease(&mut self, index: usize, keeper: &mut Keeper) {
        let (name, is_released, now) =
            (self.machines[index].name, self.machines[index].is_released, self.instant());
        if keeper.deadline <= self.now {
            keeper.term = None;
        }
        if keeper.next_renewal > self.now || !self.has_own_api(index) {
            return;
        }
        keeper.next_renewal = self.now + RENEWAL.as_secs();
        let (holder, version) = self.api.lease.clone();
        if keeper.deadline > self.now {
            if !holder.is_some_and(|holder| holder.starts_with(name)) {
                *keeper = Keeper::default();
                return;
            }
        } else {
            let (candidate, seen) =
                keeper.candidate.get_or_insert_with(|| (Candidate::new(name, now), version));
            let bid =
                candidate.bid(holder.as_deref(), std::mem::replace(seen, version) != version, true, now);
            if bid == Bid::Wait || (bid == Bid::TakeOver && is_released) {
                return;
            }
            self.note_of(index, "takes the Lease");
            keeper.candidate = None;
            keeper.begins_at = self.now + if bid == Bid::TakeOver { RENEWAL.as_secs() } else { 0 };
        }
        self.api.lease = (Some(if is_released { name.into() } else { holder_name(name, true) }), version + 1);
        keeper.deadline = self.now + (RENEWAL + PATIENCE).as_secs();
    }

    /// False if the process has crashed.
    fn work(&mut self, index: usize, keeper: &mut Keeper) -> bool {
        if keeper.deadline <= self.now || keeper.begins_at > self.now {
            return true;
        }
        if self.machines[index].is_released {
            if self.has_own_api(index) && self.api.lease.0.as_deref() == Some(self.machines[index].name) {
                self.run_released_keeper();
            }
            return true;
        }
        if keeper.term.is_none() && self.has_own_api(index) {
            keeper.term = Some(self.begin_term(index));
        }
        let Some(term) = &mut keeper.term else { return true };
        let has_news = self.look(index, term);
        if !self.has_own_api(index) {
            return true;
        }
        if !keeper::is_in_office(&self.api.state, term.number) || self.api.has_clear {
            *keeper = Keeper::default();
            return true;
        }
        let versions = (term.cache, self.api.state_version);
        if std::mem::replace(&mut term.last_round, versions) != versions
            || has_news
            || term.next_round <= self.now
        {
            self.round(term);
        } else {
            self.refresh_tickets(term);
        }
        term.decided_at = self.now;
        self.write(index, term)
    }

    fn begin_term(&mut self, index: usize) -> Term {
        let state = &mut self.api.state;
        let has_clear = std::mem::take(&mut self.api.has_clear);
        (state.roster.is_inherited, state.stale) =
            (state.roster.is_inherited || has_clear, state.stale || has_clear);
        let number = keeper::begin_term(state);
        self.api.state_version += 1;
        self.note_of(index, format!("begins term {number}"));
        self.count("event: term begun");
        Term {
            number,
            cache: self.api.history.len() - 1,
            lags_until: 0,
            view: None,
            wants_view_from: None,
            next_view: 0,
            memory: Memory::default(),
            last_round: (0, 0),
            next_round: 0,
            writes: VecDeque::new(),
            decided_at: 0,
        }
    }

    /// Follows the Nodes, and etcd. True if it has a new view of that.
    fn look(&mut self, index: usize, term: &mut Term) -> bool {
        if self.strikes(Fault::StaleRead) {
            term.lags_until = self.now + self.rng.u64(..MINUTE);
        }
        if term.lags_until <= self.now && self.has_own_api(index) {
            term.cache = self.api.history.len() - 1;
        }
        if term.next_view > self.now && term.wants_view_from.take().is_none() {
            return false;
        }
        term.view = self.etcd_seen_by(index).map(|members| EtcdView {
            members,
            began: self.instant(),
            ended: self.instant(),
        });
        term.memory.note_etcd(term.view.as_ref());
        let is_whole =
            term.view.as_ref().is_some_and(|view| view.members.iter().all(|member| member.reachable));
        term.next_view = self.now + if is_whole { 10 } else { 3 };
        true
    }

    fn round(&mut self, term: &mut Term) {
        let (mut state, nodes) = (self.api.state.clone(), self.api.history[term.cache].1.clone());
        let left = |node: &Node| {
            let is_held =
                self.named(&node.name).is_some_and(|index| self.machines[index].pod_held_until > self.now);
            (
                node.name.clone(),
                Vec::from_iter(
                    is_held.then(|| Remaining { pod: "a/b".into(), hold: Some("is held".into()) }),
                ),
            )
        };
        let seen = Seen {
            spec: &self.spec,
            nodes: &nodes,
            etcd: term.view.as_ref(),
            pods: &keeper::drained(&state.roster, &nodes).map(left).collect(),
            joiner: self.joiner.as_ref().map(|(_, note)| note),
            renewal_stops_etcd: self.renewal_stops_etcd,
            now: self.instant(),
            today: self.today(),
        };
        let plan = keeper::decide(&mut state, &seen, &mut term.memory);
        term.wants_view_from = plan.wants_view_from;
        term.next_round = self.now + if plan.is_busy || !plan.actions.is_empty() { 2 } else { 10 };
        if state != self.api.state {
            term.writes.push_back(Write::State(
                state.into(),
                keeper::precondition(self.api.state_version),
                plan.events,
            ));
        } else if plan.actions.is_empty() || state.stale {
            self.refresh_tickets(term);
        }
        term.writes.extend(plan.actions.into_iter().map(|(action, _)| Write::Act(action)));
    }

    fn refresh_tickets(&mut self, term: &mut Term) {
        let (state, known) = (&self.api.state, self.records.as_ref().map(|[servers, _]| servers.edition));
        if !state.roster.is_inherited && (state.stale || known != Some(state.edition)) {
            let revision = known.unwrap_or_default().max(state.edition).revision + 1;
            let state = Box::new(ClusterState {
                stale: false,
                edition: Edition { era: 1, revision },
                ..state.clone()
            });
            term.writes.push_back(Write::State(
                state.clone(),
                keeper::precondition(self.api.state_version),
                Vec::new(),
            ));
            term.writes.push_back(Write::Records(state));
        }
    }

    pub fn publish(&mut self, state: &ClusterState, are_signed: bool) {
        let derive = |spec: &_| Derived { for_agents: json!(spec), requires: Vec::new() };
        let publication = tickets::publication(state, derive).expect("the simulation's spec is valid");
        let records = [publication.servers, publication.agents].map(|(spec, mut orders)| {
            orders.are_signed = are_signed;
            Rc::new(Records { edition: state.edition, spec, orders })
        });
        self.check_records(&records[0]);
        if self.records.as_ref().is_none_or(|[servers, _]| servers.edition < state.edition) {
            self.records = Some(records);
        }
    }

    /// Sends what it has decided. False if the process has crashed.
    fn write(&mut self, index: usize, term: &mut Term) -> bool {
        while let Some(write) = term.writes.pop_front() {
            if self.strikes(Fault::CrashAtWrite) {
                self.crash(index);
                return false;
            }
            if self.strikes(Fault::PausedKeeper) {
                self.machines[index].idle_until = self.now + self.rng.u64(1..5 * MINUTE);
                self.note_of(index, format!("FAULT paused until {}", self.machines[index].idle_until));
                term.writes.push_front(write);
                return true;
            }
            let is_prompt = term.decided_at == self.now;
            if !self.has_own_api(index)
                || !self.send(index, write, is_prompt)
                || self.strikes(Fault::LostReply)
            {
                term.writes.clear();
                term.next_round = self.now;
            }
        }
        true
    }

    /// False if nothing more of the round may follow.
    fn send(&mut self, index: usize, write: Write, is_prompt: bool) -> bool {
        match write {
            Write::State(_, Some(version), _) if version != self.api.state_version => return false,
            Write::State(state, _, events) => {
                for Event { reason, message, .. } in events {
                    self.note_of(index, format!("keeper: {message}"));
                    self.count(format!("event: {reason:?}"));
                }
                self.check_state(&state);
                (self.api.state, self.api.state_version) = (*state, self.api.state_version + 1);
            }
            Write::Records(state) => self.publish(&state, true),
            Write::Act(Action::Update(seen, update)) if self.is_current(&seen) => {
                self.note_of(
                    index,
                    format!("keeper: writes on {}: {:?} {:?}", seen.name, update.labels.turn, update.order),
                );
                let text = update.order.map(|order| order.sign(&seen.uid, &self.keys.server));
                self.annotate(&seen.name, text, true, |node| {
                    node.labels.is_server &= !update.drops_server_label;
                    node.labels.agrees &= update.labels.leaving.is_some();
                    (node.labels.progress, node.is_unschedulable) = (update.labels, update.is_unschedulable);
                });
            }
            Write::Act(Action::Delete(seen)) if self.is_current(&seen) && self.has_uid(&seen) => {
                self.note_of(index, format!("keeper: deletes the Node {}", seen.name));
                self.check_deletion(&seen.name);
                self.delete_node(&seen.name);
            }
            Write::Act(Action::RemoveServer(removal)) => self.remove_server(&removal, is_prompt),
            Write::Act(_) => {}
        }
        true
    }

    fn has_uid(&self, seen: &NodeVersion) -> bool {
        self.api.nodes().get(&seen.name).is_some_and(|node| node.uid == seen.uid)
    }

    fn remove_server(&mut self, removal: &Removal, is_prompt: bool) {
        if let Some(id) = removal.member.filter(|id| self.members.iter().any(|member| member.id == *id)) {
            if !self.is_spare(id, self.members.len() - 1) {
                // etcd itself refuses, but a keeper that was not late must not count on that.
                if is_prompt {
                    self.blame_for_quorum(id, "asks etcd to remove a member that it needs");
                }
                return;
            }
            self.note(format!("etcd: removes {}", removal.name));
            self.members.retain(|member| member.id != id);
        }
        if self.api.nodes().get(&removal.name).is_some_and(|node| Some(&node.uid) == removal.uid.as_ref()) {
            self.delete_node(&removal.name);
        }
    }
}
