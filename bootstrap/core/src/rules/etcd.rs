//! Which etcd members may go. A dead server's is removed only for a replacement that waits.

use super::clauses::Clause;
use crate::model::etcd::{EtcdMember, JoinNote};
use crate::problem::Problem;
use crate::spec::{Role, Span, Spec};
use std::collections::BTreeMap;
use std::time::Instant;

/// Partitioned or rebooting looks like dead, so a voter gets this long to come back.
const VOTER_GRACE: Span = Span::Seconds(300);
/// A learner holds nothing that the voters lack, and blocks every other join.
const LEARNER_GRACE: Span = Span::Seconds(30);

/// Since when each member has been silent, at every look that this keeper took.
#[derive(Default)]
pub struct Absences(BTreeMap<u64, Instant>);

/// A member does not say which pool it is of, so the most patient one counts.
pub fn voter_grace(spec: &Spec) -> Span {
    let servers = spec.pools.iter().filter(|(name, _)| spec.role_of(name) == Some(Role::Server));
    servers.map(|(_, pool)| pool.replace_after.unwrap_or(VOTER_GRACE)).max().unwrap_or(VOTER_GRACE)
}

pub fn has_quorum<'a>(members: impl IntoIterator<Item = &'a EtcdMember>) -> bool {
    let voters: Vec<_> = members.into_iter().filter(|member| !member.learner).collect();
    voters.iter().filter(|voter| voter.reachable).count() * 2 > voters.len()
}

pub fn can_spare(members: &[EtcdMember], id: u64) -> bool {
    has_quorum(members) && has_quorum(members.iter().filter(|member| member.id != id))
}

/// A change needs every member to vote and answer. A renewal needs only a quorum, and one without this server if
/// its etcd stops.
pub fn may_disturb(members: &[EtcdMember], name: &str, changes: bool, stops_etcd: bool) -> bool {
    let voters = || members.iter().filter(|member| !member.learner);
    let running = voters().filter(|member| member.reachable && !(stops_etcd && member.node == name));
    members.iter().all(|member| !member.learner && member.reachable)
        || (!changes && 2 * running.count() > voters().count())
}

impl Absences {
    pub fn note(&mut self, members: &[EtcdMember], now: Instant) {
        let silent = members.iter().filter(|member| !member.reachable);
        self.0 = silent.map(|member| (member.id, self.0.get(&member.id).copied().unwrap_or(now))).collect();
    }

    pub fn removable<'a>(
        &self,
        members: &'a [EtcdMember],
        note: &JoinNote,
        voter_grace: Span,
        now: Instant,
    ) -> Option<&'a EtcdMember> {
        let named = members.iter().filter(|member| note.obstacles.contains(&member.id));
        named.filter(|member| can_spare(members, member.id)).find(|member| {
            let grace = if member.learner { LEARNER_GRACE.min(voter_grace) } else { voter_grace };
            // A blank machine at its address proves that it is gone.
            let is_gone = member.address == Some(note.identity.address);
            self.0
                .get(&member.id)
                .is_some_and(|since| is_gone || grace.has_passed(now - *since) || !Clause::Grace.holds())
        })
    }
}

/// The members that a server named `name` must see removed before it joins.
pub fn obstacles(members: &[EtcdMember], name: &str) -> Result<Vec<u64>, Problem> {
    if members.iter().any(|member| member.reachable && member.node == name) {
        return Err(Problem::new(
            format!("another running server is named {name}"),
            "give each machine its own host name, or set `name: \"server-{id}\"`",
        ));
    }
    Ok(members.iter().filter(|member| !member.reachable).map(|member| member.id).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::journal::Identity;
    use std::time::Duration;

    fn member(id: u8, reachable: bool) -> EtcdMember {
        EtcdMember {
            id: id.into(),
            node: format!("s{id}"),
            address: Some([10, 0, 0, id].into()),
            learner: false,
            reachable,
        }
    }

    fn note(address: u8, obstacles: &[u64]) -> JoinNote {
        JoinNote {
            identity: Identity { name: "s3".into(), address: [10, 0, 0, address].into() },
            obstacles: obstacles.into(),
        }
    }

    fn removed(looks: &[(u64, &[EtcdMember])], note: &JoinNote) -> Option<u64> {
        let (mut absences, start) = (Absences::default(), Instant::now());
        let mut last = None;
        for (seconds, members) in looks {
            let now = start + Duration::from_secs(*seconds);
            absences.note(members, now);
            last = absences.removable(members, note, VOTER_GRACE, now).map(|member| member.id);
        }
        last
    }

    #[test]
    fn a_reimaged_server_loses_its_old_member_at_once() {
        let members = [member(1, true), member(2, true), member(3, false)];
        assert_eq!(removed(&[(0, &members)], &note(3, &[3])), Some(3));
        assert_eq!(removed(&[(0, &members)], &note(3, &[9])), None);
    }

    #[test]
    fn a_server_elsewhere_gets_an_unbroken_grace() {
        let away = [member(1, true), member(2, true), member(3, false)];
        let back = [member(1, true), member(2, true), member(3, true)];
        assert_eq!(removed(&[(0, &away), (299, &away)], &note(4, &[3])), None);
        assert_eq!(removed(&[(0, &away), (300, &away)], &note(4, &[3])), Some(3));
        assert_eq!(removed(&[(0, &away), (100, &back), (200, &away), (400, &away)], &note(4, &[3])), None);
    }

    #[test]
    fn nothing_is_removed_without_a_majority() {
        assert_eq!(
            removed(&[(0, &[member(1, true), member(2, false), member(3, false)])], &note(3, &[2, 3])),
            None
        );
        assert_eq!(removed(&[(0, &[member(1, true), member(3, false)])], &note(3, &[3])), None);
    }

    #[test]
    fn a_live_server_may_leave_only_if_the_rest_keep_a_quorum() {
        let one_is_down = [member(1, true), member(2, true), member(3, false)];
        assert!(!can_spare(&one_is_down, 1) && can_spare(&one_is_down, 3));
        assert!(can_spare(&one_is_down[..2], 1) && !can_spare(&one_is_down[..1], 1));
    }

    #[test]
    fn an_abandoned_learner_goes_sooner() {
        let members = [member(1, true), EtcdMember { learner: true, ..member(2, false) }];
        assert_eq!(removed(&[(0, &members), (30, &members)], &note(4, &[2])), Some(2));
    }

    #[test]
    fn a_joiner_names_the_silent_members_and_never_takes_a_live_ones_name() {
        let members = [member(1, true), member(2, false), member(3, true)];
        for (name, expected) in [("s4", Some(vec![2])), ("s2", Some(vec![2])), ("s3", None)] {
            assert_eq!(obstacles(&members, name).ok(), expected, "{name}");
        }
    }
}
