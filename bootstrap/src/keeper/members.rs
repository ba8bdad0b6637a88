//! Removes a dead server's etcd member, and only for a replacement that waits.

use super::context::{BUSY_INTERVAL, INTERVAL, KeeperContext, view_in};
use super::events::{self, Reason};
use crate::distro;
use crate::kube::Api;
use crate::seed::{News, Seed, SeedClient};
use anyhow::{Context, Result};
use nodeseed_core::model::etcd::{EtcdMember, JoinNote};
use nodeseed_core::model::node::Node;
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
    fn verdict(&self, context: &KeeperContext, news: &News) -> Option<(String, JoinNote, EtcdMember)> {
        let (members, _) = self.last_look.as_ref().filter(|(_, taken)| taken.elapsed() < LOOK_HOLDS)?;
        let holder = view_in(news)?.slot.as_ref()?;
        let note = holder.open(&context.opened.keyring().ok()?.server, Purpose::Joining)?;
        let note: JoinNote = serde_json::from_slice(&note).ok()?;
        let member = self.absences.removable(
            members,
            &note,
            voter_grace(&context.opened.spec),
            Instant::now().into_std(),
        )?;
        Some((holder.node_id(), note, member.clone()))
    }
}

/// Returns how long to wait before looking again.
pub(super) async fn remove_for_replacement(
    seed: &SeedClient,
    context: &KeeperContext,
    api: &Api,
    mut news: watch::Receiver<News>,
    known: &mut Watch,
) -> Result<Duration> {
    let distro = distro::of(&context.opened.spec);
    if !context.opened.spec.has_embedded_etcd() {
        return Ok(super::context::LONGEST_WATCH);
    }
    // A look at a dead member takes seconds. While it has not answered this one either, the last one stands.
    let look = tokio::select! {
        biased;
        look = distro.etcd_members(&context.host, &context.node, None) => Some(look),
        () = async {
            sleep(ANSWER_TIME).await;
            let _ = news.wait_for(|news| known.verdict(context, news).is_some()).await;
        } => None,
    };
    if let Some(look) = look {
        let members = look.inspect_err(|_| *known = Watch::default())?;
        known.absences.note(&members, Instant::now().into_std());
        known.last_look = Some((members, Instant::now()));
    }
    let Some((replacement, note, member)) = known.verdict(context, &news.borrow()) else {
        return Ok(if known.absences.is_empty() { INTERVAL } else { BUSY_INTERVAL });
    };
    known.last_look = None;
    let message = format!("removed etcd member {:x} ({}) for {}", member.id, member.node, note.identity.name);
    distro
        .remove_member(&context.host, &context.node, api, &member)
        .await
        .with_context(|| format!("member {:x}", member.id))?;
    let node = Node { name: member.node, ..Node::default() };
    events::tell(api, &node, Reason::EtcdMemberRemoved, &message).await;
    // This wakes the replacement, which takes the slot again.
    seed.act(Request::FreeSlot { node: replacement }).await?;
    Ok(BUSY_INTERVAL)
}
