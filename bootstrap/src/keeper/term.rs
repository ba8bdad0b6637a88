//! One server's time as the keeper. Every write of the cluster state holds only within it.

use super::cluster_state::Stored;
use super::context::KeeperContext;
use super::large_values::SECRET;
use crate::kube::Api;
use crate::kube::secrets::Slot;
use anyhow::{Result, bail, ensure};
use nodeseed_core::model::cluster_state::ClusterState;
use nodeseed_core::model::records::FEATURES;
use nodeseed_core::rules::keeper::{begin_term, is_in_office, precondition};
use nodeseed_protocol::RoleKey;
use std::cell::Cell;
use std::rc::Rc;
use tokio::sync::{Mutex, MutexGuard, watch};

#[derive(Debug, thiserror::Error)]
#[error("the spec needs the feature {0}, so a server with a newer nodeseed must be the keeper")]
pub(super) struct TooOld(String);

pub(super) struct Term<'a> {
    pub api: &'a Api,
    pub key: RoleKey,
    number: u64,
    /// Keeps this keeper's own tasks from spoiling each other's writes.
    writing: Mutex<()>,
    /// What was last read. With thousands of nodes, reading it again would be most of the keeper's work.
    latest: Cell<Option<(Rc<ClusterState>, Stored)>>,
    is_over: watch::Sender<bool>,
}

/// The state as it was read, which no other task of this keeper changes meanwhile.
pub(super) struct Locked<'a> {
    pub state: Rc<ClusterState>,
    stored: Stored,
    _writing: MutexGuard<'a, ()>,
}

/// A copy of the state to change. With thousands of nodes, making it takes milliseconds.
pub(super) struct Draft<'a> {
    pub state: ClusterState,
    read: Locked<'a>,
}

impl<'a> Term<'a> {
    pub(super) async fn begin(api: &'a Api, context: &KeeperContext) -> Result<Self> {
        let (own, key) = (&context.opened, context.opened.keyring()?.server.clone());
        loop {
            let (state, stored) = Stored::get(api, &key).await?;
            let first = || ClusterState {
                spec: own.spec_as_written.clone(),
                orders: own.orders.clone(),
                ..ClusterState::default()
            };
            let mut state = state.unwrap_or_else(first);
            check_features(&state)?;
            // Agents go by labels until their records say otherwise.
            state.stale |= stored.slot.has_clear();
            let number = begin_term(&mut state);
            if stored.write(api, &key, &mut state).await? {
                return Ok(Self {
                    api,
                    key,
                    number,
                    writing: Mutex::new(()),
                    latest: Cell::new(None),
                    is_over: watch::Sender::new(false),
                });
            }
        }
    }

    /// Returns when the state has shown that another keeper has been at work, or must be.
    pub(super) async fn await_end(&self) {
        let _ = self.is_over.subscribe().wait_for(|is_over| *is_over).await;
    }

    pub(super) async fn state(&self) -> Result<Rc<ClusterState>> {
        Ok(self.lock().await?.state)
    }

    pub(super) async fn lock(&self) -> Result<Locked<'_>> {
        let writing = self.writing.lock().await;
        let (state, stored) = self.read().await?;
        Ok(Locked { state, stored, _writing: writing })
    }

    pub(super) async fn draft(&self) -> Result<Draft<'_>> {
        Ok(self.lock().await?.into_draft())
    }

    async fn read(&self) -> Result<(Rc<ClusterState>, Stored)> {
        let slot = Slot::get(self.api, SECRET).await?;
        let (state, stored) = match self.latest.take().filter(|(_, known)| known.slot.0.data == slot.0.data) {
            Some((state, known)) => (state, Stored { slot, ..known }),
            None => self.read_afresh().await?,
        };
        self.latest.set(Some((state.clone(), stored.clone())));
        Ok((state, stored))
    }

    async fn read_afresh(&self) -> Result<(Rc<ClusterState>, Stored)> {
        let (state, stored) = Stored::get(self.api, &self.key).await?;
        let is_ours = |state: &ClusterState| {
            is_in_office(state, self.number) && !stored.slot.has_clear() && check_features(state).is_ok()
        };
        let Some(state) = state.filter(is_ours) else {
            self.is_over.send_replace(true);
            bail!("this server's term is over");
        };
        Ok((state.into(), stored))
    }

    /// The state as it is now stored. None when an operator or another keeper was first.
    pub(super) async fn store(&self, draft: Draft<'_>) -> Result<Option<ClusterState>> {
        let Draft { mut state, mut read } = draft;
        read.stored.slot.0.metadata.resource_version = read.version().and_then(precondition);
        let is_stored = state == *read.state || read.stored.write(self.api, &self.key, &mut state).await?;
        Ok(is_stored.then_some(state))
    }
}

impl<'a> Locked<'a> {
    pub(super) fn version(&self) -> Option<String> {
        self.stored.slot.0.metadata.resource_version.clone()
    }

    pub(super) fn into_draft(self) -> Draft<'a> {
        Draft { state: ClusterState::clone(&self.state), read: self }
    }
}

/// It could not open the records that it would seal.
fn check_features(state: &ClusterState) -> Result<()> {
    for feature in state.derived.values().flat_map(|derived| &derived.requires) {
        ensure!(FEATURES.contains(&feature.as_str()), TooOld(feature.clone()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use nodeseed_core::model::cluster_state::Derived;

    #[test]
    fn a_keeper_gives_way_for_a_feature_that_it_lacks() {
        for (feature, gives_way) in [("k3s", false), ("later", true)] {
            let derived = Derived { requires: vec![feature.into()], ..Derived::default() };
            let state =
                ClusterState { derived: [(String::new(), derived)].into(), ..ClusterState::default() };
            assert_eq!(check_features(&state).is_err_and(|error| error.is::<TooOld>()), gives_way);
        }
    }
}
