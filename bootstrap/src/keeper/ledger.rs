//! The truth about the cluster, sealed in the Secret `kube-system/nodeseed`. The seed is only its cache.

use crate::kube::secrets::Slot;
use crate::kube::{Api, tokens};
use anyhow::{Context, Result};
use jiff::Timestamp;
use nodeseed_core::model::changes::History;
use nodeseed_core::model::orders::Orders;
use nodeseed_core::spec::Spec;
use nodeseed_protocol::{Edition, RoleKey};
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
    pub history: History,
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
    pub async fn get(api: &Api, key: &RoleKey) -> Result<Self> {
        Ok(Self::with_slot(api, key).await?.0)
    }

    async fn with_slot(api: &Api, key: &RoleKey) -> Result<(Self, Slot)> {
        let slot = Slot::get(api, SECRET).await?;
        let ledger = Self::read(&slot, key)?;
        Ok((ledger.context("the keeper has yet to write the Secret kube-system/nodeseed")?, slot))
    }

    /// A keeper that knows only format 1 leaves the sealed ledger alone, and begins one in clear from the
    /// records that it holds. That one counts only if an operator has changed it since.
    pub fn read(slot: &Slot, key: &RoleKey) -> Result<Option<Self>> {
        let (sealed, clear): (Self, Self) = match (slot.read_sealed(key)?, slot.read_clear()?) {
            (Some(sealed), Some(clear)) => (sealed, clear),
            (sealed, clear) => return Ok(sealed.or(clear)),
        };
        let has_later_turns =
            clear.orders.serials.iter().any(|(pool, serial)| *serial > sealed.orders.serial(pool));
        let is_known = sealed.history.leads_from(&parse_spec(&clear.spec)?, &parse_spec(&sealed.spec)?);
        let (mut kept, other) = if is_known && !has_later_turns {
            (sealed, clear)
        } else {
            (Self { history: sealed.history.clone(), rest: sealed.rest.clone(), ..clear }, sealed)
        };
        kept.edition = kept.edition.max(other.edition);
        kept.note_summoned(&other.orders.summoned);
        Ok(Some(kept))
    }

    /// Only a keeper seals it for the first time: the one on duty may know only format 1.
    fn put_back(&self, slot: Slot, key: &RoleKey) -> Slot {
        if slot.has_clear() { slot.with_clear(self) } else { slot.with_sealed(key, self) }
    }

    /// Has the keeper seal new records, if `edit` returns true. It runs again when another writer was first.
    pub async fn change(api: &Api, key: &RoleKey, edit: impl Fn(&mut Self) -> Result<bool>) -> Result<()> {
        loop {
            let (mut ledger, slot) = Self::with_slot(api, key).await?;
            ledger.stale = true;
            if !edit(&mut ledger)? || ledger.put_back(slot, key).write(api).await? {
                return Ok(());
            }
        }
    }

    fn note_summoned(&mut self, ids: &[String]) {
        let summoned = &mut self.orders.summoned;
        summoned.retain(|id| !ids.contains(id));
        summoned.extend_from_slice(ids);
        summoned.drain(..summoned.len().saturating_sub(MOST_SUMMONED));
    }

    pub async fn summon(api: &Api, key: &RoleKey, ids: &[String]) -> Result<()> {
        Self::change(api, key, |ledger| {
            ledger.note_summoned(ids);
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
    use base64::prelude::{BASE64_STANDARD, Engine};
    use jiff::SignedDuration;
    use nodeseed_protocol::RootKey;
    use serde_json::json;

    fn key(root: u8) -> RoleKey {
        RootKey::from_bytes([root; 32]).keyring(0, 0).server
    }

    fn blank() -> Slot {
        Slot(json!({"metadata": {"name": SECRET}}))
    }

    fn ledger(token: &str, serial: u64, revision: u64) -> Ledger {
        Ledger {
            spec: json!({"name": "c", "distribution": "k3s", "version": "stable", "k3s": {"token": token}}),
            orders: Orders { serials: [("server".into(), serial)].into(), ..Orders::default() },
            edition: Edition { era: 1, revision },
            ..Ledger::default()
        }
    }

    #[test]
    fn only_the_server_key_opens_it() {
        let slot = ledger("the-servers-token", 0, 1).put_back(blank(), &key(1));
        for data in slot.0["data"].as_object().unwrap().values() {
            let bytes = BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap();
            assert!(!String::from_utf8_lossy(&bytes).contains("the-servers-token"));
        }
        assert_eq!(Ledger::read(&slot, &key(1)).unwrap().unwrap().spec["k3s"]["token"], "the-servers-token");
        assert!(Ledger::read(&slot, &key(2)).is_err());
    }

    #[test]
    fn a_change_stays_readable_for_a_keeper_that_wrote_in_clear() {
        let slot = ledger("second", 0, 1).put_back(blank().with_clear(&ledger("first", 0, 1)), &key(1));
        assert_eq!(slot.read_clear::<Ledger>().unwrap().unwrap().spec["k3s"]["token"], "second");
    }

    #[test]
    fn an_older_keepers_ledger_counts_only_if_an_operator_changed_it() {
        let mut sealed = ledger("current", 2, 5);
        sealed.history.begin_change("id", &parse_spec(&ledger("former", 1, 4).spec).unwrap());
        for (story, clear, wanted) in [
            ("it only renewed the tickets", ledger("current", 2, 9), ("current", 2, 9)),
            ("it had missed a change", ledger("former", 1, 7), ("current", 2, 7)),
            ("an operator applied through it", ledger("later", 2, 7), ("later", 2, 7)),
            ("an operator went back through it", ledger("former", 3, 7), ("former", 3, 7)),
        ] {
            let mut slot = blank().with_sealed(&key(1), &sealed);
            slot.0["data"]["cluster.json"] = blank().with_clear(&clear).0["data"]["cluster.json"].take();
            let Ledger { spec, orders, edition, history, .. } =
                Ledger::read(&slot, &key(1)).unwrap().unwrap();
            let found = (spec["k3s"]["token"].as_str().unwrap(), orders.serial("server"), edition.revision);
            assert_eq!((found, &history), (wanted, &sealed.history), "{story}");
        }
    }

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
        let written = json!(ledger);
        assert_eq!((&written["spec"]["later"], &written["later"][0]), (&1.into(), &2.into()));
    }
}
