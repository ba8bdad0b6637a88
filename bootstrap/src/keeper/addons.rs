//! Keeps the add-ons that the latest spec names.

use super::context::KeeperContext;
use crate::addons::{self, Addon};
use crate::distro::LocalNode;
use crate::kube::Api;
use std::convert::Infallible;
use std::future::pending;
use tokio::sync::watch;

/// Runs for as long as this server is the keeper, and may be dropped at any point.
pub(crate) async fn keep(mut contexts: watch::Receiver<Option<KeeperContext>>, api: &Api) -> Infallible {
    loop {
        let Some(context) = contexts.wait_for(Option::is_some).await.ok().and_then(|context| context.clone())
        else {
            return pending().await;
        };
        let (node, addons) = wanted(&context);
        let show = |statuses| context.reporter.update(|status| status.addons = statuses);
        let edition = || contexts.borrow().as_ref().unwrap_or(&context).opened.edition;
        let mut changes = contexts.clone();
        // Most new contexts only bring fresh tickets.
        let changed = changes.wait_for(|new| {
            new.as_ref().is_none_or(|new| {
                new.opened.spec.artifacts != node.spec.artifacts
                    || new.node.pool.env != node.pool.env
                    || wanted(new).1 != addons
            })
        });
        tokio::select! {
            never = addons::reconcile(api, &context.host, &node, &addons, &edition, &show) => match never {},
            true = async { changed.await.is_ok() } => {}
        }
    }
}

/// The node keeps the spec that it was set up with; the add-ons follow the latest.
fn wanted(context: &KeeperContext) -> (LocalNode, Vec<Addon>) {
    let mut node = LocalNode::clone(&context.node);
    node.setup.spec = context.opened.spec.clone();
    let addons = addons::of(&node);
    (node, addons)
}
