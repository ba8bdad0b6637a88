//! Looks, while the pool's window is open, whether the system wants a reboot.

use super::certificates;
use super::local::LocalMachine;
use nodeseed_core::model::journal::Journal;
use nodeseed_core::rules::reboots;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const FLAGS_EVERY: Duration = Duration::from_secs(5);
const TOOLS_EVERY: Duration = Duration::from_secs(600);

/// Returns when the node has begun, or ceased, to want one.
pub(super) async fn await_other_need(machine: &LocalMachine, journal: &Journal) {
    loop {
        let is_needed = is_needed(machine, journal).await;
        if machine.check.wants_reboot.replace(is_needed) != is_needed {
            return;
        }
        if !machine.ready().is_ok_and(|(_, node, _)| node.pool.reboot.is_some()) {
            return std::future::pending().await;
        }
        sleep(FLAGS_EVERY).await;
    }
}

async fn is_needed(machine: &LocalMachine, journal: &Journal) -> bool {
    let (Ok((host, node, _)), check) = (machine.ready(), &machine.check) else { return false };
    let is_paused = check.no_reboot_before.get().is_some_and(|end| Instant::now() < end);
    if is_paused
        || !reboots::is_allowed(node.pool.reboot.as_ref(), journal.rebooted, certificates::now(machine))
    {
        return false;
    }
    if check.tools_said.get().is_none_or(|(asked, _)| asked.elapsed() > TOOLS_EVERY) {
        check.tools_said.set(Some((Instant::now(), host.tools_want_reboot().await)));
    }
    host.has_reboot_flag() || check.tools_said.get().is_some_and(|(_, wants)| wants)
}
