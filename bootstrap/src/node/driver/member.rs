//! The actions of a node that has joined.

use super::machine::{DriverState, Machine, WakeUp};
use super::restoring;
use super::state::{Driver, Source, outline};
use crate::seed::Seed;
use anyhow::{Context, Result, bail, ensure};
use nodeseed_core::model::journal::{AgentKey, Departure, Journal, Stage};
use nodeseed_core::model::records::{OpenedRecords, RecordCache};
use nodeseed_core::rules::lifecycle::{Service, is_superseded};
use nodeseed_core::rules::{address, turns};
use nodeseed_core::spec::{Role, Secret, Span};
use nodeseed_protocol::{RoleKey, State};
use std::net::IpAddr;
use std::time::Duration;

/// Waits for news or a wake-up, and journals what the wake-up asks.
pub(crate) async fn keep_watch(
    driver: &mut Driver<'_, impl Seed, impl Machine>,
    at_most: Option<Duration>,
) -> Result<()> {
    let seed_answers = driver.seed_state == Some(State::Established);
    let driver_state = DriverState { seed_answers, trouble: driver.trouble.as_ref() };
    let wake_up = tokio::select! {
        biased;
        () = driver.news_or(at_most) => None,
        wake_up = driver.machine.watch(driver.opened()?, &driver.journal, driver_state) => Some(wake_up),
    };
    match wake_up {
        None => driver.forget_answers(),
        Some(WakeUp::Removed) if driver.journal.adopted => {
            driver.enter(Stage::Left(Departure::ordered(Span::Never)))?;
        }
        Some(WakeUp::Removed) => driver.enter(Stage::Wiping)?,
        Some(WakeUp::Unsettled) => driver.enter(Stage::Member { settled: false })?,
        Some(WakeUp::Registered(uid)) => {
            driver.save(Journal { node: Some(uid), ..driver.journal.clone() })?
        }
        Some(WakeUp::Skip(known)) => driver.save(turns::skip(&driver.journal, known))?,
        Some(WakeUp::Turn { renews, keeps_spec }) => driver.enter(Stage::Updating { renews, keeps_spec })?,
        Some(WakeUp::Work { job, boot }) => {
            driver.save(turns::begin_job(&driver.journal, job, boot, jiff::Timestamp::now()))?
        }
        Some(WakeUp::Moved(address)) => take_address(driver, address)?,
        Some(WakeUp::Leave(departure)) => {
            driver.session.asked_to_leave = true;
            driver.enter(Stage::Leaving(departure))?;
        }
        Some(WakeUp::Records(cache)) => take_cached_records(driver, &cache)?,
        Some(WakeUp::Trouble(trouble)) => driver.trouble = trouble,
    }
    Ok(())
}

/// The cluster is trusted no more than the seed: the records must be signed, later, and of this cluster.
fn take_cached_records(driver: &mut Driver<'_, impl Seed, impl Machine>, cache: &RecordCache) -> Result<()> {
    let Source::Seed { key: own, .. } = &driver.source else { bail!("there is no seed") };
    let key: RoleKey = match cache.key.as_ref().filter(|_| own.role() == Role::Agent) {
        Some(key) => key.parse()?,
        None => own.clone(),
    };
    ensure!(
        key.role() == own.role() && key.verifier() == own.verifier(),
        "the cluster holds another cluster's key"
    );
    let (held, opened) =
        (driver.opened()?, OpenedRecords::open(&cache.records, &key)?.context("the cluster holds no spec")?);
    ensure!(
        opened.edition > held.edition && opened.cluster() == held.cluster(),
        "the cluster holds earlier records"
    );
    if is_superseded(&driver.journal, own.role(), &outline(held), &outline(&opened)) {
        ensure!(!driver.journal.adopted, "the cluster has been restored without this server");
        return restoring::supersede(driver, opened.records);
    }
    if key.id() == own.id() {
        return driver.adopt(opened);
    }
    // Key and records go to disk in one write.
    let before = driver.journal.agent_key.clone();
    let stands_for = before.as_ref().map_or_else(|| own.id(), |stored| stored.stands_for.clone());
    driver.journal.agent_key = Some(AgentKey { key: Secret::Text(key.expose()), stands_for });
    driver.adopt(opened).inspect_err(|_| driver.journal.agent_key = before)?;
    driver.must_restart = true;
    Ok(())
}

pub(crate) fn take_address(driver: &mut Driver<'_, impl Seed, impl Machine>, address: IpAddr) -> Result<()> {
    driver.save(address::moved(&driver.journal, address))?;
    driver.identity.clone_from(&driver.journal.identity);
    (driver.session.prepared, driver.session.service) = (false, Service::Unknown);
    Ok(())
}

pub(crate) async fn readdress(driver: &mut Driver<'_, impl Seed, impl Machine>) -> Result<()> {
    driver.machine.readdress(driver.opened()?, &driver.journal).await?;
    driver.save(Journal { moved_from: Vec::new(), ..driver.journal.clone() })
}

pub(crate) async fn update(driver: &mut Driver<'_, impl Seed, impl Machine>) -> Result<()> {
    driver.session.service = Service::Unknown;
    let outcome = driver.machine.update(driver.opened()?, &driver.journal).await?;
    driver.session.prepared = false;
    driver.save(turns::end_turn(
        &driver.journal,
        &outcome,
        driver.opened()?.orders.serial(driver.machine.pool()),
    ))
}

pub(crate) async fn leave(
    driver: &mut Driver<'_, impl Seed, impl Machine>,
    departure: Departure,
) -> Result<()> {
    driver.session.service = Service::Unknown;
    let has_left = driver.machine.leave(driver.opened()?, &driver.journal).await?;
    driver.enter(if has_left { Stage::Left(departure) } else { Stage::Member { settled: true } })
}
