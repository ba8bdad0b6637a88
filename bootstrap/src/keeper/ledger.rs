//! The truth about the cluster, in the Secret `kube-system/nodeseed`. The seed is only its cache.

use crate::config::Spec;
use crate::kube::secrets::Slot;
use crate::kube::{Api, tokens};
use crate::orders::Orders;
use anyhow::{Context, Result};
use jiff::Timestamp;
use nodeseed_protocol::Edition;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::net::IpAddr;

pub const SECRET: &str = "nodeseed";
/// One that is missed looks anyway when it next boots.
const MOST_SUMMONED: usize = 200;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ledger {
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

impl Ledger {
    pub async fn get(api: &Api) -> Result<Self> {
        Ok(Self::with_slot(api).await?.0)
    }

    async fn with_slot(api: &Api) -> Result<(Self, Slot)> {
        let slot = Slot::get(api, SECRET).await?;
        Ok((slot.read()?.context("the keeper has yet to write the Secret kube-system/nodeseed")?, slot))
    }

    /// Has the keeper seal new records, if `edit` returns true. It runs again when another writer was first.
    pub async fn change(api: &Api, edit: impl Fn(&mut Self) -> Result<bool>) -> Result<()> {
        loop {
            let (mut ledger, slot) = Self::with_slot(api).await?;
            if !edit(&mut ledger)? || slot.write(api, &Self { stale: true, ..ledger }).await? {
                return Ok(());
            }
        }
    }

    pub async fn summon(api: &Api, ids: &[String]) -> Result<()> {
        Self::change(api, |ledger| {
            let summoned = &mut ledger.orders.summoned;
            summoned.retain(|id| !ids.contains(id));
            summoned.extend_from_slice(ids);
            summoned.drain(..summoned.len().saturating_sub(MOST_SUMMONED));
            Ok(!ids.is_empty())
        })
        .await
    }

    /// A clock that has jumped back makes a ticket stale too.
    pub(super) fn is_fresh(&self, known: Edition, servers: &[IpAddr], now: Timestamp) -> bool {
        let young = now.duration_since(self.issued).abs() < tokens::LIFETIME / 4;
        young && !self.stale && self.edition >= known && self.servers == servers
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use jiff::SignedDuration;

    #[test]
    fn tickets_are_renewed_long_before_their_token_lapses_and_whenever_they_are_wrong() {
        let (edition, issued) =
            (Edition { era: 1, revision: 4 }, Timestamp::from_second(1_800_000_000).unwrap());
        let servers = vec![IpAddr::from([10, 0, 0, 1])];
        let ledger = Ledger { edition, issued, servers: servers.clone(), ..Ledger::default() };
        let after = |minutes| issued + SignedDuration::from_mins(minutes);
        assert!(ledger.is_fresh(edition, &servers, after(29)));
        assert!(!ledger.is_fresh(edition, &servers, after(31)));
        assert!(!ledger.is_fresh(edition, &servers, after(-31)));
        assert!(!ledger.is_fresh(edition, &[], after(1)));
        assert!(!ledger.is_fresh(Edition { revision: 5, ..edition }, &servers, after(1)));
        assert!(!Ledger { stale: true, ..ledger }.is_fresh(edition, &servers, after(1)));
    }

    #[test]
    fn what_a_newer_keeper_wrote_is_kept() {
        let ledger: Ledger = serde_json::from_str(r#"{"spec": {"later": 1}, "later": [2]}"#).unwrap();
        let written = serde_json::json!(ledger);
        assert_eq!((&written["spec"]["later"], &written["later"][0]), (&1.into(), &2.into()));
    }
}
