//! Those who order restores. What they gather is a double; what they decide, seal and send is the product's.

use crate::link::Link;
use crate::machine::etcd_of;
use crate::world::{AFTER, CLUSTER, Sim, World, address, pause, server};
use anyhow::{Context, Result, ensure};
use nodeseed::operator::opening::{self, Opened};
use nodeseed::sealing::seal_order;
use nodeseed::seed::Seed;
use nodeseed_core::model::backup::BackupId;
use nodeseed_core::model::orders::Orders;
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::model::restore::RestoreOrder;
use nodeseed_core::rules::restore::{Heard, OUTAGE_REPORTS, is_lost, may_order};
use nodeseed_core::spec::Span;
use nodeseed_protocol::{Contents, Request};
use serde_json::json;
use std::time::Duration;

impl World {
    fn seal(&self, era: u64, order: RestoreOrder) -> Result<Contents> {
        seal_order(
            &self.keys,
            era,
            &json!(self.spec),
            &Orders::default(),
            RestoreOrder { cluster: CLUSTER.into(), is_shared: true, ..order },
        )
    }

    fn newest_backup(&self) -> Option<BackupId> {
        self.backups.iter().max_by_key(|id| id.rank()).cloned()
    }
}

/// Never returns.
pub async fn watch_for_outage(seed: &Link, node: usize) {
    // The etcd of the records that it holds, which are opened only when they have changed.
    let mut held = (Vec::new(), None);
    loop {
        pause(OUTAGE_REPORTS.as_secs()).await;
        let outage = seed.sim.with(|world| {
            let records = &world.nodes[node].journal.as_ref()?.records;
            if *records != held.0 {
                held = (
                    records.clone(),
                    OpenedRecords::open(records, &world.keys.server)
                        .ok()?
                        .and_then(|it| etcd_of(it.ticket.as_ref()).ok()),
                );
            }
            let (is_down, now) =
                (held.1.is_some_and(|etcd| world.quorum_from(node, etcd).is_none()), world.now());
            let since = &mut world.nodes[node].outage_since;
            *since = is_down.then(|| since.unwrap_or(now));
            since.filter(|_| world.is_unattended)
        });
        if outage.is_some() {
            let _ = order_if_lost(seed, node).await;
        }
    }
}

async fn order_if_lost(seed: &Link, node: usize) -> Result<()> {
    let view = seed.view(None).await?;
    let request = seed.sim.with(|world| {
        let heard = world.statuses.iter().map(|(&node, status)| Heard {
            address: address(node),
            age: Duration::from_secs(world.now() - status.at),
            is_healthy: status.progress.joined && status.outage.is_none(),
            outage: status.outage.map(Duration::from_secs),
        });
        let listed = Vec::from_iter(world.existing().into_iter().map(address));
        ensure!(
            is_lost(address(node), &Vec::from_iter(heard), &listed, Span::Seconds(AFTER as u32)),
            "it is not lost"
        );
        let after = view.records.first().context("the seed is empty")?.edition;
        let order =
            RestoreOrder { backup: world.newest_backup(), is_unattended: true, ..RestoreOrder::default() };
        Ok(Request::Restore {
            store_id: view.store_id.clone(),
            after,
            contents: world.seal(after.era + 1, order)?,
        })
    })?;
    Ok(seed.act(request).await.map(drop)?)
}

fn remember(sim: &Sim) -> impl FnMut(&Opened) -> Result<()> {
    |opened| {
        sim.with(|world| world.opened = Some(opened.clone()));
        Ok(())
    }
}

/// `nodeseed up`, as a pipeline runs it again and again.
pub async fn open(sim: &Sim) {
    let (keys, spec, earlier) =
        sim.with(|world| (world.keys.clone(), world.spec.clone(), world.opened.clone()));
    let _ = opening::open(
        &Link { sim: sim.clone(), node: None },
        &keys,
        &spec,
        earlier.as_ref(),
        false,
        remember(sim),
    )
    .await;
}

/// `nodeseed restore`, with every machine that is destroyed or vouched for in `--gone`.
pub async fn restore(sim: &Sim, chosen: Option<BackupId>) {
    let seed = Link { sim: sim.clone(), node: None };
    let Ok(view) = seed.view(None).await else { return };
    let planned = sim.with(|world| {
        let api_answers = world
            .serving()
            .into_iter()
            .filter_map(|etcd| world.quorum(etcd))
            .any(|it| world.reaches_seed(it[0]));
        if !may_order(chosen.is_some(), api_answers, 0, 0) {
            return None;
        }
        world.check_operators_order(chosen.is_some(), api_answers);
        let is_gone = |node: &usize| world.nodes[*node].is_destroyed || world.vouched.contains(node);
        let order = RestoreOrder {
            is_chosen: chosen.is_some(),
            backup: chosen.or(world.newest_backup()),
            awaited: (0..world.nodes.len()).map(server).collect(),
            gone: (0..world.nodes.len()).filter(is_gone).map(|node| format!("s{node}")).collect(),
            ..RestoreOrder::default()
        };
        Some((view.era.max(order.backup.as_ref()?.edition.era), order, world.opened.clone()))
    });
    let Some((latest, order, earlier)) = planned else { return };
    let seal = |era| sim.with(|world| world.seal(era, order.clone()));
    let era = opening::open_restore(&seed, &view, latest, earlier.as_ref(), seal, remember(sim)).await;
    sim.with(|world| {
        world.note(format!("the operator: restore, chosen: {}: era {:?}", order.is_chosen, era.ok()))
    });
}
