//! Makes this server the keeper whenever it can have the Lease.

use super::context::{Duty, view_in};
use super::failures::Complaints;
use super::tasks::Office;
use super::{addons, lease, rights};
use crate::log::say;
use crate::seed::{News, SeedClient};
use anyhow::Result;
use tokio::sync::watch;

/// Stands for keeper whenever this server has a duty. Never returns.
pub async fn run(seed: &SeedClient, mut duties: watch::Receiver<Option<Duty>>, news: watch::Receiver<News>) {
    let mut complaints = Complaints::default();
    while let Some(duty) = duties.wait_for(Option::is_some).await.ok().and_then(|duty| duty.clone()) {
        let result = serve(seed, &duty, &duties, &news).await;
        complaints.note("hold the keeper's lease", result).await;
    }
}

/// A standalone server has no rival for the lease, and no tickets to keep. Never returns.
pub async fn run_alone(mut duties: watch::Receiver<Option<Duty>>) {
    let mut complaints = Complaints::default();
    while let Some(duty) = duties.wait_for(Option::is_some).await.ok().and_then(|duty| duty.clone()) {
        match duty.api() {
            Ok(api) => tokio::select! {
                never = addons::keep(duties.clone(), &api) => match never {},
                () = relieved(duties.clone()) => {}
            },
            Err(error) => drop(complaints.note("reach the API", Err(error)).await),
        }
    }
}

/// Returns when this server changes, leaves or stops.
async fn relieved(mut duties: watch::Receiver<Option<Duty>>) {
    let _ = duties.wait_for(Option::is_none).await;
}

/// Returns when the lease is lost or given up.
async fn serve(
    seed: &SeedClient,
    duty: &Duty,
    duties: &watch::Receiver<Option<Duty>>,
    news: &watch::Receiver<News>,
) -> Result<()> {
    let api = duty.api()?;
    let reaches_seed = || view_in(&news.borrow()).is_some();
    let mut lease = lease::KeeperLease::new(&api, &duty.node.id, &reaches_seed);
    let term = async {
        lease.acquire().await?;
        rights::grant(&api, &duty.node).await?;
        say("keeper: on duty");
        let office = Office { seed, api: &api, first: duty, duties, news };
        tokio::select! {
            lost = lease.keep() => lost,
            () = office.work() => Ok(()),
            never = addons::keep(duties.clone(), &api) => match never {},
        }
    };
    tokio::select! {
        result = term => return result,
        () = relieved(duties.clone()) => {}
    }
    lease.release().await;
    Ok(())
}
