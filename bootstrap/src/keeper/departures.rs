//! Takes out the nodes that ask to leave or were told to, and those that have been dead for too long.

use super::ledger::Ledger;
use super::{BRISK, Duty, LONGEST_WATCH, ROUND, members};
use crate::distro;
use crate::kube::drain::{self, Remaining};
use crate::kube::{Api, nodes};
use crate::log::say;
use anyhow::Result;
use jiff::Timestamp;
use nodeseed_core::model::marks;
use nodeseed_core::model::node::Entry;
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::Span;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// How long a live node has to learn that it leaves, whatever the drain's deadline.
const AGREEMENT: Duration = Duration::from_secs(60);

/// Since when this keeper has known of each departure.
#[derive(Default)]
pub struct Departures(BTreeMap<String, Instant>);

pub async fn see_off(duty: &Duty, api: &Api, departures: &mut Departures) -> Result<()> {
    let list = api.list(nodes::NODES, &[("labelSelector", marks::LEAVING)]).await?;
    let leaving: Vec<Entry> = nodes::items(&list).iter().map(nodes::entry).collect();
    departures.0.retain(|name, _| leaving.iter().any(|node| node.name == *name));
    if leaving.is_empty() {
        return api.await_change(nodes::NODES, marks::LEAVING, &list, LONGEST_WATCH).await;
    }
    // This server gives up the lease when it hears that it leaves.
    for node in leaving.iter().filter(|node| node.name != duty.node.name) {
        if !departures.0.contains_key(&node.name) {
            if !node.agrees && !node.is_server {
                Ledger::summon(api, &duty.brief.keyring()?.server, node.id.as_slice()).await?;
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

#[derive(Debug, PartialEq)]
pub enum Drain {
    Continues,
    /// The node may go.
    Ends,
    /// The node stays, for this reason.
    Fails(String),
}

/// Only a deadline lets a node go with a pod that may not be evicted.
pub fn judge_drain(node: &Entry, left: &[Remaining], elapsed: Duration) -> Drain {
    let has_passed = |span: Option<Span>| span.is_some_and(|span| span.has_passed(elapsed));
    if left.is_empty() || has_passed(node.leaving) {
        return Drain::Ends;
    }
    if node.leaving != Some(Span::Never) || !has_passed(node.patience) {
        return Drain::Continues;
    }
    left.iter().find(|pod| pod.hold.is_some()).map_or(Drain::Ends, |pod| Drain::Fails(pod.to_string()))
}

pub async fn refuse(api: &Api, node: &Entry, reason: &str) -> Result<()> {
    nodes::refuse_leave(api, &node.name, reason).await?;
    if node.is_cordoned_by_keeper {
        drain::uncordon(api, &node.name).await?;
    }
    Ok(())
}

/// A refusal's reason, with its remedy.
pub fn explain(heading: &str, reason: &str) -> Problem {
    let fix = match reason.starts_with("the pod ") {
        true => {
            "make room for that pod elsewhere or change its budget, and run this again; `--deadline 1m` lets the node go regardless"
        }
        false => "add or mend a server first",
    };
    Problem::new(format!("{heading}: {reason}"), fix)
}

/// Returns why the node must stay, if it must.
async fn advance(duty: &Duty, api: &Api, node: &Entry, elapsed: Duration) -> Result<Option<String>> {
    let (distro, name) = (distro::of(&duty.node.spec), &node.name);
    let mut member = None;
    if node.is_server && duty.node.spec.has_embedded_etcd() {
        let all = distro.etcd_members(&duty.host, &duty.node, None).await?;
        member = all.iter().find(|member| member.node == *name).cloned();
        if member.as_ref().is_some_and(|member| !members::can_spare(&all, member.id)) {
            return Ok(Some("etcd would be left without a quorum: another server is down".into()));
        }
    }
    if node.is_live() {
        let left = drain::press(api, node).await?;
        match judge_drain(node, &left, elapsed) {
            Drain::Fails(reason) => return Ok(Some(reason)),
            Drain::Ends if node.id.is_none() || node.agrees || elapsed >= AGREEMENT => {}
            Drain::Ends | Drain::Continues => return Ok(None),
        }
        left.iter().for_each(|pod| say(&format!("keeper: the deadline of {name} has passed, though {pod}")));
    }
    say(&format!("keeper: removing {name}"));
    match member {
        Some(member) => distro.remove_member(&duty.host, &duty.node, api, &member).await,
        None if node.agrees => distro.remove_node(api, name).await,
        None => forget(duty, api, std::slice::from_ref(node)).await,
    }
    .map(|()| None)
}

/// Deletes Nodes whose machines do not know of it, and may yet return.
pub async fn forget(duty: &Duty, api: &Api, gone: &[Entry]) -> Result<()> {
    for node in gone {
        distro::of(&duty.node.spec).remove_node(api, &node.name).await?;
    }
    let ids: Vec<_> = gone.iter().filter_map(|node| node.id.clone()).collect();
    Ledger::summon(api, &duty.brief.keyring()?.server, &ids).await
}

/// Returns how long to wait before looking again.
pub async fn sweep(duty: &Duty, api: &Api) -> Result<Duration> {
    let spec = &duty.brief.spec;
    let holds_etcd = |node: &Entry| node.is_server && spec.has_embedded_etcd();
    let mut pause = LONGEST_WATCH;
    for (name, pool) in &spec.pools {
        let Some(limit @ Span::Seconds(seconds)) = pool.remove_after else { continue };
        pause = pause.min(ROUND.max(Duration::from_secs(seconds.into()) / 10));
        let is_overdue = |node: &Entry| {
            let silence =
                node.silent_since.and_then(|since| Timestamp::now().duration_since(since).try_into().ok());
            silence.is_some_and(|silence| limit.has_passed(silence)) && !holds_etcd(node)
        };
        let mut dead = nodes::list(api, &format!("{}={name}", marks::POOL)).await?;
        dead.retain(is_overdue);
        dead.iter().for_each(|node| say(&format!("keeper: removing {}, silent for over {limit}", node.name)));
        if !dead.is_empty() {
            forget(duty, api, &dead).await?;
        }
    }
    Ok(pause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_deadline_breaks_a_budget() {
        let pod = |hold: Option<&str>| Remaining { pod: "shop/db-0".into(), hold: hold.map(String::from) };
        let (stopping, held) = (&[pod(None)][..], &[pod(None), pod(Some("is held"))][..]);
        for (deadline, patience, left, seconds, verdict) in [
            ("never", "5m", &[][..], 0, Drain::Ends),
            ("never", "5m", held, 299, Drain::Continues),
            ("never", "5m", held, 300, Drain::Fails("the pod shop/db-0 is held".into())),
            ("never", "5m", stopping, 299, Drain::Continues),
            ("never", "5m", stopping, 300, Drain::Ends),
            ("never", "", held, 99_999, Drain::Continues),
            ("90s", "", held, 89, Drain::Continues),
            ("90s", "", held, 90, Drain::Ends),
            ("10m", "5m", held, 300, Drain::Continues),
        ] {
            let node =
                Entry { leaving: deadline.parse().ok(), patience: patience.parse().ok(), ..Entry::default() };
            let found = judge_drain(&node, left, Duration::from_secs(seconds));
            assert_eq!(found, verdict, "{deadline} {patience} {left:?} {seconds}");
        }
    }
}
