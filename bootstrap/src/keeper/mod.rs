//! What needs an administrator's rights, done by one server at a time.

mod labels;
mod lease;
mod members;
mod tickets;

pub use tickets::{grant, servers};

use crate::addons;
use crate::distro::{self, Node};
use crate::host::Host;
use crate::kube::Api;
use crate::net::Retry;
use crate::node::board::{Board, say};
use crate::records::Brief;
use crate::seed::{News, SeedClient};
use anyhow::Result;
use nodeseed_protocol::View;
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::sleep;

/// How often to look for what sends no event: a server gone quiet, a token growing old.
const ROUND: Duration = Duration::from_secs(10);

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

/// Stands for keeper whenever this server is a member and reaches the seed. Never returns.
pub async fn run(
    seed: &SeedClient,
    mut duties: watch::Receiver<Option<Duty>>,
    mut news: watch::Receiver<News>,
) {
    let mut complaints = Complaints::default();
    loop {
        let Some(duty) = duties.wait_for(Option::is_some).await.ok().and_then(|duty| duty.clone()) else {
            return;
        };
        let _ = news.wait_for(|news| view_in(news).is_some()).await;
        let result = serve(seed, &duty, &duties, &news).await;
        complaints.note("hold the keeper's lease", result).await;
    }
}

/// A standalone server has no rival for the lease, and no tickets to keep. Never returns.
pub async fn run_alone(mut duties: watch::Receiver<Option<Duty>>) {
    let mut complaints = Complaints::default();
    while let Some(duty) = duties.wait_for(Option::is_some).await.ok().and_then(|duty| duty.clone()) {
        match duty.api() {
            Ok(api) => match addons::keep(duties, &api).await {},
            Err(error) => drop(complaints.note("reach the API", Err(error)).await),
        }
    }
}

fn view_in(news: &News) -> Option<&View> {
    news.as_ref()?.as_ref().ok()
}

/// Returns when the lease is lost, or yielded for want of the seed.
async fn serve(
    seed: &SeedClient,
    duty: &Duty,
    duties: &watch::Receiver<Option<Duty>>,
    news: &watch::Receiver<News>,
) -> Result<()> {
    let api = duty.api()?;
    let mut lease = lease::Lease::new(&api, &duty.node.id);
    let current = || duties.borrow().clone().unwrap_or_else(|| duty.clone());
    let seed_lost = async {
        let _ = news.clone().wait_for(|news| view_in(news).is_none()).await;
    };
    let keep_tickets = async {
        let (mut news, mut complaints) = (news.clone(), Complaints::default());
        let mut absences = members::Absences::default();
        loop {
            let view = view_in(&news.borrow_and_update()).cloned();
            if let Some(view) = view {
                let duty = current();
                let refreshed = tickets::refresh(seed, &duty, &api, &view).await;
                let cleared = members::clear_the_way(seed, &duty, &api, &view, &mut absences).await;
                if complaints.note("keep the tickets fresh", refreshed).await
                    | complaints.note("replace a server", cleared).await
                {
                    continue;
                }
            }
            let _ = tokio::time::timeout(ROUND, news.changed()).await;
        }
    };
    let keep_labels = async {
        let mut complaints = Complaints::default();
        loop {
            complaints.note("label nodes", labels::apply_and_wait(&current().brief.spec, &api).await).await;
        }
    };
    let term = async {
        lease.acquire().await?;
        say("keeper: on duty");
        tokio::select! {
            lost = lease.keep() => lost,
            never = keep_tickets => never,
            never = keep_labels => never,
            never = addons::keep(duties.clone(), &api) => match never {},
        }
    };
    tokio::select! {
        result = term => result,
        () = seed_lost => Ok(()),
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
