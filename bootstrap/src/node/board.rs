//! Shows where the node stands: on its console, to systemd, to `node status` and at the seed.

use super::clones::MachineIds;
use super::status::{NodeStatus, STATUS_PATH};
use crate::host::Host;
use crate::net::Retry;
use crate::secret::scrub;
use crate::seed::{News, SeedClient};
use nodeseed_protocol::{NodeKey, Purpose, RoleKey, Statement};
use std::io::Write;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::sleep;

/// With the long-poll, this keeps an idle node under two requests a minute.
pub const HEARTBEAT: Duration = Duration::from_secs(120);

/// A line for the console and the journal.
pub fn say(text: &str) {
    // With nowhere to write to, there is nowhere to say so either.
    let _ = writeln!(std::io::stderr(), "{}", scrub(text));
}

pub struct Board {
    host: Host,
    status: watch::Sender<NodeStatus>,
}

impl Board {
    pub fn new(host: Host) -> Self {
        let status = NodeStatus { ids: MachineIds::of(&host), ..NodeStatus::default() };
        Self { host, status: watch::Sender::new(status) }
    }

    pub fn update(&self, change: impl FnOnce(&mut NodeStatus)) {
        let before = self.status.borrow().clone();
        let mut status = before.clone();
        change(&mut status);
        status.healthy = status.progress.joined && status.progress.problem.is_none();
        if status == before {
            return;
        }
        let (was, is) = (&before.progress, &status.progress);
        if was.problem != is.problem && is.problem.is_some() {
            say(&is.to_string());
        } else if (was.step, &was.waiting_for) != (is.step, &is.waiting_for) {
            say(is.to_string().lines().next().unwrap_or_default());
        }
        let _ = sd_notify::notify(&[sd_notify::NotifyState::Status(&is.to_string().replace('\n', ";"))]);
        if let Err(error) = self.host.write(STATUS_PATH, 0o644, &serde_json::json!(status).to_string()) {
            say(&format!("{error:#}"));
        }
        self.status.send_replace(status);
    }

    /// Tells the seed of each change, and again when the seed has lost its memory. Never returns.
    pub async fn tell(
        &self,
        seed: &SeedClient,
        key: &RoleKey,
        node: &NodeKey,
        mut news: watch::Receiver<News>,
    ) {
        let memory = |news: &News| news.as_ref()?.as_ref().ok().map(|view| (view.store_id.clone(), view.era));
        let mut changes = self.status.subscribe();
        let mut retry = Retry::new();
        loop {
            let _ = news.wait_for(|news| memory(news).is_some()).await;
            let told = memory(&news.borrow());
            let status = serde_json::json!(*changes.borrow_and_update()).to_string();
            if seed.report(&Statement::seal(key, node, Purpose::Status, status.as_bytes())).await.is_err() {
                sleep(retry.next_delay()).await;
                continue;
            }
            retry.reset();
            tokio::select! {
                _ = changes.changed() => {}
                _ = news.wait_for(|news| memory(news).is_some_and(|now| Some(now) != told)) => {}
                () = sleep(HEARTBEAT) => {}
            }
        }
    }
}
