//! Where a node stands, as `node status` and `status` show it.

use super::activity::Activity;
use super::addon_status::AddonStatus;
use super::backup::PlaceStatus;
use super::history::History;
use super::restore::Answer;
use crate::problem::Problem;
use crate::spec::Role;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::IpAddr;

/// Gone after a reboot, so that nothing stale is shown.
pub const STATUS_PATH: &str = "/run/nodeseed/status.json";

/// Digests, since systemd derives secrets from the machine id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MachineIds {
    pub machine: Option<String>,
    pub hardware: Option<String>,
    pub cards: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    pub step: Activity,
    pub joined: bool,
    /// The cluster that it holds or belongs to.
    pub cluster: Option<String>,
    /// That of its records. None from a nodeseed that takes no backups.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub era: Option<u64>,
    /// Until it has joined again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore: Option<Answer>,
    pub waiting_for: Option<String>,
    pub problem: Option<Problem>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    pub id: String,
    pub name: String,
    pub ids: MachineIds,
    pub role: Option<Role>,
    pub pool: String,
    pub address: Option<IpAddr>,
    pub version: Option<String>,
    /// Where its document was found.
    pub source: Option<String>,
    /// When its own certificates end, and when the cluster's authority does.
    pub certificates_expire: Option<Timestamp>,
    pub authority_expires: Option<Timestamp>,
    pub healthy: bool,
    /// Whether its Node was Ready when it last looked. None with `cni: none`, and without a seed.
    pub ready: Option<bool>,
    /// Only the keeper has them. They never count against its health.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub addons: Option<Vec<AddonStatus>>,
    /// The folders that hold data which it has cleared.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub set_aside: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub backups: Vec<PlaceStatus>,
    /// With `autoRestore`, for how long this server has seen no quorum.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outage_seconds: Option<u64>,
    /// The download or program that it is busy with.
    pub task: Option<Task>,
    #[serde(flatten)]
    pub progress: Progress,
}

/// What a node tells the seed.
#[derive(Debug, Serialize, Deserialize)]
pub struct StatusReport {
    #[serde(flatten)]
    pub status: NodeStatus,
    #[serde(rename = "trail")]
    pub history: Option<History>,
    /// What a request to this node must name. None from a nodeseed that answers none.
    #[serde(default)]
    pub process: Option<String>,
}

impl NodeStatus {
    /// What it does within its step.
    pub fn detail(&self) -> Option<String> {
        let awaited = self.progress.waiting_for.as_ref().map(|awaited| format!("waiting for {awaited}"));
        awaited.or_else(|| self.task.as_ref().map(|task| task.what.clone()))
    }

    /// Its step on one line, such as "preparing: downloading kubelet, 12 of 56 MiB".
    pub fn activity(&self) -> String {
        self.progress.activity(self.task.as_ref())
    }

    /// The same, and below it any problem.
    pub fn standing(&self) -> String {
        self.activity() + &self.progress.trouble()
    }
}

impl Progress {
    fn activity(&self, task: Option<&Task>) -> String {
        match (&self.waiting_for, task, self.step) {
            (Some(awaited), _, Activity::Waiting) => format!("waiting for {awaited}"),
            (Some(awaited), _, step) => format!("{step}: waiting for {awaited}"),
            (None, Some(task), step) => format!("{step}: {task}"),
            (None, None, step) => step.to_string(),
        }
    }

    /// Any problem, as lines to go below the step.
    pub fn trouble(&self) -> String {
        self.problem.as_ref().map(Problem::indented).unwrap_or_default()
    }
}

impl std::fmt::Display for Progress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.activity(None), self.trouble())
    }
}

impl std::fmt::Display for NodeStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(role) = self.role {
            let address = self.address.map(|address| format!(", {address}")).unwrap_or_default();
            let version = self.version.as_ref().map(|version| format!(", {version}")).unwrap_or_default();
            writeln!(f, "{} ({} in pool {}{address}{version})", self.name, role.name(), self.pool)?;
        }
        if let Some((own, authority)) = self.certificates_expire.zip(self.authority_expires) {
            writeln!(
                f,
                "certificates until {}, their authority until {}",
                own.strftime("%F"),
                authority.strftime("%F")
            )?;
        }
        if let Some(source) = &self.source {
            writeln!(f, "document: {source}")?;
        }
        for folder in &self.set_aside {
            writeln!(f, "earlier data: {folder}")?;
        }
        for PlaceStatus { place, newest, problem, .. } in &self.backups {
            let newest = newest.as_ref().map_or("none yet".into(), ToString::to_string);
            writeln!(
                f,
                "backup to {place}: {newest}{}",
                problem.as_ref().map(Problem::indented).unwrap_or_default()
            )?;
        }
        writeln!(f, "{}", self.standing())?;
        self.addons.iter().flatten().try_for_each(|addon| writeln!(f, "{addon}"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Task {
    /// Such as "downloading kubelet".
    pub what: String,
    pub bytes: Option<u64>,
    pub total_bytes: Option<u64>,
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.what)?;
        match (self.bytes, self.total_bytes) {
            (Some(bytes), Some(total)) => write!(f, ", {} of {} MiB", bytes >> 20, total >> 20),
            (Some(bytes), None) => write!(f, ", {} MiB", bytes >> 20),
            (None, _) => Ok(()),
        }
    }
}
