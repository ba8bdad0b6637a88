//! Keeps a node's guard on its machine: notes its mounts, marks its datastore, and looks whether they are there.

use crate::distro::{self, Setup};
use crate::host::Host;
use anyhow::{Context, Result, bail, ensure};
use nodeseed_core::model::facts::Init;
use nodeseed_core::model::guard::{BOOTED_PATH, Datastore, GUARD_PATH, Guard, Requirement, SCRIPT_PATH};
use nodeseed_core::model::journal::JOURNAL_PATH;
use nodeseed_core::model::step::{ServiceState, Step};
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::Pool;
use nodeseed_protocol::random_id;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

const UNITS: &str = "/etc/systemd/system";
const DROP_IN: &str = "30-nodeseed-guard.conf";
/// OpenRC starts a crashed service again with no `start_pre`. The script that we install ends with these lines.
const OPENRC_LINES: &str =
    "command_args=\"/etc/nodeseed/guard.sh $command $command_args\"\ncommand=/bin/sh\n";

/// None until the node has begun to found or join.
pub(crate) fn load(host: &Host) -> Result<Option<Guard>> {
    Ok(host.read(GUARD_PATH)?.as_deref().map(Guard::parse).transpose()?)
}

pub(crate) fn save(host: &Host, guard: &Guard) -> Result<()> {
    host.write(GUARD_PATH, 0o644, &serde_json::to_string(guard)?)?;
    host.write(SCRIPT_PATH, 0o644, &guard.script())
}

pub(crate) fn is_met(host: &Host, requirement: Requirement) -> bool {
    let has_data = |path: &PathBuf| {
        let found = host.locate(path).ok().and_then(|real| real.metadata().ok());
        found.is_some_and(|found| found.is_file() && found.len() > 0)
            || host.list(path).iter().any(|name| name.ends_with(".wal"))
    };
    match requirement {
        Requirement::Mount(point) => host.is_mounted(point),
        Requirement::Data(contents) => contents.iter().any(has_data),
        Requirement::Marker(marker) => host.exists(marker),
        Requirement::Boot => host.exists(BOOTED_PATH),
    }
}

pub fn objection(host: &Host) -> Result<Option<Problem>> {
    Ok(load(host)?.and_then(|guard| guard.objection(|requirement| is_met(host, requirement))))
}

/// A node that has begun is never taken for blank because the disk with its journal is missing.
pub fn check_without_journal(host: &Host) -> Result<()> {
    let Some(guard) = load(host)? else { return Ok(()) };
    let mut around = guard.mounts.iter().filter(|point| Path::new(JOURNAL_PATH).starts_with(point));
    if let Some(point) = around.find(|point| !host.is_mounted(point)) {
        bail!(Requirement::Mount(point).problem());
    }
    ensure!(
        guard.datastore.is_none(),
        Problem::new(
            format!("{JOURNAL_PATH} is missing, so this server has a cluster that nodeseed has no record of"),
            "restore that file; or keep the cluster with `nodeseed node adopt`, or erase it here with `nodeseed node reset`",
        )
    );
    Ok(())
}

fn services(setup: &Setup) -> impl Iterator<Item = &'static str> {
    let distro = distro::of(&setup.spec);
    distro
        .data_layout(setup)
        .runtime
        .map(|runtime| runtime.service)
        .into_iter()
        .chain([distro.service(setup)])
}

/// Has systemd run the script before each start of these services. With no limit, they start once it allows.
pub(crate) fn drop_ins(setup: &Setup) -> Vec<Step> {
    let text = format!("[Unit]\nStartLimitIntervalSec=0\n\n[Service]\nExecStartPre=/bin/sh {SCRIPT_PATH}\n");
    services(setup)
        .map(|name| Step::file(format!("{UNITS}/{name}.service.d/{DROP_IN}"), 0o644, &text))
        .collect()
}

/// Puts the script in the services' way.
pub(crate) async fn install(host: &Host, setup: &Setup, is_blank: bool) -> Result<()> {
    host.write(SCRIPT_PATH, 0o644, &load(host)?.unwrap_or_default().script())?;
    if host.init() == Init::Systemd && is_blank && distro::of(&setup.spec).reloads_units() {
        return host.write_unread(&drop_ins(setup)).await;
    } else if host.init() == Init::Systemd {
        return host.apply(&drop_ins(setup)).await.map(drop);
    }
    for name in services(setup).filter(|name| host.has_service(name)) {
        let lines = Step::Block {
            path: format!("/etc/init.d/{name}").into(),
            owner: None,
            text: OPENRC_LINES.into(),
        };
        // Its supervisor keeps the command with which it was started.
        if host.apply(&[lines]).await? && host.service_health(name).await?.running {
            let restart = [ServiceState::Stopped, ServiceState::Running];
            host.apply(&restart.map(|state| Step::service(name, state))).await?;
        }
    }
    Ok(())
}

/// What the pool newly asks for counts from the next boot: a disk that came now would hide data that is in use.
pub(crate) fn follow_pool(host: &Host, pool: &Pool) -> Result<()> {
    let Some(mut guard) = load(host)? else { return Ok(()) };
    let wanted = pool.host.require_mounts.iter().map(|point| host.real_path(point));
    let (required_mounts, new): (BTreeSet<_>, BTreeSet<_>) =
        (wanted.collect::<Result<Vec<_>>>()?.into_iter())
            .partition(|point| guard.required_mounts.contains(point) || host.is_mounted(point));
    guard.required_mounts = required_mounts;
    guard.awaits_boot = !pool.hooks.boot.is_empty() || !new.is_empty();
    save(host, &guard)
}

/// Refuses a spec by which the datastore would be looked for, and so made afresh, in another place.
pub fn check_location(host: &Host, setup: &Setup) -> Result<()> {
    let Some(guarded) = load(host)?.and_then(|guard| guard.datastore) else { return Ok(()) };
    let wanted = distro::of(&setup.spec).data_layout(setup).datastore;
    ensure!(
        wanted.is_some_and(|wanted| wanted.contents[0] == guarded.contents[0]),
        Problem::new(
            format!(
                "this server's data is in {}, and its settings now put it elsewhere",
                guarded.contents[0].display()
            ),
            "put the earlier data folder and `datastore` back; to use another disk, mount it where the data is",
        )
    );
    Ok(())
}

/// Notes the mounts that hold the node's data now.
pub(crate) fn note_mounts(host: &Host, setup: &Setup) -> Result<()> {
    let mut guard = load(host)?.unwrap_or_default();
    let layout = distro::of(&setup.spec).data_layout(setup);
    let folders = layout.folders.into_iter().chain(layout.runtime.map(|runtime| runtime.folder));
    for folder in folders.chain([JOURNAL_PATH.into()]) {
        guard.mounts.extend(host.mount_holding(&folder)?);
    }
    save(host, &guard)
}

/// From now on the datastore must have data; and once it has been seen with some, that very data.
pub fn protect(host: &Host, setup: &Setup) -> Result<()> {
    let Some(local) = distro::of(&setup.spec).data_layout(setup).datastore else { return Ok(()) };
    let mut guard = load(host)?.unwrap_or_default();
    let mut datastore = guard.datastore.take().unwrap_or(Datastore {
        contents: local.contents,
        marker: None,
        startup_file: local.startup_file,
    });
    let is_new = datastore.marker.is_none() && is_met(host, Requirement::Data(&datastore.contents));
    if is_new {
        datastore.marker = Some(local.folder.join(format!("nodeseed-{}", random_id())));
        mark(host, &datastore)?;
    }
    guard.datastore = Some(datastore.clone());
    save(host, &guard)?;
    if is_new {
        note_mounts(host, setup)?;
    }
    // The kubelet restarts etcd's container with no script in the way. Without the marker this link leads
    // nowhere, and etcd ends before it has made any data. Unlike a change to its pod, that takes no restart.
    match (&datastore.startup_file, &datastore.marker) {
        (Some(file), Some(marker)) => {
            keep_copy(host, file)?;
            host.link(file, marker)
        }
        _ => Ok(()),
    }
}

/// Where the startup file's text is while that is a link.
fn kept_copy(startup_file: &Path) -> PathBuf {
    startup_file.with_extension("pem")
}

/// The startup file may still be a file, or have been made afresh, as for a new address.
fn keep_copy(host: &Host, file: &Path) -> Result<()> {
    let kept = host.read(kept_copy(file))?;
    let new = host.read(file)?.filter(|text| kept.as_ref() != Some(text));
    new.map_or(Ok(()), |text| host.write(kept_copy(file), 0o644, &text))
}

fn mark(host: &Host, datastore: &Datastore) -> Result<()> {
    let marker = datastore.marker.as_deref().context("the datastore has no marker")?;
    let Some(file) = &datastore.startup_file else { return host.write(marker, 0o600, "") };
    keep_copy(host, file)?;
    host.link(marker, &kept_copy(file))
}

/// For a datastore into which nobody has a way yet, or that has been erased.
pub(crate) async fn unprotect(host: &Host) -> Result<()> {
    let Some(mut guard) = load(host).ok().flatten() else { return Ok(()) };
    if let Some(file) = guard.datastore.as_ref().and_then(|datastore| datastore.startup_file.as_ref()) {
        let text = host.read(file)?.or(host.read(kept_copy(file))?);
        let restored = text.map_or(Step::remove(file), |text| Step::file(file, 0o644, text));
        host.apply(&[restored, Step::remove(kept_copy(file))]).await?;
    }
    guard.datastore = None;
    save(host, &guard)
}

/// For a node that is blank again.
pub async fn forget(host: &Host) -> Result<()> {
    unprotect(host).await?;
    if host.exists(SCRIPT_PATH) {
        host.write(SCRIPT_PATH, 0o644, &Guard::default().script())?;
    }
    host.apply(&[Step::remove(GUARD_PATH)]).await.map(drop)
}

/// Undoes `install`.
pub(crate) fn removal(host: &Host) -> Vec<Step> {
    let folders = host.list(UNITS).into_iter().filter(|name| name.ends_with(".service.d"));
    let drop_ins = folders.map(|folder| format!("{UNITS}/{folder}/{DROP_IN}"));
    drop_ins.chain([SCRIPT_PATH, BOOTED_PATH].map(String::from)).map(Step::remove).collect()
}

/// `node accept-disks`: takes the mounts and the data that are there now for the node's own.
pub fn accept(host: &Host) -> Result<()> {
    let unguarded =
        || Problem::new("this node has not begun to create or join a cluster", "there is nothing to accept");
    let mut guard = load(host)?.ok_or_else(unguarded)?;
    guard.mounts.retain(|point| host.is_mounted(point));
    if let Some(datastore) = &guard.datastore {
        let data = Requirement::Data(&datastore.contents);
        ensure!(is_met(host, data), data.problem());
        if datastore.marker.is_some() {
            mark(host, datastore)?;
        }
    }
    save(host, &guard)
}
