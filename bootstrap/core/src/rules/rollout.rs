//! Whose turn it is to change, to reboot or to renew certificates: servers one at a time, then agents in batches.

use super::clauses::Clause;
use super::etcd::may_disturb;
use super::keeper::free_budget;
use super::round::{Reason, Round, Timer};
use super::{key_rotation, reboots, released};
use crate::model::cluster_state::ClusterState;
use crate::model::etcd::EtcdMember;
use crate::model::node::Nodes;
use crate::model::reports::Job;
use crate::model::roster::{Entry, Roster, Turn};
use crate::problem::Problem;
use crate::spec::{Release, Span, Version};
use std::collections::BTreeMap;
use std::time::Duration;

/// A node gives a change up after this long.
pub const CHANGE_LIMIT: Duration = Duration::from_secs(30 * 60);
/// Covers a change, the way back and a renewal.
const TURN_LIMIT: Span = Span::Seconds(3 * 30 * 60);
const SILENCE_LIMIT: Span = Span::Seconds(10 * 60);
/// An agent that has not ended its turn by then may not be looking.
const WAKE_AFTER: Span = Span::Seconds(120);

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Done,
    /// Until `apply` is run again.
    Halted(String),
    Waits(String),
}

/// Where the rollout of changes stands.
pub fn judge(state: &ClusterState, nodes: &Nodes) -> Verdict {
    let entries = || state.roster.nodes.iter();
    if let Some((name, failure)) = entries().find_map(|(name, entry)| Some((name, entry.failure.as_ref()?))) {
        return Verdict::Halted(format!("{name} failed: {failure}"));
    }
    let changing = entries().filter(|(_, entry)| entry.turn.as_ref().is_some_and(|turn| turn.changes));
    let changing = Vec::from_iter(changing.map(|(name, entry)| match entry.is_live(name, nodes) {
        true => name.clone(),
        false => format!("{name}, which has been silent since its turn began"),
    }));
    // A dead agent takes its turn when it returns.
    let is_due = |(name, entry): &(&String, &Entry)| {
        state.is_behind(entry) && entry.departure.is_none() && (entry.is_server || entry.is_live(name, nodes))
    };
    let next = entries().filter(is_due).min_by_key(|(_, entry)| !entry.is_server);
    Verdict::Waits(match (next, unfit_server(&state.roster, nodes)) {
        _ if !changing.is_empty() => changing.join(", "),
        (Some((_, entry)), Some(server)) if entry.is_server => {
            format!("the server {server} to be back, replaced or removed")
        }
        (Some((name, _)), _) => format!("the turn of {name}"),
        (None, _) if state.earlier.is_some() => "the keeper to pass the change on to agents".into(),
        (None, _) => return Verdict::Done,
    })
}

/// What `apply` does once its spec is out: failed nodes try again, and silent agents are passed over. Returns those nodes.
pub fn resume(roster: &mut Roster, nodes: &Nodes) -> Vec<String> {
    let resumed = roster.nodes.iter_mut().filter_map(|(name, entry)| {
        let has_failed = entry.failure.take().is_some();
        let is_stuck = !entry.is_server && (has_failed || !entry.is_live(name, nodes));
        entry.reboots &= !is_stuck;
        (entry.turn.take_if(|_| is_stuck).is_some() || has_failed).then(|| name.clone())
    });
    resumed.collect()
}

/// For the other commands that resume: a change that failed is tried again only by `apply`.
pub fn refuse_if_halted(state: &ClusterState) -> Result<(), Problem> {
    let mut behind = state.roster.nodes.iter().filter(|(_, entry)| state.is_behind(entry));
    let Some((name, failure)) = behind.find_map(|(name, entry)| Some((name, entry.failure.as_ref()?))) else {
        return Ok(());
    };
    Err(Problem::new(
        format!("a rollout has halted: {name} failed: {failure}"),
        "finish that with `nodeseed apply` first",
    ))
}

fn unfit_server<'a>(roster: &'a Roster, nodes: &Nodes) -> Option<&'a String> {
    let is_unfit = |(name, entry): &(&String, &Entry)| {
        !entry.is_live(name, nodes)
            || entry.departure.is_some()
            || (entry.id.is_some() && entry.report.is_none())
    };
    roster.servers().find(is_unfit).map(|(name, _)| name)
}

/// What holds changes back. Renewals go on regardless, and no agent holds a server back.
struct Holds {
    servers: bool,
    agents: bool,
    /// Whatever kept one node from coming back would keep the next, whichever its role.
    reboots: bool,
    is_server_rebooting: bool,
    is_agent_rebooting: bool,
}

impl Holds {
    fn of(state: &ClusterState, nodes: &Nodes) -> Self {
        let roster = &state.roster;
        let server_failed = roster.servers().any(|(_, entry)| entry.failure.is_some());
        // The change may be what killed it.
        let is_troubled = |(name, entry): (&String, &Entry)| {
            entry.failure.is_some()
                || (entry.turn.as_ref().is_some_and(Turn::disturbs) && !entry.is_live(name, nodes))
        };
        let is_rebooting = |is_server| {
            roster
                .nodes
                .values()
                .any(|it| it.is_server == is_server && it.turn.as_ref().is_some_and(Turn::reboots))
        };
        Self {
            servers: server_failed || unfit_server(roster, nodes).is_some(),
            agents: state.earlier.is_some() || roster.nodes.iter().any(is_troubled),
            reboots: roster.nodes.iter().any(is_troubled),
            is_server_rebooting: is_rebooting(true),
            is_agent_rebooting: is_rebooting(false),
        }
    }

    /// The turns that the node could have now, the most pressing first.
    fn wanted(&self, state: &ClusterState, name: &str, nodes: &Nodes) -> Vec<Turn> {
        let entry = &state.roster.nodes[name];
        let is_free = entry.is_live(name, nodes) && entry.departure.is_none() && !entry.agrees();
        let Some(report) = entry.report.as_ref().filter(|_| is_free) else { return Vec::new() };
        let is_held = if entry.is_server { self.servers } else { self.agents };
        let turn = |changes, job| Turn { changes, job, ..Turn::default() };
        let change = (state.is_behind(entry) && !is_held).then(|| turn(true, None));
        // The first release changes in any turn that it gets, and tries a failed one again at once.
        let may_renew =
            (entry.signs || entry.failure.is_none()) && (!is_held || Clause::RenewalsGoOn.holds());
        let renewal =
            (report.renews && may_renew).then(|| turn(!entry.signs && state.is_behind(entry), None));
        let is_other_rebooting =
            if entry.is_server { self.is_agent_rebooting } else { self.is_server_rebooting };
        let may_reboot = !(is_held || self.reboots || is_other_rebooting) || !Clause::RebootsHalt.holds();
        let reboots = [(entry.reboots, Job::OrderedReboot), (report.reboots, Job::RequiredReboot)];
        let reboots = reboots.into_iter().filter(|(is_due, _)| *is_due && may_reboot).map(|(_, job)| job);
        let jobs = key_rotation::job(state, entry).filter(|_| !is_held).into_iter().chain(reboots);
        change.into_iter().chain(renewal).chain(jobs.map(|job| turn(false, Some(job)))).collect()
    }
}

pub(super) fn advance(state: &mut ClusterState, round: &mut Round) {
    if !state
        .roster
        .servers()
        .any(|(_, entry)| state.is_behind(entry) || entry.turn.as_ref().is_some_and(|turn| turn.changes))
    {
        state.stale |= state.earlier.take().is_some();
    }
    for name in with_turn(&state.roster, true) {
        limit(state, &name, round);
    }
    free_budget(&mut state.roster);
    reboots::withdraw_after_failure(&mut state.roster);
    key_rotation::advance(state);
    let nodes = round.seen.nodes;
    if let Some((name, turn)) = next_server(state, &Holds::of(state, nodes), round) {
        state.roster.budget = Some(name.clone());
        reserve(state, name, turn, nodes);
    }
    for (name, turn) in next_agents(state, &Holds::of(state, nodes), round) {
        reserve(state, name, turn, nodes);
    }
    let holds = Holds::of(state, nodes);
    for name in with_turn(&state.roster, false) {
        round.plan.is_busy = true;
        grant(state, &name, &holds, round);
    }
}

fn reserve(state: &mut ClusterState, name: String, turn: Turn, nodes: &Nodes) {
    let drains = (turn.changes && needs_drain(state, &name, nodes)) || (turn.reboots() && nodes.len() > 1);
    state.roster.nodes.entry(name).or_default().turn = Some(Turn { drains, ..turn });
}

fn with_turn(roster: &Roster, is_granted: bool) -> Vec<String> {
    let fitting = roster
        .nodes
        .iter()
        .filter(|(_, entry)| entry.turn.as_ref().is_some_and(|turn| turn.is_granted == is_granted));
    fitting.map(|(name, _)| name.clone()).collect()
}

/// A turn that does not end halts the rollout. A server keeps the budget even then: it may still be at work.
fn limit(state: &mut ClusterState, name: &str, round: &mut Round) {
    let is_wanted = state.is_behind(&state.roster.nodes[name]);
    let Some(entry) = state.roster.nodes.get_mut(name) else { return };
    let (sequence, is_live) = (entry.sequence(), entry.is_live(name, round.seen.nodes));
    let elapsed = round.time_in(name, Timer::Granted(sequence));
    let cause = if !is_live && SILENCE_LIMIT.has_passed(round.time_in(name, Timer::SilentInTurn(sequence))) {
        Some(format!("it has been silent for {SILENCE_LIMIT} in its turn"))
    } else {
        TURN_LIMIT.has_passed(elapsed).then(|| format!("its turn has not ended within {TURN_LIMIT}"))
    };
    let has_order =
        entry.node(name, round.seen.nodes).is_some_and(|node| node.order.iter().any(|it| it.turn.is_some()));
    let Some(turn) = &mut entry.turn else { return };
    // An idle agent expects no such order, and would rest again if it looked before that is on its Node.
    let is_unaware = WAKE_AFTER.has_passed(elapsed) || (turn.job == Some(Job::OrderedReboot) && has_order);
    let must_wake = !entry.is_server && is_unaware && !std::mem::replace(&mut turn.is_woken, true);
    match cause {
        Some(_) if !entry.is_server && !turn.disturbs() => entry.turn = None,
        // The first release never gives back a turn that it does not want.
        Some(_) if !entry.signs && is_live && !is_wanted => entry.turn = None,
        Some(cause) if entry.failure.is_none() => {
            round.tell(name, Reason::TurnFailed, format!("{name} failed: {cause}"));
            entry.failure = Some(cause);
        }
        _ => {}
    }
    let woken = Vec::from_iter(entry.id.clone().filter(|_| must_wake));
    state.wake(&woken);
}

/// Whether anything but this server's own turn is being done to a server.
fn is_budget_taken(roster: &Roster, name: &str) -> bool {
    let is_busy = |(other, entry): (&String, &Entry)| {
        entry.departure.is_some() || (other != name && entry.is_granted())
    };
    let is_taken = roster.budget.as_ref().is_some_and(|holder| holder != name);
    (is_taken || !roster.removals.is_empty() || roster.servers().any(is_busy)) && Clause::OneBudget.holds()
}

fn etcd_allows(members: &[EtcdMember], name: &str, entry: &Entry, changes: bool, round: &Round) -> bool {
    // The first release takes any new spec along with a renewal, even one that arrives after the grant.
    let changes = changes || !entry.signs;
    let stops_etcd = changes || round.seen.renewal_stops_etcd;
    if !members.is_empty() && members.iter().all(|member| member.node != name) {
        return false;
    }
    // A replacement that has yet to join has left etcd with fewer members than it needs.
    (may_disturb(members, name, changes, stops_etcd) && !(changes && round.seen.joiner.is_some()))
        || !Clause::KeeperChecksQuorum.holds()
}

fn next_server(state: &ClusterState, holds: &Holds, round: &Round) -> Option<(String, Turn)> {
    let (roster, members) = (&state.roster, &round.seen.etcd?.members);
    let mut free =
        roster.servers().filter(|(name, entry)| entry.turn.is_none() && !is_budget_taken(roster, name));
    free.find_map(|(name, entry)| {
        let mut wanted = holds.wanted(state, name, round.seen.nodes).into_iter();
        Some((name.clone(), wanted.find(|turn| etcd_allows(members, name, entry, turn.disturbs(), round))?))
    })
}

fn next_agents(state: &ClusterState, holds: &Holds, round: &Round) -> Vec<(String, Turn)> {
    let mut pools: BTreeMap<&str, Vec<(&String, &Entry)>> = BTreeMap::new();
    for (name, entry) in state.roster.nodes.iter().filter(|(_, entry)| !entry.is_server) {
        entry.pool().into_iter().for_each(|pool| pools.entry(pool).or_default().push((name, entry)));
    }
    let (nodes, mut chosen) = (round.seen.nodes, Vec::new());
    for (pool, agents) in pools {
        let is_at_work = |(name, entry): &(&String, &Entry)| {
            entry.turn.is_some() && entry.failure.is_none() && entry.is_live(name, nodes)
        };
        if agents.iter().any(is_at_work) {
            continue;
        }
        let batch = round.seen.spec.pools.get(pool).and_then(|pool| pool.batch);
        let free = agents.iter().filter(|(_, entry)| entry.turn.is_none());
        let due = free.filter_map(|(name, _)| {
            Some(((*name).clone(), holds.wanted(state, name, nodes).into_iter().next()?))
        });
        chosen.extend(due.take(batch.map_or((agents.len() / 10).max(1), |batch| batch as usize)));
    }
    chosen
}

/// Kubernetes supports a kubelet's change of minor version only with no pods on it.
fn needs_drain(state: &ClusterState, name: &str, nodes: &Nodes) -> bool {
    let spec = state.spec_of(state.roster.nodes[name].pool().unwrap_or_default());
    let runs: Option<Version> = nodes.get(name).and_then(|node| node.version);
    let wanted = serde::Deserialize::deserialize(&spec["version"]);
    nodes.len() > 1
        && matches!((wanted, runs), (Ok(Release::Exact(wanted)), Some(runs)) if wanted.minor > runs.minor)
}

/// Unlike a departure, a change can wait: no disruption budget is ever broken for it.
fn grant(state: &mut ClusterState, name: &str, holds: &Holds, round: &mut Round) {
    let (roster, nodes) = (&state.roster, round.seen.nodes);
    let entry = &roster.nodes[name];
    let Some(turn) = entry.turn.clone() else { return };
    let is_wanted =
        holds.wanted(state, name, nodes).iter().any(|it| it.job == turn.job && (it.changes || !turn.changes));
    let has_outgrown = turn.changes && !turn.drains && needs_drain(state, name, nodes);
    let (elapsed, mut failure) = (round.time_in(name, Timer::Reserved(entry.sequence())), None);
    let left = if turn.drains { round.seen.pods.get(name).map(Vec::as_slice) } else { Some(&[][..]) };
    let is_granted = match left {
        _ if !is_wanted || has_outgrown || (entry.is_server && is_budget_taken(roster, name)) => false,
        None => return,
        Some([pod, ..]) => {
            let deadline = round.seen.spec.pool(entry.pool().unwrap_or_default()).drain_deadline();
            if !deadline.has_passed(elapsed) {
                return;
            }
            failure = Some(format!("after {deadline} of draining, {pod}"));
            false
        }
        Some([]) if released::awaits_labels(roster, name, nodes) => return,
        Some([]) if entry.is_server => {
            // A drain takes minutes, in which another server may have died.
            let drained = round.since(name, Timer::Drained);
            let Some(members) = round.etcd_since(drained) else { return };
            etcd_allows(members, name, entry, turn.disturbs(), round)
        }
        Some([]) => true,
    };
    if is_granted {
        round.tell(name, Reason::TurnGranted, format!("it is the turn of {name}"));
        state.roster.budget = entry.is_server.then(|| name.into()).or(state.roster.budget.take());
    }
    let entry = state.roster.nodes.entry(name.into()).or_default();
    entry.turn = is_granted.then_some(Turn { is_granted, ..turn });
    if let Some(cause) = failure {
        round.tell(name, Reason::TurnFailed, format!("{name} failed: {cause}"));
        entry.failure = Some(cause);
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::Cluster;
    use super::*;

    fn changed() -> Cluster {
        let mut cluster = Cluster::new();
        cluster.change("server");
        cluster.change("agent");
        cluster
    }

    fn verdict(cluster: &Cluster) -> String {
        format!("{:?}", judge(&cluster.state, &cluster.nodes))
    }

    #[test]
    fn servers_go_one_at_a_time_and_agents_follow_in_batches_with_dead_ones_passed_over() {
        let mut cluster = changed();
        cluster.kill("a3");
        cluster.rounds();
        for turn in [&["s1"][..], &["s2"], &["s3"], &["a1", "a2"], &["a4", "a5"]] {
            assert_eq!(cluster.busy().replace(" granted", ""), turn.join(", "));
            assert_eq!(verdict(&cluster), format!("Waits({:?})", turn.join(", ")));
            turn.iter().for_each(|name| cluster.end_turn(name, None));
        }
        assert_eq!(
            (cluster.busy(), verdict(&cluster), &cluster.state.roster.budget),
            (String::new(), "Done".into(), &None)
        );
    }

    #[test]
    fn no_server_changes_beside_a_dead_one_or_a_learner() {
        let faults: [fn(&mut Cluster); 3] = [
            |cluster| cluster.kill("s3"),
            |cluster| cluster.members[2].reachable = false,
            |cluster| cluster.members[2].learner = true,
        ];
        for fault in faults {
            let mut cluster = changed();
            fault(&mut cluster);
            cluster.rounds();
            assert_eq!(cluster.busy(), "");
        }
    }

    #[test]
    fn a_failure_halts_changes_until_it_is_resumed_but_no_renewal() {
        let mut cluster = changed();
        cluster.rounds();
        cluster.end_turn("s1", Some("no"));
        assert_eq!((cluster.busy(), verdict(&cluster)), (String::new(), r#"Halted("s1 failed: no")"#.into()));
        for name in ["s2", "a1"] {
            cluster.report(name).renews = true;
            cluster.rounds();
            assert_eq!(cluster.node(name).order.as_ref().unwrap().turn.unwrap().serial, None);
            cluster.end_turn(name, Some("the renewal failed"));
        }
        assert_eq!(resume(&mut cluster.state.roster, &cluster.nodes), ["s1"]);
        cluster.rounds();
        assert_eq!(cluster.busy(), "s1 granted");
    }

    #[test]
    fn an_agent_that_dies_in_its_turn_holds_back_only_other_agents_changes_and_not_for_ever_in_silence() {
        let mut cluster = Cluster::new();
        cluster.change("agent");
        cluster.rounds();
        cluster.kill("a1");
        cluster.end_turn("a2", None);
        assert!(cluster.busy() == "a1 granted" && verdict(&cluster).contains("silent since its turn began"));
        (cluster.report("a5").renews, cluster.report("s1").renews) = (true, true);
        cluster.rounds();
        assert_eq!(cluster.busy(), "a1 granted, a5 granted, s1 granted");
        cluster.wait(600);
        assert_eq!(verdict(&cluster), r#"Halted("a1 failed: it has been silent for 10m in its turn")"#);
    }

    #[test]
    fn a_server_renews_beside_a_dead_one_only_if_its_etcd_runs_on() {
        for (renewal_stops_etcd, expected) in [(false, "s1 granted"), (true, "")] {
            let mut cluster = Cluster { renewal_stops_etcd, ..changed() };
            cluster.kill("s3");
            cluster.report("s1").renews = true;
            cluster.rounds();
            assert_eq!(cluster.busy(), expected);
        }
    }

    #[test]
    fn a_server_of_the_first_release_does_not_renew_beside_a_dead_one() {
        for (peer_dies, expected) in [(false, "s1 granted"), (true, "")] {
            let mut cluster = Cluster::released(&["s1"]);
            if peer_dies {
                cluster.kill("s3");
            }
            cluster.node("s1").labels.renews = true;
            cluster.rounds();
            assert_eq!(cluster.busy(), expected);
        }
    }

    #[test]
    fn a_new_minor_version_drains_and_the_turn_is_granted_only_if_the_others_are_still_well() {
        for (peer_dies, is_freed, busy, words) in [
            (false, true, "s1 granted", "Waits"),
            (true, true, "", "Waits"),
            (false, false, "", "after 1m of draining, the pod shop/db-0 is held"),
        ] {
            let mut cluster = changed();
            cluster.state.spec["version"] = "v1.34.0".into();
            cluster.hold_pod("s1");
            cluster.rounds();
            assert_eq!((cluster.busy(), cluster.node("s1").is_unschedulable), ("s1 reserved".into(), true));
            cluster.members[1].reachable = !peer_dies;
            cluster.pods.retain(|_, _| !is_freed);
            cluster.wait(60);
            assert!(
                cluster.busy() == busy && verdict(&cluster).contains(words),
                "{}: {}",
                cluster.busy(),
                verdict(&cluster)
            );
            assert_eq!(cluster.node("s1").is_unschedulable, !busy.is_empty());
        }
    }
}
