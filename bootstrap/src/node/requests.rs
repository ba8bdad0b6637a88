//! Answers the operator's requests. It needs only the seed, so it works before the node has joined and while
//! Kubernetes is down.

use super::installer;
use super::life::local::LocalMachine;
use super::{doctor, document};
use crate::distro::{self, Setup};
use crate::envelope;
use crate::host::{Host, LogSource};
use crate::log::{now_ms, say};
use crate::net::Retry;
use crate::seed::{SeedClient, SeedError};
use anyhow::{Result, bail};
use clap::ValueEnum;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use nodeseed_core::model::journal::{JOURNAL_PATH, Journal, Stage};
use nodeseed_core::model::requests::{Ask, MOST_BYTES, MOST_LINES, NodeAnswer, NodeRequest, Unit};
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::install::may_reinstall;
use nodeseed_core::rules::requests::{Requests, Unheeded, may_reboot};
use nodeseed_core::secret::scrub;
use nodeseed_protocol::PublicKey;
use nodeseed_protocol::{Inbox, NodeKey, Reply, Signed, Topic};
use serde_json::json;
use std::path::Path;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

/// How long a request that follows a log is held while there is nothing new, and how often it looks.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_millis(500);
const SUPPORT_LINES: usize = 1000;
const TRIES: usize = 5;

pub(super) struct Responder<'a> {
    pub machine: &'a LocalMachine,
    pub seed: &'a SeedClient,
    pub key: &'a NodeKey,
    pub document_path: &'a Path,
}

impl Responder<'_> {
    /// Never returns.
    pub(super) async fn serve(&self, mut requests: Requests, mut inbox: watch::Receiver<Inbox>) {
        let (mut working, mut last_said) = (FuturesUnordered::new(), None);
        loop {
            tokio::select! {
                Some(()) = working.next() => continue,
                _ = inbox.changed() => {}
            }
            for question in inbox.borrow_and_update().requests.clone() {
                match requests.judge(&question, now_ms()) {
                    Ok(request) => working.push(Box::pin(self.answer(question.id(), request))),
                    Err(Unheeded::Repeated) => {}
                    // A hostile seed could fill the log.
                    Err(why) if last_said.replace(why) == Some(why) => {}
                    Err(Unheeded::Forged) => {
                        say("refused a request that the operator has not signed for this node")
                    }
                    Err(Unheeded::Lapsed) => {
                        say("refused a request that has lapsed, or was for an earlier run")
                    }
                    Err(Unheeded::TooMany) => say("refused a request, as too many came within a minute"),
                }
            }
        }
    }

    async fn answer(&self, id: String, NodeRequest { ask, recipient, .. }: NodeRequest) {
        let answer = self.carry_out(&ask).await;
        let answer = answer.unwrap_or_else(|error| NodeAnswer {
            problem: Some(Problem::of(&error)),
            ..NodeAnswer::default()
        });
        if let Err(error) = self.send(&id, &recipient, &answer).await {
            say(&format!("cannot answer the operator: {error:#}"));
        }
        // Only now, or there would be no answer.
        if let (Ask::Reinstall, None, Some(key)) = (&ask, &answer.problem, &self.machine.key)
            && let Err(error) = installer::give_up_disk(&self.machine.host, &PublicKey::of(key)).await
        {
            say(&format!("{error:#}"));
        }
        if matches!(ask, Ask::Reboot { .. }) && answer.problem.is_none() {
            say("rebooting, as the operator asks");
            if let Err(error) = self.machine.host.reboot().await {
                say(&format!("{error:#}"));
            }
        }
    }

    async fn send(&self, id: &str, recipient: &str, answer: &NodeAnswer) -> Result<()> {
        let signed = Signed::by_node(
            &Topic::Requests.answer_subject(id),
            envelope::seal(recipient, answer)?,
            self.key,
        );
        let (reply, mut retry) = (Reply { signed, admits: false }, Retry::new());
        for _ in 1..TRIES {
            match self.seed.answer(Topic::Requests, id, &reply).await {
                Err(SeedError::Silent(_)) => sleep(retry.next_delay()).await,
                sent => return Ok(sent?),
            }
        }
        Ok(self.seed.answer(Topic::Requests, id, &reply).await?)
    }

    async fn carry_out(&self, ask: &Ask) -> Result<NodeAnswer> {
        let host = &self.machine.host;
        let journal = Journal::parse(&host.read(JOURNAL_PATH)?.unwrap_or_default())?;
        let known = document::known_records(&self.machine.document, &journal).ok().flatten();
        let setup = known.and_then(|opened| self.machine.setup(&opened, &journal).ok());
        match ask {
            Ask::Logs { unit, lines, after } => {
                let Some(source) = log_source(*unit, setup.as_ref()) else {
                    bail!(Problem::new(format!("this node has no {}", unit.name()), "name another --unit"));
                };
                logs(host, &source, *lines.min(&MOST_LINES) as usize, after.as_deref()).await
            }
            Ask::Support => Ok(self.support(setup.as_ref()).await),
            Ask::Reboot { forced } => {
                let has_begun = !matches!(journal.stage, Stage::Blank | Stage::Left(_));
                Ok(may_reboot(has_begun, journal.adopted, *forced).map(|()| NodeAnswer::default())?)
            }
            Ask::Reinstall => {
                let is_installed = installer::own_disk(host, &PublicKey::of(self.machine.key()?)).is_some();
                Ok(may_reinstall(&journal.stage, is_installed).map(|()| NodeAnswer::default())?)
            }
            Ask::Unknown => {
                bail!(Problem::new("this node's nodeseed does not know that request", "upgrade it"))
            }
        }
    }

    /// What cannot be had is a part too, which says why.
    async fn support(&self, setup: Option<&Setup>) -> NodeAnswer {
        let (host, units) = (&self.machine.host, Unit::value_variants());
        let failed = |error: anyhow::Error| format!("{}\n", Problem::of(&error).cause);
        let checks = doctor::examine(host, self.document_path).await;
        let versions = json!({
            "nodeseed": env!("CARGO_PKG_VERSION"),
            "kubernetes": self.machine.reporter.status().version,
            "kernel": host.read("/proc/version").ok().flatten(),
            "system": host.read("/etc/os-release").ok().flatten(),
        });
        let mut answer = NodeAnswer::default();
        answer.parts.extend([
            (
                "checks.json".into(),
                checks.map_or_else(failed, |checks| scrub(&format!("{:#}\n", json!({"checks": checks})))),
            ),
            ("versions.json".into(), format!("{versions:#}\n")),
        ]);
        let mut sources = Vec::new();
        // k3s's log is that of several units.
        for unit in [Unit::K3s].iter().chain(units) {
            let Some(source) = log_source(*unit, setup).filter(|source| !sources.contains(source)) else {
                continue;
            };
            let log = host.log(&source, SUPPORT_LINES, MOST_BYTES / units.len(), None).await;
            answer.parts.insert(format!("{}.log", unit.name()), log.map_or_else(failed, |log| log.text));
            sources.push(source);
        }
        answer
    }
}

/// Until the node has a spec, only an image's own services can have run.
fn log_source(unit: Unit, setup: Option<&Setup>) -> Option<LogSource> {
    match (unit, setup) {
        (Unit::Kernel, _) => Some(LogSource::Kernel),
        (Unit::CloudInit, _) => Some(LogSource::File("/var/log/cloud-init-output.log".into())),
        (Unit::Nodeseed, _) | (Unit::Containerd | Unit::Kubelet, None) => {
            Some(LogSource::Service(unit.name()))
        }
        (_, setup) => setup.and_then(|setup| distro::of(&setup.spec).log_source(setup, unit)),
    }
}

async fn logs(host: &Host, source: &LogSource, lines: usize, after: Option<&str>) -> Result<NodeAnswer> {
    let deadline = Instant::now() + LONGEST_WAIT;
    loop {
        let log = host.log(source, lines, MOST_BYTES, after).await?;
        if after.is_none() || !log.text.is_empty() || Instant::now() > deadline {
            return Ok(NodeAnswer {
                parts: [("log".into(), log.text)].into(),
                cursor: Some(log.cursor),
                problem: None,
            });
        }
        sleep(LOOK_EVERY).await;
    }
}
