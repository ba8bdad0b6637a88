//! Brings the cluster to one list of add-ons. Each goes its own way, so that one that fails holds up no other.

use super::addon::Addon;
use super::record::Record;
use super::report::{Pending, Report, Show};
use super::round::Round;
use super::{install, removal};
use crate::distro::Node;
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
pub async fn reconcile(
    api: &Api,
    host: &Host,
    node: &Node,
    addons: &[Addon],
    edition: &dyn Fn() -> Edition,
    show: Show<'_>,
) -> Infallible {
    let (report, progress) = (&Report::new(addons, show), watch::Sender::default());
    run(&Round { api, host, node, addons, report, edition: Cell::default(), progress }, edition).await
}

async fn run(round: &Round<'_>, edition: &dyn Fn() -> Edition) -> Infallible {
    let survey = async || {
        let records = Record::all(round.api).await?;
        round.edition.set(edition());
        // Or it would undo what the keeper before it did.
        let is_current = records.iter().all(|record| record.edition <= round.edition.get());
        ensure!(is_current, Pending("this server to learn of the latest spec".into()));
        Ok(records)
    };
    let mut dropped = round.persist(ALL, survey).await;
    round.report.forget(ALL);
    dropped.retain(|record| round.addons.iter().all(|addon| addon.name != record.name));
    dropped.sort_by_key(|record| std::cmp::Reverse(record.position));

    let mut tasks: Vec<Pin<Box<dyn Future<Output = ()>>>> = Vec::new();
    for (position, addon) in round.addons.iter().enumerate() {
        tasks.push(Box::pin(install::tend(round, position, addon)));
    }
    for (index, record) in dropped.iter().enumerate() {
        tasks.push(Box::pin(removal::remove(round, &record.name, &dropped[..index])));
    }
    poll_fn(|context| {
        tasks.retain_mut(|task| task.as_mut().poll(context).is_pending());
        if tasks.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    pending().await
}
