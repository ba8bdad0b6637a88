//! The machine's files, processes and services.

mod addresses;
mod apply;
mod atomic;
mod block;
pub(crate) mod block_devices;
mod checks;
mod copy;
mod cri;
mod describe;
mod download;
mod files;
mod identity;
mod inspect;
mod install;
mod logs;
mod mounts;
mod needs;
mod paths;
mod pods;
mod power;
mod process;
mod processes;
pub(crate) mod proxy;
mod remove;
pub mod routing;
mod sandbox;
mod services;
mod stock;
mod task;
pub mod units;
mod users;

pub use atomic::write_atomically;
pub(crate) use atomic::{commit, stage};
pub(crate) use checks::Finding;
pub use checks::Verdict;
pub use describe::write_under;
pub(crate) use download::follow_unless_downgraded;
pub use inspect::this_arch;
pub use logs::{Excerpt, LogSource};
pub use needs::{Needs, PeersKnown};
pub(crate) use paths::LastLink;
pub(crate) use process::Failed;
pub(crate) use processes::Process;
pub(crate) use sandbox::Job;
pub use services::ServiceHealth;
pub(crate) use users::User;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// A machine. Paths given to it and returned by it are as that machine sees them.
#[derive(Clone)]
pub struct Host {
    root: PathBuf,
    env: BTreeMap<String, String>,
    progress: Rc<dyn Fn(String)>,
    observer: Rc<task::Observer>,
}

impl Host {
    pub fn new() -> Self {
        Self::at("/")
    }

    /// A machine whose files, links and programs all lie under `root`.
    pub fn at(root: impl AsRef<Path>) -> Self {
        let root = root.as_ref().canonicalize().unwrap_or_else(|_| root.as_ref().into());
        Self { root, env: BTreeMap::new(), progress: Rc::new(drop), observer: Rc::default() }
    }

    /// Variables for the programs that it runs. The proxies among them also serve downloads.
    pub fn with_env(&self, env: BTreeMap<String, String>) -> Self {
        Self { env, ..self.clone() }
    }

    /// `progress` gets a line for each change, and now and then during a download.
    pub fn with_progress(&self, progress: Rc<dyn Fn(String)>) -> Self {
        Self { progress, ..self.clone() }
    }

    pub(crate) fn report(&self, line: impl ToString) {
        (self.progress)(nodeseed_core::secret::scrub(&line.to_string()));
    }
}

impl Default for Host {
    fn default() -> Self {
        Self::new()
    }
}
