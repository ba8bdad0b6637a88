//! Ends the processes of pods, which outlive a stopped kubelet.

use super::Host;
use anyhow::{Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::time::Duration;
use tokio::time::{Instant, sleep};

impl Host {
    /// Goes by cgroup, so it works with any container runtime, running or not.
    pub(crate) async fn kill_pods(&self) -> Result<()> {
        self.kill_pod_processes(|_| true).await
    }

    /// Those that use the machine's own addresses.
    pub(crate) async fn kill_host_network_pods(&self) -> Result<()> {
        let network = |pid: i32| std::fs::read_link(self.root.join(format!("proc/{pid}/ns/net"))).ok();
        self.kill_pod_processes(|pid| network(pid) == network(1)).await
    }

    /// Asks it to end, and kills it after `grace`.
    pub(crate) async fn stop_pod_program(&self, name: &str, grace: Duration) -> Result<()> {
        let is_it = |pid: i32| self.text(format!("/proc/{pid}/comm")) == name;
        let (found, deadline) =
            (|| self.pod_processes().into_iter().filter(|pid| is_it(*pid)), Instant::now() + grace);
        for pid in found() {
            let _ = kill(Pid::from_raw(pid), Signal::SIGTERM);
        }
        while found().next().is_some() && Instant::now() < deadline {
            sleep(Duration::from_millis(100)).await;
        }
        self.kill_pod_processes(is_it).await
    }

    async fn kill_pod_processes(&self, is_meant: impl Fn(i32) -> bool) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(30);
        loop {
            let pids = Vec::from_iter(self.pod_processes().into_iter().filter(|pid| is_meant(*pid)));
            match pids.first() {
                None => return Ok(()),
                Some(pid) if Instant::now() > deadline => bail!("process {pid} of a pod does not end"),
                Some(_) => {}
            }
            for pid in pids {
                // It may have ended by itself.
                let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    fn pod_processes(&self) -> Vec<i32> {
        // The node may itself run in a pod of another cluster.
        let depth = |pid: &str| {
            let cgroups = self.text(format!("/proc/{pid}/cgroup"));
            cgroups.lines().map(|line| line.matches("/kubepods").count()).max().unwrap_or(0)
        };
        let own = depth("1");
        let is_alive = |pid: &str| !self.text(format!("/proc/{pid}/status")).contains("State:\tZ");
        let pids = self.list("/proc").into_iter().filter(|pid| depth(pid) > own && is_alive(pid));
        pids.filter_map(|pid| pid.parse().ok()).collect()
    }
}
