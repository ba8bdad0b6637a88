//! Makes this server the keeper whenever it can have the Lease.

use super::context::{KeeperContext, view_in};
use super::failures::FailureLog;
use super::tasks::Tasks;
use super::{addons, lease, rights};
use crate::log::say;
use crate::seed::{News, SeedClient};
use anyhow::Result;
use tokio::sync::watch;

/// Stands for keeper whenever this server may be the keeper. Never returns.
pub(crate) async fn run(
    seed: &SeedClient,
    mut contexts: watch::Receiver<Option<KeeperContext>>,
    news: watch::Receiver<News>,
) {
    let mut failures = FailureLog::default();
    while let Some(context) =
        contexts.wait_for(Option::is_some).await.ok().and_then(|context| context.clone())
    {
        let result = serve(seed, &context, &contexts, &news).await;
        failures.note("hold the keeper's lease", result).await;
    }
}

/// A standalone server has no rival for the lease, and no tickets to keep. Never returns.
pub(crate) async fn run_alone(mut contexts: watch::Receiver<Option<KeeperContext>>) {
    let mut failures = FailureLog::default();
    while let Some(context) =
        contexts.wait_for(Option::is_some).await.ok().and_then(|context| context.clone())
    {
        match context.api() {
            Ok(api) => tokio::select! {
                never = addons::keep(contexts.clone(), &api) => match never {},
                () = until_withdrawn(contexts.clone()) => {}
            },
            Err(error) => drop(failures.note("reach the API", Err(error)).await),
        }
    }
}

/// Returns when this server changes, leaves or stops.
async fn until_withdrawn(mut contexts: watch::Receiver<Option<KeeperContext>>) {
    let _ = contexts.wait_for(Option::is_none).await;
}

/// Returns when the lease is lost or given up.
async fn serve(
    seed: &SeedClient,
    context: &KeeperContext,
    contexts: &watch::Receiver<Option<KeeperContext>>,
    news: &watch::Receiver<News>,
) -> Result<()> {
    let api = context.api()?;
    let reaches_seed = || view_in(&news.borrow()).is_some();
    let mut lease = lease::KeeperLease::new(&api, &context.node.id, &reaches_seed);
    let term = async {
        lease.acquire().await?;
        rights::grant(&api, &context.node).await?;
        say("keeper: this server is the keeper now");
        let tasks = Tasks { seed, api: &api, first: context, contexts, news };
        tokio::select! {
            lost = lease.keep() => lost,
            () = tasks.work() => Ok(()),
            never = addons::keep(contexts.clone(), &api) => match never {},
        }
    };
    tokio::select! {
        result = term => return result,
        () = until_withdrawn(contexts.clone()) => {}
    }
    lease.release().await;
    Ok(())
}
