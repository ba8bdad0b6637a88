//! Shows where the node stands: on its console, to systemd, to `node status` and at the seed.

use crate::host::Host;
use crate::log::{self, LOG, say};
use crate::net::Retry;
use crate::seed::{News, SeedClient};
use nodeseed_core::model::activity::Activity;
use nodeseed_core::model::addon_status::AddonStatus;
use nodeseed_core::model::backup::PlaceStatus;
use nodeseed_core::model::history::{History, Timeline};
use nodeseed_core::model::status::{MachineIds, NodeStatus, Progress, STATUS_PATH, StatusReport};
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::admission::cards_digest;
use nodeseed_core::secret::scrub;
use nodeseed_protocol::{Heard, NodeKey, Purpose, RoleKey, Statement, sha256_hex};
use std::cell::{Cell, RefCell};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

/// With the long-poll, this keeps an idle node under two requests a minute.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(120);
/// A join or a problem is told at once. Anything else gathers for this long, since a fleet boots together.
const PACE: Duration = Duration::from_secs(1);

pub(crate) struct StatusReporter {
    host: Host,
    status: watch::Sender<NodeStatus>,
    timeline: RefCell<Timeline>,
    /// What the lifecycle last failed on; and a symptom, which is more recent and so comes first.
    problems: RefCell<(Option<Problem>, Option<Problem>)>,
    /// At its last look the cluster had its Node and, for a server, a quorum.
    is_confirmed: Cell<bool>,
    /// Random. A request to this node must name it, and so is void once nodeseed has restarted.
    pub process: RefCell<String>,
}

impl StatusReporter {
    pub(crate) fn new(host: Host) -> Self {
        let status = NodeStatus { ids: machine_ids(&host), ready: Some(false), ..NodeStatus::default() };
        let (timeline, problems, is_confirmed, process) = Default::default();
        Self { host, status: watch::Sender::new(status), timeline, problems, is_confirmed, process }
    }

    pub(crate) fn step(&self) -> Activity {
        self.status.borrow().progress.step
    }

    pub(crate) fn report(&self, progress: Progress) {
        self.problems.borrow_mut().0 = progress.problem.clone();
        self.update(|status| status.progress = progress);
    }

    pub(crate) fn authority_expires(&self) -> Option<jiff::Timestamp> {
        self.status.borrow().authority_expires
    }

    pub(crate) fn status(&self) -> NodeStatus {
        self.status.borrow().clone()
    }

    pub(crate) fn addons(&self) -> Vec<AddonStatus> {
        self.status.borrow().addons.clone().unwrap_or_default()
    }

    pub(crate) fn backups(&self) -> Vec<PlaceStatus> {
        self.status.borrow().backups.clone()
    }

    pub(crate) fn confirm(&self, is_confirmed: bool) {
        if self.is_confirmed.replace(is_confirmed) != is_confirmed {
            self.update(|_| {});
        }
    }

    pub(crate) fn show_symptom(&self, symptom: Option<Problem>) {
        if self.problems.borrow().1 != symptom {
            self.problems.borrow_mut().1 = symptom;
            self.update(|_| {});
        }
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut NodeStatus)) {
        let before = self.status.borrow().clone();
        let mut status = before.clone();
        change(&mut status);
        let (failure, symptom) = self.problems.borrow().clone();
        status.progress.problem = symptom.or(failure);
        status.healthy =
            status.progress.joined && status.progress.problem.is_none() && self.is_confirmed.get();
        if status == before {
            return;
        }
        let (was, is) = (&before.progress, &status.progress);
        if was.problem != is.problem && is.problem.is_some() {
            say(&status.standing());
        } else if (was.step, &was.waiting_for) != (is.step, &is.waiting_for) {
            say(&status.activity());
        }
        let detail = status.detail();
        self.timeline.borrow_mut().note(is.step, detail.as_deref(), is.problem.is_some(), log::now_ms());
        let line = scrub(&status.standing()).replace("\n ", ";").replace('\n', " ");
        let _ = sd_notify::notify(&[sd_notify::NotifyState::Status(&line)]);
        if let Err(error) = self.host.write(STATUS_PATH, 0o644, &serde_json::json!(status).to_string()) {
            say(&format!("{error:#}"));
        }
        self.status.send_replace(status);
    }

    /// Tells the seed of each change, and again when the seed has lost its memory. Never returns.
    pub(crate) async fn tell(
        &self,
        seed: &SeedClient,
        key: &RoleKey,
        node: &NodeKey,
        mut news: watch::Receiver<News>,
    ) {
        let memory = |news: &News| news.as_ref()?.as_ref().ok().map(|view| (view.store_id.clone(), view.era));
        let urgent =
            |status: &NodeStatus| (status.progress.joined, status.healthy, status.progress.problem.clone());
        let (mut changes, mut lines) = (self.status.subscribe(), LOG.subscribe());
        let mut retry = Retry::new();
        loop {
            let _ = news.wait_for(|news| memory(news).is_some()).await;
            let (told, sent) = (memory(&news.borrow()), Instant::now());
            let (timeline, log) = (self.timeline.borrow().clone(), lines.borrow_and_update().clone());
            let history = Some(History { sent_at_ms: log::now_ms(), timeline, log });
            let report = StatusReport {
                status: changes.borrow_and_update().clone(),
                history,
                process: Some(self.process.borrow().clone()),
            };
            let plain = serde_json::json!(report).to_string();
            if seed.report(&Statement::seal(key, node, Purpose::Status, plain.as_bytes())).await.is_err() {
                sleep(retry.next_delay()).await;
                continue;
            }
            retry.reset();
            let mut pressing = changes.clone();
            let anything = async {
                tokio::select! {
                    _ = changes.changed() => {}
                    _ = lines.changed() => {}
                }
                sleep_until(sent + PACE).await;
            };
            tokio::select! {
                _ = pressing.wait_for(|status| urgent(status) != urgent(&report.status)) => {}
                () = anything => {}
                _ = news.wait_for(|news| memory(news).is_some_and(|now| Some(now) != told)) => {}
                () = sleep(HEARTBEAT) => {}
            }
        }
    }
}

/// What the servers have last said, with its age, the newest first.
pub(crate) async fn servers_statuses(
    seed: &SeedClient,
    key: &RoleKey,
) -> anyhow::Result<Vec<(NodeStatus, Duration)>> {
    let open = |heard: Heard| {
        let status = serde_json::from_slice(&heard.status.open(key, Purpose::Status)?).ok()?;
        Some((status, Duration::from_millis(heard.age_ms)))
    };
    let servers = seed.nodes().await?.nodes.into_iter().filter(|heard| heard.status.role == key.role());
    let mut statuses = Vec::from_iter(servers.filter_map(open));
    statuses.sort_by_key(|(_, age)| *age);
    Ok(statuses)
}

fn machine_ids(host: &Host) -> MachineIds {
    let digest = |id: String| sha256_hex(format!("nodeseed {id}"))[..16].to_owned();

    MachineIds {
        machine: host.machine_id().map(digest),
        hardware: host.hardware_id().map(digest),
        cards: cards_digest(&host.cards()),
    }
}
