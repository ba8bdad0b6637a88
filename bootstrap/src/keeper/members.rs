//! Removes a dead server's etcd member, and only for a replacement that waits.

use super::Duty;
use crate::distro::{self, EtcdMember};
use crate::kube::Api;
use crate::node::JoinNote;
use crate::node::board::say;
use crate::seed::{Seed, SeedClient};
use anyhow::{Context, Result};
use nodeseed_protocol::{Purpose, Request, View};
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::Instant;

/// Partitioned or rebooting looks like dead, so a voter gets this long to come back.
const VOTER_GRACE: Duration = Duration::from_secs(300);
/// A learner holds nothing that the voters lack, and blocks every other join.
const LEARNER_GRACE: Duration = Duration::from_secs(30);

/// Since when each member has been silent, at every look that this keeper took.
#[derive(Default)]
pub struct Absences(BTreeMap<u64, Instant>);

pub async fn clear_the_way(
    seed: &SeedClient,
    duty: &Duty,
    api: &Api,
    view: &View,
    absences: &mut Absences,
) -> Result<()> {
    let key = &duty.brief.keyring()?.server;
    let waiting = view.slot.as_ref().and_then(|holder| {
        let note: JoinNote = serde_json::from_slice(&holder.open(key, Purpose::Joining)?).ok()?;
        (!note.obstacles.is_empty()).then(|| (holder.node_id(), note))
    });
    let Some((replacement, note)) = waiting else {
        absences.0.clear();
        return Ok(());
    };
    let distro = distro::of(&duty.node.spec);
    let members = distro.etcd_members(&duty.host, &duty.node, None).await?;
    let Some(member) = absences.removable(&members, &note, Instant::now()) else { return Ok(()) };
    say(&format!(
        "keeper: removing etcd member {:x} ({}) for {}",
        member.id, member.node, note.identity.name
    ));
    distro
        .remove_member(&duty.host, &duty.node, api, member)
        .await
        .with_context(|| format!("member {:x}", member.id))?;
    // This wakes the replacement, which takes the slot again.
    seed.act(Request::FreeSlot { node: replacement }).await?;
    Ok(())
}

impl Absences {
    fn removable<'a>(
        &mut self,
        members: &'a [EtcdMember],
        note: &JoinNote,
        now: Instant,
    ) -> Option<&'a EtcdMember> {
        let silent = || members.iter().filter(|member| !member.reachable);
        self.0 = silent().map(|member| (member.id, self.0.get(&member.id).copied().unwrap_or(now))).collect();
        let voters = || members.iter().filter(|member| !member.learner);
        if voters().filter(|voter| voter.reachable).count() * 2 <= voters().count() {
            return None;
        }
        silent().filter(|member| note.obstacles.contains(&member.id)).find(|member| {
            let grace = if member.learner { LEARNER_GRACE } else { VOTER_GRACE };
            // A blank machine at its address proves that it is gone.
            member.address == Some(note.identity.address) || now - self.0[&member.id] >= grace
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::journal::Identity;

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
            last = absences
                .removable(members, note, start + Duration::from_secs(*seconds))
                .map(|member| member.id);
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
    fn an_abandoned_learner_goes_sooner() {
        let members = [member(1, true), EtcdMember { learner: true, ..member(2, false) }];
        assert_eq!(removed(&[(0, &members), (30, &members)], &note(4, &[2])), Some(2));
    }
}
