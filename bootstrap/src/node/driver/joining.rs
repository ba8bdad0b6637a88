//! The actions of a node that joins a cluster.

use super::founding::{RENEWALS_PER_LEASE, lease_of};
use super::machine::Machine;
use super::state::{Driver, Outcome, Source};
use crate::seed::{Seed, SeedError};
use anyhow::{Context, Result};
use nodeseed_core::model::etcd::JoinNote;
use nodeseed_core::model::journal::{Identity, Journal, Stage};
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::lifecycle::{Action, Service};
use nodeseed_core::spec::Role;
use nodeseed_protocol::{Purpose, RefusalKind, Request, Statement};
use std::time::Duration;

pub(crate) async fn await_service(driver: &mut Driver<'_, impl Seed, impl Machine>) -> Result<Outcome> {
    if let Some(awaited) = driver.machine.held_back().await? {
        driver.session.held_back = true;
        return Ok(Outcome::Later(awaited));
    }
    // It may have slept, and woken with another address.
    driver.session.prepared &= !driver.session.held_back;
    driver.session.in_service = true;
    Ok(Outcome::Done)
}

pub(crate) async fn join(driver: &mut Driver<'_, impl Seed, impl Machine>) -> Result<Outcome> {
    if driver.is_superseded() && withdraw(driver).await? {
        return Ok(Outcome::Done);
    }
    let paced =
        driver.role() == Role::Server && driver.seed().is_some() && driver.opened()?.spec.datastore.is_none();
    if !paced {
        if is_renamed(driver).await? {
            return Ok(Outcome::Done);
        }
        let joined = driver.machine.join(driver.opened()?).await;
        return conclude(driver, joined).await;
    }
    let lease = match take_slot(driver, &driver.obstacles).await? {
        Ok(lease) => lease,
        Err(error) if error.is(RefusalKind::SlotTaken) => {
            return Ok(Outcome::Later("another server to finish joining".into()));
        }
        Err(error) => return Err(error.into()),
    };
    let outcome = join_in_slot(driver, lease).await;
    if !matches!(outcome, Ok(Outcome::Later(_))) {
        free_slot(driver).await;
    }
    outcome
}

/// Waits for the node's name. True if it has had to take another, and must be prepared again.
async fn is_renamed(driver: &mut Driver<'_, impl Seed, impl Machine>) -> Result<bool> {
    let Some(name) = driver.machine.await_name(driver.opened()?).await? else { return Ok(false) };
    let identity = driver.identity.clone().map(|identity| Identity { name, ..identity });
    driver.save(Journal { identity: identity.clone(), ..driver.journal.clone() })?;
    (driver.identity, driver.session.prepared) = (identity, false);
    Ok(true)
}

/// If this is lost, the slot's lease runs out.
async fn free_slot(driver: &Driver<'_, impl Seed, impl Machine>) {
    if let Some(seed) = driver.seed() {
        let _ = seed.act(Request::FreeSlot { node: driver.journal.key.node_id() }).await;
    }
}

async fn join_in_slot(driver: &mut Driver<'_, impl Seed, impl Machine>, lease: Duration) -> Result<Outcome> {
    let obstacles = driver.machine.obstacles(driver.opened()?).await?;
    if obstacles != driver.obstacles {
        take_slot(driver, &obstacles).await??;
        driver.obstacles = obstacles;
    }
    if !driver.obstacles.is_empty() {
        let members: Vec<String> = driver.obstacles.iter().map(|id| format!("{id:x}")).collect();
        return Ok(Outcome::Later(format!("etcd member {} to return or be removed", members.join(" and "))));
    }
    driver.wait_no_more(&Action::Join);
    if is_renamed(driver).await? {
        return Ok(Outcome::Done);
    }
    // The slot only paces, so losing it does not end the join.
    let keep_slot = async {
        loop {
            tokio::time::sleep(lease / RENEWALS_PER_LEASE).await;
            let _ = take_slot(driver, &[]).await;
        }
    };
    let until_it_votes = async {
        tokio::select! {
            biased;
            () = driver.machine.await_vote() => free_slot(driver).await,
            never = keep_slot => never,
        }
        std::future::pending().await
    };
    let joined = tokio::select! {
        biased;
        joined = driver.machine.join(driver.opened()?) => joined,
        never = until_it_votes => never,
    };
    conclude(driver, joined).await
}

async fn take_slot(
    driver: &Driver<'_, impl Seed, impl Machine>,
    obstacles: &[u64],
) -> Result<Result<Duration, SeedError>> {
    let Source::Seed { seed, key, .. } = &driver.source else { anyhow::bail!("there is no seed") };
    let identity = driver.identity.clone().context("the node has no name yet")?;
    let note = serde_json::to_vec(&JoinNote { identity, obstacles: obstacles.to_vec() })?;
    let holder = Statement::seal(key, &driver.journal.key, Purpose::Joining, &note);
    Ok(seed.act(Request::TakeSlot { holder }).await.map(|accepted| lease_of(&accepted)))
}

async fn conclude(driver: &mut Driver<'_, impl Seed, impl Machine>, joined: Result<()>) -> Result<Outcome> {
    driver.session.service = Service::Unknown;
    match joined {
        Ok(()) => driver.enter(Stage::Member { settled: false })?,
        Err(error) if driver.is_superseded() => {
            let fix = "run `nodeseed node reset`, or re-image this node";
            return Err(
                error.context(Problem::new("this node began to join a cluster that has been replaced", fix))
            );
        }
        Err(error) => {
            // Without proof the join is simply resumed, and its own failure says more.
            let _ = withdraw(driver).await;
            return Err(error);
        }
    }
    Ok(Outcome::Done)
}

async fn withdraw(driver: &mut Driver<'_, impl Seed, impl Machine>) -> Result<bool> {
    let opened = driver.opened()?;
    let withdrawn = opened.spec.datastore.is_none() && driver.machine.withdraw(opened).await.unwrap_or(false);
    if withdrawn {
        driver.enter(Stage::Wiping)?;
    }
    Ok(withdrawn)
}
