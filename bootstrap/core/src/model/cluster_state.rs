//! The truth about the cluster, which the Secret `kube-system/nodeseed` holds. The seed is only its cache.

use super::changes::ChangeHistory;
use super::orders::{Orders, Trial};
use super::roster::{Entry, Roster};
use crate::spec::Spec;
use anyhow::{Context, Result};
use jiff::Timestamp;
use nodeseed_protocol::{Edition, sha256_hex};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::net::IpAddr;

/// Beyond these, every agent is woken.
const MOST_WOKEN: usize = 200;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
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
    pub roster: Roster,
    /// By pool, the serials that it has had, each with a digest of what it named.
    pub former_serials: BTreeMap<String, Vec<(u64, String)>>,
    /// By `spec_key`, what the operator's nodeseed derived from each spec here. An older keeper could not.
    pub derived: BTreeMap<String, Derived>,
    /// By user name, those that the keeper has signed for `orders.holders`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub certificates: BTreeMap<String, String>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Earlier {
    pub spec: Value,
    pub serials: BTreeMap<String, u64>,
    #[serde(default)]
    pub trial: Option<Trial>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Derived {
    /// What agents may know of the spec.
    pub for_agents: Value,
    /// The features without which a node must not take it.
    pub requires: Vec<String>,
}

/// A rotation of the agents' key changes nothing else, and so keeps the key.
pub fn spec_key(spec: &Value) -> String {
    let others = spec.as_object().into_iter().flatten().filter(|(key, _)| *key != "generations");
    sha256_hex(json!(BTreeMap::from_iter(others)).to_string())
}

pub fn parse_spec(spec: &Value) -> Result<Spec> {
    let spec = Spec::deserialize(spec).ok().context("the spec in kube-system/nodeseed is unreadable")?;
    spec.conceal_secrets();
    Ok(spec)
}

impl ClusterState {
    /// Has these agents look at their Nodes, once new records are out.
    pub fn wake(&mut self, ids: &[String]) {
        let woken = &mut self.orders.woken;
        woken.retain(|id| !ids.contains(id));
        woken.extend_from_slice(ids);
        if woken.len() > MOST_WOKEN {
            woken.clear();
            self.orders.all_woken += 1;
        }
        self.stale |= !ids.is_empty();
    }

    /// The spec that the pool is to run.
    pub fn spec_of(&self, pool: &str) -> &Value {
        self.orders.trial_of(pool).map_or(&self.spec, |trial| &trial.spec)
    }

    /// Every spec that some node is given.
    pub fn specs(&self) -> impl Iterator<Item = &Value> {
        let trials = self.orders.trial.iter().chain(self.earlier.iter().flat_map(|earlier| &earlier.trial));
        let earlier = self.earlier.iter().map(|earlier| &earlier.spec);
        [&self.spec].into_iter().chain(earlier).chain(trials.map(|trial| &trial.spec))
    }

    /// The serial that the node is to reach in the end. The first release knows nothing of trials.
    pub fn target(&self, entry: &Entry) -> Option<u64> {
        let pool = entry.pool()?;
        Some(if entry.signs { self.orders.serial(pool) } else { self.orders.serial_without_trial(pool) })
    }

    pub fn is_behind(&self, entry: &Entry) -> bool {
        self.target(entry).zip(entry.report.as_ref()).is_some_and(|(target, report)| target != report.serial)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_newer_keeper_wrote_is_kept() {
        let state: ClusterState = serde_json::from_str(
            r#"{"spec": {"later": 1}, "later": [2], "orders": {"later": 3},
                "roster": {"later": 4, "nodes": {"n": {"later": 5}}}}"#,
        )
        .unwrap();
        let written = json!(state);
        assert_eq!((&written["spec"]["later"], &written["later"][0]), (&1.into(), &2.into()));
        let roster = &written["roster"];
        assert_eq!(
            json!([written["orders"]["later"], roster["later"], roster["nodes"]["n"]["later"]]),
            json!([3, 4, 5])
        );
    }

    #[test]
    fn no_agent_is_left_untold_however_many_are_woken() {
        let (mut state, ids) =
            (ClusterState::default(), Vec::from_iter((0..=MOST_WOKEN).map(|id| id.to_string())));
        state.wake(&ids[1..]);
        assert_eq!((state.orders.woken.len(), state.orders.all_woken, state.stale), (MOST_WOKEN, 0, true));
        state.wake(&ids[..1]);
        assert_eq!((state.orders.woken.len(), state.orders.all_woken), (0, 1));
    }
}
