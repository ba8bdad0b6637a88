//! The keeper's tasks, side by side. Each is repeated for as long as this server holds the Lease.

use super::context::{Duty, LONGEST_WATCH, view_in};
use super::failures::Complaints;
use super::peers::Addresses;
use super::{certificates, departures, firewalls, labels, members, names, rollout, sweep, tickets};
use crate::distro;
use crate::kube::Api;
use crate::seed::{News, SeedClient};
use anyhow::Result;
use nodeseed_core::rules::certificates::Reservations;
use nodeseed_protocol::View;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::sleep;

pub struct Office<'a> {
    pub seed: &'a SeedClient,
    pub api: &'a Api,
    pub first: &'a Duty,
    pub duties: &'a watch::Receiver<Option<Duty>>,
    pub news: &'a watch::Receiver<News>,
}

/// What one round of a task knows, and what ends its wait.
struct Round {
    duty: Duty,
    view: Option<View>,
    duties: watch::Receiver<Option<Duty>>,
    news: watch::Receiver<News>,
}

impl Round {
    /// Cuts `wait` short when the spec or the seed has changed since the round began.
    async fn until_news(&mut self, wait: impl Future<Output = Result<()>>) -> Result<()> {
        tokio::select! {
            result = wait => result,
            _ = self.duties.changed() => Ok(()),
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

impl Office<'_> {
    /// Never returns.
    pub async fn work(&self) {
        let (seed, api) = (self.seed, self.api);
        let mut etcd = members::Watch::default();
        let mut departures = departures::Departures::default();
        let mut reservations = Reservations::default();
        let mut drains = rollout::Drains::default();
        let mut addresses = Addresses::default();
        let mend = |task, kind| {
            self.repeat(task, async move |mut round| {
                let duty = round.duty.clone();
                round.until_news(labels::apply_and_wait(kind, &duty, api)).await
            })
        };
        tokio::join!(
            self.repeat("keep the tickets fresh", async |mut round| {
                let (version, busy) = tickets::refresh(seed, &round.duty, api, round.view.as_ref()).await?;
                round.until_news(tickets::await_change(api, version.as_deref(), busy)).await
            }),
            self.repeat("replace a server", async |mut round| {
                let pause =
                    members::clear_the_way(seed, &round.duty, api, round.news.clone(), &mut etcd).await?;
                round.pause(pause).await
            }),
            mend("label nodes", labels::Kind::Labels),
            mend("taint nodes", labels::Kind::Taints),
            self.repeat("tell firewalls where the nodes are", async |mut round| {
                let duty = round.duty.clone();
                round.until_news(firewalls::publish_and_wait(&duty, api, &mut addresses)).await
            }),
            self.repeat("pass on names", async |round| names::settle_claims(&round.duty, api).await),
            self.repeat("answer certificate requests", async |mut round| {
                if distro::of(&round.duty.node.spec).requests_certificates() {
                    certificates::answer_requests(api, &mut reservations).await
                } else {
                    round.pause(LONGEST_WATCH).await
                }
            }),
            self.repeat("let nodes leave", async |round| departures::see_off(
                &round.duty,
                api,
                &mut departures
            )
            .await),
            self.repeat("remove dead nodes", async |mut round| {
                let pause = sweep::sweep(&round.duty, api).await?;
                round.pause(pause).await
            }),
            self.repeat("roll out a change", async |mut round| {
                let pause = rollout::advance(&round.duty, api, &mut drains).await?;
                round.pause(pause).await
            }),
        );
    }

    async fn repeat(&self, task: &'static str, mut work: impl AsyncFnMut(Round) -> Result<()>) {
        let mut complaints = Complaints::default();
        loop {
            let (mut duties, mut news) = (self.duties.clone(), self.news.clone());
            let duty = duties.borrow_and_update().clone().unwrap_or_else(|| self.first.clone());
            let view = view_in(&news.borrow_and_update()).cloned();
            complaints.note(task, work(Round { duty, view, duties, news }).await).await;
        }
    }
}
