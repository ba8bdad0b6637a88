//! Copies a tree that is about to be deleted.

use super::Host;
use super::atomic::sync_directory_of;
use super::paths::LastLink;
use anyhow::{Context, Result};
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

impl Host {
    /// On one file system it takes no room, since the files are only linked. What is missing is passed over.
    pub(crate) fn copy_tree(&self, from: &Path, to: &Path) -> Result<()> {
        if !self.exists(from) {
            return Ok(());
        }
        let place = self.make_way(to, LastLink::Keep, None)?;
        copy(&self.locate(from)?, &place.path())
            .with_context(|| format!("cannot copy {} to {}", from.display(), to.display()))
    }

    pub(crate) fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        let (from, to) = (from.as_ref(), to.as_ref());
        let real = self.locate(to)?;
        let renamed = fs::rename(self.locate(from)?, &real).and_then(|()| sync_directory_of(&real));
        renamed.with_context(|| format!("cannot move {} to {}", from.display(), to.display()))
    }
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let found = from.symlink_metadata()?;
    if found.is_dir() {
        fs::create_dir(to)?;
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(&name))?;
        }
        fs::set_permissions(to, found.permissions())
    } else if found.is_symlink() {
        symlink(fs::read_link(from)?, to)
    } else if found.is_file() {
        fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop))
    } else {
        Ok(())
    }
}
