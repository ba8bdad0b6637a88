//! Who each Node is, and which reports count. A Node keeps the key that it was first seen with.

use super::clauses::Clause;
use super::released;
use super::round::{Reason, Round};
use crate::model::cluster_state::ClusterState;
use crate::model::etcd::EtcdMember;
use crate::model::node::{Node, Nodes};
use crate::model::reports::{Grant, Job, Report, VerifiedReport};
use crate::model::roster::{Entry, Leaving, Roster, Turn};

/// Kubernetes' own limit, which keeps the cluster state within a Secret's size. Beyond it only servers are added.
const MOST_NODES: usize = 5000;
const ID_DIGITS: usize = 32;
const MOST_FORMER_IDS: usize = 8;

pub(super) fn follow_nodes(state: &mut ClusterState, round: &mut Round) {
    let (nodes, members) = (round.seen.nodes, round.seen.etcd.map(|view| &view.members[..]));
    let is_first = state.roster.nodes.is_empty() || state.roster.is_inherited;
    let mut lost = Vec::new();
    state.roster.nodes.retain(|name, entry| {
        let is_member = members.is_none_or(|members| members.iter().any(|member| member.node == *name));
        // A server outlives its Node, which its kubelet registers again.
        let stays = entry.node(name, nodes).is_some()
            || (entry.is_server && (is_member || (entry.is_granted() && entry.failure.is_none())));
        lost.extend(entry.id.clone().filter(|_| !stays && !entry.is_server && !entry.agrees()));
        stays
    });
    if Clause::DeletedAgentsAreWoken.holds() {
        state.wake(&lost);
    }
    // On an external datastore nothing but its label tells of a server that was there before this keeper.
    let trusts_labels = is_first && !round.seen.spec.has_embedded_etcd();
    for node in nodes.values() {
        let ended = follow(&mut state.roster, node, members.unwrap_or_default(), trusts_labels);
        match ended {
            Some(Ok(())) => {
                round.tell(&node.name, Reason::TurnDone, format!("{} has had its turn", node.name))
            }
            Some(Err(cause)) => {
                round.tell(&node.name, Reason::TurnFailed, format!("{} failed: {cause}", node.name))
            }
            None => {}
        }
    }
}

/// For an operator, while no keeper has done it.
pub fn read_inherited(roster: &mut Roster, nodes: &Nodes) {
    if roster.is_inherited {
        roster.nodes.retain(|name, entry| entry.node(name, nodes).is_some());
        nodes.values().for_each(|node| drop(follow(roster, node, &[], true)));
    }
}

/// As far as the Nodes alone tell it, for someone who cannot read the cluster state.
pub fn roster_of(nodes: &Nodes) -> Roster {
    let mut roster = Roster { is_inherited: true, ..Roster::default() };
    read_inherited(&mut roster, nodes);
    for (name, entry) in &mut roster.nodes {
        let Some(order) = &nodes[name].order else { continue };
        let turn = |Grant { serial, job }| Turn {
            is_granted: true,
            changes: serial.is_some(),
            job,
            ..Turn::default()
        };
        (entry.turn, entry.failure) = (order.turn.map(turn), order.failure.clone());
    }
    Roster { is_inherited: false, ..roster }
}

/// Returns how its turn went, if one has ended.
fn follow(
    roster: &mut Roster,
    node: &Node,
    members: &[EtcdMember],
    trusts_labels: bool,
) -> Option<Result<(), String>> {
    let proven = node.report.as_ref().filter(|signed| signed.is_server);
    if !roster.nodes.contains_key(&node.name) {
        if roster.nodes.len() >= MOST_NODES && proven.is_none() {
            return None;
        }
        let id = node.labels.id.clone().filter(|id| id.len() <= ID_DIGITS);
        let entry = Entry { uid: node.uid.clone(), id, signs: node.labels.signs, ..Entry::default() };
        roster.nodes.insert(node.name.clone(), entry);
    }
    let (is_inherited, is_removing) = (roster.is_inherited, roster.is_removing(&node.name));
    let entry = roster.nodes.get_mut(&node.name)?;
    let is_member = members.iter().any(|member| member.node == node.name);
    if entry.uid != node.uid {
        if is_removing || (proven.is_none() && (entry.signs || !is_member)) {
            return None;
        }
        entry.uid.clone_from(&node.uid);
    }
    let has_signed = entry.signs && entry.report.is_some();
    entry.is_server |= (!has_signed && is_member) || (!entry.signs && trusts_labels && node.labels.is_server);
    entry.is_server |= node.labels.is_server && !Clause::ServersProveKey.holds();

    let was_granted = entry.is_granted();
    let failure = match node.report.as_ref().filter(|signed| is_own(entry, signed)) {
        Some(signed) => take_signed(entry, signed),
        None if entry.is_released() => released::follow(entry, node),
        None => None,
    };
    let ended = (was_granted && entry.turn.is_none()).then(|| failure.map_or(Ok(()), Err));
    if (is_inherited && entry.id.is_some() && !(entry.signs && entry.is_server))
        || !Clause::SignedRequests.holds()
    {
        released::inherit(entry, node);
    }
    // A node that is leaving takes no turn.
    if entry.signs && entry.agrees() {
        entry.turn = None;
    }
    answer_request(entry, node);
    ended
}

fn is_own(entry: &Entry, signed: &VerifiedReport) -> bool {
    let is_pinned = entry.id.as_ref() == Some(&signed.id);
    let is_old = entry.signs && is_pinned && signed.report.sequence < entry.sequence();
    let may_speak = match signed.is_server {
        true => !entry.former_ids.contains(&signed.id),
        false => (is_pinned && !entry.is_server) || !Clause::PinnedKeys.holds(),
    };
    may_speak && !(is_old && Clause::NoReplays.holds())
}

/// Returns the failure of a turn that this report ends.
fn take_signed(entry: &mut Entry, signed: &VerifiedReport) -> Option<String> {
    if signed.is_server && entry.id.as_ref() != Some(&signed.id) {
        // Another machine, so nothing that was decided for the last one holds.
        let mut former_ids = std::mem::take(&mut entry.former_ids);
        former_ids.extend(entry.id.take().filter(|_| entry.is_server));
        former_ids.drain(..former_ids.len().saturating_sub(MOST_FORMER_IDS));
        *entry = Entry {
            uid: entry.uid.clone(),
            id: Some(signed.id.clone()),
            former_ids,
            cordon: entry.cordon.take(),
            ..Entry::default()
        };
    }
    if !entry.signs {
        // It has been upgraded, and counts from the start.
        (entry.report, entry.refusal, entry.signs) = (None, None, true);
    }
    entry.is_server |= signed.is_server;
    let ended = entry.turn.clone().filter(|_| signed.report.sequence > entry.sequence());
    entry.report = Some(Report { failure: None, ..signed.report.clone() });
    let turn = ended?;
    entry.turn = None;
    if turn.is_granted {
        // A node paces its own renewals, so one that fails halts nothing.
        entry.failure = if turn.disturbs() { signed.report.failure.clone() } else { entry.failure.take() };
        // A turn that was given back leaves the order standing.
        entry.reboots &=
            !(turn.job == Some(Job::OrderedReboot) && (signed.report.has_worked || entry.failure.is_some()));
    }
    signed.report.failure.clone()
}

fn answer_request(entry: &mut Entry, node: &Node) {
    let sequence = entry.sequence();
    if entry.departure.is_some() || entry.refusal.as_ref().is_some_and(|refusal| refusal.sequence >= sequence)
    {
        return;
    }
    if let Some(terms) = entry.report.as_ref().and_then(|report| report.leaves) {
        (entry.departure, entry.refusal) = (Some(Leaving::new(terms)), None);
    } else if !entry.is_released() && (entry.agrees() || node.labels.progress.leaving.is_some()) {
        entry.refuse("only `nodeseed remove` or the node itself can order that, and no label".into());
    }
}

#[cfg(test)]
mod tests {
    use super::super::round::Action;
    use super::super::tests::Cluster;
    use crate::model::reports::Terms;
    use crate::spec::Span;

    const AT_ONCE: Terms = Terms { deadline: Span::Seconds(0), patience: None };

    #[test]
    fn no_label_orders_anything_or_makes_a_server() {
        let mut cluster = Cluster::new();
        for name in ["s1", "a1"] {
            let labels = &mut cluster.node(name).labels;
            (labels.is_server, labels.renews, labels.signs, labels.agrees) = (true, true, false, true);
            (labels.progress.leaving, labels.progress.turn) = (Some(AT_ONCE), Some("granted".into()));
            cluster.node(name).report = None;
        }
        cluster.rounds();
        assert_eq!((cluster.busy(), cluster.state.roster.is_server("a1")), (String::new(), false));
        assert!(cluster.done.iter().all(|action| matches!(action, Action::Update(..))));
        assert_eq!(
            (cluster.node("s1").labels.progress.leaving, cluster.node("a1").labels.progress.turn.take()),
            (None, None)
        );
    }

    #[test]
    fn a_request_counts_only_from_the_nodes_own_key_and_only_once() {
        for (story, name, id, is_server, sequence, counts) in [
            ("its own", "a1", "a1", false, 6, true),
            ("another agent's", "a1", "a2", false, 6, false),
            ("played again", "a1", "a1", false, 4, false),
            ("a server's own", "s1", "s1", true, 6, true),
            ("without the server key", "s1", "s1", false, 6, false),
        ] {
            let mut cluster = Cluster::new();
            cluster.report(name).sequence = 5;
            cluster.rounds();
            let signed = cluster.node(name).report.as_mut().unwrap();
            (signed.id, signed.is_server) = (id.into(), is_server);
            (signed.report.sequence, signed.report.leaves) = (sequence, Some(AT_ONCE));
            cluster.round();
            assert_eq!(cluster.entry(name).departure.is_some(), counts, "{story}");
        }
    }

    #[test]
    fn an_agent_whose_node_went_while_there_was_no_keeper_is_woken_and_a_server_stays_one() {
        let mut cluster = Cluster::new();
        cluster.nodes.retain(|name, _| !["a1", "s1"].contains(&name.as_str()));
        cluster.memory = Default::default();
        cluster.round();
        assert_eq!((&cluster.state.orders.woken[..], cluster.state.stale), (&["a1".to_owned()][..], true));
        assert!(cluster.state.roster.is_server("s1") && !cluster.state.roster.nodes.contains_key("a1"));
    }
}
