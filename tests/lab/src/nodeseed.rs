//! Watches nodeseed on a node.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::command::clean;
use crate::{Node, Run, eventually, minutes};

/// Where nodeseed, or what it runs, puts configuration and programs.
const MANAGED: [&str; 8] = [
    "/etc",
    "/home",
    "/opt",
    "/root",
    "/usr/local",
    "/var/lib/nodeseed",
    "/var/lib/kubelet/config.yaml",
    "/var/lib/kubelet/kubeadm-flags.env",
];

impl Node {
    /// `nodeseed node status --json`.
    pub fn status(&self) -> Result<Value> {
        self.command(&["nodeseed", "node", "status", "--json"])?.json()
    }

    /// Waits for a status of which `holds` is true, and returns it.
    pub fn wait_for_status(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        eventually(&format!("{} to be {what}", self.name()), minutes(6), || {
            let status = self.status()?;
            ensure!(holds(&status), "its status is {status}");
            Ok(status)
        })
    }

    /// Waits until the node is waiting for something that has `words` in its description.
    pub fn wait_until_waiting_for(&self, words: &str) -> Result<Value> {
        self.wait_for_status(&format!("waiting for \"{words}\""), |status| {
            status["step"] == "waiting"
                && status["waitingFor"].as_str().is_some_and(|text| text.contains(words))
        })
    }

    /// Waits for `nodeseed node wait`, and then until the node calls itself healthy.
    pub fn wait_until_joined(&self) -> Result<Value> {
        self.exec(&["nodeseed", "node", "wait", "--timeout", "6m"])?;
        self.wait_for_status("joined and healthy", |status| {
            status["joined"] == true && status["healthy"] == true
        })
    }

    /// Kills nodeseed and its children, as a crash would, and starts it again.
    pub fn crash_nodeseed(&self) -> Result<()> {
        self.sh("systemctl kill --signal=KILL nodeseed; systemctl restart nodeseed").map(drop)
    }

    /// Runs `action`, and fails if a file of configuration or a program was written, made or removed meanwhile.
    pub fn changes_no_file(&self, action: impl FnOnce() -> Result<()>) -> Result<()> {
        let changes = self.changed_files(action)?;
        ensure!(changes.is_empty(), "files have changed on {}: {changes:#?}", self.name());
        Ok(())
    }

    /// The same files, as a list.
    pub fn changed_files(&self, action: impl FnOnce() -> Result<()>) -> Result<Vec<String>> {
        let before = self.file_stamps()?;
        action()?;
        Ok(before.symmetric_difference(&self.file_stamps()?).cloned().collect())
    }

    fn file_stamps(&self) -> Result<BTreeSet<String>> {
        let places = MANAGED.iter().map(|place| self.disk_path(place)).filter(|path| path.exists());
        let skip_kubectl_cache = ["-path", "*/.kube/cache", "-prune", "-o"];
        let stamp = ["!", "-type", "d", "-printf", "%p %m %U:%G %s %T@\n"];
        let stamps = clean("find").args(places).args(skip_kubectl_cache).args(stamp).run()?;
        Ok(stamps.lines().map(str::to_owned).collect())
    }
}
