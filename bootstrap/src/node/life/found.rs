//! Creates a cluster on this machine, unless an external datastore holds another.

use super::local::LocalMachine;
use crate::datastore::{self, Target};
use crate::keeper;
use crate::kube::nodes;
use crate::net::{self, poll};
use crate::node::disks;
use anyhow::Result;
use kube::ResourceExt;
use kube::api::ListParams;
use nodeseed_core::model::records::{Access, OpenedRecords};
use nodeseed_core::rules::datastore::{Founder, Verdict};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(60);

fn external_datastore<'a>(
    machine: &LocalMachine,
    opened: &'a OpenedRecords,
) -> Result<Option<(Target, Founder<'a>)>> {
    let (host, node, distro) = machine.ready()?;
    let Some(target) = distro.external_datastore(&host, &node)? else { return Ok(None) };
    let key = opened.keys.as_ref().map(|keys| &keys.server);
    Ok(Some((target, Founder { key, ..distro.founder(&host, &node)? })))
}

pub(crate) async fn refuse_foreign_datastore(machine: &LocalMachine, opened: &OpenedRecords) -> Result<()> {
    let Some((target, founder)) = external_datastore(machine, opened)? else { return Ok(()) };
    datastore::check(&target, &founder).await.map(drop)
}

async fn reserve_datastore(machine: &LocalMachine, opened: &OpenedRecords) -> Result<Verdict> {
    let Some((target, founder)) = external_datastore(machine, opened)? else { return Ok(Verdict::Empty) };
    datastore::reserve(&target, &founder).await
}

pub(crate) async fn endpoint_answers(opened: &OpenedRecords) -> bool {
    match &opened.spec.endpoint {
        Some(endpoint) => net::completes_tls(endpoint).await,
        None => false,
    }
}

pub(crate) async fn found(machine: &LocalMachine, opened: &OpenedRecords) -> Result<()> {
    let (host, node, distro) = machine.ready()?;
    let datastore = reserve_datastore(machine, opened).await?;
    disks::unprotect(&host).await?;
    machine.begin(distro.found(&host, &node, datastore)).await
}

pub(crate) async fn grant(machine: &LocalMachine, opened: &OpenedRecords) -> Result<Access> {
    let (host, node, _) = machine.ready()?;
    let api = machine.api()?;
    // k3s reports ready a moment before it takes writes.
    poll("the API to mint a token", PATIENCE, async || {
        keeper::rights::grant(&api, &node).await?;
        keeper::grant(
            &host,
            &node,
            &api,
            keeper::first_servers(&node, &api).await?,
            &opened.orders.holders,
            opened,
        )
        .await
    })
    .await
}

pub(crate) async fn has_other_nodes(machine: &LocalMachine) -> Result<bool> {
    let (host, node, distro) = machine.ready()?;
    // A joining server has a member before it has a Node.
    if node.spec.datastore.is_none() && distro.etcd_members(&host, &node, None).await?.len() > 1 {
        return Ok(true);
    }
    let list = nodes::of(&machine.api()?).list_metadata(&ListParams::default().limit(2)).await?;
    Ok(list.iter().any(|other| other.name_any() != node.name))
}
