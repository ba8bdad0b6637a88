//! The actions of a node that has joined.

use super::machine::{Machine, Outlook, Summons};
use super::state::{Driver, Source};
use crate::seed::Seed;
use anyhow::{Context, Result, bail, ensure};
use nodeseed_core::model::journal::{AgentKey, Departure, Journal, Stage};
use nodeseed_core::model::records::{Brief, Parcel};
use nodeseed_core::rules::lifecycle::Service;
use nodeseed_core::spec::{Role, Secret, Span};
use nodeseed_protocol::{RoleKey, State};
use std::time::Duration;

/// Waits for news or a summons, and journals what the summons asks.
pub async fn keep_watch(
    driver: &mut Driver<'_, impl Seed, impl Machine>,
    at_most: Option<Duration>,
) -> Result<()> {
    let seed_answers = driver.seed_state == Some(State::Established);
    let outlook = Outlook { seed_answers, trouble: driver.trouble.as_ref() };
    let summons = tokio::select! {
        biased;
        () = driver.news_or(at_most) => None,
        summons = driver.machine.watch(driver.brief()?, &driver.journal, outlook) => Some(summons),
    };
    match summons {
        None => driver.forget_answers(),
        Some(Summons::Removed) if driver.journal.adopted => {
            driver.enter(Stage::Left(Departure { deadline: Span::Never, returns: false }))?;
        }
        Some(Summons::Removed) => driver.enter(Stage::Wiping)?,
        Some(Summons::Unsettled) => driver.enter(Stage::Member { settled: false })?,
        Some(Summons::Turn { renews }) => driver.enter(Stage::Updating { renews })?,
        Some(Summons::Leave(departure)) => {
            driver.session.asked_to_leave = true;
            driver.enter(Stage::Leaving(departure))?;
        }
        Some(Summons::Records(parcel)) => take_parcel(driver, &parcel)?,
        Some(Summons::Trouble(trouble)) => driver.trouble = trouble,
    }
    Ok(())
}

/// The cluster is trusted no more than the seed: the records must be signed, later, and of this cluster.
fn take_parcel(driver: &mut Driver<'_, impl Seed, impl Machine>, parcel: &Parcel) -> Result<()> {
    let Source::Seed { key: own, .. } = &driver.source else { bail!("there is no seed") };
    let key: RoleKey = match parcel.key.as_ref().filter(|_| own.role() == Role::Agent) {
        Some(key) => key.parse()?,
        None => own.clone(),
    };
    ensure!(
        key.role() == own.role() && key.verifier() == own.verifier(),
        "the cluster holds another cluster's key"
    );
    let (held, brief) =
        (driver.brief()?, Brief::open(&parcel.records, &key)?.context("the cluster holds no spec")?);
    ensure!(
        brief.edition > held.edition && brief.cluster() == held.cluster(),
        "the cluster holds earlier records"
    );
    if key.id() == own.id() {
        return driver.adopt(brief);
    }
    // Key and records go to disk in one write.
    let before = driver.journal.agent_key.clone();
    let stands_for = before.as_ref().map_or_else(|| own.id(), |stored| stored.stands_for.clone());
    driver.journal.agent_key = Some(AgentKey { key: Secret::Text(key.expose()), stands_for });
    driver.adopt(brief).inspect_err(|_| driver.journal.agent_key = before)?;
    driver.rekeyed = true;
    Ok(())
}

pub async fn update(driver: &mut Driver<'_, impl Seed, impl Machine>, renews: bool) -> Result<()> {
    driver.session.service = Service::Unknown;
    let changed = driver.machine.update(driver.brief()?, &driver.journal, renews).await?;
    let running = driver.journal.running.clone().filter(|_| !changed);
    driver.session.prepared = false;
    driver.save(Journal { stage: Stage::Member { settled: true }, running, ..driver.journal.clone() })
}

pub async fn leave(driver: &mut Driver<'_, impl Seed, impl Machine>, departure: Departure) -> Result<()> {
    driver.session.service = Service::Unknown;
    let has_left = driver.machine.leave(driver.brief()?, departure).await?;
    driver.enter(if has_left { Stage::Left(departure) } else { Stage::Member { settled: true } })
}
