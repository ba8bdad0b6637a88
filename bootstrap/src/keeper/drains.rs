//! The drains that this keeper has begun.

use super::events;
use crate::kube::Api;
use crate::kube::drain::{self, Drain};
use anyhow::Result;
use nodeseed_core::model::node::{Node, Remaining};
use nodeseed_core::rules::round::Reason;
use std::collections::BTreeMap;

/// By the Node's uid.
#[derive(Default)]
pub(super) struct Drains(BTreeMap<String, Drain>);

impl Drains {
    /// Asks the pods of these nodes to go, and forgets every other drain. A node whose pods are unknown is left out.
    pub(super) async fn evict(
        &mut self,
        api: &Api,
        nodes: &[Node],
        errors: &mut Vec<anyhow::Error>,
    ) -> BTreeMap<String, Vec<Remaining>> {
        self.0.retain(|uid, _| nodes.iter().any(|node| node.uid == *uid));
        let mut left = BTreeMap::new();
        for node in nodes {
            match self.evict_from(api, node).await {
                Ok(pods) => drop(left.insert(node.name.clone(), pods)),
                Err(error) => errors.push(error),
            }
        }
        left
    }

    async fn evict_from(&mut self, api: &Api, node: &Node) -> Result<Vec<Remaining>> {
        if !self.0.contains_key(&node.uid) {
            let losses = drain::losses(api, node).await?;
            events::tell(
                api,
                &node.name,
                Some(&node.uid),
                Reason::Draining,
                &format!("draining {}", node.name),
            )
            .await;
            for loss in losses {
                events::tell(api, &node.name, Some(&node.uid), Reason::PodWithoutController, &loss).await;
            }
        }
        self.0.entry(node.uid.clone()).or_default().evict(api, node).await
    }
}
