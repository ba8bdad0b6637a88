//! How a node that is to leave is taken out, and when it must stay.

use super::etcd::can_spare;
use crate::model::etcd::EtcdMember;
use crate::model::node::{Node, Remaining};
use crate::model::node_labels::GRANTED;
use crate::problem::Problem;
use crate::spec::Span;
use std::time::Duration;

/// How long a live node has to learn that it leaves, whatever the drain's deadline.
const AGREEMENT: Duration = Duration::from_secs(60);

/// What the keeper knows of a node that is to leave.
pub struct Departing<'a> {
    pub node: &'a Node,
    /// Every member, if the node is a server with embedded etcd.
    pub etcd: &'a [EtcdMember],
    /// Every server, if the node is one.
    pub servers: &'a [Node],
    /// The pods that are still on it. None until they have been asked to go.
    pub pods: Option<&'a [Remaining]>,
    /// Since this keeper learnt of the departure.
    pub elapsed: Duration,
}

#[derive(Debug, PartialEq)]
pub enum Decision<'a> {
    /// Ask its pods to go, and decide again.
    Evict,
    Wait,
    Refuse(String),
    Remove(Removal<'a>),
}

#[derive(Debug, PartialEq)]
pub enum Removal<'a> {
    MemberAndNode(&'a EtcdMember),
    Node,
    /// Its machine does not know of the removal, and is told in case it returns.
    NodeAndNotify,
}

pub fn decide<'a>(&Departing { node, etcd, servers, pods, elapsed }: &Departing<'a>) -> Decision<'a> {
    let member = etcd.iter().find(|member| member.node == node.name);
    let is_restarting =
        |other: &Node| other.name != node.name && other.is_live() && other.turn.as_deref() == Some(GRANTED);
    // That one may stop at any moment, and is soon back, so etcd's present state says little.
    if node.is_live() && servers.iter().any(is_restarting) {
        return Decision::Wait;
    }
    if member.is_some_and(|member| !can_spare(etcd, member.id)) {
        return Decision::Refuse("etcd would be left without a quorum: another server is down".into());
    }
    if node.is_live() {
        let Some(pods) = pods else { return Decision::Evict };
        match judge_drain(node, pods, elapsed) {
            Drain::Fails(reason) => return Decision::Refuse(reason),
            Drain::Ends if node.id.is_none() || node.agrees || elapsed >= AGREEMENT => {}
            Drain::Ends | Drain::Continues => return Decision::Wait,
        }
    }
    Decision::Remove(match member {
        Some(member) => Removal::MemberAndNode(member),
        None if node.agrees => Removal::Node,
        None => Removal::NodeAndNotify,
    })
}

/// A server watches its Node, but an idle agent must be told to look at it.
pub fn must_be_woken(node: &Node) -> bool {
    !node.agrees && !node.is_server
}

/// With every server leaving there is no keeper to say no, so each asks this itself.
pub fn would_a_server_stay(servers: &[Node]) -> bool {
    servers.iter().any(|server| server.is_live() && server.leaving.is_none())
}

/// The deadline and the patience of a node that asks to leave. One that `returns` is powering off, and so cannot
/// stay for a disruption budget.
pub fn terms(deadline: Option<Span>, returns: bool, usual: Span) -> (Span, Option<Span>) {
    match deadline.or(returns.then_some(usual)) {
        Some(deadline) => (deadline, None),
        None => (Span::Never, Some(usual)),
    }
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
pub fn judge_drain(node: &Node, left: &[Remaining], elapsed: Duration) -> Drain {
    let has_passed = |span: Option<Span>| span.is_some_and(|span| span.has_passed(elapsed));
    if left.is_empty() || has_passed(node.leaving) {
        return Drain::Ends;
    }
    if node.leaving != Some(Span::Never) || !has_passed(node.patience) {
        return Drain::Continues;
    }
    left.iter().find(|pod| pod.hold.is_some()).map_or(Drain::Ends, |pod| Drain::Fails(pod.to_string()))
}

/// A refusal's reason, with its remedy.
pub fn explain(heading: &str, reason: &str) -> Problem {
    let fix = match reason.starts_with("the pod ") {
        true => {
            "make room for that pod elsewhere or change its budget, and run this again; `--deadline 1m` lets the node go regardless"
        }
        false => "add or repair a server first",
    };
    Problem::new(format!("{heading}: {reason}"), fix)
}

#[cfg(test)]
mod tests {
    use super::*;
    use jiff::Timestamp;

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
                Node { leaving: deadline.parse().ok(), patience: patience.parse().ok(), ..Node::default() };
            let found = judge_drain(&node, left, Duration::from_secs(seconds));
            assert_eq!(found, verdict, "{deadline} {patience} {left:?} {seconds}");
        }
    }

    #[test]
    fn only_a_given_deadline_or_a_power_off_may_break_a_budget() {
        let (usual, given) = (Span::Seconds(300), Span::Seconds(20));
        for (deadline, returns, expected) in [
            (None, false, (Span::Never, Some(usual))),
            (None, true, (usual, None)),
            (Some(given), false, (given, None)),
            (Some(Span::Never), false, (Span::Never, None)),
        ] {
            assert_eq!(terms(deadline, returns, usual), expected);
        }
    }

    /// Of the node `n`. Each word of `case` is a fact.
    fn decided(case: &str) -> String {
        let has = |fact: &str| case.split(' ').any(|word| word == fact);
        let node = Node {
            name: "n".into(),
            id: (!has("foreign")).then(|| "id".into()),
            silent_since: has("silent").then_some(Timestamp::MIN),
            agrees: has("agrees"),
            leaving: Some(Span::Never),
            patience: Some(Span::Seconds(30)),
            ..Node::default()
        };
        let member = |id, name: &str, reachable| EtcdMember {
            id,
            node: name.into(),
            address: None,
            learner: false,
            reachable,
        };
        let members =
            [member(1, "n", !has("silent")), member(2, "b", true), member(3, "c", !has("peer-down"))];
        let held = [Remaining { pod: "shop/db-0".into(), hold: Some("is held".into()) }];
        let turn =
            [GRANTED, "draining"].into_iter().find(|turn| has(&format!("peer-{turn}"))).map(String::from);
        let servers = [node.clone(), Node { name: "c".into(), turn, ..Node::default() }];
        let departing = Departing {
            node: &node,
            servers: if has("server") { &servers } else { &[] },
            etcd: if has("server") { &members } else { &[] },
            pods: if has("held") { Some(&held) } else { has("drained").then_some(&[]) },
            elapsed: Duration::from_secs(if has("late") { 60 } else { 29 }),
        };
        match decide(&departing) {
            Decision::Remove(Removal::MemberAndNode(member)) => format!("Remove(member {})", member.id),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn a_node_goes_once_it_is_drained_and_knows_and_etcd_can_spare_it() {
        let no_quorum = r#"Refuse("etcd would be left without a quorum: another server is down")"#;
        for (case, expected) in [
            ("agrees", "Evict"),
            ("agrees held", "Wait"),
            ("agrees held late", r#"Refuse("the pod shop/db-0 is held")"#),
            ("agrees drained", "Remove(Node)"),
            ("drained", "Wait"),
            ("drained late", "Remove(NodeAndNotify)"),
            ("drained foreign", "Remove(NodeAndNotify)"),
            ("silent", "Remove(NodeAndNotify)"),
            ("server agrees", "Evict"),
            ("server agrees drained", "Remove(member 1)"),
            ("server silent", "Remove(member 1)"),
            ("server agrees drained peer-granted", "Wait"),
            ("server agrees drained peer-granted peer-down", "Wait"),
            ("server agrees drained peer-draining", "Remove(member 1)"),
            ("server silent peer-granted", "Remove(member 1)"),
            ("agrees drained peer-granted", "Remove(Node)"),
            ("server agrees peer-down", no_quorum),
            ("server agrees drained peer-down", no_quorum),
            ("server silent peer-down", no_quorum),
        ] {
            assert_eq!(decided(case), expected, "{case}");
        }
    }

    #[test]
    fn only_a_live_server_that_is_not_leaving_counts_as_staying() {
        let leaving = Node { leaving: Some(Span::Never), ..Node::default() };
        let silent = Node { silent_since: Some(Timestamp::MIN), ..Node::default() };
        assert!(!would_a_server_stay(&[leaving.clone(), silent]));
        assert!(would_a_server_stay(&[leaving, Node::default()]));
    }
}
