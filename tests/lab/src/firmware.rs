//! Starts nodes again when they reboot. A container ends where a machine would restart.

use crate::Lab;
use anyhow::Result;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

#[derive(Default)]
pub struct Firmware {
    rebooted: Mutex<Vec<String>>,
    is_done: AtomicBool,
}

/// Also ends the watch when the test panics.
impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.0.is_done.store(true, Relaxed);
    }
}

struct Watch<'a>(&'a Firmware);

impl Firmware {
    pub fn during<T>(lab: &Lab, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let firmware = Self::default();
        thread::scope(|scope| {
            let watcher = scope.spawn(|| firmware.watch(lab));
            let watch = Watch(&firmware);
            let result = work(&firmware);
            drop(watch);
            watcher.join().expect("watching does not panic").and(result)
        })
    }

    fn watch(&self, lab: &Lab) -> Result<()> {
        while !self.is_done.load(Relaxed) {
            for node in lab.nodes().iter().filter(|node| node.has_ended()) {
                lab.note(&format!("{} reboots", node.name()));
                node.reboot()?;
                self.rebooted.lock().expect("noting does not panic").push(node.name().into());
            }
            thread::sleep(Duration::from_millis(200));
        }
        Ok(())
    }

    /// The nodes that have rebooted since this was last asked, in their order.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.rebooted.lock().expect("noting does not panic"))
    }
}
