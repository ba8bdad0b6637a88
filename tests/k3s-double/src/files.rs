//! Reading and writing files, with their names in the errors.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub fn read(path: impl AsRef<Path>) -> Result<String> {
    fs::read_to_string(&path).with_context(|| format!("open {}", path.as_ref().display()))
}

/// Replaces the file in one step, readable by its owner alone.
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
    write_with_mode(path.as_ref(), content.as_ref(), 0o600)
}

pub fn write_with_mode(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let attempt = || -> Result<()> {
        let directory = path.parent().context("no parent directory")?;
        fs::create_dir_all(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(content)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.persist(path)?;
        Ok(())
    };
    attempt().with_context(|| format!("write {}", path.display()))
}

pub fn link(target: &Path, path: &Path) -> Result<()> {
    let _ = fs::remove_file(path);
    fs::create_dir_all(path.parent().context("no parent directory")?)?;
    symlink(target, path).with_context(|| format!("link {}", path.display()))
}

/// The trimmed content of the file, which is first written if it is missing.
pub fn read_or_create(path: impl AsRef<Path>, content: String) -> Result<String> {
    if !path.as_ref().exists() {
        write(&path, content)?;
    }
    Ok(read(path)?.trim().to_owned())
}

/// The files in `directory` with one of the extensions, sorted by name.
pub fn list(directory: impl AsRef<Path>, extensions: &[&str]) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).filter(|path| path.is_file()).collect();
    paths.retain(|path| {
        extensions.iter().any(|wanted| path.extension().is_some_and(|found| found == *wanted))
    });
    paths.sort();
    paths
}
