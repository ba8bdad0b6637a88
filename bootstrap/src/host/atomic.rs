//! Files that appear whole or not at all, whenever the power fails.

use anyhow::{Context, Result};
use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Replaces the file, which is never readable by more than `mode` allows. Its directory must exist.
pub fn write_atomically(path: &Path, mode: u32, bytes: &[u8]) -> Result<()> {
    replace(path, mode, None, bytes).with_context(|| format!("cannot write {}", path.display()))
}

/// `owner` is a user id and a group id.
pub(super) fn replace(
    path: &Path,
    mode: u32,
    owner: Option<(u32, u32)>,
    mut body: impl Read,
) -> io::Result<()> {
    let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut temporary = tempfile::Builder::new().prefix(".nodeseed-").tempfile_in(directory)?;
    io::copy(&mut body, temporary.as_file_mut())?;
    if let Some((uid, gid)) = owner {
        std::os::unix::fs::fchown(temporary.as_file(), Some(uid), Some(gid))?;
    }
    temporary.as_file().set_permissions(Permissions::from_mode(mode))?;
    temporary.as_file().sync_all()?;
    temporary.persist(path)?;
    File::open(directory)?.sync_all()
}
