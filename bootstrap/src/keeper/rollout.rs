//! Gives nodes their turns to change or to renew certificates: servers one at a time, then agents in batches.

use super::{BRISK, Duty, ROUND};
use crate::distro;
use crate::kube::{Api, drain, nodes};
use crate::log::say;
use anyhow::Result;
use nodeseed_core::model::marks::{self, DRAINING, GRANTED};
use nodeseed_core::model::node::Entry;
use nodeseed_core::model::orders::Orders;
use nodeseed_core::spec::{Release, Spec};
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::Instant;

pub fn is_behind(node: &Entry, orders: &Orders) -> bool {
    node.serial.zip(node.pool.as_ref()).is_some_and(|(serial, pool)| serial < orders.serial(pool))
}

#[derive(Debug, PartialEq)]
pub enum Verdict<'a> {
    Done,
    /// Until `apply` is run again.
    Halted(String),
    Waits(String),
    Turns(Vec<&'a Entry>),
}

pub fn judge<'a>(nodes: &'a [Entry], spec: &Spec, orders: &Orders) -> Verdict<'a> {
    if let Some((node, failure)) = nodes.iter().find_map(|node| Some((node, node.failure.as_ref()?))) {
        return Verdict::Halted(format!("{} failed: {failure}", node.name));
    }
    let turns = || nodes.iter().filter(|node| node.turn.is_some());
    if let Some(node) = turns().find(|node| !node.is_live() && !node.is_server) {
        return Verdict::Waits(format!("{}, which has been silent since its turn began", node.name));
    }
    let is_due = |node: &&Entry| (is_behind(node, orders) || node.renews) && node.leaving.is_none();
    let names =
        |nodes: Vec<&Entry>| nodes.iter().map(|node| node.name.as_str()).collect::<Vec<_>>().join(", ");
    let servers = || nodes.iter().filter(|node| node.is_server);
    if let Some(next) = servers().find(is_due) {
        let unfit =
            servers().find(|server| !server.is_live() || server.leaving.is_some() || server.serial.is_none());
        return match (turns().next(), unfit) {
            (Some(_), _) => Verdict::Waits(names(turns().collect())),
            (None, Some(server)) => {
                Verdict::Waits(format!("the server {} to be back, replaced or removed", server.name))
            }
            (None, None) => Verdict::Turns(vec![next]),
        };
    }
    // A dead agent takes its turn when it returns.
    let waiting = || nodes.iter().filter(is_due).filter(|node| node.is_live() && node.turn.is_none());
    let mut chosen = Vec::new();
    for (name, pool) in spec.pools_or_default().into_iter().filter(|_| !orders.servers_differ) {
        let in_pool = |node: &&Entry| node.pool.as_ref() == Some(&name);
        let batch =
            pool.batch.map_or((nodes.iter().filter(in_pool).count() / 10).max(1), |batch| batch as usize);
        if !turns().any(|node| in_pool(&node) || node.is_server) {
            chosen.extend(waiting().filter(in_pool).take(batch));
        }
    }
    match (chosen.is_empty(), turns().next()) {
        (false, _) => Verdict::Turns(chosen),
        (true, Some(_)) => Verdict::Waits(names(turns().collect())),
        (true, None) if orders.servers_differ => {
            Verdict::Waits("the keeper to pass the change on to agents".into())
        }
        (true, None) => Verdict::Done,
    }
}

/// Since when this keeper has drained each node.
#[derive(Default)]
pub struct Drains(BTreeMap<String, Instant>);

/// Returns how long to wait before looking again.
pub async fn advance(duty: &Duty, api: &Api, drains: &mut Drains) -> Result<Duration> {
    let (spec, orders) = (&duty.brief.spec, &duty.brief.orders);
    if !has_work(api, orders).await? {
        return Ok(ROUND);
    }
    let asked = Instant::now();
    let nodes = nodes::list(api, marks::POOL).await?;
    // A large cluster takes a while to list, and is then asked less often.
    let pause = BRISK.max(4 * asked.elapsed());
    drains.0.retain(|name, _| {
        nodes.iter().any(|node| node.name == *name && node.turn.as_deref() == Some(DRAINING))
    });
    for node in &nodes {
        match node.turn.as_deref() {
            Some(DRAINING) => {
                let since = *drains.0.entry(node.name.clone()).or_insert_with(Instant::now);
                press(api, spec, node, since.elapsed()).await?;
            }
            None if node.is_cordoned_by_keeper && node.leaving.is_none() => {
                drain::uncordon(api, &node.name).await?
            }
            _ => {}
        }
    }
    let Verdict::Turns(chosen) = judge(&nodes, spec, orders) else {
        let has_turns = nodes.iter().any(|node| node.turn.is_some());
        // Halted until `apply` takes the failure off that Node.
        if let Some(failed) = nodes.iter().find(|node| node.failure.is_some()).filter(|_| !has_turns) {
            let node = nodes::get(api, &failed.name).await?;
            if nodes::entry(&node).failure.is_some() {
                api.await_change_of(nodes::NODES, &node, 6 * ROUND).await?;
            }
            return Ok(pause);
        }
        let moves = has_turns || orders.servers_differ;
        return Ok(if moves { pause } else { pause.max(ROUND) });
    };
    if chosen[0].is_server && spec.has_embedded_etcd() {
        let members = distro::of(spec).etcd_members(&duty.host, &duty.node, None).await?;
        if members.iter().any(|member| member.learner || !member.reachable) {
            return Ok(pause);
        }
    }
    for node in chosen {
        // Kubernetes supports a kubelet's change of minor version only with no pods on it.
        let drains = nodes.len() > 1
            && matches!((&spec.version, node.version), (Release::Exact(wanted), Some(runs)) if wanted.minor > runs.minor);
        say(&format!("keeper: it is the turn of {}", node.name));
        nodes::mark(
            api,
            &node.name,
            json!({marks::TURN: if drains { DRAINING } else { GRANTED }}),
            json!({}),
        )
        .await?;
    }
    Ok(pause)
}

async fn has_work(api: &Api, orders: &Orders) -> Result<bool> {
    let behind = |(pool, serial)| format!("{}={pool},{1},{1}!={serial}", marks::POOL, marks::SERIAL);
    let marked = [marks::RENEWS, marks::TURN, marks::CORDONED].map(String::from);
    for selector in orders.serials.iter().map(behind).chain(marked) {
        // From the API server's cache.
        let query = [("labelSelector", selector.as_str()), ("resourceVersion", "0")];
        if !nodes::items(&api.list_metadata(nodes::NODES, &query).await?).is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Unlike a departure, a change can wait: no budget is ever broken for it.
async fn press(api: &Api, spec: &Spec, node: &Entry, elapsed: Duration) -> Result<()> {
    let deadline = spec.pool(node.pool.as_deref().unwrap_or_default()).drain_deadline();
    let (turn, failure) = match drain::press(api, node).await?.first() {
        None => (Some(GRANTED), None),
        Some(pod) if deadline.has_passed(elapsed) => {
            (None, Some(format!("after {deadline} of draining, {pod}")))
        }
        Some(_) => return Ok(()),
    };
    nodes::mark(api, &node.name, json!({marks::TURN: turn}), json!({marks::FAILURE: failure})).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use jiff::Timestamp;

    /// Three servers and five agents, all at serial 0 of 1, with agents in batches of two.
    fn verdict(servers_differ: bool, change: impl FnOnce(&mut Vec<Entry>)) -> String {
        let node = |pool: &str, number| Entry {
            name: format!("{}{number}", &pool[..1]),
            pool: Some(pool.into()),
            is_server: pool == "server",
            serial: Some(0),
            ..Entry::default()
        };
        let mut nodes: Vec<_> =
            (0..3).map(|n| node("server", n)).chain((3..8).map(|n| node("agent", n))).collect();
        change(&mut nodes);
        let pools = json!({"server": {}, "agent": {"batch": 2}});
        let spec = json!({"name": "c", "distribution": "k3s", "version": "stable", "pools": pools});
        let serials = [("server".into(), 1), ("agent".into(), 1)].into();
        let orders = Orders { serials, servers_differ, ..Orders::default() };
        match judge(&nodes, &serde_json::from_value(spec).unwrap(), &orders) {
            Verdict::Turns(chosen) => {
                chosen.iter().map(|node| node.name.clone()).collect::<Vec<_>>().join(" ")
            }
            other => format!("{other:?}"),
        }
    }

    fn done(nodes: &mut [Entry]) {
        nodes.iter_mut().for_each(|node| node.serial = Some(1));
    }

    #[test]
    fn servers_go_one_at_a_time_and_only_while_all_are_up() {
        assert_eq!(verdict(true, |_| {}), "s0");
        assert_eq!(verdict(true, |nodes| done(&mut nodes[..1])), "s1");
        assert_eq!(verdict(true, |nodes| nodes[2].turn = Some(GRANTED.into())), r#"Waits("s2")"#);
        assert!(
            verdict(true, |nodes| nodes[2].silent_since = Some(Timestamp::MIN))
                .starts_with(r#"Waits("the server s2"#)
        );
    }

    #[test]
    fn agents_follow_in_batches_and_dead_ones_are_passed_over() {
        assert!(verdict(true, |nodes| done(&mut nodes[..3])).starts_with("Waits"));
        assert_eq!(verdict(false, |nodes| done(&mut nodes[..3])), "a3 a4");
        let half_a_batch = |nodes: &mut Vec<Entry>| {
            done(&mut nodes[..4]);
            nodes[4].turn = Some(GRANTED.into());
        };
        assert_eq!(verdict(false, half_a_batch), r#"Waits("a4")"#);
        let last_is_dead = |nodes: &mut Vec<Entry>| {
            done(&mut nodes[..7]);
            nodes[7].silent_since = Some(Timestamp::MIN);
        };
        assert_eq!(verdict(false, last_is_dead), "Done");
    }

    #[test]
    fn a_failure_stops_every_other_turn() {
        assert_eq!(verdict(true, |nodes| nodes[1].failure = Some("no".into())), r#"Halted("s1 failed: no")"#);
        let killed_by_it = |nodes: &mut Vec<Entry>| {
            done(&mut nodes[..3]);
            (nodes[3].turn, nodes[3].silent_since) = (Some(GRANTED.into()), Some(Timestamp::MIN));
        };
        assert!(verdict(false, killed_by_it).contains("silent since its turn began"));
    }
}
