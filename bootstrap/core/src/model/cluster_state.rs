//! The truth about the cluster, which the Secret `kube-system/nodeseed` holds. The seed is only its cache.

use super::changes::ChangeHistory;
use super::orders::Orders;
use crate::spec::Spec;
use anyhow::{Context, Result};
use jiff::Timestamp;
use nodeseed_protocol::Edition;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::net::IpAddr;

/// One that is missed looks anyway when it next boots.
const MOST_WOKEN: usize = 200;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterState {
    /// Kept as JSON, so that an older keeper drops nothing that a newer one wrote; so is `rest`.
    pub spec: Value,
    pub orders: Orders,
    /// What agents keep to until every server has `spec`.
    pub earlier: Option<Earlier>,
    /// Absent until it is rotated.
    pub agent_key: Option<String>,
    /// The tokens that went out under the last agent key have yet to be deleted.
    pub revokes: bool,
    /// Changed since the records were sealed.
    pub stale: bool,
    pub edition: Edition,
    pub issued: Timestamp,
    pub servers: Vec<IpAddr>,
    pub history: ChangeHistory,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Earlier {
    pub spec: Value,
    pub serials: BTreeMap<String, u64>,
}

pub fn parse_spec(spec: &Value) -> Result<Spec> {
    let spec = Spec::deserialize(spec).ok().context("the spec in kube-system/nodeseed is unreadable")?;
    spec.conceal_secrets();
    Ok(spec)
}

impl ClusterState {
    pub fn note_woken(&mut self, ids: &[String]) {
        let woken = &mut self.orders.woken;
        woken.retain(|id| !ids.contains(id));
        woken.extend_from_slice(ids);
        woken.drain(..woken.len().saturating_sub(MOST_WOKEN));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn what_a_newer_keeper_wrote_is_kept() {
        let state: ClusterState = serde_json::from_str(r#"{"spec": {"later": 1}, "later": [2]}"#).unwrap();
        let written = json!(state);
        assert_eq!((&written["spec"]["later"], &written["later"][0]), (&1.into(), &2.into()));
    }
}
