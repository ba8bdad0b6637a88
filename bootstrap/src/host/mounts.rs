//! The kernel's table of mounts.

use super::Host;
use super::paths::LastLink;
use anyhow::Result;
use std::path::{Path, PathBuf};

pub(super) const MOUNT_TABLE: &str = "/proc/self/mountinfo";

pub(super) struct Mount {
    pub point: PathBuf,
    kind: String,
    source: String,
    /// Where an overlay keeps what is written to it.
    upper: Option<PathBuf>,
}

pub(super) fn parse(table: &str) -> Vec<Mount> {
    let mount = |line: &str| {
        let (place, filesystem) = line.split_once(" - ")?;
        let [kind, source, options] = filesystem.splitn(3, ' ').collect::<Vec<_>>()[..] else { return None };
        let upper = options.split(',').find_map(|option| option.strip_prefix("upperdir=")).map(unescape);
        Some(Mount {
            point: unescape(place.split(' ').nth(4)?),
            kind: kind.into(),
            source: source.into(),
            upper,
        })
    };
    table.lines().filter_map(mount).collect()
}

impl Host {
    /// Would what is written there be lost at a reboot?
    pub(super) fn is_in_memory(&self, path: &Path) -> Result<bool> {
        let mounts = parse(&self.text(MOUNT_TABLE));
        let holding = |path: &Path| {
            let path = self.seen_as(&self.resolve(path, LastLink::Follow)?);
            // Of several mounts on one point, the last is the one that shows.
            let around = mounts.iter().filter(|mount| path.starts_with(&mount.point));
            anyhow::Ok(around.max_by_key(|mount| mount.point.iter().count()))
        };
        let mut mount = holding(path)?;
        // An upper directory that cannot be seen, as in a container, says nothing about our mounts.
        if let Some(upper) = mount.and_then(|mount| mount.upper.as_ref()).filter(|upper| self.exists(upper)) {
            mount = holding(upper)?;
        }
        Ok(mount.is_some_and(|mount| {
            ["tmpfs", "ramfs", "rootfs"].contains(&mount.kind.as_str())
                || mount.source.starts_with("/dev/zram")
        }))
    }
}

fn unescape(field: &str) -> PathBuf {
    field.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\").into()
}
