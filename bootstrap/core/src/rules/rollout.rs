//! Whose turn it is to change or to renew certificates: servers one at a time, then agents in batches.

use crate::model::etcd::EtcdMember;
use crate::model::node::{Node, Remaining};
use crate::model::node_labels::{DRAINING, GRANTED};
use crate::model::orders::Orders;
use crate::spec::{Release, Spec};
use std::time::Duration;

pub fn is_behind(node: &Node, orders: &Orders) -> bool {
    node.serial.zip(node.pool.as_ref()).is_some_and(|(serial, pool)| serial < orders.serial(pool))
}

#[derive(Debug, PartialEq)]
pub enum Verdict<'a> {
    Done,
    /// Until `apply` is run again.
    Halted(String),
    Waits(String),
    Turns(Vec<&'a Node>),
}

pub fn judge<'a>(nodes: &'a [Node], spec: &Spec, orders: &Orders) -> Verdict<'a> {
    if let Some((node, failure)) = nodes.iter().find_map(|node| Some((node, node.failure.as_ref()?))) {
        return Verdict::Halted(format!("{} failed: {failure}", node.name));
    }
    let turns = || nodes.iter().filter(|node| node.turn.is_some());
    if let Some(node) = turns().find(|node| !node.is_live() && !node.is_server) {
        return Verdict::Waits(format!("{}, which has been silent since its turn began", node.name));
    }
    let is_due = |node: &&Node| (is_behind(node, orders) || node.renews) && node.leaving.is_none();
    let names =
        |nodes: Vec<&Node>| nodes.iter().map(|node| node.name.as_str()).collect::<Vec<_>>().join(", ");
    if let Some(next) = nodes.iter().filter(|node| node.is_server).find(is_due) {
        return match (turns().next(), unfit_server(nodes)) {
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
        let in_pool = |node: &&Node| node.pool.as_ref() == Some(&name);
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

fn unfit_server(nodes: &[Node]) -> Option<&Node> {
    nodes
        .iter()
        .find(|node| node.is_server && (!node.is_live() || node.leaving.is_some() || node.serial.is_none()))
}

/// A server may restart only while every member votes and answers.
pub fn may_restart_a_server(members: &[EtcdMember]) -> bool {
    members.iter().all(|member| !member.learner && member.reachable)
}

/// How a turn begins, in a cluster of `count` nodes. Kubernetes supports a kubelet's change of minor version only
/// with no pods on it.
pub fn start_of_turn(node: &Node, spec: &Spec, count: usize) -> &'static str {
    match (&spec.version, node.version) {
        (Release::Exact(wanted), Some(runs)) if count > 1 && wanted.minor > runs.minor => DRAINING,
        _ => GRANTED,
    }
}

#[derive(Debug, PartialEq)]
pub enum AfterDrain {
    Wait,
    Grant,
    /// The turn ends, and the rollout halts for this reason.
    Fail(String),
}

/// What the keeper knows of a node that it drains for a change.
pub struct Draining<'a> {
    pub node: &'a Node,
    pub nodes: &'a [Node],
    /// Every member, as seen after the last eviction, if the node is a server with embedded etcd.
    pub etcd: &'a [EtcdMember],
    pub left: &'a [Remaining],
    pub elapsed: Duration,
}

/// Unlike a departure, a change can wait: no budget is ever broken for it.
pub fn after_drain(&Draining { node, nodes, etcd, left, elapsed }: &Draining, spec: &Spec) -> AfterDrain {
    let deadline = spec.pool(node.pool.as_deref().unwrap_or_default()).drain_deadline();
    match left.first() {
        // A drain takes minutes, in which another server may have died or begun to leave.
        None if node.is_server && (unfit_server(nodes).is_some() || !may_restart_a_server(etcd)) => {
            AfterDrain::Wait
        }
        None => AfterDrain::Grant,
        Some(pod) if deadline.has_passed(elapsed) => {
            AfterDrain::Fail(format!("after {deadline} of draining, {pod}"))
        }
        Some(_) => AfterDrain::Wait,
    }
}

/// The keeper undoes only its own cordon, once nothing needs it.
pub fn is_to_be_uncordoned(node: &Node) -> bool {
    node.is_cordoned_by_keeper && node.turn.is_none() && node.leaving.is_none()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::Span;
    use jiff::Timestamp;
    use serde_json::json;

    /// Three servers and five agents, all at serial 0 of 1, with agents in batches of two.
    fn verdict(servers_differ: bool, change: impl FnOnce(&mut Vec<Node>)) -> String {
        let node = |pool: &str, number| Node {
            name: format!("{}{number}", &pool[..1]),
            pool: Some(pool.into()),
            is_server: pool == "server",
            serial: Some(0),
            ..Node::default()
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

    fn done(nodes: &mut [Node]) {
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
        let half_a_batch = |nodes: &mut Vec<Node>| {
            done(&mut nodes[..4]);
            nodes[4].turn = Some(GRANTED.into());
        };
        assert_eq!(verdict(false, half_a_batch), r#"Waits("a4")"#);
        let last_is_dead = |nodes: &mut Vec<Node>| {
            done(&mut nodes[..7]);
            nodes[7].silent_since = Some(Timestamp::MIN);
        };
        assert_eq!(verdict(false, last_is_dead), "Done");
    }

    #[test]
    fn a_failure_stops_every_other_turn() {
        assert_eq!(verdict(true, |nodes| nodes[1].failure = Some("no".into())), r#"Halted("s1 failed: no")"#);
        let killed_by_it = |nodes: &mut Vec<Node>| {
            done(&mut nodes[..3]);
            (nodes[3].turn, nodes[3].silent_since) = (Some(GRANTED.into()), Some(Timestamp::MIN));
        };
        assert!(verdict(false, killed_by_it).contains("silent since its turn began"));
    }

    fn spec(version: &str) -> Spec {
        let pools = json!({"agent": {"drainDeadline": "1m"}});
        serde_json::from_value(
            json!({"name": "c", "distribution": "kubeadm", "version": version, "pools": pools}),
        )
        .unwrap()
    }

    #[test]
    fn only_a_new_minor_version_drains_and_only_with_another_node_to_take_the_pods() {
        let node = Node { version: "v1.33.4".parse().ok(), ..Node::default() };
        for (version, count, expected) in
            [("v1.34.0", 2, DRAINING), ("v1.34.0", 1, GRANTED), ("v1.33.9", 2, GRANTED)]
        {
            assert_eq!(start_of_turn(&node, &spec(version), count), expected, "{version} on {count}");
        }
    }

    #[test]
    fn a_drain_that_outlasts_its_deadline_fails_the_turn() {
        let node = Node { pool: Some("agent".into()), ..Node::default() };
        let held = [Remaining { pod: "shop/db-0".into(), hold: Some("is held".into()) }];
        for (left, seconds, expected) in [
            (&[][..], 999, AfterDrain::Grant),
            (&held, 59, AfterDrain::Wait),
            (&held, 60, AfterDrain::Fail("after 1m of draining, the pod shop/db-0 is held".into())),
        ] {
            let draining =
                Draining { node: &node, nodes: &[], etcd: &[], left, elapsed: Duration::from_secs(seconds) };
            assert_eq!(after_drain(&draining, &spec("v1.34.0")), expected);
        }
    }

    #[test]
    fn no_server_restarts_beside_a_learner_or_a_silent_member() {
        let member =
            |learner, reachable| EtcdMember { id: 1, node: String::new(), address: None, learner, reachable };
        for (learner, reachable, expected) in
            [(false, true, true), (true, true, false), (false, false, false)]
        {
            assert_eq!(may_restart_a_server(&[member(false, true), member(learner, reachable)]), expected);
        }
    }

    #[test]
    fn a_cordon_stays_if_it_is_the_users_or_still_needed() {
        let cordoned = Node { is_unschedulable: true, is_cordoned_by_keeper: true, ..Node::default() };
        assert!(is_to_be_uncordoned(&cordoned));
        for node in [
            Node { is_cordoned_by_keeper: false, ..cordoned.clone() },
            Node { turn: Some(GRANTED.into()), ..cordoned.clone() },
            Node { leaving: Some(Span::Never), ..cordoned },
        ] {
            assert!(!is_to_be_uncordoned(&node), "{node:?}");
        }
    }

    #[test]
    fn a_drained_server_gets_its_turn_only_if_the_others_are_still_well() {
        let server = Node { is_server: true, serial: Some(0), ..Node::default() };
        for (peer, reachable, expected) in [
            (server.clone(), true, AfterDrain::Grant),
            (server.clone(), false, AfterDrain::Wait),
            (Node { leaving: Some(Span::Never), ..server.clone() }, true, AfterDrain::Wait),
            (Node { silent_since: Some(Timestamp::MIN), ..server.clone() }, true, AfterDrain::Wait),
        ] {
            let etcd = &[EtcdMember { id: 2, node: String::new(), address: None, learner: false, reachable }];
            let nodes = &[server.clone(), peer];
            let draining = Draining { node: &server, nodes, etcd, left: &[], elapsed: Duration::MAX };
            assert_eq!(after_drain(&draining, &spec("v1.34.0")), expected, "{nodes:?} {reachable}");
        }
    }
}
