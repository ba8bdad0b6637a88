//! The actions of a server whose cluster is restored.

use super::machine::Machine;
use super::state::{Driver, Source, outline};
use crate::seed::Seed;
use anyhow::{Context, Result, bail};
use nodeseed_core::model::backup::Server;
use nodeseed_core::model::guard;
use nodeseed_core::model::journal::{Journal, Stage};
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::model::restore::Answer;
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::clauses::RestoreClause;
use nodeseed_core::rules::lifecycle::{Service, is_superseded};
use nodeseed_core::rules::restore::{Verdict, roll_call};
use nodeseed_protocol::Record;
use std::future::pending;

/// Returns when the seed has news that supersedes this server, which must not wait for the end of a long action.
pub(super) fn await_superseding<S: Seed, M: Machine>(
    driver: &Driver<'_, S, M>,
) -> impl Future<Output = ()> + use<S, M> {
    let watched = match (&driver.source, &driver.held) {
        (Source::Seed { key, news, .. }, Some(held)) => {
            Some((key.clone(), news.clone(), outline(held), driver.journal.clone()))
        }
        _ => None,
    };
    async move {
        let Some((key, mut news, held, journal)) = watched else { return pending().await };
        while news.changed().await.is_ok() {
            let later = news.borrow().as_ref().and_then(|view| {
                let view = view.as_ref().ok().filter(|view| view.era > held.edition.era)?;
                OpenedRecords::open(&view.records, &key).ok()?
            });
            if later.is_some_and(|later| is_superseded(&journal, key.role(), &held, &outline(&later))) {
                return;
            }
        }
        pending().await
    }
}

pub(super) fn supersede(
    driver: &mut Driver<'_, impl Seed, impl Machine>,
    records: Vec<Record>,
) -> Result<()> {
    driver.session.service = Service::Unknown;
    let is_survivor = guard::holds_cluster(&driver.journal.stage) && RestoreClause::SurvivorsKeepData.holds();
    driver.enter(Stage::Superseded { records, is_survivor })
}

pub(super) async fn set_aside(driver: &mut Driver<'_, impl Seed, impl Machine>) -> Result<()> {
    let Stage::Superseded { records, is_survivor } = driver.journal.stage.clone() else {
        bail!("it is not superseded")
    };
    let later = match &driver.source {
        Source::Seed { key, .. } => {
            OpenedRecords::open(&records, key)?.context("the journal's records hold no spec")?
        }
        Source::Document { opened, .. } => opened.clone(),
    };
    // Once the restore is over, the copy that a wipe sets aside is enough.
    if is_survivor && later.ticket.is_none() {
        driver.machine.back_up_stopped(driver.opened()?, &driver.journal).await?;
    }
    driver.save(Journal { stage: Stage::Wiping, records, ..driver.journal.clone() })?;
    driver.held = Some(later);
    Ok(())
}

pub(super) async fn answer(driver: &mut Driver<'_, impl Seed, impl Machine>) -> Result<()> {
    let (opened, identity) = (driver.opened()?, driver.identity.clone().context("the node has no name yet")?);
    let (holds, peers) = driver.machine.holdings(opened).await?.unzip();
    let server = Server {
        id: Some(driver.journal.key.node_id()),
        name: Some(identity.name),
        address: Some(identity.address),
    };
    let era = opened.edition.era;
    driver.answer = Some(Answer { era, server, holds, peers: peers.unwrap_or_default() });
    driver.session.answered = Some(era);
    Ok(())
}

/// Journals what this server would restore from. Otherwise it returns what it waits for.
pub(super) async fn choose_source(
    driver: &mut Driver<'_, impl Seed, impl Machine>,
) -> Result<Option<String>> {
    let opened = driver.opened()?;
    let Some(order) = &opened.orders.restore else { return Ok(None) };
    let own = driver.answer.as_ref().context("it has not answered the order to restore")?;
    let list = async || {
        if order.is_unattended { driver.machine.listed_servers(opened).await } else { Ok(Vec::new()) }
    };
    // A machine that is not on a later list no longer exists. One that is not on an earlier list may have come since.
    let (answers, listed) = if RestoreClause::ListFollowsAnswers.holds() {
        (driver.machine.answers().await?, list().await?)
    } else {
        let listed = list().await?;
        (driver.machine.answers().await?, listed)
    };
    match roll_call(order, own, &answers, &listed) {
        Verdict::Wait(awaited) => Ok(Some(awaited)),
        Verdict::Restore(id) => {
            driver.save(Journal { source: Some(id), ..driver.journal.clone() }).map(|()| None)
        }
        Verdict::NoData => bail!(Problem::new(
            "there is nothing to restore from: no server that has answered holds the data",
            "run `nodeseed restore` again, with `--from` and a copy of a backup",
        )),
    }
}
