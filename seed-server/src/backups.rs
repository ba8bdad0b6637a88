//! Clusters' backups, as plain files in a folder apart from the store. The seed cannot read them.

use crate::limits::{BACKUP_STALL, FREE_BYTES, MOST_BACKUPS};
use crate::log;
use crate::seed::refusal;
use axum::body::Body;
use futures_util::StreamExt;
use nodeseed_protocol::Refusal;
use nodeseed_protocol::RefusalKind::{Malformed, NotFound, TooLarge, Unavailable};
use serde_json::json;
use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use tokio::fs::{self, File};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

const ENDING: &str = ".backup";
const UNFINISHED: &str = ".unfinished-";

#[derive(Clone, PartialEq)]
pub struct Settings {
    pub folder: PathBuf,
    /// For each cluster.
    pub quota_bytes: u64,
}

pub struct Backups {
    settings: Settings,
    /// One upload at a time for each cluster, so that its quota holds.
    uploads: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

fn is_name(name: &str) -> bool {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
    is_plain && name.len() <= 120 && name.ends_with(ENDING) && !name.starts_with('.')
}

/// The path and its cause are for the log alone.
fn failed(error: io::Error) -> Refusal {
    if error.kind() == ErrorKind::NotFound {
        return refusal(NotFound, "there is no such backup");
    }
    log::warn("backups", json!({"cause": error.to_string(), "fix": "check backupDir"}));
    refusal(Unavailable, format!("its folder for backups fails: {}", error.kind()))
}

/// Each file's name and length.
async fn files(folder: &Path) -> io::Result<Vec<(String, std::fs::Metadata)>> {
    let mut entries = match fs::read_dir(folder).await {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut files = Vec::new();
    while let Some(entry) = entries.next_entry().await? {
        files.extend(entry.file_name().into_string().ok().zip(entry.metadata().await.ok()));
    }
    Ok(files)
}

impl Backups {
    pub fn new(settings: Settings) -> Self {
        Self { settings, uploads: Mutex::default() }
    }

    fn path(&self, root_id: &str, name: &str) -> Result<PathBuf, Refusal> {
        let path = is_name(name).then(|| self.settings.folder.join(root_id).join(name));
        path.ok_or_else(|| refusal(Malformed, "that is not a backup's name"))
    }

    pub async fn names(&self, root_id: &str) -> Result<Vec<String>, Refusal> {
        let files = files(&self.settings.folder.join(root_id)).await.map_err(failed)?;
        Ok(files.into_iter().map(|(name, _)| name).filter(|name| is_name(name)).collect())
    }

    pub async fn open(&self, root_id: &str, name: &str) -> Result<File, Refusal> {
        File::open(self.path(root_id, name)?).await.map_err(failed)
    }

    pub async fn delete(&self, root_id: &str, name: &str) -> Result<(), Refusal> {
        match fs::remove_file(self.path(root_id, name)?).await {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(failed(error)),
            _ => Ok(()),
        }
    }

    /// It appears whole or not at all, and never makes another go.
    pub async fn put(&self, root_id: &str, name: &str, length: u64, body: Body) -> Result<(), Refusal> {
        let (path, folder) = (self.path(root_id, name)?, self.settings.folder.join(root_id));
        let turn =
            self.uploads.lock().expect("nothing panics with it").entry(root_id.into()).or_default().clone();
        let _turn = timeout(BACKUP_STALL, turn.lock())
            .await
            .or(Err(refusal(Unavailable, "another backup is coming in")))?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).await.map_err(failed)?;
        self.make_room(&folder, name, length).await?;

        let (file, staged) =
            tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(&folder).map_err(failed)?.into_parts();
        let (mut file, mut pieces) = (File::from_std(file), body.into_data_stream());
        let cut = || refusal(Malformed, "the backup did not come whole");
        while let Some(piece) = timeout(BACKUP_STALL, pieces.next()).await.map_err(|_| cut())? {
            file.write_all(&piece.map_err(|_| cut())?).await.map_err(failed)?;
        }
        file.flush().await.and(file.sync_all().await).map_err(failed)?;
        staged.persist(path).map_err(|error| failed(error.error))?;
        File::open(folder).await.map_err(failed)?.sync_all().await.map_err(failed)
    }

    /// Clears only what a crash has left.
    async fn make_room(&self, folder: &Path, name: &str, length: u64) -> Result<(), Refusal> {
        let (mut used, mut count) = (length, 1);
        for (other, found) in files(folder).await.map_err(failed)? {
            // Another replica may share the folder.
            let is_stale =
                found.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age > 4 * BACKUP_STALL));
            if other.starts_with(UNFINISHED) && is_stale {
                fs::remove_file(folder.join(other)).await.map_err(failed)?;
            } else if other != name {
                (used, count) = (used.saturating_add(found.len()), count + 1);
            }
        }
        let disk = nix::sys::statvfs::statvfs(folder).map_err(|error| failed(error.into()))?;
        let (size, free) =
            (disk.blocks() * disk.fragment_size(), disk.blocks_available() * disk.fragment_size());
        if used > self.settings.quota_bytes || count > MOST_BACKUPS {
            let mib = self.settings.quota_bytes >> 20;
            Err(refusal(
                TooLarge,
                format!("this cluster's backups would pass their quota of {mib} MiB or {MOST_BACKUPS} files"),
            ))
        } else if free < length + FREE_BYTES.min(size / 10) {
            Err(refusal(TooLarge, "its disk has too little room for another backup"))
        } else {
            Ok(())
        }
    }
}
