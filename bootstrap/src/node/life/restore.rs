//! This machine's part in a restore: it keeps its data, says what it holds, and may found from a backup.

use super::backups;
use super::local::LocalMachine;
use crate::backup::file::{self, datastore_name};
use crate::backup::snapshot::Taker;
use crate::backup::store::{self, Store};
use crate::distro::{self, Source};
use crate::keeper::restored;
use crate::kube::nodes;
use crate::log::say;
use crate::net::poll;
use crate::node::{backup_key, disks, version};
use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use nodeseed_core::model::backup::{BackupId, Manifest, Server};
use nodeseed_core::model::guard::Requirement;
use nodeseed_core::model::journal::Journal;
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::model::step::Step;
use nodeseed_core::rules::restore::{REVISIONS_PER_ERA, misfit, revision_bump};
use nodeseed_core::spec::{Place, Release, Spec};
use nodeseed_protocol::RoleKey;
use std::fs::File;
use std::path::Path;
use std::time::Duration;
use tokio::task::spawn_blocking;

const SCRATCH: &str = "/var/lib/nodeseed/restoring";
const PATIENCE: Duration = Duration::from_secs(120);

/// Those of the spec, and those that a restore always uses. This machine's own come first.
fn stores(machine: &LocalMachine, spec: &Spec) -> Result<Vec<Store>> {
    let mut places = vec![Place::Servers, Place::Seed];
    places.extend(
        spec.backup_places().into_iter().filter(|place| !matches!(place, Place::Servers | Place::Seed)),
    );
    places.sort_by_key(Place::is_shared);
    let host = machine.ready().map_or_else(|_| machine.host.clone(), |(host, ..)| host);
    Store::all(&places, spec, &host, machine.seed.as_ref())
}

pub(super) async fn back_up_stopped(
    machine: &LocalMachine,
    opened: &OpenedRecords,
    journal: &Journal,
) -> Result<()> {
    let (host, setup) = (&machine.host, machine.setup(opened, journal)?);
    // Data that is gone is no obstacle. A disk that is missing may have the newest there is.
    if let Some(point) =
        disks::load(host)?.iter().flat_map(|guard| &guard.mounts).find(|it| !host.is_mounted(it))
    {
        return Err(Requirement::Mount(point).problem().into());
    }
    let _task = host.begin("keeping this server's data as a backup".into());
    let installed = version::recall(host, distro::of(&setup.spec), &setup).await?.version;
    let version = version::of_running(&setup, installed.context("Kubernetes is not installed")?);
    let key = backup_key::of(host, opened)?;
    let taker = Taker { host, setup: &setup, version, edition: opened.edition, key: &key };
    let Some(taken) = taker.take_stopped(backups::about(opened)).await? else { return Ok(()) };
    stores(machine, &opened.spec)?[0].keep(&taken.manifest.id(), &taken.file, &key).await?;
    say(&format!("this server's data is kept as the backup {}", taken.manifest.id()));
    Ok(())
}

pub(super) async fn holdings(
    machine: &LocalMachine,
    opened: &OpenedRecords,
) -> Result<Option<(BackupId, Vec<Server>)>> {
    let order = opened.orders.restore.as_ref().context("there is no order to restore")?;
    let mut own = stores(machine, &opened.spec)?;
    own.retain(|store| !store.place.is_shared());
    let mut candidates = store::list_all(&own).await?;
    candidates.retain(|(id, _)| {
        id.is_of(&order.cluster) && (!order.is_chosen || order.backup.as_ref() == Some(id))
    });
    let task = machine.host.begin("checking this server's backups".into());
    let (key, progress) = (machine.key()?, |done, total| task.show_mib(done, total));
    let found =
        store::first_good(candidates, key, &progress, |error| say(&format!("passing over {error:#}")))
            .await?;
    Ok(found.map(|(manifest, about, _)| (manifest.id(), about.servers)))
}

async fn fetch(
    machine: &LocalMachine,
    spec: &Spec,
    id: &BackupId,
    key: &RoleKey,
) -> Result<(Manifest, File)> {
    let (task, mut failure) = (machine.host.begin(format!("fetching the backup {id}")), None);
    for store in stores(machine, spec)? {
        let copy = tempfile::tempfile_in(machine.host.locate(SCRATCH)?)?;
        let read = async {
            if !store.list().await?.contains(id) {
                return Ok(None);
            }
            store.read(id, key, Some(&copy), &|done, total| task.show_mib(done, total)).await.map(Some)
        };
        match read.await {
            Ok(Some((manifest, _))) => return Ok((manifest, copy)),
            Ok(None) => {}
            Err(error) => failure = Some(error),
        }
    }
    Err(failure.unwrap_or_else(|| anyhow!("no store has the backup {id} any longer")))
}

async fn unpack(machine: &LocalMachine, opened: &OpenedRecords, id: &BackupId) -> Result<Source> {
    let (host, node, _) = machine.ready()?;
    host.apply(&[Step::remove(SCRATCH)]).await?;
    host.put_directory(SCRATCH.as_ref(), 0o700, None)?;
    let key = backup_key::of(&host, opened)?;
    let (manifest, copy) = fetch(machine, &opened.spec, id, &key).await?;
    let running = Spec { version: Release::Exact(node.version), ..node.spec.clone() };
    misfit(&manifest, &running).map_or(Ok(()), Err)?;

    let revision_bump = match opened.orders.restore {
        Some(_) => revision_bump(id, opened.edition.era),
        // A standalone server has no eras, but a backup of what it ran until now.
        None => {
            let own = stores(machine, &opened.spec)?[0].list().await?;
            own.iter().map(|other| other.revision.saturating_sub(id.revision)).max().unwrap_or(0)
                + REVISIONS_PER_ERA
        }
    };
    let (kind, folder) = (manifest.datastore, host.locate(SCRATCH)?);
    let _task = host.begin("unpacking the backup".into());
    let keys = spawn_blocking(move || file::unpack(&copy, &manifest, &key, &folder)).await??;
    Ok(Source { keys, kind, database: Path::new(SCRATCH).join(datastore_name(kind)), revision_bump })
}

pub(super) async fn restore(machine: &LocalMachine, opened: &OpenedRecords, id: &BackupId) -> Result<()> {
    let (host, node, distro) = machine.ready()?;
    say(&format!("restoring from the backup {id}"));
    let source = unpack(machine, opened, id).await?;
    disks::unprotect(&host).await?;
    let work = async {
        let began = Timestamp::now();
        distro.restore(&host, &node, &source).await?;
        let api = machine.api()?;
        poll("the restored API to take writes", PATIENCE, async || {
            restored::begin_era(&api, &node, opened, began).await
        })
        .await?;
        if nodes::find(&api, &node.name).await?.is_none() {
            distro.register_restored(&host, &node).await?;
        }
        Ok(())
    };
    machine.begin(work).await?;
    host.apply(&[Step::remove(SCRATCH)]).await.map(drop)
}
