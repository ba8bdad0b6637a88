//! Services under systemd and OpenRC.

use super::Host;
use super::files::unless_gone;
use super::paths::LastLink;
use super::process::tail;
use anyhow::{Context, Result};
use nodeseed_core::model::facts::Init;
use nodeseed_core::model::step::{Command, ServiceState};
use nodeseed_protocol::text;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

// Under /run, because a reboot settles both debts.
const RELOAD_DUE: &str = "/run/nodeseed/reload-due";
const RESTARTS_DUE: &str = "/run/nodeseed/restart-due";
const UNIT_DIRECTORIES: [&str; 5] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];
const LOG_TAIL_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ServiceHealth {
    /// Its process is there, ready or not, or is queued to start. False between a crash and the next try.
    pub running: bool,
    /// How often its supervisor has started it again.
    pub restarts: u32,
    /// It has exited unasked, and has not been started again yet.
    pub has_failed: bool,
    pub process: Option<u32>,
}

#[derive(Default)]
struct Status {
    /// `None` for a unit that has no such switch.
    enabled: Option<bool>,
    activity: Activity,
    restarts: u32,
    process: Option<u32>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Activity {
    #[default]
    Stopped,
    Stopping,
    Failed,
    AwaitingRestart,
    Running,
}

impl Host {
    pub fn has_service(&self, name: &str) -> bool {
        match self.init() {
            Init::Systemd => {
                UNIT_DIRECTORIES.iter().any(|directory| self.exists(format!("{directory}/{}", unit(name))))
            }
            Init::OpenRc => self.exists(format!("/etc/init.d/{name}")),
        }
    }

    pub async fn service_health(&self, name: &str) -> Result<ServiceHealth> {
        let Status { activity, restarts, process, .. } = self.status(name).await?;
        let has_failed = matches!(activity, Activity::Failed | Activity::AwaitingRestart);
        Ok(ServiceHealth { running: activity == Activity::Running, restarts, has_failed, process })
    }

    /// The end of its log, scrubbed; under systemd, of this boot only. Empty if there is none.
    pub async fn service_log(&self, name: &str, lines: usize) -> String {
        let log = match self.init() {
            Init::Systemd => {
                let (unit, count) = (format!("--unit={}", unit(name)), format!("--lines={lines}"));
                self.call("journalctl", &["--boot", "--quiet", "--no-pager", "--output=cat", &unit, &count])
                    .await
            }
            Init::OpenRc => self.end_of_file(&format!("/var/log/{name}.log")),
        };
        tail(&log.unwrap_or_default(), lines)
    }

    fn end_of_file(&self, path: &str) -> Result<String> {
        let (mut file, mut bytes) = (File::open(self.resolve(path, LastLink::Follow)?)?, Vec::new());
        let start = file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_TAIL_BYTES)))?;
        file.read_to_end(&mut bytes)?;
        Ok(text::lossy(&bytes).split_inclusive('\n').skip(usize::from(start > 0)).collect())
    }

    /// Whether systemd is waiting for this unit to come up.
    pub(crate) async fn is_starting(&self, name: &str) -> bool {
        let shown = self.call("systemctl", &["show", "--property=ActiveState", &unit(name)]).await;
        shown.is_ok_and(|shown| shown.trim() == "ActiveState=activating")
    }

    pub(crate) async fn is_enabled(&self, name: &str) -> bool {
        self.status(name).await.is_ok_and(|status| status.enabled == Some(true))
    }

    pub(super) async fn set_service(&self, name: &str, wanted: ServiceState) -> Result<bool> {
        use {Activity::*, ServiceState as Wanted};
        self.reload_units_if_due().await?;
        let is_linked = self.is_linked_at_boot(name);
        if is_linked && matches!(wanted, Wanted::Enabled | Wanted::EnabledUnread) {
            return Ok(false);
        }
        let status = self.status(name).await?;
        let restart_due = format!("{RESTARTS_DUE}/{name}");
        let action = match (wanted, status.activity) {
            (Wanted::Enabled | Wanted::EnabledUnread | Wanted::Disabled, _) => {
                let differs = is_linked || status.enabled == Some(wanted == Wanted::Disabled);
                return if differs { self.set_at_boot(name, wanted).await.map(|()| true) } else { Ok(false) };
            }
            (Wanted::Stopped, Stopped) => return Ok(false),
            (Wanted::Stopped, Failed) if self.init() == Init::Systemd => return Ok(false),
            (Wanted::Stopped, _) => "stop",
            (Wanted::Current, Running | AwaitingRestart) if self.exists(&restart_due) => "restart",
            (_, Running | AwaitingRestart) => return Ok(false),
            (_, Stopped | Stopping | Failed) => "start",
        };
        self.control(name, action, action == "start" && status.activity == Failed).await?;
        self.clear_note(&restart_due)?;
        Ok(true)
    }

    pub(crate) async fn is_powering_off(&self) -> Result<bool> {
        if self.init() == Init::OpenRc {
            return Ok(false);
        }
        let jobs = self.call("systemctl", &["list-jobs", "--no-legend", "--full"]).await?;
        Ok(jobs.split_whitespace().any(|unit| matches!(unit, "poweroff.target" | "halt.target")))
    }

    async fn control(&self, name: &str, action: &str, forget_failure: bool) -> Result<String> {
        match (self.init(), &unit(name)) {
            // At a power-off, systemd would first wait for the unit that waits for this node to leave.
            (Init::Systemd, unit) if action == "stop" && self.is_powering_off().await.unwrap_or(false) => {
                self.call("systemctl", &[action, "--job-mode=ignore-dependencies", unit]).await
            }
            (Init::Systemd, unit) if action == "stop" => self.call("systemctl", &[action, unit]).await,
            (Init::Systemd, unit) => {
                if forget_failure {
                    self.call("systemctl", &["reset-failed", unit]).await?;
                }
                self.call("systemctl", &[action, "--no-block", unit]).await
            }
            (Init::OpenRc, _) => {
                if forget_failure {
                    self.call("rc-service", &[name, "zap"]).await?;
                }
                self.call("rc-service", &[name, action]).await
            }
        }
    }

    /// What the next boot goes by, whatever systemd remembers.
    fn is_linked_at_boot(&self, name: &str) -> bool {
        let link = format!("/etc/systemd/system/multi-user.target.wants/{}", unit(name));
        self.init() == Init::Systemd && self.exists(link)
    }

    /// Flushed, since a stopped control plane must not come back after a power cut.
    async fn set_at_boot(&self, name: &str, wanted: ServiceState) -> Result<()> {
        match (self.init(), wanted != ServiceState::Disabled) {
            (Init::Systemd, true) if wanted == ServiceState::EnabledUnread => {
                self.call("systemctl", &["enable", "--no-reload", &unit(name)]).await?
            }
            (Init::Systemd, true) => self.call("systemctl", &["enable", &unit(name)]).await?,
            (Init::Systemd, false) => self.call("systemctl", &["disable", &unit(name)]).await?,
            (Init::OpenRc, true) => self.call("rc-update", &["add", name, "default"]).await?,
            (Init::OpenRc, false) => {
                // With `--all` it fails for each runlevel that does not have the service.
                let mut command = Command::new("rc-update", &["del", name]);
                command.args.extend(self.runlevels_of(name));
                self.run(&command).await?
            }
        };
        self.flush(&["/etc/systemd/system", "/etc/runlevels"])
    }

    async fn status(&self, name: &str) -> Result<Status> {
        match self.init() {
            Init::Systemd => {
                let wanted = "--property=ActiveState,SubState,UnitFileState,NRestarts,Job,MainPID";
                Ok(systemd_status(&self.call("systemctl", &["show", wanted, &unit(name)]).await?))
            }
            Init::OpenRc => self.openrc_status(name).await,
        }
    }

    fn runlevels_of(&self, name: &str) -> Vec<String> {
        let has_it =
            |level: &String| self.list(format!("/etc/runlevels/{level}")).iter().any(|it| it == name);
        self.list("/etc/runlevels").into_iter().filter(has_it).collect()
    }

    async fn openrc_status(&self, name: &str) -> Result<Status> {
        let enabled = Some(!self.runlevels_of(name).is_empty());
        if !self.has_service(name) {
            return Ok(Status { enabled, ..Status::default() });
        }
        let activity = match self.output(&Command::new("rc-service", &[name, "status"])).await?.status.code()
        {
            // Started; starting.
            Some(0 | 8) => Activity::Running,
            Some(3) => Activity::Stopped,
            Some(4) => Activity::Stopping,
            _ => Activity::Failed,
        };
        let restarts = self.text(format!("/run/openrc/options/{name}/start_count")).parse().unwrap_or(0);
        let process = self.text(format!("/run/openrc/options/{name}/child_pid")).parse().ok();
        Ok(Status { enabled, activity, restarts, process })
    }

    pub(super) fn note_reload_due(&self) -> Result<()> {
        self.note(RELOAD_DUE)
    }

    pub(super) fn note_restart_due(&self, name: &str) -> Result<()> {
        self.note(&format!("{RESTARTS_DUE}/{name}"))
    }

    pub(super) async fn reload_units_if_due(&self) -> Result<()> {
        if !self.exists(RELOAD_DUE) {
            return Ok(());
        }
        // Cleared only afterwards, so that a crash in between loses nothing.
        if self.init() == Init::Systemd && self.which("systemctl").is_some() {
            self.call("systemctl", &["daemon-reload"]).await?;
        }
        self.clear_note(RELOAD_DUE)
    }

    fn note(&self, path: &str) -> Result<()> {
        let place = self.make_way(Path::new(path), LastLink::Keep, None)?;
        File::create(place.path()).map(drop).with_context(|| format!("cannot write {path}"))
    }

    fn clear_note(&self, path: &str) -> Result<()> {
        unless_gone(std::fs::remove_file(self.resolve(path, LastLink::Keep)?))
            .with_context(|| format!("cannot remove {path}"))
    }
}

fn unit(name: &str) -> String {
    let kinds = [".service", ".socket", ".timer", ".target", ".mount", ".swap"];
    if kinds.iter().any(|kind| name.ends_with(kind)) { name.into() } else { format!("{name}.service") }
}

fn systemd_status(shown: &str) -> Status {
    let property = |key: &str| {
        shown.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('=')).unwrap_or_default()
    };
    let queued = !matches!(property("Job"), "" | "0");
    Status {
        enabled: match property("UnitFileState") {
            "static" | "generated" | "transient" => None,
            state => Some(state == "enabled"),
        },
        activity: match property("ActiveState") {
            "inactive" | "failed" if queued => Activity::Running,
            "inactive" | "" => Activity::Stopped,
            "failed" => Activity::Failed,
            "deactivating" => Activity::Stopping,
            _ if property("SubState").starts_with("auto-restart") => Activity::AwaitingRestart,
            _ => Activity::Running,
        },
        restarts: property("NRestarts").parse().unwrap_or(0),
        process: property("MainPID").parse().ok().filter(|id| *id != 0),
    }
}
