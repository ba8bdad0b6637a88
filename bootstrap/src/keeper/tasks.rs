//! The keeper's tasks, side by side. Each is repeated for as long as this server holds the Lease.

use super::context::{KeeperContext, LONGEST_WATCH, view_in};
use super::drains::Drains;
use super::failures::FailureLog;
use super::peers::Addresses;
use super::{
    certificates, deletions, departures, firewalls, labels, members, names, rights, rollout, sweep, tickets,
};
use crate::distro;
use crate::kube::Api;
use crate::seed::{News, SeedClient};
use anyhow::Result;
use nodeseed_core::rules::certificates::Reservations;
use nodeseed_protocol::View;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::sleep;

pub(crate) struct Tasks<'a> {
    pub seed: &'a SeedClient,
    pub api: &'a Api,
    pub first: &'a KeeperContext,
    pub contexts: &'a watch::Receiver<Option<KeeperContext>>,
    pub news: &'a watch::Receiver<News>,
}

/// What one round of a task knows, and what ends its wait.
struct Attempt {
    context: KeeperContext,
    view: Option<View>,
    contexts: watch::Receiver<Option<KeeperContext>>,
    news: watch::Receiver<News>,
}

impl Attempt {
    /// Cuts `wait` short when the spec or the seed has changed since the round began.
    async fn until_news(&mut self, wait: impl Future<Output = Result<()>>) -> Result<()> {
        tokio::select! {
            result = wait => result,
            _ = self.contexts.changed() => Ok(()),
            _ = self.news.changed() => Ok(()),
        }
    }

    async fn pause(&mut self, at_most: Duration) -> Result<()> {
        self.until_news(async {
            sleep(at_most).await;
            Ok(())
        })
        .await
    }
}

impl Tasks<'_> {
    /// Never returns.
    pub(crate) async fn work(&self) {
        let (seed, api) = (self.seed, self.api);
        let mut etcd = members::Watch::default();
        let (mut departures, mut drains) = (Drains::default(), Drains::default());
        let mut reservations = Reservations::default();
        let (mut held, mut followed) = Default::default();
        let mut addresses = Addresses::default();
        let mend = |task, kind| {
            self.repeat(task, async move |mut attempt| {
                let context = attempt.context.clone();
                attempt.until_news(labels::apply_and_wait(kind, &context, api)).await
            })
        };
        tokio::join!(
            self.repeat("keep the tickets fresh", async |mut attempt| {
                let (version, busy) =
                    tickets::refresh(seed, &attempt.context, api, attempt.view.as_ref()).await?;
                attempt.until_news(tickets::await_change(api, version.as_deref(), busy)).await
            }),
            self.repeat("replace a server", async |mut attempt| {
                let pause = members::remove_for_replacement(
                    seed,
                    &attempt.context,
                    api,
                    attempt.news.clone(),
                    &mut etcd,
                )
                .await?;
                attempt.pause(pause).await
            }),
            mend("label nodes", labels::Kind::Labels),
            mend("taint nodes", labels::Kind::Taints),
            self.repeat("tell firewalls where the nodes are", async |mut attempt| {
                let context = attempt.context.clone();
                attempt.until_news(firewalls::publish_and_wait(&context, api, &mut addresses)).await
            }),
            self.repeat("pass on names", async |attempt| names::settle_claims(&attempt.context, api).await),
            self.repeat("answer certificate requests", async |mut attempt| {
                if distro::of(&attempt.context.node.spec).requests_certificates() {
                    certificates::answer_requests(api, &mut reservations).await
                } else {
                    attempt.pause(LONGEST_WATCH).await
                }
            }),
            self.repeat("let nodes leave", async |attempt| departures::remove_leavers(
                &attempt.context,
                api,
                &mut departures
            )
            .await),
            self.repeat("remove dead nodes", async |mut attempt| {
                let pause = sweep::sweep(&attempt.context, api, &mut held).await?;
                attempt.pause(pause).await
            }),
            self.repeat("tell agents of deleted Nodes", async |attempt| deletions::wake_next(
                &attempt.context,
                api,
                &mut followed
            )
            .await),
            self.repeat("keep the rights of new nodes", async |attempt| {
                sleep(rights::CHECK_EVERY).await;
                rights::grant(api, &attempt.context.node).await
            }),
            self.repeat("roll out a change", async |mut attempt| {
                let pause = rollout::advance(&attempt.context, api, &mut drains).await?;
                attempt.pause(pause).await
            }),
        );
    }

    async fn repeat(&self, task: &'static str, mut work: impl AsyncFnMut(Attempt) -> Result<()>) {
        let mut failures = FailureLog::default();
        loop {
            let (mut contexts, mut news) = (self.contexts.clone(), self.news.clone());
            let context = contexts.borrow_and_update().clone().unwrap_or_else(|| self.first.clone());
            let view = view_in(&news.borrow_and_update()).cloned();
            failures.note(task, work(Attempt { context, view, contexts, news }).await).await;
        }
    }
}
