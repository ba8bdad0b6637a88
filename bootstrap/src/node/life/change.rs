//! A member's turn: it changes to the cluster's spec or renews its certificates, and waits until it is well again.

use super::local::LocalMachine;
use super::{backups, certificates, settle};
use crate::distro::{self, LocalNode, Setup};
use crate::log::say;
use crate::net::poll;
use crate::node::{disks, pool, version};
use anyhow::{Context, Result, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use nodeseed_core::model::journal::{Journal, Stage};
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::model::step::Step;
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::certificates::{AFTER_FAILED_RENEWAL, AFTER_VAIN_RENEWAL};
use nodeseed_core::rules::rollout::CHANGE_LIMIT;
use nodeseed_core::rules::turns::{self, Outcome};
use nodeseed_core::spec::Release;
use nodeseed_core::spec::pass_through::is_known_release;
use std::time::Duration;
use tokio::time::{Instant, timeout};

const PATIENCE: Duration = Duration::from_secs(180);
/// A server whose etcd has been in no quorum for this long is not merely between two leaders.
const ELECTION: Duration = Duration::from_secs(20);
/// There from the moment that a change may have stopped anything, until the node runs one whole configuration.
const DISTURBED: &str = "/var/lib/nodeseed/disturbed";
/// Each look costs a process, and can only hasten a failure.
const CRASH_CHECK: Duration = Duration::from_secs(2);

pub(crate) async fn take_turn(
    machine: &LocalMachine,
    opened: &OpenedRecords,
    journal: &Journal,
) -> Result<Outcome> {
    let Stage::Updating { renews, keeps_spec } = journal.stage else { anyhow::bail!("it has no turn") };
    machine.keeper_context.send_replace(None);
    machine.unsettle();
    if journal.running.is_some() && !keeps_spec {
        let ((host, from, distro), mut touched) = (machine.ready()?, None);
        if journal.running.as_ref().is_some_and(|running| running.serial == turns::MIXED) {
            distro.doubt_configuration(&host)?;
        }
        if let Err(error) = within_limit(change(machine, opened, &from, &mut touched)).await {
            let cause = with_fix(&error);
            say(&format!("the change failed: {cause}"));
            machine.prepared.replace(Some((host, from.clone())));
            let undone = within_limit(go_back(machine, opened, &from, touched.as_ref())).await;
            let undone = undone.inspect_err(|error| say(&format!("it cannot go back: {error:#}")));
            return Ok(if undone.is_ok() { Outcome::Undone(cause) } else { Outcome::Mixed(cause) });
        }
    }
    if !renews {
        return Ok(Outcome::Done);
    }
    let renewed = within_limit(renew(machine, opened)).await;
    let failure =
        renewed.as_ref().err().map(|error| format!("its certificates were not renewed: {}", with_fix(error)));
    let problem =
        failure.as_ref().map(|cause| Problem::new(cause, "remove the cause; it tries again within an hour"));
    machine.check.renewal_failure.replace(problem);
    machine.check.no_renewal_before.set(Some(Instant::now() + renewed.unwrap_or(AFTER_FAILED_RENEWAL)));
    Ok(failure.map_or(Outcome::Done, Outcome::RenewalFailed))
}

pub(super) fn with_fix(error: &anyhow::Error) -> String {
    let Problem { cause, fix } = Problem::of(error);
    fix.map_or(cause.clone(), |fix| format!("{cause} ({fix})"))
}

/// Any program that it has started is killed at the limit.
pub(super) async fn within_limit<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let cause = format!("it took longer than {} minutes", CHANGE_LIMIT.as_secs() / 60);
    timeout(CHANGE_LIMIT, work)
        .await
        .context(Problem::new(cause, "`nodeseed logs DIR NODE` shows on what"))?
}

/// Returns how long to wait before another renewal.
async fn renew(machine: &LocalMachine, opened: &OpenedRecords) -> Result<Duration> {
    let (host, node, distro) = machine.ready()?;
    let validity = certificates::renewable(machine)?;
    // With its certificates expired, it has nothing left to disturb.
    if validity.is_some_and(|validity| validity.until > certificates::now(machine)) {
        await_other_servers(machine, false).await?;
    }
    distro.renew(&host, &node, opened.ticket.as_ref()).await?;
    await_health(machine, opened, &node, false).await?;
    settle::write_kubeconfigs(machine).await?;
    if certificates::renewable(machine)?
        .is_some_and(|validity| validity.renewal() <= certificates::now(machine))
    {
        say("the renewed certificates end soon too; does their authority?");
        return Ok(AFTER_VAIN_RENEWAL);
    }
    Ok(Duration::ZERO)
}

/// A download may have taken minutes since the turn began.
pub(super) async fn await_other_servers(machine: &LocalMachine, changes: bool) -> Result<()> {
    let (host, node, distro) = machine.ready()?;
    if !node.is_server() || !node.spec.has_embedded_etcd() || node.spec.seed.is_none() {
        return Ok(());
    }
    let (_task, mut answered) = (host.begin("waiting for the other servers".into()), Instant::now());
    poll("the other servers", PATIENCE, async || {
        let members = match distro.etcd_members(&host, &node, None).await {
            Err(error) if answered.elapsed() < ELECTION => return Err(error),
            members => members.ok().inspect(|_| answered = Instant::now()),
        };
        let is_safe =
            turns::may_stop(members.as_deref(), &node.name, changes, changes || distro.renewal_stops_etcd());
        ensure!(
            is_safe,
            Problem::new("another server's etcd is down", "bring that server back, or replace it")
        );
        Ok(())
    })
    .await
}

/// There is no way back from a version that has taken effect: etcd may have changed its data.
async fn go_back(
    machine: &LocalMachine,
    opened: &OpenedRecords,
    from: &LocalNode,
    to: Option<&LocalNode>,
) -> Result<()> {
    let (host, _, distro) = machine.ready()?;
    let Some(to) = to else {
        ensure!(!host.exists(DISTURBED), "an earlier attempt has not been finished");
        return Ok(());
    };
    distro.restore_programs(&host, from).await?;
    let installed = distro.installed(&host, from).await?;
    let earlier = if let Release::Exact(version) = from.spec.version { version } else { from.version };
    ensure!(earlier >= to.version || installed.version < Some(to.version), "{} has taken effect", to.version);
    say("going back to the earlier configuration");
    let version = installed.version.map_or(from.version, |present| version::of_running(from, present));
    let from = &LocalNode { version, ..from.clone() };
    host.apply(&files_between(to, from)).await?;
    distro.install(&host, from, &installed).await?;
    if host.exists(DISTURBED) {
        await_other_servers(machine, true).await?;
        distro.update(&host, to, from, opened.ticket.as_ref()).await?;
    }
    host.apply(&[Step::remove(DISTURBED)]).await.map(drop)
}

/// `touched` gets the new node as soon as what runs may differ from `from`.
async fn change(
    machine: &LocalMachine,
    opened: &OpenedRecords,
    from: &LocalNode,
    touched: &mut Option<LocalNode>,
) -> Result<()> {
    let (_, _, distro) = machine.ready()?;
    let mut setup = Setup::new(&machine.document, machine.latest_spec(opened))?;
    setup.has_approver = from.has_approver;
    disks::check_location(&machine.host, &setup)?;
    machine.describe_instance(&mut setup, true).await?;
    let host = machine.host.with_env(setup.user_env());
    let installed = distro.installed(&host, &setup).await?;
    let version = distro.next_version(&host, &setup, &installed).await?;
    let to = LocalNode::new(setup, from.facts.clone(), from.id.clone(), version, Some(from.name.clone()))?;
    let host = machine.host.with_env(to.env());
    let own = async { machine.failover_api(opened)?.entry(&to.name).await }.await;
    let was_ready = own.ok().flatten().is_some_and(|own| own.is_ready);
    say(&format!("changing to configuration {}", opened.orders.serial(&to.pool_name)));
    if !is_known_release(to.version.minor) || matches!(to.spec.version, Release::Channel(_)) {
        distro.check_settings(&host, &to).await?;
    }
    host.prepare(&pool::needs(&to)).await?;
    if to.version != from.version {
        backups::before_upgrade(machine, opened, from).await?;
        distro.keep_programs(&host, from)?;
    }
    *touched = Some(to.clone());
    host.apply(&files_between(from, &to)).await?;
    distro.install(&host, &to, &distro.installed(&host, &to).await?).await?;
    await_other_servers(machine, true).await?;
    host.write(DISTURBED, 0o644, "")?;
    distro.update(&host, from, &to, opened.ticket.as_ref()).await?;
    machine.prepared.replace(Some((host.clone(), to.clone().into())));
    await_health(machine, opened, &to, was_ready).await?;
    distro.try_sandbox(&host, &to).await?;
    settle::write_kubeconfigs(machine).await?;
    host.apply(&[Step::remove(DISTURBED)]).await.map(drop)
}

/// A Node's conditions outlast a restart, so only a new heartbeat shows that the kubelet is back.
pub(super) async fn await_health(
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
    let _task = host.begin("waiting to be healthy".into());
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
    let dropped = dropped.filter(|file| !distro::of(&from.spec).merges_file(from, &file.path));
    dropped.map(|file| Step::remove(&file.path)).chain(pool::files(to)).collect()
}
