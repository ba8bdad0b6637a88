//! One round of the keeper: it gathers, lets the rules decide, stores their decisions, and only then acts.

use super::batch;
use super::context::{BUSY_INTERVAL, KeeperContext, idle_interval};
use super::drains::Drains;
use super::etcd_watch::EtcdWatch;
use super::events;
use super::metrics::Figures;
use super::term::Term;
use crate::distro;
use crate::kube::nodes;
use crate::seed::{Seed, SeedClient};
use anyhow::Result;
use futures_util::StreamExt;
use jiff::Timestamp;
use nodeseed_core::model::etcd::JoinNote;
use nodeseed_core::model::node::Nodes;
use nodeseed_core::rules::keeper;
use nodeseed_core::rules::round::{Action, Event, Memory, NodeVersion, Seen};
use nodeseed_protocol::{Purpose, Request, Statement};
use std::cell::RefCell;
use std::time::{Duration, Instant};

pub(super) struct Rounds<'a> {
    pub term: &'a Term<'a>,
    pub seed: &'a SeedClient,
    pub etcd: &'a EtcdWatch,
    pub memory: &'a RefCell<Memory>,
    pub drains: Drains,
}

impl Rounds<'_> {
    /// `slot` holds the server that waits to join. Returns the version of the state that it went by, and how long
    /// to wait if nothing changes.
    pub(super) async fn run(
        &mut self,
        context: &KeeperContext,
        nodes: &Nodes,
        slot: Option<&Statement>,
    ) -> Result<(Option<String>, Duration)> {
        let (term, mut errors) = (self.term, Vec::new());
        let read = term.state().await?;
        // No copy of the state is held longer than it is needed: with thousands of nodes each is megabytes.
        let drained = Vec::from_iter(keeper::drained(&read.roster, nodes).cloned());
        drop(read);
        let pods = &self.drains.evict(term.api, &drained, &mut errors).await;
        let locked = term.lock().await?;
        let (etcd, version) = (self.etcd.view.borrow().clone(), locked.version());
        let mut draft = locked.into_draft();
        let note = slot.and_then(|holder| holder.open(&term.key, Purpose::Joining));
        let joiner = note.and_then(|note| serde_json::from_slice::<JoinNote>(&note).ok());
        let seen = Seen {
            spec: &context.opened.spec,
            nodes,
            etcd: etcd.as_ref(),
            pods,
            joiner: joiner.as_ref(),
            renewal_stops_etcd: distro::of(&context.node.spec).renewal_stops_etcd(),
            now: Instant::now(),
            today: Timestamp::now(),
        };
        let plan = keeper::decide(&mut draft.state, &seen, &mut self.memory.borrow_mut());
        let Some(state) = term.store(draft).await? else { return Ok((version, Duration::ZERO)) };
        context.figures.send_replace(Some(Figures::of(&state, &seen, plan.held)));
        drop(state);

        let tell = async |Event { node, reason, message }: &Event| {
            events::tell(term.api, node, nodes.get(node).map(|it| it.uid.as_str()), *reason, message).await;
        };
        // First, since an action may give this very server its turn.
        futures_util::stream::iter(&plan.events).for_each(tell).await;
        let act = async |(action, events): &(Action, Vec<Event>)| {
            if self.act(context, action).await? {
                futures_util::stream::iter(events).for_each(tell).await;
            }
            Ok(())
        };
        errors.extend(batch::for_each(&plan.actions, act).await.err());

        if let Some(from) = plan.wants_view_from {
            // A look is to show what was just done.
            let has_removed =
                plan.actions.iter().any(|(action, _)| matches!(action, Action::RemoveServer(_)));
            self.etcd.wanted_from.send_replace(Some(if has_removed { Instant::now() } else { from }));
        }
        if let Some(holder) = slot
            .filter(|_| plan.wakes_joiner && joiner.as_ref().is_some_and(|note| !note.obstacles.is_empty()))
        {
            // It takes the slot again. If this is lost, it finds out by itself.
            let _ = self.seed.act(Request::FreeSlot { node: holder.node_id() }).await;
        }
        let pause =
            if plan.is_busy || !plan.actions.is_empty() { BUSY_INTERVAL } else { idle_interval(nodes.len()) };
        errors.into_iter().next().map_or(Ok((version, pause)), Err)
    }

    /// False if its target has changed meanwhile.
    async fn act(&self, context: &KeeperContext, action: &Action) -> Result<bool> {
        let (api, distro) = (self.term.api, distro::of(&context.node.spec));
        match action {
            Action::Update(target, update) => nodes::update(api, target, update, &self.term.key).await,
            Action::Delete(target) => distro.remove_node(api, target).await,
            Action::RemoveServer(removal) => {
                let node = removal.uid.clone().map(|uid| NodeVersion {
                    name: removal.name.clone(),
                    uid,
                    version: None,
                });
                match (removal.member, node) {
                    (Some(id), node) => distro
                        .remove_member(&context.host, &context.node, api, id, node.as_ref())
                        .await
                        .map(|()| true),
                    (None, Some(node)) => distro.remove_node(api, &node).await,
                    (None, None) => Ok(false),
                }
            }
        }
    }
}
