//! Keeps backups coming: each server to its own disk and directories, and the keeper to the seed and to buckets.

use super::local::LocalMachine;
use crate::backup::snapshot::{Taken, Taker};
use crate::backup::store::Store;
use crate::distro::LocalNode;
use crate::host::Host;
use crate::keeper::cluster_state;
use crate::keeper::context::{KeeperContext, view_in};
use crate::log::say;
use crate::node::backup_key;
use crate::seed::News;
use anyhow::{Context, Result};
use jiff::Timestamp;
use nodeseed_core::model::backup::{About, BackupId, PlaceStatus, Server};
use nodeseed_core::model::orders::Orders;
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::backups::{due_in, latest};
use nodeseed_core::spec::Keep;
use nodeseed_protocol::RoleKey;
use std::collections::BTreeMap;
use std::future::pending;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::sleep;

/// A cluster that has just formed has other things to do first.
const FIRST_AFTER: Duration = Duration::from_secs(10);
const SHORTEST_RETRY: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(600);
/// Within what a status may weigh.
const MOST_SHOWN: usize = 40;

/// By store: the same as in the status.
type Known = BTreeMap<String, PlaceStatus>;

/// Never returns.
pub(crate) async fn keep_coming(machine: &LocalMachine, news: Option<watch::Receiver<News>>) {
    let (mut contexts, mut figures) = (machine.keeper_context.subscribe(), machine.figures.subscribe());
    let (mut known, mut retry) = (Known::new(), SHORTEST_RETRY);
    let _ = contexts.wait_for(Option::is_some).await;
    sleep(FIRST_AFTER).await;
    while let Some(context) = contexts.wait_for(Option::is_some).await.ok().and_then(|it| it.clone()) {
        let is_keeper = figures.borrow().is_some() || machine.seed.is_none();
        let mut withdrawn = contexts.clone();
        let next = tokio::select! {
            next = Box::pin(catch_up(machine, &context, is_keeper, &mut known)) => next,
            _ = withdrawn.wait_for(Option::is_none) => continue,
        };
        let next = next.unwrap_or_else(|error| {
            let status = PlaceStatus {
                place: PlaceStatus::ANY.into(),
                problem: Some(problem_of(&error)),
                ..PlaceStatus::default()
            };
            known = Known::from([(status.place.clone(), status)]);
            None
        });
        machine.reporter.update(|status| status.backups = known.values().cloned().collect());
        let has_failed = known.values().any(|place| place.problem.is_some());
        let pause = if has_failed { Some(next.map_or(retry, |next| next.min(retry))) } else { next };
        retry = if has_failed { (2 * retry).min(LONGEST_RETRY) } else { SHORTEST_RETRY };
        tokio::select! {
            () = sleep(pause.unwrap_or(Duration::MAX)) => {}
            _ = contexts.changed() => {}
            _ = figures.wait_for(|figures| figures.is_some() != is_keeper), if machine.seed.is_some() => {}
            () = await_new_store(news.clone()) => known.clear(),
        }
    }
}

/// Returns when the seed has been emptied or replaced.
async fn await_new_store(news: Option<watch::Receiver<News>>) {
    let Some(mut news) = news else { return pending().await };
    let id = |news: &News| view_in(news).map(|view| view.store_id.clone());
    let before = id(&news.borrow());
    let _ = news.wait_for(|news| id(news).is_some() && id(news) != before).await;
}

fn problem_of(error: &anyhow::Error) -> Problem {
    let problem = Problem::of(error);
    Problem {
        fix: problem.fix.or(Some("remove the cause; the server tries again by itself".into())),
        ..problem
    }
}

/// Gives a backup to each store that is due one. Returns the time until the next is.
async fn catch_up(
    machine: &LocalMachine,
    context: &KeeperContext,
    is_keeper: bool,
    known: &mut Known,
) -> Result<Option<Duration>> {
    let KeeperContext { host, node, opened, .. } = context;
    let (settings, mut places) = (opened.spec.backup_settings(), opened.spec.backup_places());
    places.retain(|place| opened.spec.takes_backups() && (is_keeper || !place.is_shared()));
    let stores = Store::all(&places, &opened.spec, host, machine.seed.as_ref())?;
    known.retain(|name, _| stores.iter().any(|store| store.name == *name));
    if stores.is_empty() {
        return Ok(None);
    }
    let key = backup_key::of(host, opened)?;
    let cluster = crate::distro::of(&node.spec).cluster_id(host, node)?;
    let wait = |status: &PlaceStatus| {
        let newest = latest(status.newest.as_slice(), &cluster, opened.edition.era, Timestamp::now());
        due_in(newest, settings.every(), opened.orders.backup_asked, Timestamp::now())
    };
    let mut taken = None;
    for store in &stores {
        let fresh = || PlaceStatus { place: store.name.clone(), ..PlaceStatus::default() };
        let status = known.entry(store.name.clone()).or_insert_with(fresh);
        let work = async {
            if status.newest.is_none() || status.problem.is_some() {
                look(store, &key, (&cluster, opened.edition.era), settings.keep, status).await?;
            }
            if wait(status) != Some(Duration::ZERO) {
                return Ok(());
            }
            let taken = match &mut taken {
                Some(taken) => taken,
                empty => empty.insert(
                    take(machine, host, node, opened, &key).await.map_err(|error| Problem::of(&error)),
                ),
            };
            hand_over(store, taken.as_ref().map_err(Problem::clone)?, &key, settings.keep, status).await
        };
        let problem = work.await.err().map(|error| problem_of(&error));
        if let Some(problem) = problem.as_ref().filter(|_| problem != status.problem) {
            say(&format!("backup to {}: {}", store.name, problem.cause));
        }
        status.problem = problem;
    }
    Ok(known.values().filter(|status| status.problem.is_none()).filter_map(wait).min())
}

/// Finds the store's latest backup, if that is good. It prunes too, or a lower `keep` could not help a full store.
async fn look(
    store: &Store,
    key: &RoleKey,
    (cluster, era): (&str, u64),
    keep: Keep,
    status: &mut PlaceStatus,
) -> Result<()> {
    let stored = store.list().await?;
    let found = latest(&stored, cluster, era, Timestamp::now());
    let is_good = match found {
        Some(id) => status.newest.as_ref() == Some(id) || store.read(id, key, None, &|_, _| {}).await.is_ok(),
        None => false,
    };
    status.newest = found.filter(|_| is_good).cloned();
    match found.filter(|_| is_good) {
        Some(good) => prune(store, good, keep, status).await,
        None => Ok(()),
    }
}

async fn hand_over(
    store: &Store,
    taken: &Taken,
    key: &RoleKey,
    keep: Keep,
    status: &mut PlaceStatus,
) -> Result<()> {
    let id = taken.manifest.id();
    store.keep(&id, &taken.file, key).await?;
    say(&format!("backup to {}: {id}", store.name));
    status.newest = Some(id.clone());
    prune(store, &id, keep, status).await
}

async fn prune(store: &Store, good: &BackupId, keep: Keep, status: &mut PlaceStatus) -> Result<()> {
    let mut left = store.prune(good, keep).await?;
    left.sort_by(|one, other| other.cmp(one));
    left.truncate(if store.place.is_shared() { 0 } else { MOST_SHOWN });
    status.held = left;
    Ok(())
}

/// With the servers that the ticket names.
pub(crate) fn about(opened: &OpenedRecords) -> About {
    About {
        spec: opened.spec_as_written.clone(),
        orders: Orders { trial: None, woken: Vec::new(), ..opened.orders.clone() },
        servers: opened.ticket.iter().flat_map(|ticket| &ticket.servers).copied().map(Server::at).collect(),
    }
}

async fn take(
    machine: &LocalMachine,
    host: &Host,
    node: &LocalNode,
    opened: &OpenedRecords,
    key: &RoleKey,
) -> Result<Taken> {
    let mut about = about(opened);
    // A backup is needed most when the API is not well.
    if opened.keys.is_some()
        && let Ok(state) = async { cluster_state::get(&machine.api()?, key).await }.await
    {
        let listed = std::mem::take(&mut about.servers);
        about.servers.extend(state.roster.servers().map(|(name, entry)| Server {
            id: entry.id.clone(),
            name: Some(name.clone()),
            address: entry.report.as_ref().and_then(|report| report.address),
        }));
        let others = Vec::from_iter(
            listed.into_iter().filter(|it| about.servers.iter().all(|named| !named.is_same(it))),
        );
        about.servers.extend(others);
    }
    let taker = Taker { host, setup: node, version: node.version, edition: opened.edition, key };
    taker.take(node.address(), about).await
}

/// Fails unless some place has taken it: there is no way back from an upgrade.
pub(super) async fn before_upgrade(
    machine: &LocalMachine,
    opened: &OpenedRecords,
    node: &LocalNode,
) -> Result<()> {
    if !node.is_server() || !opened.spec.takes_backups() {
        return Ok(());
    }
    let (host, _, _) = machine.ready()?;
    let _task = host.begin("taking a backup before the upgrade".into());
    let work = async {
        let key = backup_key::of(&host, opened)?;
        let (taken, mut stored) = (take(machine, &host, node, opened, &key).await?, Vec::new());
        for store in Store::all(&opened.spec.backup_places(), &opened.spec, &host, machine.seed.as_ref())? {
            let keep = opened.spec.backup_settings().keep;
            stored.push(hand_over(&store, &taken, &key, keep, &mut PlaceStatus::default()).await);
        }
        stored.into_iter().reduce(Result::or).unwrap_or(Ok(()))
    };
    work.await.context("no backup could be taken before the upgrade; `backup: off` does without")
}
