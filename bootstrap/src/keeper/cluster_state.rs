//! Reads and writes the cluster state, which is sealed in the Secret `kube-system/nodeseed`.

use crate::kube::Api;
use crate::kube::secrets::Slot;
use anyhow::{Context, Result};
use nodeseed_core::model::cluster_state::ClusterState;
use nodeseed_core::rules::tickets;
use nodeseed_protocol::RoleKey;

pub(crate) const SECRET: &str = "nodeseed";

pub(crate) async fn get(api: &Api, key: &RoleKey) -> Result<ClusterState> {
    Ok(with_slot(api, key).await?.0)
}

async fn with_slot(api: &Api, key: &RoleKey) -> Result<(ClusterState, Slot)> {
    let slot = Slot::get(api, SECRET).await?;
    let state = read(&slot, key)?;
    Ok((state.context("the keeper has yet to write the Secret kube-system/nodeseed")?, slot))
}

pub fn read(slot: &Slot, key: &RoleKey) -> Result<Option<ClusterState>> {
    let mut state: Option<ClusterState> = match (slot.read_sealed(key)?, slot.read_clear()?) {
        (Some(sealed), Some(clear)) => Some(tickets::reconcile(sealed, clear)?),
        (sealed, clear) => sealed.or(clear),
    };
    state.iter_mut().for_each(|state| state.roster.is_inherited |= slot.has_clear());
    Ok(state)
}

/// Only a keeper seals it for the first time: the present one may know only format 1.
fn put_back(state: &ClusterState, slot: Slot, key: &RoleKey) -> Slot {
    if slot.has_clear() { slot.with_clear(state) } else { slot.with_sealed(key, state) }
}

/// For an operator. `edit` runs again when another writer was first.
pub(crate) async fn change<T>(
    api: &Api,
    key: &RoleKey,
    edit: impl Fn(&mut ClusterState) -> Result<T>,
) -> Result<T> {
    loop {
        let (before, slot) = with_slot(api, key).await?;
        let mut state = before.clone();
        let answer = edit(&mut state)?;
        if state == before || put_back(&state, slot, key).write(api).await? {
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
    use serde_json::json;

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
        let slot = put_back(&state("the-servers-token", 0, 1), blank(), &key(1));
        for data in slot.0.data.as_ref().unwrap().values() {
            assert!(!text::lossy(&data.0).contains("the-servers-token"));
        }
        assert_eq!(read(&slot, &key(1)).unwrap().unwrap().spec["k3s"]["token"], "the-servers-token");
        assert!(read(&slot, &key(2)).is_err());
    }

    #[test]
    fn a_change_stays_readable_for_a_keeper_that_wrote_in_clear() {
        let slot = put_back(&state("second", 0, 1), blank().with_clear(&state("first", 0, 1)), &key(1));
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
