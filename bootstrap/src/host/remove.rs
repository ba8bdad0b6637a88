//! Deletes a tree, and nothing that is merely mounted or linked into it: a pod's volume may be.

use super::Host;
use super::apply::Intent;
use super::atomic::sync_directory_of;
use super::files::unless_gone;
use super::mounts::{self, MOUNT_TABLE};
use super::paths::{LastLink, path_of};
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nodeseed_protocol::text;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

impl Host {
    /// A directory that is itself a mount point, such as a disk for etcd, is emptied and stays mounted.
    pub(super) fn remove(&self, path: &Path, intent: Intent) -> Result<bool> {
        let Some(place) = self.find(path, LastLink::Keep)? else { return Ok(false) };
        let Ok(found) = place.path().symlink_metadata() else { return Ok(false) };
        let real = self.resolve(path, LastLink::Keep)?;
        let stays = found.is_dir() && mount_points()?.contains(&real);
        if stays && fs::read_dir(&real)?.next().is_none() {
            return Ok(false);
        }
        intent()?;
        while found.is_dir() && detach_one_inside(&real)? {}
        if stays {
            empty(&place.path())?.sync_all()?;
        } else {
            delete(&place.path())?;
            sync_directory_of(&place.path())?;
        }
        Ok(true)
    }
}

/// Outermost first.
fn mount_points() -> Result<Vec<PathBuf>> {
    let table = fs::read(MOUNT_TABLE).context(MOUNT_TABLE)?;
    let mounts = mounts::parse(&text::lossy(&table));
    let mut points: Vec<_> = mounts.into_iter().map(|mount| mount.point).collect();
    points.sort();
    Ok(points)
}

fn detach_one_inside(tree: &Path) -> Result<bool> {
    for point in mount_points()?.iter().filter(|point| point.starts_with(tree) && *point != tree) {
        // Otherwise detaching a recursive bind mount would also unmount what lies under its source.
        let isolated =
            mount(None::<&str>, point, None::<&str>, MsFlags::MS_REC | MsFlags::MS_SLAVE, None::<&str>);
        match isolated.and_then(|()| umount2(point, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW)) {
            Ok(()) => return Ok(true),
            // Gone already, or hidden under another mount.
            Err(Errno::EINVAL | Errno::ENOENT) => {}
            Err(error) => return Err(error).with_context(|| format!("cannot unmount {}", point.display())),
        }
    }
    Ok(false)
}

fn delete(path: &Path) -> io::Result<()> {
    // A mount point answers "busy" before "not empty", so one that appears meanwhile is not entered either.
    unless_gone(match fs::remove_dir(path) {
        Err(error) if error.kind() == ErrorKind::NotADirectory => fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {
            empty(path).and_then(|_| fs::remove_dir(path))
        }
        removed => removed,
    })
}

fn empty(path: &Path) -> io::Result<File> {
    let flags = OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW;
    let directory = File::options().read(true).custom_flags(flags.bits()).open(path)?;
    fs::read_dir(path_of(&directory))?.try_for_each(|entry| delete(&entry?.path()))?;
    Ok(directory)
}
