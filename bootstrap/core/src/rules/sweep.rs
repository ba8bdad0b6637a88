//! Which silent nodes are removed unasked.

use crate::model::node::Node;
use crate::spec::{Span, Spec};
use jiff::Timestamp;

/// The pools that have a `removeAfter`, and its seconds.
pub fn limits(spec: &Spec) -> impl Iterator<Item = (&str, u32)> {
    spec.pools.iter().filter_map(|(name, pool)| match pool.remove_after? {
        Span::Seconds(seconds) => Some((name.as_str(), seconds)),
        Span::Never => None,
    })
}

/// A server with an etcd member never is: only a replacement or the operator removes that.
pub fn is_overdue(node: &Node, spec: &Spec, now: Timestamp) -> bool {
    let limit = node.pool.as_ref().and_then(|pool| spec.pools.get(pool)?.remove_after);
    let silence = node.silent_since.and_then(|since| now.duration_since(since).try_into().ok());
    let holds_etcd = node.is_server && spec.has_embedded_etcd();
    limit.zip(silence).is_some_and(|(limit, silence)| limit.has_passed(silence)) && !holds_etcd
}

#[cfg(test)]
mod tests {
    use super::*;
    use jiff::SignedDuration;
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
}
