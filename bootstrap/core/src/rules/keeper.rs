//! One round of the keeper: from the cluster state and what it sees, to the next state and what to do.

use super::clauses::Clause;
use super::round::{Memory, Plan, Round, Seen};
use super::{departures, enrolment, orders, removals, rollout, sweep};
use crate::model::cluster_state::ClusterState;
use crate::model::node::{Node, Nodes};
use crate::model::roster::Roster;
use std::net::IpAddr;

/// Returns the new term. The keeper must store it before it lists the Nodes.
pub fn begin_term(state: &mut ClusterState) -> u64 {
    state.roster.term += 1;
    state.roster.term
}

pub fn is_in_office(state: &ClusterState, term: u64) -> bool {
    state.roster.term == term || !Clause::Terms.holds()
}

/// The version that the stored state must still have when another is written over it.
pub fn precondition<T>(version_read: T) -> Option<T> {
    Clause::ConditionalState.holds().then_some(version_read)
}

/// The nodes whose pods are to be evicted before the round.
pub fn drained<'a>(roster: &'a Roster, nodes: &'a Nodes) -> impl Iterator<Item = &'a Node> {
    let begun = roster.nodes.iter().filter(|(name, entry)| {
        roster.drains(name) && (!entry.is_granted() || (entry.departure.is_some() && !entry.is_server))
    });
    begun.filter_map(|(name, entry)| entry.node(name, nodes)).filter(|it| it.is_live() && it.is_unschedulable)
}

pub fn decide(state: &mut ClusterState, seen: &Seen, memory: &mut Memory) -> Plan {
    let mut round = Round { seen, memory, plan: Plan::default() };
    removals::finish(state, &mut round);
    enrolment::follow_nodes(state, &mut round);
    free_budget(&mut state.roster);
    removals::make_room(&mut state.roster, &mut round);
    departures::advance(state, &mut round);
    rollout::advance(state, &mut round);
    free_budget(&mut state.roster);
    removals::carry_out(&state.roster, &mut round);
    sweep::remove_overdue(&state.roster, &mut round);
    orders::show(state, &mut round);
    state.roster.is_inherited = false;

    let Round { memory, plan, .. } = round;
    let asked = std::mem::take(&mut memory.asked);
    memory.timers.retain(|key, _| asked.contains(key));
    plan
}

pub(super) fn free_budget(roster: &mut Roster) {
    let is_needed = |name: &String| {
        roster.nodes.get(name).is_some_and(|entry| entry.turn.is_some() || entry.departure.is_some())
    };
    roster.budget = roster.budget.clone().filter(is_needed);
}

/// Where joiners are sent. NotReady for want of a pod network counts as live.
pub fn live_servers(roster: &Roster, nodes: &Nodes) -> Vec<IpAddr> {
    let live = roster.servers().filter_map(|(name, entry)| {
        let node = entry.node(name, nodes).filter(|node| node.is_live() && !roster.is_removing(name))?;
        if entry.signs { entry.report.as_ref()?.address } else { node.machine.address }
    });
    live.collect()
}
