//! What must be in place before a node's runtime and Kubernetes start. Pure: `disks` looks and acts.
//! The services check it themselves, by a script made from it, so it holds while nodeseed does not run.

use super::journal::Stage;
use crate::problem::Problem;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Not beside the journal, whose own disk may be the one that is missing.
pub const GUARD_PATH: &str = "/etc/nodeseed/guard.json";
pub const SCRIPT_PATH: &str = "/etc/nodeseed/guard.sh";
/// There once this boot's hooks have succeeded.
pub const BOOTED_PATH: &str = "/run/nodeseed/booted";
const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Guard {
    format: u32,
    /// Those that held its data folders when it began.
    pub mounts: BTreeSet<PathBuf>,
    /// Those of `host.requireMounts` that it has had.
    pub required_mounts: BTreeSet<PathBuf>,
    /// Nodeseed has work to do at each boot, before anything starts.
    pub awaits_boot: bool,
    pub datastore: Option<Datastore>,
}

/// A datastore on this machine that has held the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Datastore {
    /// One of these has data: a folder of write-ahead logs, or a database's file.
    pub contents: Vec<PathBuf>,
    /// A file with a random name beside them, which tells this data from any other. None until it has been seen.
    pub marker: Option<PathBuf>,
    /// A file that etcd reads whenever it starts, which is linked through the marker.
    pub startup_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Requirement<'a> {
    Mount(&'a Path),
    Data(&'a [PathBuf]),
    Marker(&'a Path),
    Boot,
}

impl Default for Guard {
    fn default() -> Self {
        let (mounts, required_mounts) = Default::default();
        Self { format: FORMAT, mounts, required_mounts, awaits_boot: false, datastore: None }
    }
}

/// Whether a node in this stage may run Kubernetes on its data. Any other is blank, or about to be.
pub fn is_binding(stage: &Stage) -> bool {
    !matches!(
        stage,
        Stage::Blank | Stage::Elected { .. } | Stage::Superseded { .. } | Stage::Wiping | Stage::Left(_)
    )
}

/// Whether others may rely on what its datastore holds.
pub fn holds_cluster(stage: &Stage) -> bool {
    is_binding(stage) && !matches!(stage, Stage::Founding { .. } | Stage::Joining)
}

impl Guard {
    pub fn parse(stored: &str) -> Result<Self, Problem> {
        serde_json::from_str::<Self>(stored).ok().filter(|guard| guard.format == FORMAT).ok_or_else(|| {
            Problem::new(
                format!("{GUARD_PATH} is damaged, or a newer nodeseed wrote it"),
                "install that nodeseed; or check that every disk is mounted, and remove the file",
            )
        })
    }

    /// The disks and the data, in the order in which their absence is best told.
    fn requirements(&self) -> Vec<Requirement<'_>> {
        let mounts = self.mounts.union(&self.required_mounts).map(|point| Requirement::Mount(point));
        let data = self.datastore.iter().flat_map(|datastore| {
            let marker = datastore.marker.as_deref().map(Requirement::Marker);
            [Requirement::Data(&datastore.contents)].into_iter().chain(marker)
        });
        mounts.chain(data).collect()
    }

    /// Why nothing may start, if that is so.
    pub fn objection(&self, is_met: impl Fn(Requirement) -> bool) -> Option<Problem> {
        self.requirements().into_iter().find(|requirement| !is_met(*requirement)).map(Requirement::problem)
    }

    /// A script that makes the same checks, and then runs its arguments.
    pub fn script(&self) -> String {
        let requirements =
            self.requirements().into_iter().chain(self.awaits_boot.then_some(Requirement::Boot));
        let check = |requirement: Requirement| {
            format!("{} || refuse {}\n", requirement.test(), quoted(&requirement.problem().cause))
        };
        // k3s leaves this file when its member has been removed. At its next start it would join again by itself.
        let logs = self
            .datastore
            .iter()
            .flat_map(|datastore| &datastore.contents)
            .filter(|it| it.ends_with("member/wal"));
        let removed = logs.filter_map(|log| log.ancestors().nth(2)).map(|folder| {
            let tombstone = quoted(&folder.join("tombstone").to_string_lossy());
            format!("[ ! -e {tombstone} ] || refuse 'this server has been removed from etcd'\n")
        });
        let checks = String::from_iter(requirements.map(check).chain(removed));
        format!("{}{checks}exec \"$@\"\n", include_str!("guard.sh"))
    }
}

impl Requirement<'_> {
    pub fn problem(self) -> Problem {
        match self {
            Self::Mount(point) => Problem::new(
                format!("{} is not mounted, and this node starts nothing without it", point.display()),
                "attach and mount that disk, from /etc/fstab or `hooks.boot` so that it returns at every boot; \
                 if the node is to do without it, run `nodeseed node accept-disks`",
            ),
            Self::Data(contents) => Problem::new(
                format!(
                    "the cluster's data in {} is missing, and this server never starts without it",
                    contents[0].display()
                ),
                "mount the disk that holds it, or unmount what hides it; if it is lost and other servers have a \
                 quorum, run `nodeseed node reset --keep-document` and reboot, and this one joins again",
            ),
            Self::Marker(marker) => Problem::new(
                format!(
                    "{} holds other data than this server's, and the server does not start on it",
                    marker.parent().unwrap_or(marker).display()
                ),
                "mount the right disk; if you restored this cluster there yourself, run `nodeseed node accept-disks`",
            ),
            Self::Boot => Problem::new(
                "nodeseed has yet to run `hooks.boot` and find `host.requireMounts` in this boot",
                "start the nodeseed service",
            ),
        }
    }

    fn test(self) -> String {
        let word = |path: &Path| quoted(&path.to_string_lossy());
        match self {
            // As the kernel's table spells it.
            Self::Mount(point) => {
                let spelt = point.to_string_lossy().replace('\\', r"\134").replace(' ', r"\040");
                format!("is_mounted {}", quoted(&spelt))
            }
            Self::Data(contents) => {
                Vec::from_iter(contents.iter().map(|path| format!("has_data {}", word(path)))).join(" || ")
            }
            Self::Marker(marker) => format!("test -e {}", word(marker)),
            Self::Boot => format!("test -e {BOOTED_PATH}"),
        }
    }
}

fn quoted(text: &str) -> String {
    shlex::try_quote(&text.replace('\0', "")).expect("only NUL cannot be quoted").into_owned()
}
