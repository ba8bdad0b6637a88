//! Which silent nodes are removed unasked.

use super::clauses::Clause;
use super::round::{Action, Event, NodeVersion, Reason, Round, Timer};
use crate::model::node::{Node, Nodes};
use crate::model::roster::{Entry, Roster};
use crate::spec::Spec;
use jiff::{SignedDuration, Timestamp};

/// Nodes whose silence began this close to one another's may have the same cause.
const TOGETHER: SignedDuration = SignedDuration::from_mins(2);
/// Fewer than these are no sign of a network fault, however small the cluster.
const FEWEST_SUSPECT: usize = 3;

#[derive(Debug, PartialEq)]
enum Fate {
    Remove,
    /// So many fell silent together, it among them, that the network is the likelier cause.
    Hold {
        together: usize,
    },
}

pub(super) fn remove_overdue(roster: &Roster, round: &mut Round) {
    let seen = round.seen;
    for (node, fate) in decide(roster, seen.nodes, seen.spec, seen.today) {
        let name = &node.name;
        let Fate::Hold { together } = fate else {
            let message = format!("removed {name}, which was silent for longer than its pool's removeAfter");
            let event = Event { node: name.clone(), reason: Reason::Removed, message };
            round.plan.actions.push((Action::Delete(NodeVersion::as_seen(node)), vec![event]));
            continue;
        };
        round.plan.held += 1;
        if round.since(name, Timer::Held) == seen.now {
            let message = format!(
                "{name} stays, because {together} of {} nodes fell silent together and the network may be the cause; \
                 if they are gone for good, run `nodeseed remove`",
                seen.nodes.len()
            );
            round.tell(name, Reason::SweepHeld, message);
        }
    }
}

/// What becomes of each overdue node.
fn decide<'a>(roster: &Roster, nodes: &'a Nodes, spec: &Spec, now: Timestamp) -> Vec<(&'a Node, Fate)> {
    let mut silences: Vec<Timestamp> = nodes.values().filter_map(|node| node.silent_since).collect();
    silences.sort();
    let fate = |since: Timestamp| {
        let earlier = silences.partition_point(|other| since.duration_since(*other) > TOGETHER);
        let together = silences.partition_point(|other| other.duration_since(since) <= TOGETHER) - earlier;
        if together >= FEWEST_SUSPECT && 3 * together > nodes.len() && Clause::Brake.holds() {
            Fate::Hold { together }
        } else {
            Fate::Remove
        }
    };
    let silent =
        nodes.values().filter_map(|node| Some((node, node.silent_since?, roster.nodes.get(&node.name)?)));
    let overdue = silent.filter(|(node, _, entry)| is_overdue(node, entry, spec, now));
    overdue.map(|(node, since, _)| (&**node, fate(since))).collect()
}

/// A server with an etcd member never is: only a replacement or the operator removes that.
fn is_overdue(node: &Node, entry: &Entry, spec: &Spec, now: Timestamp) -> bool {
    let pool =
        entry.pool().or(node.labels.pool.as_deref().filter(|_| entry.id.is_some() && entry.report.is_none()));
    let limit = pool.and_then(|pool| spec.pools.get(pool)?.remove_after);
    let silence = node.silent_since.and_then(|since| now.duration_since(since).try_into().ok());
    let holds_etcd = (entry.is_server || node.labels.is_server) && spec.has_embedded_etcd();
    limit.zip(silence).is_some_and(|(limit, silence)| limit.has_passed(silence)) && !holds_etcd
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::reports::Report;
    use serde_json::json;

    fn entry(pool: &str) -> Entry {
        let report = Some(Report { pool: Some(pool.into()), ..Report::default() });
        Entry { is_server: pool == "server", report, ..Entry::default() }
    }

    #[test]
    fn only_a_node_without_an_etcd_member_is_swept_and_only_after_its_pools_limit() {
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        for (pool, silent_for, datastore, expected) in [
            ("spot", Some(600), None, true),
            ("spot", Some(599), None, false),
            ("spot", None, None, false),
            // The keeper's clock is behind the controller manager's.
            ("spot", Some(-9_999), None, false),
            ("agent", Some(9_999), None, false),
            ("kept", Some(9_999), None, false),
            ("unknown", Some(9_999), None, false),
            ("server", Some(9_999), None, false),
            ("server", Some(9_999), Some(json!({"endpoint": "postgres://db"})), true),
        ] {
            let swept = json!({"removeAfter": "10m"});
            let pools =
                json!({"server": swept, "spot": swept, "agent": {}, "kept": {"removeAfter": "never"}});
            let spec = json!({"name": "c", "distribution": "k3s", "version": "stable", "datastore": datastore, "pools": pools});
            let spec: Spec = serde_json::from_value(spec).unwrap();
            let mut node = Node {
                silent_since: silent_for.map(|seconds| now - SignedDuration::from_secs(seconds)),
                ..Node::default()
            };
            node.labels.pool = Some("spot".into());
            assert_eq!(is_overdue(&node, &entry(pool), &spec, now), expected, "{pool} after {silent_for:?}");
        }
    }

    #[test]
    fn nodes_are_held_if_over_a_third_of_the_cluster_fell_silent_together() {
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        let pools = json!({"agent": {"removeAfter": "10m"}});
        let spec: Spec = serde_json::from_value(
            json!({"name": "c", "distribution": "k3s", "version": "stable", "pools": pools}),
        )
        .unwrap();
        for (story, live, silent_for, expected) in [
            ("two of three", 1, &[900, 900][..], "remove remove"),
            ("three of eight", 5, &[900, 900, 900], "hold hold hold"),
            ("three of nine", 6, &[900, 900, 900], "remove remove remove"),
            ("one after another", 1, &[900, 1021, 1142], "remove remove remove"),
            ("the others are not overdue yet", 1, &[600, 590, 480], "hold"),
            ("one died long before the others", 1, &[9000, 900, 900, 900], "remove hold hold hold"),
        ] {
            let silences = silent_for.iter().map(|&seconds| Some(now - SignedDuration::from_secs(seconds)));
            let node = |(silent_since, number): (_, u8)| {
                (
                    number.to_string(),
                    Node { name: number.to_string(), silent_since, ..Node::default() }.into(),
                )
            };
            let nodes: Nodes = silences.chain(vec![None; live]).zip(0..).map(node).collect();
            let roster = Roster {
                nodes: nodes.keys().map(|name| (name.clone(), entry("agent"))).collect(),
                ..Roster::default()
            };
            let word = |(_, fate)| if fate == Fate::Remove { "remove" } else { "hold" };
            assert_eq!(
                Vec::from_iter(decide(&roster, &nodes, &spec, now).into_iter().map(word)).join(" "),
                expected,
                "{story}"
            );
        }
    }
}
