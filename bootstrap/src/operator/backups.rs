//! The operator's own way to a cluster's backups, which needs no cluster.

use super::gitignore;
use super::remote::Remote;
use crate::backup::file::{self, ABOUT, KEYS};
use crate::backup::store::{self, Progress, Store};
use crate::host::{Host, commit, stage, write_atomically};
use anyhow::{Context, Result, ensure};
use nodeseed_core::model::backup::{About, BackupId, Manifest};
use nodeseed_core::problem::BadInput;
use nodeseed_core::spec::Place;
use serde_json::json;
use std::fs::{DirBuilder, File};
use std::io::Seek;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

const AGE_KEY: &str = "age.key";

/// The seed, whatever the spec says, and the spec's buckets. Needs `resolve_secrets`.
pub(crate) fn shared_stores(remote: &Remote) -> Result<Vec<Store>> {
    let mut places = remote.dir.spec.backup_places();
    places.retain(|place| matches!(place, Place::S3 { .. }));
    places.push(Place::Seed);
    let host = Host::new()
        .with_env(std::env::vars().filter(|(name, _)| name.to_uppercase().ends_with("_PROXY")).collect());
    Store::all(&places, &remote.dir.spec, &host, Some(&remote.seed))
}

/// All that the stores which answer hold, the newest data first, and why the others do not.
pub(crate) async fn list(stores: &[Store]) -> (Vec<(BackupId, &Store)>, Vec<anyhow::Error>) {
    let (mut listed, mut failures) = (Vec::new(), Vec::new());
    for store in stores {
        match store.list().await {
            Ok(ids) => listed.push((store, ids)),
            Err(error) => failures.push(error),
        }
    }
    (store::ranked(listed), failures)
}

/// The first good copy of this backup, which is written to `copy`.
pub(crate) async fn read(
    remote: &Remote,
    listed: &[(BackupId, &Store)],
    id: &BackupId,
    copy: Option<&File>,
    progress: Progress<'_>,
) -> Result<(Manifest, About)> {
    let mut read = Err(unknown(id).into());
    for (_, store) in listed.iter().filter(|(other, _)| other == id) {
        if let Some(mut copy) = copy {
            copy.set_len(0)?;
            copy.rewind()?;
        }
        read = store.read(id, &remote.dir.keyring().server, copy, progress).await;
        if read.is_ok() {
            break;
        }
    }
    read
}

pub(crate) fn unknown(id: &BackupId) -> BadInput {
    BadInput(format!(
        "no store that answers has the backup {id}\nfix: `nodeseed backup DIR --list` shows those there are"
    ))
}

/// Writes the backup as it is, the key that opens it, and all that it holds.
pub(crate) async fn export(
    remote: &Remote,
    listed: &[(BackupId, &Store)],
    id: &BackupId,
    folder: &Path,
    progress: Progress<'_>,
) -> Result<()> {
    ensure!(listed.iter().any(|(other, _)| other == id), unknown(id));
    let private = |path: &Path| {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path)
            .with_context(|| format!("cannot make {}", path.display()))
    };
    private(folder)?;
    ensure!(
        folder.read_dir()?.next().is_none(),
        BadInput(format!(
            "{} is not empty\nfix: name a new folder, so that no keys of two backups mix",
            folder.display()
        ))
    );
    let (key, mut copy) = (remote.dir.keyring().server, tempfile::tempfile_in(folder)?);
    let (manifest, about) = read(remote, listed, id, Some(&copy), progress).await?;
    gitignore::add(folder, ["*".into()])?;
    let keys = file::unpack(&copy, &manifest, &key, folder)?
        .into_iter()
        .map(|(name, text)| (format!("{KEYS}{name}"), text));
    for (name, text) in
        keys.chain([(ABOUT.into(), json!(about).to_string()), (AGE_KEY.into(), file::age_key(&key) + "\n")])
    {
        let path = folder.join(name);
        private(path.parent().unwrap_or(folder))?;
        write_atomically(&path, 0o600, text.as_bytes())?;
    }
    copy.rewind()?;
    Ok(commit(stage(folder, ".nodeseed-", 0o600, None, copy)?, &folder.join(id.file_name()))?)
}
