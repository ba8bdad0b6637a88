//! Gives each Node its pool's labels and taints, and takes away those that the pool has dropped.

use super::batch;
use super::context::{KeeperContext, LONGEST_WATCH};
use super::events;
use super::term::Term;
use crate::distro;
use crate::kube::{labelled, nodes};
use anyhow::Result;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use nodeseed_core::model::node_labels;
use nodeseed_core::model::orders::Retired;
use nodeseed_core::rules::labels::{follow_taints, is_foreign_taint, is_impostor, relabel};
use nodeseed_core::rules::round::Reason;
use nodeseed_core::spec::Spec;
use serde_json::{Value, json};

/// Each has a digest in a label, so that the API server can pick out the Nodes that are behind.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Labels,
    Taints,
}

impl Kind {
    fn mark(self) -> &'static str {
        match self {
            Self::Labels => node_labels::LABELS,
            Self::Taints => node_labels::TAINTS,
        }
    }

    pub(crate) fn digest(self, spec: &Spec, pool: &str) -> String {
        match self {
            Self::Labels => node_labels::digest(pool, json!(spec.pool(pool).labels)),
            Self::Taints => node_labels::digest(pool, json!(distro::taints_of(spec, pool))),
        }
    }
}

/// Mends every Node that is behind, or else waits until one is.
pub(super) async fn apply_and_wait(kind: Kind, context: &KeeperContext, term: &Term<'_>) -> Result<()> {
    let (api, opened) = (term.api, &context.opened);
    let pools: Vec<String> = opened.spec.pools_or_default().into_keys().collect();
    let digests: Vec<String> = pools.iter().map(|pool| kind.digest(opened.spec_of(pool), pool)).collect();
    // A Node gets its serial together with the list of its own labels.
    let selector = format!(
        "{},{} in ({}),{} notin ({},{})",
        node_labels::SERIAL,
        node_labels::POOL,
        pools.join(","),
        kind.mark(),
        node_labels::OWN,
        digests.join(",")
    );
    let which = labelled(&selector).limit(50);
    let list = nodes::of(api).list(&which).await?;
    if list.items.is_empty() {
        return nodes::of(api).await_change(&which, &list.metadata, LONGEST_WATCH).await;
    }
    let roster = &term.state().await?.roster;
    batch::for_each(&list, async |node| {
        let (name, pool) = (node.name_any(), node.labels().get(node_labels::POOL).map_or("", String::as_str));
        let retired = opened.orders.retired.get(pool).cloned().unwrap_or_default();
        let patch = mending(kind, node, roster.is_server(&name), opened.spec_of(pool), pool, &retired);
        // One that has changed meanwhile is in the next list.
        if nodes::unless_changed(nodes::of(api).patch(&name, &patch).await)? {
            let what = if kind == Kind::Labels { "labels" } else { "taints" };
            let message = format!("{name} has the {what} of its pool");
            events::tell(api, &name, node.uid().as_deref(), Reason::Relabelled, &message).await;
        }
        Ok(())
    })
    .await
}

/// A merge patch, which holds only for this version of the Node.
fn mending(
    kind: Kind,
    node: &core::Node,
    is_server: bool,
    spec: &Spec,
    pool: &str,
    retired: &Retired,
) -> Value {
    let mut patch = json!({"metadata": {"resourceVersion": node.resource_version()}});
    let mut labels = node.labels().clone();
    match kind {
        _ if is_impostor(spec, pool, is_server) => {}
        Kind::Labels => {
            let own = node.annotations().get(node_labels::OWN_LABELS).map_or("", String::as_str);
            relabel(&mut labels, own, spec.pool(pool), retired);
        }
        Kind::Taints => {
            let wanted = distro::taints_of(spec, pool);
            let mut taints = node.spec.as_ref().and_then(|spec| spec.taints.clone()).unwrap_or_default();
            taints.retain(|taint| is_foreign_taint(&taint.key, &taint.effect, &wanted, retired));
            taints.extend(wanted.iter().map(nodes::taint));
            patch["spec"] = json!({"taints": taints});
            follow_taints(&mut labels, &wanted, retired);
        }
    }
    labels.insert(kind.mark().into(), kind.digest(spec, pool));
    let keys = node.labels().keys().chain(labels.keys());
    patch["metadata"]["labels"] = keys.map(|key| (key, json!(labels.get(key)))).collect();
    patch
}

#[cfg(test)]
mod tests {
    use super::*;
    use nodeseed_core::model::node_labels;

    fn mended(
        kind: Kind,
        mut node: Value,
        is_server: bool,
        spec: &Spec,
        pool: &str,
        retired: &Retired,
    ) -> Value {
        let patch =
            mending(kind, &serde_json::from_str(&node.to_string()).unwrap(), is_server, spec, pool, retired);
        nodeseed_core::spec::yaml::merge(&mut node, &patch);
        node
    }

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
            "metadata": {"labels": {"old": "", "rack": "7", "theirs": ""}, "annotations": {node_labels::OWN_LABELS: "rack"}},
            "spec": {"taints": [
                taint("old", "", "NoExecute"), taint("old", "", "NoSchedule"), taint("team", "data", "NoSchedule"),
            ]},
        });
        let node = [Kind::Labels, Kind::Taints]
            .into_iter()
            .fold(node, |node, kind| mended(kind, node, false, &spec(), "agent", &retired));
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
        let trusted = |is_server| {
            let node = mended(
                Kind::Labels,
                json!({"metadata": {"labels": {node_labels::SERVER_LABEL: ""}}}),
                is_server,
                &spec(),
                "server",
                &Retired::default(),
            );
            node["metadata"]["labels"]["node-restriction.kubernetes.io/trusted"] == "yes"
        };
        assert!(trusted(true) && !trusted(false));
    }
}
