//! A member's turn that is for a reboot, or for a new key for Secrets.

use super::change::{await_health, await_other_servers, with_fix, within_limit};
use super::local::LocalMachine;
use crate::distro::{self, LocalNode};
use crate::host::Host;
use crate::kube::nodes;
use crate::log::say;
use crate::net::poll;
use crate::node::pool;
use anyhow::{Context, Result, bail, ensure};
use nodeseed_core::model::key_rotation::KeyStage;
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::model::reports::Job;
use nodeseed_core::model::step::Step;
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::turns::Outcome;
use nodeseed_core::spec::Cni;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// For the machine to go down, and for Kubernetes to come up.
const PATIENCE: Duration = Duration::from_secs(600);
/// A standalone server has nobody to halt its reboots.
const AFTER_FAILURE: Duration = Duration::from_secs(3600);
/// There while the API may not run with the keys that its file has.
const REKEYING: &str = "/var/lib/nodeseed/rekeying";

/// `boot` is the one in which the turn began.
pub(super) async fn carry_out(
    machine: &LocalMachine,
    opened: &OpenedRecords,
    job: Job,
    boot: &str,
) -> Outcome {
    machine.keeper_context.send_replace(None);
    machine.unsettle();
    machine.check.wants_reboot.set(false);
    let done = match job {
        Job::Keys(_, stage) => within_limit(bring_key(machine, opened, stage)).await,
        _ if machine.host.boot_id() == boot => within_limit(reboot(machine)).await,
        _ => within_limit(come_back(machine, opened)).await,
    };
    let Err(error) = done else { return Outcome::Done };
    machine.check.no_reboot_before.set(machine.seed.is_none().then(|| Instant::now() + AFTER_FAILURE));
    let cause = with_fix(&error);
    say(&format!("its turn failed: {cause}"));
    Outcome::Undone(cause)
}

/// Returns only if it fails.
async fn reboot(machine: &LocalMachine) -> Result<()> {
    let (host, node, _) = machine.ready()?;
    pool::run_hooks(&host, &node, "preReboot", &node.pool.hooks.pre_reboot).await?;
    await_other_servers(machine, true).await?;
    let _task = host.begin("rebooting".into());
    host.reboot().await?;
    sleep(PATIENCE).await;
    bail!(Problem::new("the machine has not gone down", "`nodeseed logs DIR NODE --unit kernel` may say why"))
}

async fn come_back(machine: &LocalMachine, opened: &OpenedRecords) -> Result<()> {
    let (host, node, distro) = machine.ready()?;
    distro.follow_host(&host, &node).await?;
    host.apply(&distro.start_steps(&node, opened.ticket.as_ref())?).await?;
    let _task = host.begin("waiting to be healthy after the reboot".into());
    // Its Node's conditions may be from before.
    poll("its kubelet to report", PATIENCE, async || {
        let own = machine.failover_api(opened)?.call(async |api| nodes::get(api, &node.name).await).await?;
        let reported =
            own.status.and_then(|status| status.node_info).map(|info| info.boot_id).unwrap_or_default();
        ensure!(
            reported.is_empty() || reported == host.boot_id(),
            "its last report is from the earlier boot"
        );
        Ok(())
    })
    .await?;
    await_health(machine, opened, &node, node.spec.cni != Some(Cni::None)).await?;
    distro.try_sandbox(&host, &node).await
}

async fn bring_key(machine: &LocalMachine, opened: &OpenedRecords, stage: KeyStage) -> Result<()> {
    let (host, node, distro) = machine.ready()?;
    let rotation = opened.orders.key_rotation.as_ref().context("its records hold no new key")?;
    await_other_servers(machine, true).await?;
    host.write(REKEYING, 0o644, "")?;
    distro.bring_key(&host, &node, opened.ticket.as_ref(), rotation, stage).await?;
    poll("this server's API", PATIENCE, async || machine.api()?.ready().await).await?;
    host.apply(&[Step::remove(REKEYING)]).await.map(drop)
}

/// For a server's report.
pub(super) fn keys_in_force(host: &Host, node: &LocalNode) -> Option<Vec<String>> {
    (node.is_server() && !host.exists(REKEYING)).then(|| distro::key_digests(host, node).ok()?)?
}
