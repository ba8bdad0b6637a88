//! The keeper's copy of the Nodes, which a watch keeps current.

use super::context::LONGEST_WATCH;
use super::term::Term;
use crate::kube::nodes;
use anyhow::Result;
use nodeseed_core::model::node::{Node, Nodes};
use std::rc::Rc;
use tokio::sync::watch;
use tokio::time::timeout;

/// None while it may be out of date.
pub(super) type NodeCache = watch::Sender<Option<Rc<Nodes>>>;

/// Returns only when it fails.
pub(super) async fn follow(term: &Term<'_>, cache: &NodeCache) -> Result<()> {
    let failed = list_and_watch(term, cache).await;
    cache.send_replace(None);
    failed
}

async fn list_and_watch(term: &Term<'_>, cache: &NodeCache) -> Result<()> {
    let (objects, verifier) = (nodes::of(term.api), term.key.verifier());
    let (all, mut version) = nodes::list(term.api, |node| nodes::verified(node, verifier)).await?;
    cache.send_replace(Some(Rc::new(all)));
    loop {
        let watching = objects.follow(&mut version, |node, is_deleted| {
            let node = nodes::verified(&node, verifier);
            cache.send_if_modified(|all| {
                all.as_mut().is_some_and(|all| note(Rc::make_mut(all), node, is_deleted))
            });
        });
        timeout(LONGEST_WATCH, watching).await.unwrap_or(Ok(()))?;
    }
}

/// Whether anything that matters has changed.
fn note(all: &mut Nodes, node: Node, is_deleted: bool) -> bool {
    let earlier = all.remove(&node.name).map(|earlier| Node {
        resource_version: node.resource_version.clone(),
        ..Rc::unwrap_or_clone(earlier)
    });
    let has_changed = is_deleted || earlier.as_ref() != Some(&node);
    all.extend((!is_deleted).then(|| (node.name.clone(), node.into())));
    has_changed
}
