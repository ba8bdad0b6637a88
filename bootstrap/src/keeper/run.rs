//! Makes this server the keeper whenever it can have the Lease.

use super::context::{KeeperContext, view_in};
use super::failures::FailureLog;
use super::tasks::Tasks;
use super::term::{Term, TooOld};
use super::{addons, lease, rights, serving};
use crate::kube::{Api, nodes};
use crate::log::say;
use crate::seed::{News, SeedClient};
use anyhow::Result;
use nodeseed_core::rules::lease::DURATION;
use nodeseed_protocol::Inbox;
use tokio::sync::watch;

/// Stands for keeper whenever this server may be the keeper. Never returns.
pub(crate) async fn run(
    seed: &SeedClient,
    mut contexts: watch::Receiver<Option<KeeperContext>>,
    news: watch::Receiver<News>,
    inbox: watch::Receiver<Inbox>,
) {
    let mut failures = FailureLog::default();
    while let Some(context) =
        contexts.wait_for(Option::is_some).await.ok().and_then(|context| context.clone())
    {
        let result = Box::pin(serve(seed, &context, &contexts, &news, &inbox)).await;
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
                () = answer_alone(&api, &context) => {}
                () = until_withdrawn(contexts.clone()) => {}
            },
            Err(error) => drop(failures.note("reach the API", Err(error)).await),
        }
    }
}

/// Nodes may join a standalone server with a `join` document. Never returns.
async fn answer_alone(api: &Api, context: &KeeperContext) {
    let mut failures = FailureLog::default();
    loop {
        let members = async || {
            let nodes = nodes::list(api, nodes::entry).await?.0.into();
            Ok(serving::Members {
                nodes,
                servers: Default::default(),
                servers_addresses: vec![context.node.address()],
            })
        };
        let result = Box::pin(serving::answer_requests(api, &context.node, members)).await;
        failures.note("answer requests for serving certificates", result).await;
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
    inbox: &watch::Receiver<Inbox>,
) -> Result<()> {
    let api = context.api()?;
    let reaches_seed = || view_in(&news.borrow()).is_some();
    let mut lease = lease::KeeperLease::new(&api, &context.node.id, &reaches_seed);
    let work = async {
        lease.acquire().await?;
        let tasks = async {
            let term = Term::begin(&api, context).await?;
            rights::grant(&api, &context.node).await?;
            say("keeper: this server is the keeper now");
            let tasks = Tasks { seed, term: &term, first: context, contexts, news, inbox };
            tokio::select! {
                biased;
                () = term.await_end() => anyhow::bail!("the cluster's Secret has been written by another keeper"),
                () = tasks.work() => Ok(()),
                never = addons::keep(contexts.clone(), &api) => match never {},
            }
        };
        // The Lease first, so that a keeper which has been paused stops before it does anything else.
        tokio::select! {
            biased;
            lost = lease.keep() => lost,
            ended = tasks => ended,
        }
    };
    let result = tokio::select! {
        result = work => result,
        () = until_withdrawn(contexts.clone()) => Ok(()),
    };
    context.figures.send_replace(None);
    let gives_way = result.as_ref().is_err_and(|error| error.is::<TooOld>());
    if result.is_ok() || gives_way {
        lease.release().await;
    }
    if gives_way {
        tokio::time::sleep(DURATION).await;
    }
    result
}
