//! `node backup` and `node restore`, beside the resident process or in its absence.

use super::life::backups::about;
use super::{backup_key, document, lock};
use crate::backup::snapshot::Taker;
use crate::backup::store::{self, Progress, Store};
use crate::distro::Setup;
use crate::host::Host;
use anyhow::{Context, Result, ensure};
use nodeseed_core::model::backup::{BackupId, Manifest};
use nodeseed_core::model::guard;
use nodeseed_core::model::journal::{JOURNAL_PATH, Journal, Stage};
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::model::status::NodeStatus;
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::restore::misfit;
use nodeseed_core::spec::{NodeDocument, Place};
use std::fs::File;
use std::path::{Path, PathBuf};

fn journal(host: &Host) -> Result<Journal> {
    Ok(Journal::resume(host.read(JOURNAL_PATH)?.as_deref(), host.fingerprint())?)
}

/// Returns the backup, and the places that have it. Those of a cluster with a seed are the keeper's to write.
pub(crate) async fn back_up(
    host: &Host,
    document: &NodeDocument,
    status: &NodeStatus,
) -> Result<(BackupId, Vec<Place>)> {
    lock::require_root()?;
    let unfit =
        || Problem::new("this is not a running server with a seed or a spec of its own", "run this on one");
    let opened = document::known_records(document, &journal(host)?)?.ok_or_else(unfit)?;
    let setup = Setup::new(document, &opened.spec)?;
    ensure!(setup.is_server() && document.join.is_none() && status.progress.joined, unfit());
    let (version, address) =
        status.version.as_ref().and_then(|it| it.parse().ok()).zip(status.address).ok_or_else(unfit)?;
    let (host, key) = (&host.with_env(setup.user_env()), backup_key::of(host, &opened)?);
    let taken = Taker { host, setup: &setup, version, edition: opened.edition, key: &key }
        .take(address, about(&opened))
        .await?;
    let mut places = opened.spec.backup_places();
    places.retain(|place| setup.standalone || !place.is_shared());
    if places.is_empty() {
        places.push(Place::Servers);
    }
    let id = taken.manifest.id();
    for store in Store::all(&places, &opened.spec, host, None)? {
        store.keep(&id, &taken.file, &key).await?;
        store.prune(&id, opened.spec.backup_settings().keep).await?;
    }
    Ok((id, places))
}

/// A backup that has been checked, and fits this standalone server.
pub(crate) struct Checked {
    pub manifest: Manifest,
    path: PathBuf,
    opened: OpenedRecords,
    /// That of the machine which took it.
    other_key: Option<String>,
}

pub(crate) async fn check(
    host: &Host,
    document: &NodeDocument,
    path: &Path,
    other_key: Option<String>,
    progress: Progress<'_>,
) -> Result<Checked> {
    lock::require_root()?;
    let seeded = || {
        Problem::new(
            "this is not a standalone server",
            "restore a cluster that has a seed with `nodeseed restore`",
        )
    };
    let opened = OpenedRecords::without_seed(document.cluster.clone().ok_or_else(seeded)?, None);
    ensure!(
        other_key.is_none() || opened.spec.backup_settings().key.is_none(),
        Problem::new(
            "this server's document has `backup.key`",
            "leave `--key` out, or put that key into the document"
        )
    );
    let key = other_key
        .as_deref()
        .map_or_else(|| backup_key::of(host, &opened), |text| Ok(backup_key::from_text(text)))?;
    let read = store::read_file(path, &key, progress).await;
    let fix = format!("for a backup that another machine took, give its {} with `--key`", backup_key::PATH);
    let (manifest, _) = read.context(Problem::new("nothing was changed", fix))?;
    misfit(&manifest, &opened.spec).map_or(Ok(()), Err)?;
    Ok(Checked { manifest, path: path.into(), opened, other_key })
}

/// Journals the restore, which the resident process then carries out. That must not be running.
pub(crate) async fn order(host: &Host, Checked { manifest, path, opened, other_key }: Checked) -> Result<()> {
    let _lock = lock::lock(host)?;
    let journal = journal(host)?;
    if let Some(text) = other_key {
        let earlier = host.read(backup_key::PATH)?.filter(|earlier| earlier.trim() != text.trim());
        let kept = format!("{}.{}", backup_key::PATH, jiff::Timestamp::now().as_second());
        earlier.map_or(Ok(()), |earlier| host.write(kept, 0o600, &earlier))?;
        host.write(backup_key::PATH, 0o600, &text)?;
    }
    for store in Store::all(&[Place::Servers], &opened.spec, host, None)? {
        store.keep(&manifest.id(), &File::open(&path)?, &backup_key::of(host, &opened)?).await?;
    }
    // A blank machine is not wiped: what it may hold is not ours.
    let stage = match &journal.stage {
        Stage::Blank | Stage::Superseded { .. } => journal.stage.clone(),
        stage => Stage::Superseded { records: Vec::new(), is_survivor: guard::holds_cluster(stage) },
    };
    host.write(
        JOURNAL_PATH,
        0o600,
        &serde_json::to_string(&Journal { stage, source: Some(manifest.id()), ..journal })?,
    )
}
