//! The actions of a server that founds the cluster.

use super::machine::Machine;
use super::restoring;
use super::state::{Driver, Outcome, Source};
use crate::seed::{Seed, SeedError};
use crate::{distro, sealing};
use anyhow::{Context, Result, bail};
use nodeseed_core::model::journal::{Claim, Publication, Stage};
use nodeseed_core::model::orders::Orders;
use nodeseed_core::model::records::{Access, OpenedRecords, Storage};
use nodeseed_core::rules::clauses::RestoreClause;
use nodeseed_core::rules::lifecycle::{Lease, OtherNodes, Service};
use nodeseed_protocol::{Accepted, Edition, Record, RefusalKind, Request, random_id};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout_at};

/// Leaves room for several lost renewals.
pub(crate) const RENEWALS_PER_LEASE: u32 = 6;

pub(crate) fn lease_of(accepted: &Accepted) -> Duration {
    Duration::from_millis(accepted.lease_ms.unwrap_or_default())
}

/// Counted from the asking, so that it ends here no later than at the seed.
async fn renew_claim(seed: &impl Seed, claim: &Claim, pin: bool) -> Result<Instant, SeedError> {
    let asked = Instant::now();
    Ok(asked + lease_of(&seed.act(Request::Renew { claim_id: claim.id.clone(), pin }).await?))
}

/// Renews the claim, and returns when it can no longer be counted on.
async fn hold(seed: &impl Seed, claim: &Claim, mut end: Instant) {
    let mut pause = end.saturating_duration_since(Instant::now()) / RENEWALS_PER_LEASE;
    loop {
        let renewal = async {
            sleep(pause).await;
            renew_claim(seed, claim, false).await
        };
        match timeout_at(end, renewal).await {
            Ok(Ok(later)) => {
                end = later;
                pause = end.saturating_duration_since(Instant::now()) / RENEWALS_PER_LEASE;
            }
            Ok(Err(error)) if !error.is(RefusalKind::ClaimLost) => {}
            _ => return,
        }
    }
}

pub(crate) async fn claim(driver: &mut Driver<'_, impl Seed, impl Machine>) -> Result<Outcome> {
    if let Some(awaited) = restoring::choose_source(driver).await? {
        return Ok(Outcome::Later(awaited));
    }
    if driver.machine.endpoint_answers(driver.opened()?).await {
        return Ok(Outcome::Later(
            "the cluster that already answers at the endpoint to refill the seed".into(),
        ));
    }
    // Before the claim, which may be pinned and then never passes on.
    driver.machine.check_datastore(driver.opened()?).await?;
    let Some(claim) = ask_for_claim(driver, driver.opened()?.edition.era).await? else {
        return Ok(lost_election());
    };
    // A pinned founder that loses its claim is stranded, which one that never began need not be.
    let pin_first = storage(driver)? == Storage::Pinned && driver.journal.stage == Stage::Blank;
    driver.enter(if pin_first {
        Stage::Elected { claim }
    } else {
        Stage::Founding { claim: Some(claim) }
    })?;
    Ok(Outcome::Done)
}

pub(crate) async fn pin(driver: &mut Driver<'_, impl Seed, impl Machine>) -> Result<()> {
    let Stage::Elected { claim } = driver.journal.stage.clone() else { bail!("there is no claim to pin") };
    match renew_claim(driver.seed().context("there is no seed")?, &claim, true).await {
        Ok(end) => {
            driver.session.lease = Lease::Until(end.into_std());
            driver.enter(Stage::Founding { claim: Some(claim) })
        }
        Err(error) if error.is(RefusalKind::ClaimLost) => driver.enter(Stage::Blank),
        Err(error) => Err(error.into()),
    }
}

async fn ask_for_claim(driver: &mut Driver<'_, impl Seed, impl Machine>, era: u64) -> Result<Option<Claim>> {
    let request = Request::Claim { node: driver.journal.key.node_id(), attempt: driver.attempt.clone(), era };
    let asked = Instant::now();
    match driver.seed().context("there is no seed")?.act(request).await {
        Ok(accepted) => {
            driver.attempt = random_id();
            driver.session.lease = Lease::Until((asked + lease_of(&accepted)).into_std());
            let id = accepted.claim_id.context("the seed granted a claim without an id")?;
            Ok(Some(Claim { id, store_id: accepted.store_id, era, is_pinned: false }))
        }
        Err(error) if error.is(RefusalKind::NotOpen) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

fn held_claim<'a, S: Seed>(driver: &'a Driver<'_, S, impl Machine>) -> Option<(&'a S, Claim)> {
    let Stage::Founding { claim } = &driver.journal.stage else { return None };
    driver.seed().zip(claim.clone())
}

fn storage(driver: &Driver<'_, impl Seed, impl Machine>) -> Result<Storage> {
    let spec = &driver.opened()?.spec;
    Ok(distro::of(spec).storage(spec))
}

pub(crate) async fn renew(driver: &mut Driver<'_, impl Seed, impl Machine>) -> Result<Outcome> {
    let first = driver.session.lease == Lease::Unasked;
    let confirmed = confirm_claim(driver, false).await?;
    Ok(if confirmed || first { Outcome::Done } else { Outcome::Later("the seed to renew the claim".into()) })
}

async fn confirm_claim(driver: &mut Driver<'_, impl Seed, impl Machine>, pin: bool) -> Result<bool> {
    let Some((seed, claim)) = held_claim(driver) else { return Ok(true) };
    let renewal = renew_claim(seed, &claim, pin).await;
    driver.session.lease = renewal.as_ref().map_or(Lease::Unconfirmed, |end| Lease::Until(end.into_std()));
    if renewal.as_ref().is_err_and(|error| error.is(RefusalKind::ClaimLost)) {
        driver.enter(Stage::Founding { claim: None })?;
    }
    Ok(renewal.is_ok())
}

/// Renews the lease, if there is one, while `work` runs, and drops the work when the lease is lost.
pub(crate) async fn under_lease<T>(
    driver: &Driver<'_, impl Seed, impl Machine>,
    work: impl Future<Output = T>,
) -> Option<T> {
    let (Some((seed, claim)), Lease::Until(end)) = (held_claim(driver), driver.session.lease) else {
        return Some(work.await);
    };
    tokio::select! {
        biased;
        () = hold(seed, &claim, end.into()) => None,
        result = work => Some(result),
    }
}

pub(crate) async fn found(driver: &mut Driver<'_, impl Seed, impl Machine>) -> Result<Outcome> {
    let storage = storage(driver)?;
    if storage == Storage::Pinned && !confirm_claim(driver, true).await? {
        return Ok(Outcome::Done);
    }
    driver.session.service = Service::Unknown;
    let opened = driver.opened()?;
    let is_retry = driver.failure.is_some();
    let restores = driver.restores() && (!is_retry || RestoreClause::FounderKeepsSource.holds());
    let work = async {
        match &driver.journal.source {
            _ if !restores => driver.machine.found(opened).await?,
            Some(source) => driver.machine.restore(opened, source).await?,
            None => bail!("this server has no source to restore from"),
        }
        match driver.seed() {
            Some(_) => driver.machine.grant(opened).await.map(Some),
            None => Ok(None),
        }
    };
    let result = under_lease(driver, work).await;
    match (result, held_claim(driver).map(|(_, claim)| claim)) {
        (None, _) => driver.session.lease = Lease::Unconfirmed,
        // Agents can get into a restored cluster without a ticket, so no second one may be made beside it.
        (Some(Ok(Some(access))), Some(claim)) if restores && RestoreClause::PinsBeforePublishing.holds() => {
            let claim = Claim { is_pinned: true, ..claim };
            driver.enter(Stage::Founding { claim: Some(claim.clone()) })?;
            if confirm_claim(driver, true).await? {
                begin_publishing(driver, &access, claim, false)?;
            }
        }
        (Some(Ok(Some(access))), Some(claim)) => begin_publishing(driver, &access, claim, false)?,
        (Some(Ok(_)), _) => driver.enter(Stage::Member { settled: false })?,
        (Some(Err(error)), claim) => {
            give_up(driver, storage, claim).await?;
            return Err(error);
        }
    }
    Ok(Outcome::Done)
}

async fn give_up(
    driver: &mut Driver<'_, impl Seed, impl Machine>,
    storage: Storage,
    claim: Option<Claim>,
) -> Result<()> {
    if storage == Storage::Pinned || claim.as_ref().is_some_and(|claim| claim.is_pinned) {
        driver.session.lease = Lease::Unasked;
        return Ok(());
    }
    driver.halt().await?;
    driver.enter(if storage == Storage::Embedded {
        Stage::Wiping
    } else {
        Stage::Founding { claim: None }
    })?;
    if let Some((seed, claim)) = driver.seed().zip(claim) {
        // If this is lost, the lease runs out.
        let _ = seed.act(Request::Release { claim_id: claim.id }).await;
    }
    Ok(())
}

fn begin_publishing(
    driver: &mut Driver<'_, impl Seed, impl Machine>,
    access: &Access,
    claim: Claim,
    doubted: bool,
) -> Result<()> {
    let opened = driver.opened()?;
    let edition = Edition { era: claim.era, revision: 1 };
    let orders = Orders { restore: None, ..opened.orders.clone() };
    let records =
        sealing::seal_with(opened.keyring()?, edition, &opened.spec_as_written, orders, Some(access))?
            .records;
    let cluster = access.server.cluster.clone();
    driver.enter(Stage::Publishing(Publication { cluster, records, claim: Some(claim), doubted }))
}

fn publication(driver: &Driver<'_, impl Seed, impl Machine>) -> Result<Publication> {
    let Stage::Publishing(publication) = &driver.journal.stage else { bail!("there is nothing to publish") };
    Ok(publication.clone())
}

fn own_records(driver: &Driver<'_, impl Seed, impl Machine>, records: &[Record]) -> Result<OpenedRecords> {
    let Source::Seed { key, .. } = &driver.source else { bail!("there is no seed") };
    OpenedRecords::open(records, key)?.context("the journal's publication holds no spec")
}

pub(crate) async fn publish(driver: &mut Driver<'_, impl Seed, impl Machine>) -> Result<Outcome> {
    let publication = publication(driver)?;
    let claim = publication.claim.clone().context("there is no claim to publish under")?;
    let own = own_records(driver, &publication.records)?;
    let cluster = publication.cluster.clone();
    let request = Request::Publish { claim_id: claim.id, era: claim.era, cluster, contents: own.contents()? };
    match driver.seed().context("there is no seed")?.act(request).await {
        Ok(_) => driver.adopt(own)?,
        Err(SeedError::Refused(refusal))
            if matches!(refusal.kind, RefusalKind::ClaimLost | RefusalKind::Outdated) =>
        {
            let disproved =
                refusal.kind == RefusalKind::ClaimLost && refusal.store_id == Some(claim.store_id);
            if disproved && !publication.doubted {
                driver.halt().await?;
                driver.enter(Stage::Founding { claim: None })?;
            } else {
                driver.enter(Stage::Publishing(Publication { claim: None, doubted: true, ..publication }))?;
            }
        }
        Err(error) => return Err(error.into()),
    }
    Ok(Outcome::Done)
}

pub(crate) async fn look_for_other_nodes(driver: &mut Driver<'_, impl Seed, impl Machine>) -> Result<()> {
    driver.session.other_nodes = OtherNodes::Unknown;
    if driver.machine.has_other_nodes(driver.opened()?).await? {
        return driver.adopt(own_records(driver, &publication(driver)?.records)?);
    }
    driver.session.other_nodes = OtherNodes::Nobody;
    Ok(())
}

pub(crate) async fn claim_again(driver: &mut Driver<'_, impl Seed, impl Machine>) -> Result<Outcome> {
    let held = driver.opened()?;
    let era = driver.offered.as_ref().map_or(0, |offered| offered.edition.era).max(held.edition.era);
    let access = driver.machine.grant(held).await?;
    let Some(claim) = ask_for_claim(driver, era).await? else { return Ok(lost_election()) };
    begin_publishing(driver, &access, claim, true)?;
    Ok(Outcome::Done)
}

fn lost_election() -> Outcome {
    Outcome::Later("the server that won the election".into())
}
