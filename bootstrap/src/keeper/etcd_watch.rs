//! The keeper's view of etcd's members. A look at a dead one takes seconds, so it is taken beside the rounds.

use super::context::{BUSY_INTERVAL, KeeperContext, idle_interval};
use crate::distro;
use anyhow::Result;
use nodeseed_core::model::etcd::EtcdView;
use nodeseed_core::rules::round::Memory;
use std::cell::RefCell;
use std::time::Instant;
use tokio::sync::watch;
use tokio::time::timeout;

#[derive(Default)]
pub(super) struct EtcdWatch {
    /// None while etcd does not answer.
    pub view: watch::Sender<Option<EtcdView>>,
    /// A look that began before this is of no use to the latest round.
    pub wanted_from: watch::Sender<Option<Instant>>,
}

impl EtcdWatch {
    /// Looks once, and waits until the next look is due.
    pub(super) async fn look(
        &self,
        context: &KeeperContext,
        memory: &RefCell<Memory>,
        nodes: usize,
    ) -> Result<()> {
        let (began, mut wanted) = (Instant::now(), self.wanted_from.subscribe());
        let mut is_outdated = async || drop(wanted.wait_for(|from| *from > Some(began)).await);
        let members = async {
            match context.node.spec.has_embedded_etcd() {
                true => distro::of(&context.node.spec).etcd_members(&context.host, &context.node, None).await,
                false => Ok(Vec::new()),
            }
        };
        let members = tokio::select! {
            members = members => members,
            () = is_outdated() => return Ok(()),
        };
        let view = members.as_ref().ok().map(|members| EtcdView {
            members: members.clone(),
            began,
            ended: Instant::now(),
        });
        memory.borrow_mut().note_etcd(view.as_ref());
        self.view.send_replace(view);
        let pause =
            if members?.iter().all(|member| member.reachable) { idle_interval(nodes) } else { BUSY_INTERVAL };
        let _ = timeout(pause, is_outdated()).await;
        Ok(())
    }
}
