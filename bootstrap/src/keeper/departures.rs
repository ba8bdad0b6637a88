//! Takes out the nodes that ask to leave, or were told to.

use super::context::{BRISK, Duty, LONGEST_WATCH};
use super::ledger;
use crate::distro;
use crate::kube::{Api, drain, labelled, nodes};
use crate::log::say;
use anyhow::Result;
use nodeseed_core::model::marks;
use nodeseed_core::model::node::{Entry, Remaining};
use nodeseed_core::rules::departures::{Decision, Departing, Removal, decide, must_be_woken};
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// Since when this keeper has known of each departure.
#[derive(Default)]
pub struct Departures(BTreeMap<String, Instant>);

pub async fn see_off(duty: &Duty, api: &Api, departures: &mut Departures) -> Result<()> {
    let which = labelled(marks::LEAVING);
    let list = nodes::of(api).list(&which).await?;
    let leaving: Vec<Entry> = list.iter().map(nodes::entry).collect();
    departures.0.retain(|name, _| leaving.iter().any(|node| node.name == *name));
    if leaving.is_empty() {
        return nodes::of(api).await_change(&which, &list.metadata, LONGEST_WATCH).await;
    }
    // This server gives up the lease when it hears that it leaves.
    for node in leaving.iter().filter(|node| node.name != duty.node.name) {
        if !departures.0.contains_key(&node.name) {
            if must_be_woken(node) {
                ledger::summon(api, &duty.brief.keyring()?.server, node.id.as_slice()).await?;
            }
            departures.0.insert(node.name.clone(), Instant::now());
        }
        if let Some(reason) = advance(duty, api, node, departures.0[&node.name].elapsed()).await? {
            say(&format!("keeper: {} stays: {reason}", node.name));
            refuse(api, node, &reason).await?;
            departures.0.remove(&node.name);
        }
    }
    sleep(BRISK).await;
    Ok(())
}

pub async fn refuse(api: &Api, node: &Entry, reason: &str) -> Result<()> {
    nodes::refuse_leave(api, &node.name, reason).await?;
    if node.is_cordoned_by_keeper {
        drain::uncordon(api, &node.name).await?;
    }
    Ok(())
}

/// Returns why the node must stay, if it must.
async fn advance(duty: &Duty, api: &Api, node: &Entry, elapsed: Duration) -> Result<Option<String>> {
    let (distro, name) = (distro::of(&duty.node.spec), &node.name);
    let etcd = match node.is_server && duty.node.spec.has_embedded_etcd() {
        true => distro.etcd_members(&duty.host, &duty.node, None).await?,
        false => Vec::new(),
    };
    let mut pods: Option<Vec<Remaining>> = None;
    loop {
        let removal = match decide(&Departing { node, etcd: &etcd, pods: pods.as_deref(), elapsed }) {
            Decision::Evict => {
                pods = Some(drain::press(api, node).await?);
                continue;
            }
            Decision::Wait => return Ok(None),
            Decision::Refuse(reason) => return Ok(Some(reason)),
            Decision::Remove(removal) => removal,
        };
        for pod in pods.iter().flatten() {
            say(&format!("keeper: the deadline of {name} has passed, though {pod}"));
        }
        say(&format!("keeper: removing {name}"));
        match removal {
            Removal::MemberAndNode(member) => {
                distro.remove_member(&duty.host, &duty.node, api, member).await?
            }
            Removal::Node => distro.remove_node(api, name).await?,
            Removal::NodeAndNotify => forget(duty, api, std::slice::from_ref(node)).await?,
        }
        return Ok(None);
    }
}

/// Deletes Nodes whose machines do not know of it, and may yet return.
pub async fn forget(duty: &Duty, api: &Api, gone: &[Entry]) -> Result<()> {
    for node in gone {
        distro::of(&duty.node.spec).remove_node(api, &node.name).await?;
    }
    let ids: Vec<_> = gone.iter().filter_map(|node| node.id.clone()).collect();
    ledger::summon(api, &duty.brief.keyring()?.server, &ids).await
}
