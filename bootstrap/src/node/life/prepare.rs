//! Makes the host fit for a node, and installs the distribution.

use super::boot;
use super::local::{Held, LocalMachine};
use crate::cloud::{Cloud, Instance};
use crate::distro::{self, LocalNode};
use crate::host::Needs;
use crate::log::say;
use crate::node::facts::facts;
use crate::node::{blocking, disks, pool, version};
use anyhow::Result;
use nodeseed_core::model::guard;
use nodeseed_core::model::journal::{Identity, Journal, Stage};
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::spec::pass_through::is_known_release;
use nodeseed_core::spec::{LeaveOn, Release};
use std::rc::Rc;

pub(crate) async fn prepare(
    machine: &LocalMachine,
    opened: &OpenedRecords,
    journal: &Journal,
) -> Result<Identity> {
    let distro = distro::of(&opened.spec);
    let mut setup = machine.setup(opened, journal)?;
    if guard::holds_cluster(&journal.stage) && !journal.adopted {
        disks::check_location(&machine.host, &setup)?;
        disks::follow_pool(&machine.host, &setup.pool)?;
    }
    let facts = facts(&machine.host, &setup, journal.identity.as_ref()).await?;
    if !journal.adopted {
        blocking::install(&machine.host, &setup).await?;
    }
    if journal.stage == Stage::Blank {
        machine.refuse_foreign_state(&setup)?;
    }
    let host = machine.host.with_env(setup.user_env());
    let running = journal.is_member() || matches!(journal.stage, Stage::Publishing(_));
    let installed = match running {
        true => version::recall(&host, distro, &setup).await?,
        false => version::ask(&host, distro, &setup).await?,
    };
    machine.describe_instance(&mut setup, running).await?;
    let version = match installed.version.filter(|_| running) {
        Some(present) => version::of_running(&setup, present),
        None => {
            // A channel may have moved on since the cluster's data was written.
            let (mut wanted, of_data) =
                (setup.clone(), opened.orders.restore.as_ref().and_then(|order| order.version));
            if let (Release::Channel(_), Some(version)) = (&setup.spec.version, of_data) {
                wanted.spec.version = Release::Exact(version);
            }
            version::choose(&host, &wanted, &installed, opened.ticket.as_ref()).await?
        }
    };
    let name = journal.identity.as_ref().map(|identity| identity.name.clone());
    let node = LocalNode::new(setup, facts, journal.key.node_id(), version, name)?;
    machine.reporter.update(|status| {
        status.name = node.name.clone();
        status.address = Some(node.address());
        status.version = Some(version.to_string());
    });
    let host = machine.host.with_env(node.env());
    let seeds_time = machine.seeds_clock.now().filter(|_| !running);
    if !journal.adopted {
        let mut needs = Needs { seeds_time, ..pool::needs(&node) };
        // A member goes on, and shows this as its problem.
        needs.settings.ignore_checks.extend(running.then(|| "resolver".into()));
        host.prepare(&needs).await?;
    }
    if !running {
        // The user's files may be a part, such as the runtime's configuration.
        let changed = host.apply(&pool::files(&node)).await?;
        let installed = if changed { distro.installed(&host, &node).await? } else { installed };
        boot::move_runtime_to_its_disk(&host, &node).await?;
        distro.install(&host, &node, &installed).await?;
        let is_channel = matches!(node.spec.version, Release::Channel(_));
        if !is_known_release(node.version.minor) || (is_channel && opened.ticket.is_none()) {
            distro.check_settings(&host, &node).await?;
        }
        pool::run_hooks(&host, &node, "preJoin", &node.pool.hooks.pre_join).await?;
        version::recall(&host, distro, &node).await?;
    }
    if journal.stage == Stage::Blank
        && opened.ticket.is_none()
        && let Err(error) = distro.pull_ahead(&host, &node).await
    {
        say(&format!("leaving the images for later: {error:#}"));
    }
    let identity = Identity { name: node.name.clone(), address: node.address() };
    machine.prepared.replace(Some((host, Rc::new(node))));
    machine.held.send_replace(Held::of(opened, journal));
    Ok(identity)
}

pub(crate) async fn held_back(machine: &LocalMachine) -> Result<Option<String>> {
    let Some(cloud) = Cloud::detect(&machine.host) else { return Ok(None) };
    let is_ending = machine.ready()?.1.pool.leaves_on(LeaveOn::Notice)
        && matches!(cloud.termination_notice().await, Ok(Some(_)));
    Ok(match cloud.in_service().await {
        Ok(false) => Some("its autoscaling group to put it in service".into()),
        _ if is_ending => Some("its termination notice to be withdrawn".into()),
        Ok(true) => None,
        Err(error) if Instance::kept(&machine.host).is_some() => {
            return Err(error.context("cannot tell whether this machine is in a warm pool"));
        }
        // It has never answered: some sites turn the metadata service off.
        Err(error) => {
            say(&format!("taking this machine to be in service: {error:#}"));
            None
        }
    })
}
