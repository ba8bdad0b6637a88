//! File operations whose errors name the file, and that make missing parent directories.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub(crate) fn make_dir(path: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o755).create(path);
    made.with_context(|| format!("cannot create {}", path.display()))
}

fn create(path: &Path, make: impl FnOnce() -> io::Result<()>) -> Result<()> {
    path.parent().map(make_dir).transpose()?;
    make().with_context(|| format!("cannot create {}", path.display()))
}

pub(crate) fn write(path: &Path, mode: u32, contents: impl AsRef<[u8]>) -> Result<()> {
    create(path, || {
        fs::write(path, contents)?;
        fs::set_permissions(path, Permissions::from_mode(mode))
    })
}

pub(crate) fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

pub(crate) fn copy(from: &Path, to: &Path) -> Result<()> {
    create(to, || fs::copy(from, to).map(drop)).with_context(|| format!("cannot copy {}", from.display()))
}

pub(crate) fn hard_link(from: &Path, to: &Path) -> Result<()> {
    create(to, || fs::hard_link(from, to)).with_context(|| format!("cannot link to {}", from.display()))
}

pub(crate) fn symlink(target: &str, link: &Path) -> Result<()> {
    create(link, || std::os::unix::fs::symlink(target, link))
}

pub(crate) fn list(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(dir).with_context(|| format!("cannot list {}", dir.display()))?;
    entries.map(|entry| Ok(entry?.path())).collect()
}

/// `path`, as a node would write it, below `root`.
pub(crate) fn below(root: &Path, path: &str) -> PathBuf {
    root.join(path.trim_start_matches('/'))
}
