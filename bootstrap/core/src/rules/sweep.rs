//! Which silent nodes are removed unasked.

use crate::model::node::Node;
use crate::spec::{Span, Spec};
use jiff::{SignedDuration, Timestamp};

/// The pools that have a `removeAfter`, and its seconds.
pub fn limits(spec: &Spec) -> impl Iterator<Item = (&str, u32)> {
    spec.pools.iter().filter_map(|(name, pool)| match pool.remove_after? {
        Span::Seconds(seconds) => Some((name.as_str(), seconds)),
        Span::Never => None,
    })
}

/// Nodes whose silence began this close to one another's may have the same cause.
const TOGETHER: SignedDuration = SignedDuration::from_mins(2);
/// Fewer than these are no sign of a network fault, however small the cluster.
const FEWEST_SUSPECT: usize = 3;

#[derive(Debug, PartialEq)]
pub enum Fate {
    Remove,
    /// So many fell silent together, it among them, that the network is the likelier cause.
    Hold {
        together: usize,
    },
}

/// What becomes of each overdue node, out of all the cluster's `nodes`.
pub fn decide<'a>(nodes: &'a [Node], spec: &Spec, now: Timestamp) -> Vec<(&'a Node, Fate)> {
    let mut silences: Vec<Timestamp> = nodes.iter().filter_map(|node| node.silent_since).collect();
    silences.sort();
    let fate = |since: Timestamp| {
        let earlier = silences.partition_point(|other| since.duration_since(*other) > TOGETHER);
        let together = silences.partition_point(|other| other.duration_since(since) <= TOGETHER) - earlier;
        if together >= FEWEST_SUSPECT && 3 * together > nodes.len() {
            Fate::Hold { together }
        } else {
            Fate::Remove
        }
    };
    let overdue = nodes.iter().filter(|node| is_overdue(node, spec, now));
    overdue.filter_map(|node| Some((node, fate(node.silent_since?)))).collect()
}

/// A server with an etcd member never is: only a replacement or the operator removes that.
fn is_overdue(node: &Node, spec: &Spec, now: Timestamp) -> bool {
    let limit = node.pool.as_ref().and_then(|pool| spec.pools.get(pool)?.remove_after);
    let silence = node.silent_since.and_then(|since| now.duration_since(since).try_into().ok());
    let holds_etcd = node.is_server && spec.has_embedded_etcd();
    limit.zip(silence).is_some_and(|(limit, silence)| limit.has_passed(silence)) && !holds_etcd
}

#[cfg(test)]
mod tests {
    use super::*;

    use serde_json::json;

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
            let node = Node {
                pool: Some(pool.into()),
                is_server: pool == "server",
                silent_since: silent_for.map(|seconds| now - SignedDuration::from_secs(seconds)),
                ..Node::default()
            };
            assert_eq!(is_overdue(&node, &spec, now), expected, "{pool} after {silent_for:?}");
            assert_eq!(Vec::from_iter(limits(&spec)), [("server", 600), ("spot", 600)]);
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
            let silent = |&seconds: &i64| Node {
                pool: Some("agent".into()),
                silent_since: Some(now - SignedDuration::from_secs(seconds)),
                ..Node::default()
            };
            let nodes: Vec<_> = silent_for.iter().map(silent).chain(vec![Node::default(); live]).collect();
            let word = |(_, fate)| if fate == Fate::Remove { "remove" } else { "hold" };
            assert_eq!(
                Vec::from_iter(decide(&nodes, &spec, now).into_iter().map(word)).join(" "),
                expected,
                "{story}"
            );
        }
    }
}
