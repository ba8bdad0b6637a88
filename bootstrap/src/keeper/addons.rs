//! Keeps the add-ons that the latest spec names.

use super::context::Duty;
use crate::addons::{self, Addon};
use crate::distro::Node;
use crate::kube::Api;
use std::convert::Infallible;
use std::future::pending;
use tokio::sync::watch;

/// Runs for as long as this server is the keeper, and may be dropped at any point.
pub async fn keep(mut duties: watch::Receiver<Option<Duty>>, api: &Api) -> Infallible {
    loop {
        let Some(duty) = duties.wait_for(Option::is_some).await.ok().and_then(|duty| duty.clone()) else {
            return pending().await;
        };
        let (node, addons) = wanted(&duty);
        let show = |statuses| duty.board.update(|status| status.addons = statuses);
        let edition = || duties.borrow().as_ref().unwrap_or(&duty).brief.edition;
        let mut changes = duties.clone();
        // Most new duties only bring fresh tickets.
        let changed = changes.wait_for(|new| {
            new.as_ref().is_none_or(|new| {
                new.brief.spec.artifacts != node.spec.artifacts
                    || new.node.pool.env != node.pool.env
                    || wanted(new).1 != addons
            })
        });
        tokio::select! {
            never = addons::reconcile(api, &duty.host, &node, &addons, &edition, &show) => match never {},
            true = async { changed.await.is_ok() } => {}
        }
    }
}

/// The node keeps the spec that it was set up with; the add-ons follow the latest.
fn wanted(duty: &Duty) -> (Node, Vec<Addon>) {
    let mut node = Node::clone(&duty.node);
    node.setup.spec = duty.brief.spec.clone();
    let addons = addons::of(&node);
    (node, addons)
}
