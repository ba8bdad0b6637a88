//! What a node does once in each boot, before it installs or starts anything: it has its disks made ready.

use super::cloud_init;
use super::local::LocalMachine;
use crate::distro::{self, LocalNode, Setup};
use crate::host::Host;
use crate::net;
use crate::node::facts::facts;
use crate::node::{disks, pool};
use anyhow::{Result, bail};
use nodeseed_core::model::guard::{self, BOOTED_PATH, Requirement};
use nodeseed_core::model::journal::{Journal, Stage};
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::model::step::{ServiceState, Step};
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::{Endpoint, Version};
use nodeseed_protocol::sha256_hex;
use serde_json::json;
use std::path::PathBuf;

pub(crate) async fn ready_disks(
    machine: &LocalMachine,
    opened: &OpenedRecords,
    journal: &Journal,
) -> Result<()> {
    if journal.adopted {
        return Ok(());
    }
    let (host, mut setup) = (&machine.host, machine.setup(opened, journal)?);
    // A server that is down gets no turn, and the latest hooks may be its remedy.
    let latest = Setup::new(&machine.document, machine.latest_spec(opened))
        .map_or_else(|_| setup.pool.clone(), |it| it.pool);
    (setup.pool.hooks, setup.pool.host.require_mounts) = (latest.hooks, latest.host.require_mounts);
    let has_begun = guard::is_binding(&journal.stage);
    if journal.stage == Stage::Blank {
        machine.refuse_foreign_state(&setup)?;
        disks::forget(host).await?;
    }
    if has_begun {
        guard_data(machine, &setup, journal).await?;
    }
    disks::install(host, &setup, journal.stage == Stage::Blank).await?;

    let wanted = sha256_hex(json!([setup.pool.hooks.boot, setup.pool.host.require_mounts]).to_string());
    let done = host.read(BOOTED_PATH)?;
    let is_held = has_begun
        && (disks::load(host)?.is_some_and(|guard| guard.awaits_boot) || disks::objection(host)?.is_some());
    // Where nothing held the services back they may run already, and a mount would hide their data.
    let is_due = if has_begun { done.is_none() && is_held } else { done.as_ref() != Some(&wanted) };
    if is_due {
        if journal.stage == Stage::Blank && done.is_none() {
            cloud_init::await_users_scripts(host).await;
        }
        run_boot_hooks(machine, &setup, journal).await?;
        if let Some(point) = awaited_mounts(host, &setup, has_begun).find(|point| !host.is_mounted(point)) {
            bail!(Problem::new(
                format!("{} is not mounted, and this node starts nothing without it", point.display()),
                "attach and mount that disk, or take it out of `host.requireMounts` and /etc/fstab",
            ));
        }
    }
    if has_begun {
        guard_data(machine, &setup, journal).await?;
        disks::follow_pool(host, &setup.pool)?;
        disks::objection(host)?.map_or(Ok(()), Err)?;
    }
    host.write(BOOTED_PATH, 0o644, &wanted)?;
    match distro::of(&setup.spec).data_layout(&setup).runtime.filter(|it| host.has_service(it.service)) {
        Some(runtime) if is_held => {
            host.apply(&[Step::service(runtime.service, ServiceState::Running)]).await.map(drop)
        }
        _ => Ok(()),
    }
}

/// A node that began under an earlier nodeseed gets its guard here.
async fn guard_data(machine: &LocalMachine, setup: &Setup, journal: &Journal) -> Result<()> {
    let host = &machine.host;
    if disks::load(host)?.is_none() {
        disks::note_mounts(host, setup)?;
    }
    if !guard::holds_cluster(&journal.stage) {
        return Ok(());
    }
    disks::protect(host, setup)?;
    let datastore = disks::load(host)?.and_then(|guard| guard.datastore);
    let was_never_seen = datastore
        .is_some_and(|it| !disks::is_met(host, Requirement::Data(&it.contents)) && it.marker.is_none());
    let Some(identity) = journal.identity.as_ref().filter(|_| was_never_seen) else { return Ok(()) };
    // The service started before it had a guard. One that serves has its data open, under a later mount.
    let api = Endpoint { host: identity.address.to_string(), port: setup.api_port() };
    if !net::completes_tls(&api).await {
        distro::of(&setup.spec).halt(host, setup).await?;
    }
    Ok(())
}

async fn run_boot_hooks(machine: &LocalMachine, setup: &Setup, journal: &Journal) -> Result<()> {
    if setup.pool.hooks.boot.is_empty() {
        return Ok(());
    }
    let mut setup = setup.clone();
    machine.describe_instance(&mut setup, journal.is_member()).await?;
    let facts = facts(&machine.host, &setup, journal.identity.as_ref()).await?;
    let name = journal.identity.as_ref().map(|identity| identity.name.clone());
    // No hook is told the version, which may depend on what is on the disks.
    let node = LocalNode::new(setup, facts, journal.key.node_id(), Version::OF_A_CHANNEL, name)?;
    let host = machine.host.with_env(node.env());
    if journal.stage == Stage::Blank {
        // A hook may be one of these. One that needs the hook is written, or fails, with the rest later.
        for file in pool::files(&node) {
            let _ = host.apply(&[file]).await;
        }
        if let Some(runtime) = distro::of(&node.spec).data_layout(&node).runtime {
            host.apply(&[Step::service(runtime.service, ServiceState::Stopped)]).await?;
        }
    }
    pool::run_hooks(&host, &node, "boot", &node.pool.hooks.boot).await
}

/// The pool's, and for a new datastore those that /etc/fstab promises it: `nofail` lets a boot go on without.
fn awaited_mounts(host: &Host, setup: &Setup, has_begun: bool) -> impl Iterator<Item = PathBuf> {
    let datastore = distro::of(&setup.spec).data_layout(setup).datastore.filter(|_| !has_begun);
    let promised =
        datastore.into_iter().flat_map(|it| it.contents).flat_map(|data| host.fstab_mounts_above(&data));
    setup.pool.host.require_mounts.iter().cloned().chain(promised)
}

/// The image's runtime may have started before its disk came, and would go on using the folder beneath.
pub(crate) async fn move_runtime_to_its_disk(host: &Host, setup: &Setup) -> Result<()> {
    let Some(runtime) = distro::of(&setup.spec).data_layout(setup).runtime else { return Ok(()) };
    if !host.has_service(runtime.service) {
        return Ok(());
    }
    let health = host.service_health(runtime.service).await?;
    if health.process.is_some_and(|process| host.uses_hidden_files(process, &runtime.folder)) {
        host.apply(&[Step::service(runtime.service, ServiceState::Stopped)]).await?;
    }
    host.apply(&[Step::service(runtime.service, ServiceState::Running)]).await.map(drop)
}
