//! Merges our cluster into the operator's kubeconfig file, under kubectl's lock and with a backup.

use super::gitignore;
use crate::host::write_atomically;
use crate::kube::kubeconfig::{merged_among, parse};
use anyhow::{Context, bail, ensure};
use nodeseed_core::problem::{BadInput, Problem};
use nodeseed_protocol::text;
use serde_json::Value;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const LOCK_PATIENCE: Duration = Duration::from_secs(5);

/// Merges `ours` into the file and returns our context's name. `listed` are the files that kubectl reads as one.
/// What the file held before each change is kept beside it, as `NAME.nodeseed-backup`, `-2` and so on.
pub fn merge_kubeconfig(path: &Path, listed: &[PathBuf], ours: &Value) -> anyhow::Result<String> {
    let about = || format!("cannot merge into {}", path.display());
    let target = follow_links(path).with_context(about)?;
    let others = read_others(&target, listed)?;
    let parent = target.parent().unwrap_or(Path::new(""));
    DirBuilder::new().recursive(true).mode(0o700).create(parent).with_context(about)?;
    let _lock = Lock::take(path).with_context(about)?;
    merge_into(&target, &others, ours).with_context(about)
}

/// The other listed files, if `target` is one of them.
fn read_others(target: &Path, listed: &[PathBuf]) -> anyhow::Result<Vec<Value>> {
    let real = |path: &Path| follow_links(path).ok().and_then(|path| super::render::paths::real(&path).ok());
    let (same, others): (Vec<_>, Vec<_>) = listed.iter().partition(|path| real(path) == real(target));
    let read = |path: &&PathBuf| {
        let config = fs::read(path).map_err(Into::into).and_then(|bytes| parse(&bytes));
        config.with_context(|| format!("cannot read {}, which KUBECONFIG lists", path.display()))
    };
    others.iter().filter(|path| !same.is_empty() && path.is_file()).map(read).collect()
}

fn merge_into(target: &Path, others: &[Value], ours: &Value) -> anyhow::Result<String> {
    let metadata = match fs::metadata(target) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let (text, context) = merged_among(None, others, ours)?;
            keep_out_of_git(target)?;
            return write_atomically(target, 0o600, text.as_bytes()).map(|()| context);
        }
        found => found?,
    };
    ensure!(metadata.is_file(), BadInput("it is not a regular file".into()));
    let before = fs::read(target)?;
    let (text, context) = merged_among(Some(&before), others, ours)?;
    keep_out_of_git(target)?;
    if text != text::lossy(&before) {
        back_up(target, &metadata, &before)?;
        // It now holds an administrator's key.
        write_as_owner(target, &metadata, metadata.mode() & 0o700, text.as_bytes())?;
    }
    Ok(context)
}

fn keep_out_of_git(target: &Path) -> anyhow::Result<()> {
    const STICKY: u32 = 0o1000;
    let (dir, name) = (target.with_file_name(""), target.file_name().unwrap_or_default().to_string_lossy());
    // A directory that all users share, such as /tmp, gets no `.gitignore` that only one of them could add to.
    if dir.metadata()?.mode() & STICKY != 0 && !dir.ancestors().any(|above| above.join(".git").exists()) {
        return Ok(());
    }
    gitignore::refuse_tracked(&dir, [&*name])?;
    let pattern = gitignore::exactly(&name);
    gitignore::add(&dir, [pattern.clone(), format!("{pattern}.nodeseed-*")])
}

/// No backup is ever replaced: the first is the only one that has the user's comments.
fn back_up(target: &Path, like: &Metadata, bytes: &[u8]) -> anyhow::Result<()> {
    let mut path = beside(target, ".nodeseed-backup");
    for number in 2.. {
        if path.symlink_metadata().is_err() || fs::read(&path).is_ok_and(|kept| kept == bytes) {
            break;
        }
        path = beside(target, &format!(".nodeseed-backup-{number}"));
    }
    write_as_owner(&path, like, 0o600, bytes)
}

/// Unlike `canonicalize`, this also follows a link to a file that is yet to be made.
fn follow_links(path: &Path) -> anyhow::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..40 {
        match fs::read_link(&path) {
            Ok(target) => path = path.with_file_name("").join(target),
            Err(_) => return Ok(path),
        }
    }
    bail!("its symbolic links form a loop")
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The file has its owner before it has its name, so a run under sudo never locks its user out.
fn write_as_owner(path: &Path, like: &Metadata, mode: u32, bytes: &[u8]) -> anyhow::Result<()> {
    let staged = tempfile::TempPath::try_from_path(beside(path, ".nodeseed-new"))?;
    write_atomically(&staged, mode, bytes)?;
    std::os::unix::fs::lchown(&staged, Some(like.uid()), Some(like.gid()))
        .context("cannot keep its owner")?;
    staged.persist(path)?;
    Ok(File::open(path.with_file_name(""))?.sync_all()?)
}

/// The file that kubectl makes while it changes a kubeconfig.
struct Lock(PathBuf);

impl Lock {
    fn take(kubeconfig: &Path) -> anyhow::Result<Self> {
        let path = beside(kubeconfig, ".lock");
        let deadline = Instant::now() + LOCK_PATIENCE;
        loop {
            match File::create_new(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                taken => return Ok(taken.map(|_| Self(path))?),
            }
            let fix = format!("if no kubectl is running, remove {}", path.display());
            ensure!(Instant::now() < deadline, Problem::new("another program has locked it", fix));
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
