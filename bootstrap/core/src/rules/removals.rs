//! Takes servers out of etcd. A removal is stored before it begins, and any keeper finishes it.

use super::etcd::{can_spare, voter_grace};
use super::round::{Action, Reason, Round, VIEW_HOLDS};
use crate::model::cluster_state::ClusterState;
use crate::model::roster::{Removal, Roster};

/// A dead server's member goes only for a replacement that waits. That disturbs no running server.
pub(super) fn make_room(roster: &mut Roster, round: &mut Round) {
    let (seen, grace) = (round.seen, voter_grace(round.seen.spec));
    let Some((view, note)) = seen.etcd.filter(|view| seen.now - view.ended < VIEW_HOLDS).zip(seen.joiner)
    else {
        return;
    };
    let Some(member) = round.memory.absences.removable(&view.members, note, grace, view.ended) else {
        return;
    };
    let is_dead = |id: u64| view.members.iter().any(|member| member.id == id && !member.reachable);
    if roster.removals.iter().any(|removal| removal.member.is_some_and(is_dead)) {
        return;
    }
    let entry = roster.nodes.get(&member.node).filter(|entry| entry.is_server);
    roster.removals.push(Removal {
        name: member.node.clone(),
        member: Some(member.id),
        uid: entry.map(|entry| entry.uid.clone()),
        replacement: Some(note.identity.name.clone()),
    });
}

pub(super) fn carry_out(roster: &Roster, round: &mut Round) {
    if roster.removals.is_empty() {
        return;
    }
    round.plan.is_busy = true;
    let Some(view) = round.seen.etcd else { return };
    let Some(members) = round.etcd_since(round.memory.tried.unwrap_or(view.began)) else { return };
    round.memory.tried = Some(round.seen.now);
    round.plan.wants_view_from = Some(round.seen.now);
    // One at a time, since each changes what the others can spare.
    let is_safe = |id: u64| members.iter().all(|member| member.id != id) || can_spare(members, id);
    let next = roster.removals.iter().find(|removal| removal.member.is_none_or(is_safe));
    round.plan.actions.extend(next.map(|removal| (Action::RemoveServer(removal.clone()), Vec::new())));
}

pub(super) fn finish(state: &mut ClusterState, round: &mut Round) {
    let (nodes, Some(view)) = (round.seen.nodes, round.seen.etcd) else { return };
    let is_done = |removal: &mut Removal| {
        view.members.iter().all(|member| Some(member.id) != removal.member)
            && nodes.get(&removal.name).is_none_or(|node| Some(&node.uid) != removal.uid.as_ref())
    };
    let roster = &mut state.roster;
    for Removal { name, member, uid, replacement } in roster.removals.extract_if(.., is_done) {
        roster.nodes.retain(|_, entry| Some(&entry.uid) != uid.as_ref());
        round.plan.wakes_joiner |= replacement.is_some();
        match member.zip(replacement) {
            Some((id, new)) => round.tell(
                &name,
                Reason::EtcdMemberRemoved,
                format!("removed etcd member {id:x} ({name}) for {new}"),
            ),
            None => round.tell(&name, Reason::Removed, format!("removed {name}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::Cluster;
    use crate::model::etcd::JoinNote;
    use crate::model::journal::Identity;

    #[test]
    fn a_server_that_died_in_its_turn_is_replaced_and_the_budget_passes_on() {
        let mut cluster = Cluster::new();
        cluster.change("server");
        cluster.rounds();
        cluster.kill("s1");
        cluster.round();
        cluster.wait(400);
        assert_eq!((cluster.busy(), cluster.members.len()), ("s1 granted".into(), 3));
        let identity = Identity { name: "s4".into(), address: [10, 0, 0, 4].into() };
        cluster.joiner = Some(JoinNote { identity, obstacles: vec![1] });
        cluster.rounds();
        assert_eq!(
            (cluster.busy(), cluster.members.len(), cluster.nodes.contains_key("s1")),
            (String::new(), 2, false)
        );
        cluster.joiner = None;
        cluster.rounds();
        assert_eq!(cluster.busy(), "s2 granted");
    }
}
