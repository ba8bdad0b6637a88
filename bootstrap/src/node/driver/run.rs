//! The loop: observe, ask the rules, act.

use super::machine::Machine;
use super::state::{Driver, Outcome, Source, outline};
use super::{founding, joining, member, restoring};
use crate::seed::Seed;
use anyhow::{Context, Result};
use nodeseed_core::model::journal::{Journal, Stage};
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::lifecycle::{Action, Awaited, Lease, Observation, Service, Session, next};
use nodeseed_protocol::{RefusalKind, Request};
use std::mem::discriminant;
use tokio::time::{Instant, timeout};

/// Converges, and stays resident. Returns only to be started again with the key and the seed in its journal.
pub async fn run(mut driver: Driver<'_, impl Seed, impl Machine>) {
    let driver = &mut driver;
    while !driver.must_restart {
        let seen = observe(driver);
        let action = next(&driver.journal, &seen, Instant::now().into_std());
        let kind = discriminant(&action);
        if action == Action::Wait(Awaited::Nothing) && !driver.session.refill_tried {
            driver.failure = None;
            driver.after_failure.reset();
        }
        driver.report(&action);
        let mut superseding = Box::pin(restoring::await_superseding(driver));
        let outcome = tokio::select! {
            biased;
            outcome = Box::pin(perform(driver, &action)) => outcome,
            () = &mut superseding => {
                driver.session.service = Service::Unknown;
                continue;
            }
        };
        let has_moved = outcome.is_err() && follow_address(driver).await;
        match outcome {
            Ok(Outcome::Done) => {
                driver.failure.take_if(|(failed, _)| *failed == kind);
                driver.awaited = None;
            }
            Ok(Outcome::Later(awaited)) => {
                driver.awaited = Some((kind, awaited));
                driver.report(&action);
                let delay = driver.while_waiting.next_delay();
                driver.await_news(Some(delay)).await;
            }
            Err(_) if has_moved => driver.failure = None,
            Err(error) => {
                driver.failure = Some((kind, Problem::of(&error)));
                driver.awaited = None;
                driver.report(&action);
                // News does not end this pause, so that another server gets its turn to found.
                let delay = driver.after_failure.next_delay();
                if action == Action::Settle {
                    // The cause may be that the node has been removed. If this fails, it is tried again.
                    let _ = member::keep_watch(driver, Some(delay)).await;
                } else {
                    let _ = timeout(delay, superseding).await;
                }
                driver.session.refill_tried &= action == Action::Refill;
            }
        }
    }
}

/// Whether the node has taken another address, its own being gone.
async fn follow_address(driver: &mut Driver<'_, impl Seed, impl Machine>) -> bool {
    let Ok(opened) = driver.opened() else { return false };
    let address = driver.machine.new_address(opened, &driver.journal).await;
    address.is_some_and(|address| member::take_address(driver, address).is_ok())
}

fn observe(driver: &mut Driver<'_, impl Seed, impl Machine>) -> Observation {
    if let Source::Seed { key, news, .. } = &mut driver.source
        && let Some(latest) = news.borrow_and_update().clone()
    {
        driver.seed_state = latest.as_ref().ok().map(|view| view.state);
        let records = latest.as_ref().map_or(&[][..], |view| &view.records);
        if records == driver.journal.records {
            driver.offered = None;
            driver.seed_problem = None;
        } else if driver.offered.as_ref().is_none_or(|offered| offered.records != records) {
            let opened = OpenedRecords::open(records, key);
            driver.seed_problem = opened.as_ref().err().map(Problem::of);
            driver.offered = opened.ok().flatten();
        }
        driver.seed_problem = latest.err().or(driver.seed_problem.take());
        // A seed whose records cannot be verified is not believed about anything else.
        driver.seed_state.take_if(|_| driver.seed_problem.is_some());
    }
    Observation {
        role: driver.role(),
        has_seed: driver.seed().is_some(),
        seed: driver.seed_state,
        held: driver.held.as_ref().map(outline),
        offered: driver.offered.as_ref().map(outline),
        session: driver.session.clone(),
    }
}

async fn perform(driver: &mut Driver<'_, impl Seed, impl Machine>, action: &Action) -> Result<Outcome> {
    match action {
        Action::Wait(awaited) => {
            let polls = matches!(driver.journal.stage, Stage::Publishing(_))
                || (*awaited == Awaited::Nothing && driver.session.refill_tried);
            let delay = polls.then(|| driver.while_waiting.next_delay());
            match awaited {
                Awaited::Nothing => member::keep_watch(driver, delay).await?,
                _ => driver.await_news(delay).await,
            }
        }
        Action::Enter(stage) => driver.enter(stage.clone())?,
        Action::Adopt => driver.adopt(driver.offered.clone().context("no records are on offer")?)?,
        Action::AwaitDisks => {
            driver.machine.await_disks(driver.opened()?, &driver.journal).await?;
            driver.session.has_disks = true;
        }
        Action::Prepare => prepare(driver).await?,
        Action::AwaitService => return joining::await_service(driver).await,
        Action::Claim => return founding::claim(driver).await,
        Action::Pin => founding::pin(driver).await?,
        Action::Renew => return founding::renew(driver).await,
        Action::Found => return founding::found(driver).await,
        Action::Publish => return founding::publish(driver).await,
        Action::LookForOtherNodes => founding::look_for_other_nodes(driver).await?,
        Action::ClaimAgain => return founding::claim_again(driver).await,
        Action::Join => return joining::join(driver).await,
        Action::Start => {
            driver.session.service = Service::Unknown;
            driver.machine.start(driver.opened()?, &driver.journal).await?;
            if driver.journal.has_stale_cache {
                driver.save(Journal { has_stale_cache: false, ..driver.journal.clone() })?;
            }
            driver.session.service = Service::Started;
        }
        Action::Settle => {
            driver.machine.settle(driver.opened()?, &driver.journal).await?;
            driver.enter(Stage::Member { settled: true })?;
        }
        Action::Move => member::readdress(driver).await?,
        Action::Update => member::update(driver).await?,
        Action::Leave(departure) => member::leave(driver, *departure).await?,
        Action::Refill => refill(driver).await?,
        Action::NoteReplacement => driver.save(Journal { replaced: true, ..driver.journal.clone() })?,
        Action::Supersede => {
            restoring::supersede(
                driver,
                driver.offered.as_ref().context("no records are on offer")?.records.clone(),
            )?;
        }
        Action::SetAside => restoring::set_aside(driver).await?,
        Action::Answer => restoring::answer(driver).await?,
        Action::Halt => driver.halt().await?,
        Action::Wipe => {
            driver.machine.wipe(driver.opened()?).await?;
            driver.session = Session::default();
            driver.enter(Stage::Blank)?;
        }
    }
    Ok(Outcome::Done)
}

/// A restarted founder's control plane runs meanwhile, so its lease is watched here too.
async fn prepare(driver: &mut Driver<'_, impl Seed, impl Machine>) -> Result<()> {
    match founding::under_lease(driver, driver.machine.prepare(driver.opened()?, &driver.journal)).await {
        None => driver.session.lease = Lease::Unconfirmed,
        Some(identity) => {
            driver.identity = Some(identity?);
            driver.session.prepared = true;
            driver.session.lease = Lease::Unasked;
        }
    }
    Ok(())
}

async fn refill(driver: &mut Driver<'_, impl Seed, impl Machine>) -> Result<()> {
    driver.session.refill_tried = true;
    let opened = driver.opened()?;
    let cluster = opened.cluster().context("a member holds a ticket")?.to_owned();
    match driver
        .seed()
        .context("there is no seed")?
        .act(Request::Refill { cluster, contents: opened.contents()? })
        .await
    {
        // Another server was first, with later records.
        Err(error) if !error.is(RefusalKind::Outdated) => Err(error.into()),
        _ => Ok(()),
    }
}
