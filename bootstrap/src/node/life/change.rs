//! A member's turn: it changes to the cluster's spec or renews its certificates, and waits until it is well again.

use super::local::LocalMachine;
use super::{certificates, settle};
use crate::distro::{LocalNode, Setup};
use crate::log::say;
use crate::net::poll;
use crate::node::{disks, pool};
use anyhow::{Context, Result, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use nodeseed_core::model::journal::Journal;
use nodeseed_core::model::node_labels;
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::model::step::Step;
use nodeseed_core::problem::Problem;
use serde_json::json;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(180);
/// Each look costs a process, and can only hasten a failure.
const CRASH_CHECK: Duration = Duration::from_secs(2);

pub(crate) async fn take_turn(
    machine: &LocalMachine,
    opened: &OpenedRecords,
    journal: &Journal,
    renews: bool,
) -> Result<bool> {
    machine.keeper_context.send_replace(None);
    machine.check.unsettle();
    if journal.running.is_some() && !change_or_halt(machine, opened, journal).await? {
        return Ok(false);
    }
    let (host, node, distro) = machine.ready()?;
    if renews {
        distro.renew(&host, &node, opened.ticket.as_ref()).await?;
        await_health(machine, opened, &node, false).await?;
        if certificates::renewable(machine)?
            .is_some_and(|validity| validity.renewal() <= certificates::now(machine))
        {
            say("the renewed certificates end soon too; does their authority?");
            machine.check.note_vain_renewal();
        }
    }
    settle::write_kubeconfigs(machine).await?;
    Ok(true)
}

async fn change_or_halt(machine: &LocalMachine, opened: &OpenedRecords, journal: &Journal) -> Result<bool> {
    let (host, from, distro) = machine.ready()?;
    let mut touched = None;
    let Err(error) = change(machine, opened, journal, &from, &mut touched).await else { return Ok(true) };
    let Problem { cause, fix } = Problem::of(&error);
    say(&format!("the change failed: {cause}"));
    machine.prepared.replace(Some((host.clone(), from.clone())));
    // There is no way back from a version: etcd may have changed its data.
    if let Some(to) = touched.filter(|to: &LocalNode| to.version == from.version) {
        say("going back to the earlier configuration");
        let restored = async {
            host.apply(&files_between(&to, &from)).await?;
            distro.install(&host, &from, &distro.installed(&host, &from).await?).await?;
            distro.update(&host, &to, &from, opened.ticket.as_ref()).await
        };
        if let Err(error) = restored.await {
            say(&format!("that failed too: {error:#}"));
        }
    }
    let failure = json!({node_labels::FAILURE: fix.map_or(cause.clone(), |fix| format!("{cause} ({fix})"))});
    let failover = machine.failover_api(opened)?;
    poll("the API, to report the failure", PATIENCE, async || {
        failover.mark(&from.name, json!({node_labels::TURN: null}), failure.clone()).await
    })
    .await
    .with_context(|| cause.clone())?;
    Ok(false)
}

/// `touched` gets the new node as soon as what runs may differ from `from`.
async fn change(
    machine: &LocalMachine,
    opened: &OpenedRecords,
    journal: &Journal,
    from: &LocalNode,
    touched: &mut Option<LocalNode>,
) -> Result<()> {
    let (_, _, distro) = machine.ready()?;
    let mut setup = Setup::new(&machine.document, &opened.spec)?;
    disks::check_location(&machine.host, &setup)?;
    machine.describe_instance(&mut setup, true).await?;
    let host = machine.host.with_env(setup.user_env());
    let installed = distro.installed(&host, &setup).await?;
    let version = distro.next_version(&host, &setup, &installed).await?;
    let to = LocalNode::new(setup, from.facts.clone(), from.id.clone(), version, Some(from.name.clone()))?;
    let host = machine.host.with_env(to.env());
    let own = async { machine.failover_api(opened)?.entry(&to.name).await }.await;
    let was_ready = own.ok().flatten().is_some_and(|own| own.is_ready);
    say(&format!(
        "changing from configuration {} to {}",
        journal.serial(opened, &from.pool_name),
        opened.orders.serial(&to.pool_name)
    ));
    host.prepare(&pool::needs(&to)).await?;
    *touched = Some(to.clone());
    host.apply(&files_between(from, &to)).await?;
    distro.install(&host, &to, &distro.installed(&host, &to).await?).await?;
    distro.update(&host, from, &to, opened.ticket.as_ref()).await?;
    machine.prepared.replace(Some((host, to.clone().into())));
    await_health(machine, opened, &to, was_ready).await
}

/// A Node's conditions outlast a restart, so only a new heartbeat shows that the kubelet is back.
async fn await_health(
    machine: &LocalMachine,
    opened: &OpenedRecords,
    node: &LocalNode,
    must_be_ready: bool,
) -> Result<()> {
    let (api, failover) = (machine.api()?, machine.failover_api(opened)?);
    let mut first = None;
    let healthy = poll("this node to be healthy", PATIENCE, async || {
        if node.is_server() {
            api.ready().await?;
        }
        let lease =
            failover.call(async |api| api.within::<Lease>("kube-node-lease").get(&node.name).await).await?;
        let beat = lease.and_then(|lease| lease.spec?.renew_time);
        ensure!(*first.get_or_insert_with(|| beat.clone()) != beat, "its kubelet sends no heartbeat");
        let own = failover.entry(&node.name).await?.context("its Node is gone")?;
        ensure!(
            own.version.is_none_or(|runs| runs.minor == node.version.minor),
            "its kubelet has yet to report {}",
            node.version
        );
        ensure!(own.is_ready || (own.is_live() && !must_be_ready), "it is not Ready");
        Ok(())
    });
    let (host, _, distro) = machine.ready()?;
    let crash = async {
        loop {
            tokio::time::sleep(CRASH_CHECK).await;
            if let Some(problem) = distro.crash(&host, node).await {
                return problem;
            }
        }
    };
    tokio::select! {
        healthy = healthy => healthy,
        problem = crash => Err(problem.into()),
    }
}

fn files_between(from: &Setup, to: &Setup) -> Vec<Step> {
    let dropped = from.pool.files.iter().filter(|old| to.pool.files.iter().all(|new| new.path != old.path));
    dropped.map(|file| Step::remove(&file.path)).chain(pool::files(to)).collect()
}
