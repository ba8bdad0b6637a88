//! Reads and writes the cluster state, which is sealed in the Secret `kube-system/nodeseed`.

use super::large_values::{LargeValues, SECRET};
use crate::kube::secrets::Slot;
use crate::kube::{Api, parts};
use anyhow::{Context, Result, bail, ensure};
use nodeseed_core::model::cluster_state::ClusterState;
use nodeseed_core::model::roster::Roster;
use nodeseed_core::problem::{BadInput, Problem};
use nodeseed_core::rules::tickets;
use nodeseed_protocol::RoleKey;
use serde::Deserialize;
use serde::Serialize;
use serde_json::{Value, json};

/// A keeper of the first release keeps a spec twice in one Secret, and its records in another.
const LARGEST_IN_CLEAR: usize = 350 << 10;
const DAMAGED: &str = "the Secret kube-system/nodeseed is damaged, or was written by a newer nodeseed";

/// What is sealed. The roster is most of it, and is never a `Value`.
#[derive(Serialize, Deserialize)]
struct Document<R> {
    #[serde(default)]
    roster: R,
    #[serde(flatten)]
    others: Value,
}

/// One version of the state's Secrets.
#[derive(Clone)]
pub(super) struct Stored {
    pub slot: Slot,
    pub large: LargeValues,
}

impl Stored {
    pub(super) async fn get(api: &Api, key: &RoleKey) -> Result<(Option<ClusterState>, Self)> {
        // A writer may have dropped parts since the version that was read.
        for _ in 0..3 {
            let slot = Slot::get(api, SECRET).await?;
            let Some(Document::<Roster> { roster, mut others }) = slot.read_sealed(key)? else {
                return Ok((reconciled(&slot, None)?, Self { slot, large: LargeValues::default() }));
            };
            if let Some(large) = LargeValues::fetch(api, key, &mut others).await? {
                let state =
                    ClusterState { roster, ..Deserialize::deserialize(others).ok().context(DAMAGED)? };
                return Ok((reconciled(&slot, Some(state))?, Self { slot, large }));
            }
        }
        bail!(Problem::new(
            "a Secret kube-system/nodeseed-spec-… is missing or damaged",
            "delete the Secret kube-system/nodeseed, which the keeper then writes again, and run `nodeseed apply`",
        ))
    }

    /// False when another writer was first.
    pub(super) async fn write(self, api: &Api, key: &RoleKey, state: &mut ClusterState) -> Result<bool> {
        let roster = std::mem::take(&mut state.roster);
        let others = json!(state);
        state.roster = roster;
        let mut document = Document { roster: &state.roster, others };
        document.others.as_object_mut().and_then(|others| others.remove("roster"));
        let (before, after) =
            (self.large.part_names(), self.large.replace(api, key, &mut document.others).await?.part_names());
        // Listed before the write: parts that come later belong to a writer that builds on it.
        let present = if before == after { Vec::new() } else { parts::list(api, SECRET).await? };
        let is_written = self.slot.with_sealed(key, &document).write(api).await?;
        let unused = match is_written {
            true => present.into_iter().filter(|name| !after.contains(name)).collect(),
            false => &after - &before,
        };
        // What is left goes with the next change.
        let _ = parts::delete(api, unused).await;
        Ok(is_written)
    }
}

pub(crate) async fn get(api: &Api, key: &RoleKey) -> Result<ClusterState> {
    Ok(existing(api, key).await?.0)
}

async fn existing(api: &Api, key: &RoleKey) -> Result<(ClusterState, Stored)> {
    let (state, stored) = Stored::get(api, key).await?;
    Ok((state.context("the keeper has yet to write the Secret kube-system/nodeseed")?, stored))
}

/// Takes in what the slot holds in clear.
pub fn reconciled(slot: &Slot, sealed: Option<ClusterState>) -> Result<Option<ClusterState>> {
    let mut state = match (sealed, slot.read_clear()?) {
        (Some(sealed), Some(clear)) => Some(tickets::reconcile(sealed, clear)?),
        (sealed, clear) => sealed.or(clear),
    };
    state.iter_mut().for_each(|state| state.roster.is_inherited |= slot.has_clear());
    Ok(state)
}

/// Only a keeper seals it for the first time: the present one may know only format 1.
fn in_clear(slot: Slot, before: &ClusterState, state: &ClusterState) -> Result<Slot> {
    let size = |state: &ClusterState| state.spec.to_string().len();
    let cause =
        format!("the cluster's keeper is too old for a spec of more than {} KiB", LARGEST_IN_CLEAR >> 10);
    ensure!(
        size(state) <= LARGEST_IN_CLEAR.max(size(before)),
        BadInput(format!("{cause}\nfix: give the servers this nodeseed first"))
    );
    Ok(slot.with_clear(state))
}

/// For an operator. `edit` runs again when another writer was first.
pub(crate) async fn change<T>(
    api: &Api,
    key: &RoleKey,
    edit: impl Fn(&mut ClusterState) -> Result<T>,
) -> Result<T> {
    loop {
        let (before, stored) = existing(api, key).await?;
        let mut state = before.clone();
        let answer = edit(&mut state)?;
        let is_stored = state == before
            || match stored.slot.has_clear() {
                true => in_clear(stored.slot, &before, &state)?.write(api).await?,
                false => stored.write(api, key, &mut state).await?,
            };
        if is_stored {
            return Ok(answer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use nodeseed_core::model::cluster_state::parse_spec;
    use nodeseed_core::model::orders::Orders;
    use nodeseed_protocol::{Edition, RootKey, text};

    fn read(slot: &Slot, key: &RoleKey) -> Result<Option<ClusterState>> {
        reconciled(slot, slot.read_sealed(key)?)
    }

    fn key(root: u8) -> RoleKey {
        RootKey::from_bytes([root; 32]).keyring(0, 0).server
    }

    fn blank() -> Slot {
        Slot::blank(SECRET)
    }

    fn state(token: &str, serial: u64, revision: u64) -> ClusterState {
        ClusterState {
            spec: json!({"name": "c", "distribution": "k3s", "version": "stable", "k3s": {"token": token}}),
            orders: Orders { serials: [("server".into(), serial)].into(), ..Orders::default() },
            edition: Edition { era: 1, revision },
            ..ClusterState::default()
        }
    }

    #[test]
    fn only_the_server_key_opens_it() {
        let slot = blank().with_sealed(&key(1), &state("the-servers-token", 0, 1));
        for data in slot.0.data.as_ref().unwrap().values() {
            assert!(!text::lossy(&data.0).contains("the-servers-token"));
        }
        assert_eq!(read(&slot, &key(1)).unwrap().unwrap().spec["k3s"]["token"], "the-servers-token");
        assert!(read(&slot, &key(2)).is_err());
    }

    #[test]
    fn a_change_stays_readable_for_a_keeper_that_wrote_in_clear() {
        let (first, large) = (state("first", 0, 1), state(&"x".repeat(LARGEST_IN_CLEAR), 0, 1));
        assert!(in_clear(blank(), &first, &large).is_err() && in_clear(blank(), &large, &large).is_ok());
        let slot = in_clear(blank().with_clear(&first), &first, &state("second", 0, 1)).unwrap();
        assert_eq!(slot.read_clear::<ClusterState>().unwrap().unwrap().spec["k3s"]["token"], "second");
    }

    #[test]
    fn an_older_keepers_cluster_state_counts_only_if_an_operator_changed_it() {
        let mut sealed = state("current", 2, 5);
        sealed.history.begin_change("id", &parse_spec(&state("former", 1, 4).spec).unwrap());
        for (story, clear, wanted) in [
            ("it only renewed the tickets", state("current", 2, 9), ("current", 2, 9)),
            ("it had missed a change", state("former", 1, 7), ("current", 2, 7)),
            ("an operator applied through it", state("later", 2, 7), ("later", 2, 7)),
            ("an operator went back through it", state("former", 3, 7), ("former", 3, 7)),
        ] {
            let mut slot = blank().with_sealed(&key(1), &sealed);
            slot.0.data.as_mut().unwrap().extend(blank().with_clear(&clear).0.data.unwrap());
            let ClusterState { spec, orders, edition, history, .. } = read(&slot, &key(1)).unwrap().unwrap();
            let found = (spec["k3s"]["token"].as_str().unwrap(), orders.serial("server"), edition.revision);
            assert_eq!((found, &history), (wanted, &sealed.history), "{story}");
        }
    }
}
