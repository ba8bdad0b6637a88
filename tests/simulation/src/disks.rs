//! A double of the disk that holds a server's etcd. The real guard decides what may start without it.

use crate::promises::Promise;
use crate::removal::Removal;
use crate::world::{MINUTE, Millis, World};
use anyhow::Result;
use nodeseed_core::model::guard::{self, Datastore, Guard, Requirement};
use std::path::Path;

const MOUNT: &str = "/var/lib/etcd";

impl World {
    /// The server boots without the disk, and gets it back a while later.
    pub fn boot_without_disk(&mut self, node: usize, outage: Millis) {
        self.cut_power(node, outage);
        if self.has_etcd(node) && self.nodes[node].disk.data.is_some() {
            self.nodes[node].disk.missing_until = self.nodes[node].back_at + self.rng.u64(..2 * MINUTE);
        }
    }

    fn lacks_disk(&self, node: usize) -> bool {
        self.nodes[node].disk.missing_until > self.now()
    }

    /// As a founding or a join begins.
    pub fn note_mounts(&mut self, node: usize) {
        let mounted = self.has_etcd(node) && !self.lacks_disk(node) && !self.lacks(Removal::GuardNotesMounts);
        self.nodes[node].disk.guard.mounts.extend(mounted.then(|| MOUNT.into()));
    }

    /// As it succeeds.
    pub fn protect_datastore(&mut self, node: usize) {
        let datastore =
            Datastore { contents: vec![Path::new(MOUNT).join("wal")], marker: None, startup_file: None };
        self.nodes[node].disk.guard.datastore = self.has_etcd(node).then_some(datastore);
    }

    fn objection(&self, node: usize, guard: &Guard) -> Result<()> {
        let is_met = |requirement: Requirement| match requirement {
            Requirement::Mount(_) => !self.lacks_disk(node),
            _ => !self.lacks_disk(node) && self.nodes[node].disk.data.is_some(),
        };
        Ok(guard.objection(is_met).map_or(Ok(()), Err)?)
    }

    pub fn await_disks(&self, node: usize) -> Result<()> {
        if self.lacks(Removal::NodeAwaitsDisks) {
            return Ok(());
        }
        if guard::is_binding(self.nodes[node].stage()) {
            return self.objection(node, &self.nodes[node].disk.guard);
        }
        // A node that has not begun goes by /etc/fstab.
        let mut promised = Guard::default();
        promised.mounts.insert(MOUNT.into());
        self.objection(node, &promised)
    }

    /// The service checks the guard itself, whoever starts it.
    pub fn start_service(&mut self, node: usize) -> Result<()> {
        if !self.lacks(Removal::ServiceChecksGuard) {
            self.objection(node, &self.nodes[node].disk.guard)
                .inspect_err(|_| self.tally.count("events", "start refused for a missing disk"))?;
        }
        self.check_has_disk(node, "serves an empty datastore");
        self.nodes[node].running = true;
        Ok(())
    }

    pub fn retry_refused_starts(&mut self) {
        for index in 0..self.nodes.len() {
            let node = &self.nodes[index];
            if node.start_is_retried && node.powered && node.disk.starts_at_boot && !self.lacks_disk(index) {
                self.nodes[index].start_is_retried = self.start_service(index).is_err();
                // As after a boot, nodeseed needs a moment to stop a service that should not run.
                if self.nodes[index].running {
                    self.nodes[index].excused_at = self.now();
                }
            }
        }
    }

    pub fn check_has_disk(&mut self, node: usize, deed: &str) {
        if self.lacks_disk(node) {
            self.violate(
                Promise::OneCluster,
                format!("{} {deed}, with its disk missing", self.nodes[node].name),
            );
        }
    }
}
