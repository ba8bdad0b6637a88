//! Brings the cluster to one list of add-ons. Each goes its own way, so that one that fails holds up no other.

use super::addon::Addon;
use super::reconciliation::Reconciliation;
use super::record::Record;
use super::statuses::{Pending, Show, Statuses};
use super::{install, removal};
use crate::distro::LocalNode;
use crate::host::Host;
use crate::kube::Api;
use anyhow::ensure;
use nodeseed_protocol::Edition;
use std::cell::Cell;
use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::task::Poll;
use tokio::sync::watch;

/// In the status, for what concerns every add-on.
const ALL: &str = "(all)";

/// Runs for as long as this server is the keeper, and may be dropped at any point. `edition` gives that of the
/// records which this server holds now.
pub(crate) async fn reconcile(
    api: &Api,
    host: &Host,
    node: &LocalNode,
    addons: &[Addon],
    edition: &dyn Fn() -> Edition,
    show: Show<'_>,
) -> Infallible {
    let (statuses, progress) = (&Statuses::new(addons, show), watch::Sender::default());
    run(&Reconciliation { api, host, node, addons, statuses, edition: Cell::default(), progress }, edition)
        .await
}

async fn run(shared: &Reconciliation<'_>, edition: &dyn Fn() -> Edition) -> Infallible {
    let survey = async || {
        let records = Record::all(shared.api).await?;
        shared.edition.set(edition());
        // Or it would undo what the keeper before it did.
        let is_current = records.iter().all(|record| record.edition <= shared.edition.get());
        ensure!(is_current, Pending("this server to learn of the latest spec".into()));
        Ok(records)
    };
    let mut dropped = shared.persist(ALL, survey).await;
    shared.statuses.forget(ALL);
    dropped.retain(|record| shared.addons.iter().all(|addon| addon.name != record.name));
    dropped.sort_by_key(|record| std::cmp::Reverse(record.position));

    let mut tasks: Vec<Pin<Box<dyn Future<Output = ()>>>> = Vec::new();
    for (position, addon) in shared.addons.iter().enumerate() {
        tasks.push(Box::pin(install::tend(shared, position, addon)));
    }
    for (index, record) in dropped.iter().enumerate() {
        tasks.push(Box::pin(removal::remove(shared, &record.name, &dropped[..index])));
    }
    poll_fn(|context| {
        tasks.retain_mut(|task| task.as_mut().poll(context).is_pending());
        if tasks.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    pending().await
}
