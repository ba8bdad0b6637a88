//! What the process says: on its standard error, and in the log that its status carries.

use nix::time::{ClockId, clock_gettime};
use nodeseed_core::model::history::Log;
use nodeseed_core::secret::scrub;
use std::io::Write;
use std::sync::LazyLock;
use std::time::Duration;
use tokio::sync::watch;

/// One for the process, since any part of it may have something to say.
pub(crate) static LOG: LazyLock<watch::Sender<Log>> = LazyLock::new(Default::default);

pub(crate) fn now_ms() -> u64 {
    clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(0, |time| Duration::from(time).as_millis() as u64)
}

/// A line for the console, the journal and `status --node`.
pub(crate) fn say(text: &str) {
    let clean = scrub(text);
    // With nowhere to write to, there is nowhere to say so either.
    let _ = writeln!(std::io::stderr(), "{clean}");
    LOG.send_modify(|log| log.add(&clean, now_ms()));
}
