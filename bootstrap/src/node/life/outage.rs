//! `autoRestore`: a server says for how long it has seen no quorum, and orders a restore once all the others do too.

use super::local::{Held, LocalMachine};
use crate::backup::store::{self, Store};
use crate::keeper::context::view_in;
use crate::log::say;
use crate::report::servers_statuses;
use crate::sealing;
use crate::seed::{News, Seed, SeedClient};
use anyhow::{Context, Result, bail};
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::model::restore::{Answer, RestoreOrder};
use nodeseed_core::model::step::Command;
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::etcd::has_quorum;
use nodeseed_core::rules::restore::{Heard, OUTAGE_REPORTS, is_lost};
use nodeseed_core::spec::{AutoRestore, Place, ServerList};
use nodeseed_protocol::{Request, State, View};
use std::net::IpAddr;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

const LONGEST_COMMAND: Duration = Duration::from_secs(60);

fn seed(machine: &LocalMachine) -> Result<&SeedClient> {
    machine.seed.as_ref().context("the node has no seed")
}

pub(super) async fn answers(machine: &LocalMachine) -> Result<Vec<Answer>> {
    let statuses = servers_statuses(seed(machine)?, machine.key()?).await?;
    Ok(statuses.into_iter().filter_map(|(status, _)| status.progress.restore).collect())
}

pub(super) async fn listed_servers(machine: &LocalMachine, opened: &OpenedRecords) -> Result<Vec<IpAddr>> {
    let exec = match opened.spec.backup_settings().auto_restore.context("`autoRestore` is not set")?.servers {
        ServerList::Fixed(addresses) => return Ok(addresses),
        ServerList::Printed { exec } => exec,
    };
    let (program, args) = exec.split_first().context("`autoRestore.servers.exec` is empty")?;
    let command = Command { program: program.clone(), args: args.into(), ..Command::default() };
    let unfit = |how: &str| {
        Problem::new(
            format!("`autoRestore.servers` {how}"),
            "have it print only addresses, with spaces or lines between them",
        )
    };
    let printed =
        timeout(LONGEST_COMMAND, machine.ready()?.0.run(&command)).await.context(unfit("does not end"))??;
    let words = printed.split([' ', '\t', '\r', '\n', ',']).filter(|word| !word.is_empty());
    match words.map(str::parse).collect::<Result<Vec<_>, _>>() {
        Ok(addresses) if !addresses.is_empty() => Ok(addresses),
        _ => bail!(unfit("printed nothing, or something that is no address")),
    }
}

/// Never returns.
pub(crate) async fn watch(machine: &LocalMachine, news: watch::Receiver<News>) {
    let (mut held, mut since, mut said) = (machine.held.subscribe(), None, String::new());
    let settings = |held: &Option<Held>| {
        let opened = &held.as_ref()?.opened;
        opened
            .spec
            .backup_settings()
            .auto_restore
            .filter(|_| opened.ticket.is_some() && opened.keys.is_some())
    };
    loop {
        let current = held.borrow_and_update().clone();
        let (Some(auto), Some(Held { opened, .. })) = (settings(&current), current) else {
            since = None;
            machine.reporter.update(|status| status.outage_seconds = None);
            let _ = held.changed().await;
            continue;
        };
        let view = view_in(&news.borrow()).cloned();
        // A server that waits to join holds the records that it was prepared with.
        let offered =
            view.as_ref().and_then(|view| OpenedRecords::open(&view.records, machine.key().ok()?).ok()?);
        let latest = offered.filter(|it| it.cluster() == opened.cluster() && it.edition >= opened.edition);
        since = match sees_quorum(machine, latest.as_ref().unwrap_or(&opened)).await {
            true => None,
            false => since.or(Some(Instant::now())),
        };
        let outage = since.map(|since| since.elapsed());
        machine.reporter.update(|status| status.outage_seconds = outage.map(|outage| outage.as_secs()));
        if let Some((view, latest)) =
            view.zip(latest).filter(|_| outage.is_some_and(|it| auto.after().has_passed(it)))
            && let Err(error) = order_if_lost(machine, &view, &latest, &auto).await
        {
            let complaint = format!("cannot order a restore: {error:#}");
            if std::mem::replace(&mut said, complaint.clone()) != complaint {
                say(&complaint);
            }
        }
        sleep(OUTAGE_REPORTS).await;
    }
}

async fn sees_quorum(machine: &LocalMachine, opened: &OpenedRecords) -> bool {
    let Ok((host, node, distro)) = machine.ready() else { return false };
    let asked = async |ticket| {
        distro.etcd_members(&host, &node, ticket).await.is_ok_and(|members| has_quorum(&members))
    };
    asked(None).await || asked(opened.ticket.as_ref()).await
}

async fn is_cluster_lost(machine: &LocalMachine, opened: &OpenedRecords, auto: &AutoRestore) -> Result<bool> {
    let statuses = servers_statuses(seed(machine)?, machine.key()?).await?.into_iter();
    let heard = statuses
        .filter(|(status, _)| status.progress.cluster.as_deref() == opened.cluster())
        .filter_map(|(status, age)| {
            let outage = status.outage_seconds.map(Duration::from_secs);
            Some(Heard {
                address: status.address?,
                age,
                is_healthy: status.healthy && outage.is_none(),
                outage,
            })
        });
    let heard = Vec::from_iter(heard);
    Ok(is_lost(machine.ready()?.1.address(), &heard, &listed_servers(machine, opened).await?, auto.after()))
}

async fn order_if_lost(
    machine: &LocalMachine,
    view: &View,
    opened: &OpenedRecords,
    auto: &AutoRestore,
) -> Result<()> {
    let is_on = opened.spec.backup_settings().auto_restore.as_ref() == Some(auto);
    if view.state != State::Established || !is_on || !is_cluster_lost(machine, opened, auto).await? {
        return Ok(());
    }
    let (host, node, _) = machine.ready()?;
    let cluster = opened.cluster().context("the records hold no ticket")?;
    let places = Vec::from_iter(opened.spec.backup_places().into_iter().filter(Place::is_shared));
    let stores = Store::all(&places, &opened.spec, &host, machine.seed.as_ref())?;
    let candidates = store::list_all(&stores).await?.into_iter().filter(|(id, _)| id.is_of(cluster));
    let found = store::first_good(candidates, machine.key()?, &|_, _| {}, |error| {
        say(&format!("passing over {error:#}"))
    })
    .await?;
    // Reading a large backup takes a while.
    if !is_cluster_lost(machine, opened, auto).await? {
        return Ok(());
    }
    let order = RestoreOrder {
        cluster: cluster.into(),
        backup: found.map(|(manifest, ..)| manifest.id()),
        is_shared: true,
        version: Some(node.version),
        is_unattended: true,
        ..RestoreOrder::default()
    };
    let contents = sealing::seal_order(
        opened.keyring()?,
        opened.edition.era + 1,
        &opened.spec_as_written,
        &opened.orders,
        order,
    )?;
    seed(machine)?
        .act(Request::Restore { store_id: view.store_id.clone(), after: opened.edition, contents })
        .await?;
    say("every listed server has been without a quorum, so this one has ordered a restore");
    Ok(())
}
