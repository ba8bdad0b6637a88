//! Files, directories and links. Each function tells whether it changed anything.

use super::Host;
use super::apply::Intent;
use super::atomic::{Owner, commit, replace, sync_directory_of};
use super::paths::LastLink;
use anyhow::{Context, Result};
use nix::fcntl::OFlag;
use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown, symlink};
use std::path::Path;

impl Host {
    /// A link at `path` is replaced, not followed.
    pub(super) fn put_file(
        &self,
        path: &Path,
        mode: u32,
        owner: Option<Owner>,
        text: &str,
        intent: Intent,
    ) -> Result<bool> {
        let place = self.make_way(path, LastLink::Keep, owner)?;
        let present = place.read().ok().flatten();
        if present.is_some_and(|(bytes, found)| bytes == text.as_bytes() && is_as_wanted(&found, mode, owner))
        {
            return Ok(false);
        }
        intent()?;
        replace(&place.path(), mode, owner, text.as_bytes())?;
        Ok(true)
    }

    /// Keeps one of nodeseed's own files, atomically and without a line of progress.
    pub fn write(&self, path: impl AsRef<Path>, mode: u32, text: &str) -> Result<()> {
        let written = self.put_file(path.as_ref(), mode, None, text, &|| Ok(()));
        written.map(drop).with_context(|| format!("cannot write {}", path.as_ref().display()))
    }

    /// The same for a symbolic link, which replaces whatever file is there.
    pub fn link(&self, path: &Path, target: &Path) -> Result<()> {
        let link = || {
            let place = self.make_way(path, LastLink::Keep, None)?;
            let path = place.path();
            if fs::read_link(&path).is_ok_and(|present| present == target) {
                return anyhow::Ok(());
            }
            let directory = path.parent().context("it has no directory")?;
            let staged =
                tempfile::Builder::new().prefix(".nodeseed-").make_in(directory, |at| symlink(target, at))?;
            Ok(commit(staged.into_temp_path(), &path)?)
        };
        link().with_context(|| format!("cannot link {}", path.display()))
    }

    /// Changes a file that is not ours, through links and keeping its mode and owner.
    /// A missing file counts as empty, and is created for `owner`.
    pub(super) fn edit(
        &self,
        path: &Path,
        owner: Option<Owner>,
        intent: Intent,
        change: impl Fn(&[u8]) -> Vec<u8>,
    ) -> Result<bool> {
        let present = self.find(path, LastLink::Follow)?.map(|place| place.read()).transpose()?.flatten();
        let (old, mode, kept_owner) = match present {
            Some((bytes, found)) => (bytes, found.mode() & 0o7777, Some((found.uid(), found.gid()))),
            None => (Vec::new(), 0o644, owner),
        };
        let new = change(&old);
        if new == old {
            return Ok(false);
        }
        intent()?;
        let place = self.make_way(path, LastLink::Follow, owner)?;
        match replace(&place.path(), mode, kept_owner, &new) {
            // A file that is mounted in place, as /etc/hosts is in a container, cannot be renamed over.
            Err(error) if matches!(error.kind(), ErrorKind::ResourceBusy | ErrorKind::ReadOnlyFilesystem) => {
                let mut file = place.open(OFlag::O_WRONLY)?;
                file.write_all(&new)?;
                file.set_len(new.len() as u64)?;
                file.sync_all()?;
            }
            replaced => replaced?,
        }
        Ok(true)
    }

    pub(crate) fn put_directory(&self, path: &Path, mode: u32, owner: Option<Owner>) -> Result<bool> {
        let place = self.make_way(path, LastLink::Follow, owner)?;
        let created = match DirBuilder::new().mode(0o700).create(place.path()) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => false,
            made => made.map(|()| true)?,
        };
        let directory = place.open(OFlag::O_RDONLY | OFlag::O_DIRECTORY)?;
        if !created && is_as_wanted(&directory.metadata()?, mode, owner) {
            return Ok(false);
        }
        let (uid, gid) = owner.unwrap_or((nix::unistd::geteuid().as_raw(), nix::unistd::getegid().as_raw()));
        fchown(&directory, Some(uid), Some(gid))?;
        directory.set_permissions(Permissions::from_mode(mode))?;
        directory.sync_all()?;
        sync_directory_of(&place.path())?;
        Ok(true)
    }

    pub(super) fn put_link(&self, path: &Path, target: &Path) -> Result<bool> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if self.which(&name).is_some() || self.exists(path) {
            return Ok(false);
        }
        let place = self.make_way(path, LastLink::Keep, None)?;
        match fs::read_link(place.path()) {
            Ok(dangling) if dangling == target => return Ok(false),
            Ok(_) => fs::remove_file(place.path())?,
            Err(_) => {}
        }
        symlink(target, place.path())?;
        sync_directory_of(&place.path())?;
        Ok(true)
    }

    /// Makes what other programs wrote under these paths survive a power cut. Missing paths are passed over.
    pub fn flush(&self, paths: &[&str]) -> Result<()> {
        paths.iter().try_for_each(|path| {
            let real = self.resolve(path, LastLink::Follow)?;
            let flushed = flush_tree(&real).and_then(|()| unless_gone(sync_directory_of(&real)));
            flushed.with_context(|| format!("cannot flush {path} to disk"))
        })
    }
}

fn is_as_wanted(found: &Metadata, mode: u32, owner: Option<Owner>) -> bool {
    let ours = || found.uid() == nix::unistd::geteuid().as_raw();
    found.mode() & 0o7777 == mode && owner.map_or_else(ours, |ids| ids == (found.uid(), found.gid()))
}

fn flush_tree(path: &Path) -> io::Result<()> {
    unless_gone(path.symlink_metadata().and_then(|found| {
        if found.is_dir() {
            fs::read_dir(path)?.try_for_each(|entry| flush_tree(&entry?.path()))?;
        }
        if found.is_dir() || found.is_file() { File::open(path)?.sync_all() } else { Ok(()) }
    }))
}

/// Running programs delete their files at any moment.
pub(super) fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
