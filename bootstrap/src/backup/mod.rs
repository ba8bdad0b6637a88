//! Backups: their file, how one is taken, and the places that keep them.

mod bolt;
pub mod file;
mod folder;
mod s3;
pub(crate) mod snapshot;
pub mod store;

use anyhow::{Context, Result, ensure};
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::backups::reserve;
use std::path::Path;

/// Each server's own backups.
pub const OWN_FOLDER: &str = "/var/lib/nodeseed/backups";

/// Fails unless `bytes` fit in `folder`, and leave its disk enough.
pub(crate) fn check_room(folder: &Path, bytes: u64) -> Result<()> {
    let disk =
        nix::sys::statvfs::statvfs(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let (size, free) = (disk.blocks() * disk.fragment_size(), disk.blocks_available() * disk.fragment_size());
    let cause = format!(
        "{} has {} MiB free, and a backup needs {} MiB beside the {} MiB that must stay free",
        folder.display(),
        free >> 20,
        bytes.div_ceil(1 << 20),
        reserve(size) >> 20
    );
    ensure!(
        free >= bytes + reserve(size),
        Problem::new(cause, "free some space there, or lower `backup.keep`")
    );
    Ok(())
}
