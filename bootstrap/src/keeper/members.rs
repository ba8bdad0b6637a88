//! Removes a dead server's etcd member, and only for a replacement that waits.

use super::context::{BRISK, Duty, ROUND, view_in};
use crate::distro;
use crate::kube::Api;
use crate::log::say;
use crate::seed::{News, Seed, SeedClient};
use anyhow::{Context, Result};
use nodeseed_core::model::etcd::{EtcdMember, JoinNote};
use nodeseed_core::rules::etcd::{Absences, voter_grace};
use nodeseed_protocol::{Purpose, Request};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

/// A member that lives has answered by then, unless it is far or busy.
const ANSWER_TIME: Duration = Duration::from_millis(250);
/// Somewhat more than a look at one dead member takes.
const LOOK_HOLDS: Duration = Duration::from_secs(4);

/// What the keeper knows of etcd from its earlier looks.
#[derive(Default)]
pub(super) struct Watch {
    absences: Absences,
    last_look: Option<(Vec<EtcdMember>, Instant)>,
}

impl Watch {
    /// The replacement's id, its note, and the member that is to go for it.
    fn verdict(&self, duty: &Duty, news: &News) -> Option<(String, JoinNote, EtcdMember)> {
        let (members, _) = self.last_look.as_ref().filter(|(_, taken)| taken.elapsed() < LOOK_HOLDS)?;
        let holder = view_in(news)?.slot.as_ref()?;
        let note = holder.open(&duty.brief.keyring().ok()?.server, Purpose::Joining)?;
        let note: JoinNote = serde_json::from_slice(&note).ok()?;
        let member = self.absences.removable(
            members,
            &note,
            voter_grace(&duty.brief.spec),
            Instant::now().into_std(),
        )?;
        Some((holder.node_id(), note, member.clone()))
    }
}

/// Returns how long to wait before looking again.
pub(super) async fn clear_the_way(
    seed: &SeedClient,
    duty: &Duty,
    api: &Api,
    mut news: watch::Receiver<News>,
    known: &mut Watch,
) -> Result<Duration> {
    let distro = distro::of(&duty.brief.spec);
    if !duty.brief.spec.has_embedded_etcd() {
        return Ok(super::context::LONGEST_WATCH);
    }
    // A look at a dead member takes seconds. While it has not answered this one either, the last one stands.
    let look = tokio::select! {
        biased;
        look = distro.etcd_members(&duty.host, &duty.node, None) => Some(look),
        () = async {
            sleep(ANSWER_TIME).await;
            let _ = news.wait_for(|news| known.verdict(duty, news).is_some()).await;
        } => None,
    };
    if let Some(look) = look {
        let members = look.inspect_err(|_| *known = Watch::default())?;
        known.absences.note(&members, Instant::now().into_std());
        known.last_look = Some((members, Instant::now()));
    }
    let Some((replacement, note, member)) = known.verdict(duty, &news.borrow()) else {
        return Ok(if known.absences.is_empty() { ROUND } else { BRISK });
    };
    known.last_look = None;
    say(&format!(
        "keeper: removing etcd member {:x} ({}) for {}",
        member.id, member.node, note.identity.name
    ));
    distro
        .remove_member(&duty.host, &duty.node, api, &member)
        .await
        .with_context(|| format!("member {:x}", member.id))?;
    // This wakes the replacement, which takes the slot again.
    seed.act(Request::FreeSlot { node: replacement }).await?;
    Ok(BRISK)
}
