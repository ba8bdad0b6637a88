//! Who may change this machine: root, and one process at a time.

use crate::host::Host;
use anyhow::Result;
use nodeseed_core::problem::Problem;

pub(crate) fn require_root() -> Result<()> {
    let refusal = Problem::new("this changes the machine, which takes root", "run it with sudo");
    if nix::unistd::geteuid().is_root() { Ok(()) } else { Err(refusal.into()) }
}

/// Held by whoever changes this node, so that two never do at once.
pub(crate) fn lock(host: &Host) -> Result<std::fs::File> {
    const LOCK_PATH: &str = "/run/nodeseed/lock";
    require_root()?;
    host.write(LOCK_PATH, 0o600, "")?;
    let file = std::fs::File::open(LOCK_PATH)?;
    let held = |_| {
        Problem::new(
            "another nodeseed is at work on this node",
            "`nodeseed node status` shows where it stands",
        )
    };
    file.try_lock().map_err(held)?;
    Ok(file)
}
