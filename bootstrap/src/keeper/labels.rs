//! Gives each Node its pool's labels and taints, and takes away those that the pool has dropped.

use super::{Duty, LONGEST_WATCH};
use crate::distro;
use crate::kube::{Api, nodes};
use anyhow::Result;
use nodeseed_core::model::marks;
use nodeseed_core::model::node::Entry;
use nodeseed_core::model::orders::Retired;
use nodeseed_core::rules::labels::{follow_taints, is_foreign_taint, is_impostor, relabel};
use nodeseed_core::spec::Spec;
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// Each has a digest in a label, so that the API server can pick out the Nodes that are behind.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Labels,
    Taints,
}

impl Kind {
    fn mark(self) -> &'static str {
        match self {
            Self::Labels => marks::LABELS,
            Self::Taints => marks::TAINTS,
        }
    }

    pub fn digest(self, spec: &Spec, pool: &str) -> String {
        match self {
            Self::Labels => marks::digest(pool, json!(spec.pool(pool).labels)),
            Self::Taints => marks::digest(pool, json!(distro::taints_of(spec, pool))),
        }
    }
}

/// Mends every Node that is behind, or else waits until one is.
pub async fn apply_and_wait(kind: Kind, duty: &Duty, api: &Api) -> Result<()> {
    let (spec, orders) = (&duty.brief.spec, &duty.brief.orders);
    let pools: Vec<String> = spec.pools_or_default().into_keys().collect();
    let digests: Vec<String> = pools.iter().map(|pool| kind.digest(spec, pool)).collect();
    // A Node gets its serial together with the list of its own labels.
    let selector = format!(
        "{},{} in ({}),{} notin ({},{})",
        marks::SERIAL,
        marks::POOL,
        pools.join(","),
        kind.mark(),
        marks::OWN,
        digests.join(",")
    );
    let list = api.list(nodes::NODES, &[("labelSelector", &selector), ("limit", "50")]).await?;
    if nodes::items(&list).is_empty() {
        return api.await_change(nodes::NODES, &selector, &list, LONGEST_WATCH).await;
    }
    for node in nodes::items(&list) {
        let pool = nodes::entry(node).pool.unwrap_or_default();
        let retired = orders.retired.get(&pool).cloned().unwrap_or_default();
        // One that has changed meanwhile is in the next list.
        api.write(nodes::NODES, &mended(kind, node.clone(), spec, &pool, &retired)).await?;
    }
    Ok(())
}

fn mended(kind: Kind, mut node: Value, spec: &Spec, pool: &str, retired: &Retired) -> Value {
    let mut labels = BTreeMap::deserialize(&node["metadata"]["labels"]).unwrap_or_default();
    match kind {
        _ if is_impostor(&Entry { pool: Some(pool.into()), ..nodes::entry(&node) }, spec) => {}
        Kind::Labels => {
            let own = node["metadata"]["annotations"][marks::OWN_LABELS].as_str().unwrap_or_default();
            relabel(&mut labels, own, spec.pool(pool), retired);
        }
        Kind::Taints => {
            let wanted = distro::taints_of(spec, pool);
            let is_foreign = |taint: &&Value| {
                let text = |key: &str| taint[key].as_str().unwrap_or_default();
                is_foreign_taint(text("key"), text("effect"), &wanted, retired)
            };
            let others = node["spec"]["taints"].as_array().into_iter().flatten().filter(is_foreign).cloned();
            node["spec"]["taints"] = others.chain(wanted.iter().map(nodes::taint)).collect();
            follow_taints(&mut labels, &wanted, retired);
        }
    }
    labels.insert(kind.mark().into(), kind.digest(spec, pool));
    node["metadata"]["labels"] = json!(labels);
    node
}

#[cfg(test)]
mod tests {
    use super::*;
    use nodeseed_core::model::marks;

    fn spec() -> Spec {
        let pools = json!({
            "server": {"labels": {"node-restriction.kubernetes.io/trusted": "yes"}},
            "agent": {"labels": {"disk": "ssd", "rack": "1"}, "taints": ["team=web:NoSchedule"]},
        });
        serde_json::from_value(
            json!({"name": "c", "distribution": "k3s", "version": "stable", "pools": pools}),
        )
        .unwrap()
    }

    #[test]
    fn only_what_the_pool_gave_is_changed() {
        let retired = Retired { labels: ["old".into()].into(), taints: ["old:NoExecute".into()].into() };
        let taint = |key, value, effect| json!({"key": key, "value": value, "effect": effect});
        let node = json!({
            "metadata": {"labels": {"old": "", "rack": "7", "theirs": ""}, "annotations": {marks::OWN_LABELS: "rack"}},
            "spec": {"taints": [
                taint("old", "", "NoExecute"), taint("old", "", "NoSchedule"), taint("team", "data", "NoSchedule"),
            ]},
        });
        let node = [Kind::Labels, Kind::Taints]
            .into_iter()
            .fold(node, |node, kind| mended(kind, node, &spec(), "agent", &retired));
        let labels = &node["metadata"]["labels"];
        assert_eq!(
            json!([labels["old"], labels["rack"], labels["theirs"], labels["disk"]]),
            json!([null, "7", "", "ssd"])
        );
        assert_eq!(
            node["spec"]["taints"],
            json!([taint("old", "", "NoSchedule"), taint("team", "web", "NoSchedule")])
        );
    }

    #[test]
    fn an_agent_that_names_the_servers_pool_gets_nothing() {
        let trusted = |labels: Value| {
            let node = mended(
                Kind::Labels,
                json!({"metadata": {"labels": labels}}),
                &spec(),
                "server",
                &Retired::default(),
            );
            node["metadata"]["labels"]["node-restriction.kubernetes.io/trusted"] == "yes"
        };
        assert!(trusted(json!({marks::SERVER_LABEL: ""})) && !trusted(json!({})));
    }
}
