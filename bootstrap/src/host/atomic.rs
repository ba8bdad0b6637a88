//! Files that appear whole or not at all, whenever the power fails.

use anyhow::{Context, Result};
use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::Path;
use tempfile::TempPath;

/// A user id and a group id.
pub(super) type Owner = (u32, u32);

/// Replaces the file, which is never readable by more than `mode` allows. Its directory must exist.
pub fn write_atomically(path: &Path, mode: u32, bytes: &[u8]) -> Result<()> {
    replace(path, mode, None, bytes).with_context(|| format!("cannot write {}", path.display()))
}

pub(super) fn replace(path: &Path, mode: u32, owner: Option<Owner>, bytes: &[u8]) -> io::Result<()> {
    commit(stage(directory_of(path), ".nodeseed-", mode, owner, bytes)?, path)
}

/// A complete, durable file under a temporary name. It is deleted when dropped.
pub(crate) fn stage(
    directory: &Path,
    prefix: &str,
    mode: u32,
    owner: Option<Owner>,
    mut body: impl Read,
) -> io::Result<TempPath> {
    let (file, path) = tempfile::Builder::new().prefix(prefix).tempfile_in(directory)?.into_parts();
    let mut buffered = io::BufWriter::with_capacity(1 << 16, file);
    io::copy(&mut body, &mut buffered)?;
    let file = buffered.into_inner()?;
    if let Some((uid, gid)) = owner {
        fchown(&file, Some(uid), Some(gid))?;
    }
    file.set_permissions(Permissions::from_mode(mode))?;
    file.sync_all()?;
    Ok(path)
}

pub(crate) fn commit(staged: TempPath, path: &Path) -> io::Result<()> {
    staged.persist(path)?;
    sync_directory_of(path)
}

pub(super) fn sync_directory_of(path: &Path) -> io::Result<()> {
    File::open(directory_of(path))?.sync_all()
}

fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
