//! How a node that is to leave is taken out, and when it must stay.

use super::clauses::Clause;
use super::etcd::can_spare;
use super::round::{Action, Event, NodeVersion, Reason, Round, Timer};
use super::{orders, released};
use crate::model::cluster_state::ClusterState;
use crate::model::node::Remaining;
use crate::model::reports::Terms;
use crate::model::roster::{Entry, Leaving, Removal, Roster};
use crate::problem::Problem;
use crate::spec::Span;
use std::time::Duration;

/// How long a live node has to learn that it leaves, whatever the drain's deadline.
const AGREEMENT: Duration = Duration::from_secs(60);

enum Decision {
    /// Says why, where that may take long.
    Wait(Option<String>),
    Refuse(String),
    Remove {
        member: Option<u64>,
    },
}

/// The operator's order.
pub fn order(entry: &mut Entry, terms: Terms) {
    (entry.departure, entry.refusal) = (Some(Leaving::new(terms)), None);
}

pub fn is_under_way(roster: &Roster, name: &str) -> bool {
    roster.is_removing(name) || roster.nodes.get(name).is_some_and(|entry| entry.departure.is_some())
}

pub(super) fn advance(state: &mut ClusterState, round: &mut Round) {
    let leaving = state.roster.nodes.iter().filter(|(_, entry)| entry.departure.is_some());
    for name in Vec::from_iter(leaving.map(|(name, _)| name.clone())) {
        round.plan.is_busy = true;
        if !state.roster.is_removing(&name) {
            let decision = decide(&mut state.roster, &name, round);
            carry_out(state, &name, decision, round);
        }
    }
}

fn carry_out(state: &mut ClusterState, name: &str, decision: Decision, round: &mut Round) {
    let Some(entry) = state.roster.nodes.get_mut(name) else { return };
    let is_unanswerable =
        entry.node(name, round.seen.nodes).is_some_and(|node| orders::is_withheld(node, round.seen));
    let Some(leaving) = &mut entry.departure else { return };
    // A server watches its Node, but an idle agent must be told to look at it.
    let has_asked = entry.report.as_ref().is_some_and(|report| report.agrees);
    let must_wake = !std::mem::replace(&mut leaving.is_woken, true) && !entry.is_server && !has_asked;
    let woken = Vec::from_iter(entry.id.clone().filter(|_| must_wake));
    match decision {
        Decision::Wait(hold) => leaving.hold = hold,
        // It would never hear of a refusal, and etcd has let it go already.
        Decision::Refuse(reason) if is_unanswerable => leaving.hold = Some(reason),
        Decision::Refuse(reason) => {
            round.tell(name, Reason::RemovalRefused, format!("{name} stays: {reason}"));
            entry.refuse(reason);
        }
        Decision::Remove { member } if entry.is_server => {
            let uid = Some(entry.uid.clone());
            state.roster.removals.push(Removal { name: name.into(), member, uid, replacement: None });
        }
        Decision::Remove { .. } => {
            let left = round.seen.pods.get(name).and_then(|pods| pods.first());
            let though = left.map(|pod| format!(" at its deadline, though {pod}")).unwrap_or_default();
            let event = Event {
                node: name.into(),
                reason: Reason::Removed,
                message: format!("removed {name}{though}"),
            };
            let target = entry.node(name, round.seen.nodes).map(NodeVersion::as_seen);
            round.plan.actions.extend(target.map(|target| (Action::Delete(target), vec![event])));
        }
    }
    state.wake(&woken);
}

fn decide(roster: &mut Roster, name: &str, round: &mut Round) -> Decision {
    if !roster.is_server(name) {
        return drain(roster, name, round).unwrap_or(Decision::Remove { member: None });
    }
    let nodes = round.seen.nodes;
    let stays = |(other, entry): (&String, &Entry)| {
        other != name && entry.is_live(other, nodes) && !roster.is_removing(other)
    };
    if !roster.servers().any(stays) {
        return Decision::Refuse("no other server would stay".into());
    }
    let asked = round.since(name, Timer::Leaving);
    let Some(members) = round.etcd_since(asked) else { return wait(roster, name, round) };
    let member = members.iter().find(|member| member.node == name);
    // Whoever may write a Node's status can make it look silent, but not its etcd member.
    let is_running = roster.nodes[name].is_live(name, nodes) || member.is_some_and(|member| member.reachable);
    if is_running && let Some(decision) = take_budget(roster, name) {
        return decision;
    }
    if !is_running && !roster.removals.is_empty() {
        return Decision::Wait(None);
    }
    if member.is_some_and(|member| !can_spare(members, member.id)) && Clause::KeeperChecksQuorum.holds() {
        return Decision::Refuse("etcd would be left without a quorum: another server is down".into());
    }
    if is_running {
        if let Some(decision) = drain(roster, name, round) {
            return decision;
        }
        // A drain takes minutes, in which another server may have died.
        let drained = round.since(name, Timer::Drained);
        if round.etcd_since(drained).is_none() || released::awaits_labels(roster, name, nodes) {
            return Decision::Wait(None);
        }
    }
    Decision::Remove { member: member.map(|member| member.id) }
}

/// A drain goes on, and its time runs, while the keeper looks at etcd again.
fn wait(roster: &Roster, name: &str, round: &mut Round) -> Decision {
    match roster.has_budget(name).then(|| drain(roster, name, round)) {
        Some(Some(decision)) => decision,
        Some(None) => {
            round.since(name, Timer::Drained);
            Decision::Wait(None)
        }
        None => Decision::Wait(None),
    }
}

/// None once it has the budget. A departure comes before a turn that has not been granted.
fn take_budget(roster: &mut Roster, name: &str) -> Option<Decision> {
    let is_rival = |(other, entry): &(&String, &Entry)| {
        entry.is_granted()
            || roster.is_removing(other)
            || (*other != name && entry.departure.is_some() && roster.has_budget(other))
    };
    let rival = roster.servers().find(is_rival).filter(|_| Clause::OneBudget.holds());
    match rival {
        Some((other, Entry { failure: Some(_), .. })) => {
            Some(Decision::Refuse(format!("the turn of {other} has not ended")))
        }
        Some((other, _)) => Some(Decision::Wait(Some(format!("it waits until {other} has changed or left")))),
        None if !roster.removals.is_empty() && Clause::OneBudget.holds() => Some(Decision::Wait(None)),
        None => {
            for entry in roster.nodes.values_mut().filter(|entry| entry.is_server) {
                entry.turn.take_if(|turn| !turn.is_granted);
            }
            roster.budget = Some(name.into());
            None
        }
    }
}

/// None once the node may go.
fn drain(roster: &Roster, name: &str, round: &mut Round) -> Option<Decision> {
    let entry = roster.nodes.get(name).filter(|entry| entry.is_live(name, round.seen.nodes))?;
    let elapsed = round.time_in(name, Timer::Draining);
    let Some(left) = round.seen.pods.get(name) else { return Some(Decision::Wait(None)) };
    match judge_drain(entry.departure.as_ref()?.terms, left, elapsed) {
        Drain::Fails(reason) => Some(Decision::Refuse(reason)),
        Drain::Continues => {
            Some(Decision::Wait(left.iter().find(|pod| pod.hold.is_some()).map(Remaining::to_string)))
        }
        Drain::Ends if entry.id.is_none() || entry.agrees() || elapsed >= AGREEMENT => None,
        Drain::Ends => Some(Decision::Wait(None)),
    }
}

/// The terms of a node that asks to leave. One that `returns` is powering off, and so cannot stay for a disruption
/// budget.
pub fn terms(deadline: Option<Span>, returns: bool, usual: Span) -> Terms {
    match deadline.or(returns.then_some(usual)) {
        Some(deadline) => Terms { deadline, patience: None },
        None => Terms { deadline: Span::Never, patience: Some(usual) },
    }
}

#[derive(Debug, PartialEq)]
enum Drain {
    Continues,
    /// The node may go.
    Ends,
    /// The node stays, for this reason.
    Fails(String),
}

/// Only a deadline lets a node go with a pod that may not be evicted.
fn judge_drain(terms: Terms, left: &[Remaining], elapsed: Duration) -> Drain {
    if left.is_empty() || terms.deadline.has_passed(elapsed) {
        return Drain::Ends;
    }
    if terms.deadline != Span::Never || !terms.patience.is_some_and(|patience| patience.has_passed(elapsed)) {
        return Drain::Continues;
    }
    left.iter().find(|pod| pod.hold.is_some()).map_or(Drain::Ends, |pod| Drain::Fails(pod.to_string()))
}

/// A refusal's reason, with its remedy.
pub fn explain(heading: &str, reason: &str) -> Problem {
    let fix = match reason.starts_with("the pod ") {
        true => {
            "make room for that pod elsewhere or change its budget, and run this again; `--deadline 1m` lets the node go regardless"
        }
        false => "add or repair a server first",
    };
    Problem::new(format!("{heading}: {reason}"), fix)
}

#[cfg(test)]
mod tests {
    use super::super::tests::Cluster;
    use super::*;

    #[test]
    fn only_a_deadline_breaks_a_budget() {
        let pod = |hold: Option<&str>| Remaining { pod: "shop/db-0".into(), hold: hold.map(String::from) };
        let (stopping, held) = (&[pod(None)][..], &[pod(None), pod(Some("is held"))][..]);
        for (deadline, patience, left, seconds, verdict) in [
            ("never", "5m", &[][..], 0, Drain::Ends),
            ("never", "5m", held, 299, Drain::Continues),
            ("never", "5m", held, 300, Drain::Fails("the pod shop/db-0 is held".into())),
            ("never", "5m", stopping, 299, Drain::Continues),
            ("never", "5m", stopping, 300, Drain::Ends),
            ("never", "", held, 99_999, Drain::Continues),
            ("90s", "", held, 89, Drain::Continues),
            ("90s", "", held, 90, Drain::Ends),
            ("10m", "5m", held, 300, Drain::Continues),
        ] {
            let terms = Terms { deadline: deadline.parse().unwrap(), patience: patience.parse().ok() };
            let found = judge_drain(terms, left, Duration::from_secs(seconds));
            assert_eq!(found, verdict, "{deadline} {patience} {left:?} {seconds}");
        }
    }

    #[test]
    fn only_a_given_deadline_or_a_power_off_may_break_a_budget() {
        let (usual, given) = (Span::Seconds(300), Span::Seconds(20));
        for (given, returns, (deadline, patience)) in [
            (None, false, (Span::Never, Some(usual))),
            (None, true, (usual, None)),
            (Some(given), false, (given, None)),
            (Some(Span::Never), false, (Span::Never, None)),
        ] {
            assert_eq!(terms(given, returns, usual), Terms { deadline, patience });
        }
    }

    /// Each word of `case` is a fact.
    fn fate(name: &str, case: &str) -> String {
        let (mut cluster, has) = (Cluster::new(), |fact: &str| case.split(' ').any(|word| word == fact));
        if has("peer-has-turn") {
            cluster.change("server");
            cluster.rounds();
        }
        for (fact, victim) in [("silent", name), ("peer-down", "s2"), ("alone", "s1"), ("alone", "s2")] {
            if has(fact) {
                cluster.kill(victim);
            }
        }
        if has("looks-silent") {
            cluster.node(name).silent_since = Some(jiff::Timestamp::MIN);
        }
        cluster.hold_pod(name);
        cluster.remove(name, "never", Some("30s"));
        cluster.report(name).agrees = has("agrees");
        cluster.rounds();
        if has("peer-dies") {
            cluster.kill("s2");
        }
        cluster.pods.retain(|_, _| has("held"));
        cluster.wait(if has("late") { 60 } else { 1 });
        match cluster.state.roster.nodes.get(name) {
            None => format!("gone, with {} members left", cluster.members.len()),
            Some(entry) => entry.refusal.as_ref().map_or("waits".into(), |refusal| refusal.reason.clone()),
        }
    }

    #[test]
    fn a_node_goes_once_it_is_drained_and_knows_and_etcd_can_spare_it() {
        let no_quorum = "etcd would be left without a quorum: another server is down";
        for (name, case, expected) in [
            ("a1", "agrees held", "waits"),
            ("a1", "agrees held late", "the pod shop/db-0 is held"),
            ("a1", "agrees", "gone, with 3 members left"),
            ("a1", "", "waits"),
            ("a1", "late", "gone, with 3 members left"),
            ("a1", "silent held", "gone, with 3 members left"),
            ("a1", "agrees peer-has-turn", "gone, with 3 members left"),
            ("s3", "agrees", "gone, with 2 members left"),
            ("s3", "silent", "gone, with 2 members left"),
            ("s3", "agrees peer-has-turn", "waits"),
            ("s3", "looks-silent peer-has-turn", "waits"),
            ("s3", "agrees peer-down", no_quorum),
            ("s3", "agrees peer-dies", no_quorum),
            ("s3", "silent peer-down", no_quorum),
            ("s3", "agrees alone", "no other server would stay"),
        ] {
            assert_eq!(fate(name, case), expected, "{name}: {case}");
        }
    }

    #[test]
    fn the_reason_to_stay_is_kept_for_the_operator_and_answers_no_later_request() {
        let mut cluster = Cluster::new();
        let told = |cluster: &Cluster| cluster.nodes["a1"].order.clone().unwrap().refusal;
        let reason = Some("the pod shop/db-0 is held".to_owned());
        cluster.hold_pod("a1");
        cluster.remove("a1", "never", Some("30s"));
        cluster.report("a1").agrees = true;
        cluster.rounds();
        cluster.wait(60);
        assert_eq!(told(&cluster), reason);

        let report = cluster.report("a1");
        (report.sequence, report.agrees) = (report.sequence + 1, false);
        cluster.rounds();
        assert_eq!(cluster.entry("a1").refusal.clone().map(|refusal| refusal.reason), reason);
        assert_eq!((told(&cluster), &cluster.nodes["a1"].labels.progress.refusal), (None, &None));

        cluster.report("a1").leaves = Some(terms(None, false, Span::Seconds(30)));
        cluster.rounds();
        assert_eq!((cluster.busy(), &cluster.entry("a1").refusal), ("a1 leaving".into(), &None));
    }

    #[test]
    fn a_removed_server_that_registers_again_is_not_refused_while_the_others_look_dead() {
        let mut cluster = Cluster::new();
        cluster.members.retain(|member| member.node != "s3");
        cluster.node("s3").order = None;
        cluster.remove("s3", "never", None);
        cluster.report("s3").agrees = true;
        let look = |cluster: &mut Cluster, silent_since| {
            ["s1", "s2"].into_iter().for_each(|name| cluster.node(name).silent_since = silent_since);
            cluster.rounds();
        };
        look(&mut cluster, Some(jiff::Timestamp::UNIX_EPOCH));
        assert_eq!((cluster.busy(), &cluster.entry("s3").refusal), ("s3 leaving".into(), &None));
        look(&mut cluster, None);
        assert!(!cluster.nodes.contains_key("s3"));
    }

    #[test]
    fn of_servers_that_all_leave_at_once_one_stays() {
        let mut cluster = Cluster::new();
        for name in ["s1", "s2", "s3"] {
            cluster.remove(name, "never", None);
            cluster.report(name).agrees = true;
        }
        (0..4).for_each(|_| cluster.rounds());
        assert_eq!(cluster.members.len(), 1);
        assert_eq!(cluster.entry("s3").refusal.as_ref().unwrap().reason, "no other server would stay");
    }
}
