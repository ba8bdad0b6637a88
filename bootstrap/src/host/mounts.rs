//! The kernel's table of mounts.

use super::Host;
use super::paths::LastLink;
use anyhow::Result;
use std::path::{Path, PathBuf};

pub(super) const MOUNT_TABLE: &str = "/proc/self/mountinfo";

pub(super) struct Mount {
    pub point: PathBuf,
    /// Its file system's number, and the folder of that which it shows.
    shows: (String, PathBuf),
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
        let [_, _, device, root, point, ..] = place.split(' ').collect::<Vec<_>>()[..] else { return None };
        Some(Mount {
            point: unescape(point),
            shows: (device.into(), unescape(root)),
            kind: kind.into(),
            source: source.into(),
            upper,
        })
    };
    table.lines().filter_map(mount).collect()
}

/// Of several mounts on one point, the last is the one that shows.
fn holding<'a>(mounts: &'a [Mount], path: &Path) -> Option<&'a Mount> {
    mounts
        .iter()
        .filter(|mount| path.starts_with(&mount.point))
        .max_by_key(|mount| mount.point.iter().count())
}

impl Host {
    /// With no link on the way.
    pub(crate) fn real_path(&self, path: &Path) -> Result<PathBuf> {
        Ok(self.seen_as(&self.resolve(path, LastLink::Follow)?))
    }

    pub(crate) fn is_mounted(&self, point: &Path) -> bool {
        let mounts = parse(&self.text(MOUNT_TABLE));
        self.real_path(point).is_ok_and(|point| mounts.iter().any(|mount| mount.point == point))
    }

    /// The mount that holds this path, unless that is the root.
    pub fn mount_holding(&self, path: &Path) -> Result<Option<PathBuf>> {
        let (mut mounts, path) = (parse(&self.text(MOUNT_TABLE)), self.real_path(path)?);
        // The kubelet mounts its folder on itself, to share it. That is no disk, and is not there at boot.
        while let Some(at) =
            holding(&mounts, &path).and_then(|top| mounts.iter().position(|it| std::ptr::eq(it, top)))
        {
            let Mount { point, shows, .. } = mounts.remove(at);
            let beneath = holding(&mounts, &point).and_then(|it| {
                Some((it.shows.0.clone(), it.shows.1.join(point.strip_prefix(&it.point).ok()?)))
            });
            if beneath != Some(shows) {
                return Ok(point.parent().is_some().then_some(point));
            }
        }
        Ok(None)
    }

    /// The points at or above this path that /etc/fstab mounts at boot.
    pub fn fstab_mounts_above(&self, path: &Path) -> Vec<PathBuf> {
        let point = |line: &str| {
            let [source, point, _, options, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
                return None;
            };
            let is_at_boot = !source.starts_with('#') && options.split(',').all(|option| option != "noauto");
            Some(unescape(point))
                .filter(|point| is_at_boot && point.is_absolute() && point.parent().is_some())
        };
        let real = self.real_path(path).unwrap_or_else(|_| path.into());
        let is_above = |point: &PathBuf| path.starts_with(point) || real.starts_with(point);
        self.text("/etc/fstab").lines().filter_map(point).filter(is_above).collect()
    }

    /// Would what is written there be lost at a reboot?
    pub(crate) fn is_in_memory(&self, path: &Path) -> Result<bool> {
        let mounts = parse(&self.text(MOUNT_TABLE));
        let holding = |path: &Path| anyhow::Ok(holding(&mounts, &self.real_path(path)?));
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
