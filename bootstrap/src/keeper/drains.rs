//! The drains that this keeper has begun.

use super::events::{self, Reason};
use crate::kube::Api;
use crate::kube::drain::{self, Drain};
use anyhow::Result;
use nodeseed_core::model::node::Node;
use std::collections::BTreeMap;

/// By the node's name.
#[derive(Default)]
pub(crate) struct Drains(BTreeMap<String, Drain>);

impl Drains {
    pub(crate) fn has(&self, node: &Node) -> bool {
        self.0.contains_key(&node.name)
    }

    /// The node's drain, which begins now unless it is under way.
    pub(crate) async fn of(&mut self, api: &Api, node: &Node) -> Result<&Drain> {
        if !self.has(node) && node.is_live() {
            let losses = drain::losses(api, node).await?;
            events::tell(api, node, Reason::Draining, &format!("draining {}", node.name)).await;
            for loss in losses {
                events::tell(api, node, Reason::PodWithoutController, &loss).await;
            }
        }
        Ok(self.0.entry(node.name.clone()).or_insert_with(Drain::begin))
    }

    pub(crate) fn retain(&mut self, goes_on: impl Fn(&str) -> bool) {
        self.0.retain(|name, _| goes_on(name));
    }
}
