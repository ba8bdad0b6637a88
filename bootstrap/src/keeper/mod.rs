//! What needs an administrator's rights, done by one server at a time.

mod addons;
mod certificates;
pub mod departures;
mod firewalls;
pub mod labels;
mod lease;
pub mod ledger;
pub mod members;
pub mod names;
pub mod parcel;
pub mod peers;
pub mod rights;
pub mod rollout;
mod sweep;
mod tickets;

pub use tickets::{grant, servers};

use crate::distro::{self, Node};
use crate::host::Host;
use crate::kube::Api;
use crate::log::say;
use crate::net::Retry;
use crate::report::Board;
use crate::seed::{News, SeedClient};
use anyhow::Result;
use nodeseed_core::model::records::Brief;
use nodeseed_core::rules::certificates::Reservations;
use nodeseed_protocol::View;
use peers::Addresses;
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::sleep;

/// How often to look for what sends no event: a server gone quiet, a token growing old.
const ROUND: Duration = Duration::from_secs(10);
/// The same while something is under way.
const BRISK: Duration = Duration::from_millis(500);
const LONGEST_WATCH: Duration = Duration::from_secs(300);

/// What a confirmed server needs to act as keeper.
#[derive(Clone)]
pub struct Duty {
    pub host: Host,
    pub node: Rc<Node>,
    pub brief: Brief,
    pub board: Rc<Board>,
}

impl Duty {
    pub fn api(&self) -> Result<Api> {
        Api::new(&distro::of(&self.node.spec).credentials(&self.host, &self.node)?)
    }
}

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

fn view_in(news: &News) -> Option<&View> {
    news.as_ref()?.as_ref().ok()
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

struct Office<'a> {
    seed: &'a SeedClient,
    api: &'a Api,
    first: &'a Duty,
    duties: &'a watch::Receiver<Option<Duty>>,
    news: &'a watch::Receiver<News>,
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
    async fn work(&self) {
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

/// Says each failure once, and paces the attempts that follow it.
#[derive(Default)]
struct Complaints(std::collections::BTreeMap<&'static str, (String, Retry)>);

impl Complaints {
    /// Whether it failed.
    async fn note(&mut self, task: &'static str, result: Result<()>) -> bool {
        let Err(error) = result else {
            self.0.remove(task);
            return false;
        };
        let (said, retry) = self.0.entry(task).or_insert_with(|| (String::new(), Retry::new()));
        let complaint = format!("keeper: cannot {task}: {error:#}");
        if *said != complaint {
            say(&complaint);
            *said = complaint;
        }
        sleep(retry.next_delay()).await;
        true
    }
}
