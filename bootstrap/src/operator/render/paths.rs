//! Paths as `render.yaml` keeps them.

use super::record::HERE;
use std::io;
use std::path::{Component, Path, PathBuf};

/// Like `canonicalize`, but the path's end need not exist.
pub(crate) fn real(path: &Path) -> io::Result<PathBuf> {
    let mut real = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        match part {
            Component::ParentDir => drop(real.pop()),
            _ => real.push(part),
        }
        real = real.canonicalize().unwrap_or(real);
    }
    Ok(real)
}

/// From the cluster directory, so that it holds in a clone. What was typed from the root, and lies outside the
/// repository, belongs to the machine and stays absolute.
pub(crate) fn stored(dir: &Path, typed: &Path) -> io::Result<PathBuf> {
    let (dir, path) = (real(dir)?, real(typed)?);
    let repository = dir.ancestors().find(|above| above.join(".git").exists());
    if typed.is_absolute() && !path.starts_with(repository.or(dir.parent()).unwrap_or(&dir)) {
        return Ok(path);
    }
    let shared = dir.components().zip(path.components()).take_while(|(one, other)| one == other).count();
    let up = dir.components().skip(shared).map(|_| Component::ParentDir);
    let relative: PathBuf = up.chain(path.components().skip(shared)).collect();
    Ok(if relative.as_os_str().is_empty() { HERE.into() } else { relative })
}

/// A stored path as this command reaches it: short if it is below the working directory.
pub(crate) fn reached(dir: &Path, stored: &Path) -> io::Result<PathBuf> {
    if stored == Path::new(HERE) {
        return Ok(dir.into());
    }
    let path = real(&dir.join(stored))?;
    Ok(match path.strip_prefix(std::env::current_dir()?) {
        Ok(below) if below.as_os_str().is_empty() => HERE.into(),
        Ok(below) => below.into(),
        Err(_) => path,
    })
}
