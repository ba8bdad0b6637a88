//! The machine's processes, as /proc shows them.

use super::Host;
use super::paths::LastLink;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub(crate) struct Process {
    pub id: u32,
    pub parent: u32,
    /// Its command line.
    pub words: Vec<String>,
    /// The systemd service that it belongs to.
    pub service: Option<String>,
}

impl Host {
    pub(crate) fn processes(&self) -> Vec<Process> {
        let process = |id: u32| {
            let text = |name: &str| self.text(format!("/proc/{id}/{name}"));
            let parent =
                text("status").lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())?;
            let service =
                text("cgroup").rsplit(['/', '\n']).find(|it| it.ends_with(".service")).map(String::from);
            Some(Process {
                id,
                parent,
                words: text("cmdline").split_terminator('\0').map(String::from).collect(),
                service,
            })
        };
        self.list("/proc").iter().filter_map(|name| process(name.parse().ok()?)).collect()
    }

    /// Whether the process has a file of that folder open which a later mount now hides.
    pub(crate) fn uses_hidden_files(&self, process: u32, folder: &Path) -> bool {
        let Ok(folder) = self.resolve(folder, LastLink::Follow) else { return false };
        let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
        let open = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
        open.map(|entry| entry.path()).any(|open| {
            let is_named = open.metadata().is_ok_and(|found| found.nlink() > 0);
            is_named
                && fs::read_link(&open)
                    .is_ok_and(|path| path.starts_with(&folder) && identity(&path) != identity(&open))
        })
    }
}
