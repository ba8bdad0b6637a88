//! What the add-ons of one list share while they are installed and removed.

use super::addon::Addon;
use super::helm::Release;
use super::record::Record;
use super::statuses::Statuses;
use crate::distro::LocalNode;
use crate::host::Host;
use crate::kube::Api;
use crate::net::Retry;
use anyhow::Result;
use nodeseed_core::model::addon_status::State;
use nodeseed_core::spec::manifest::Reference;
use nodeseed_protocol::Edition;
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use tokio::sync::watch;
use tokio::time::sleep;

pub(crate) struct Reconciliation<'a> {
    pub api: &'a Api,
    pub host: &'a Host,
    pub node: &'a LocalNode,
    pub addons: &'a [Addon],
    pub statuses: &'a Statuses<'a>,
    pub edition: Cell<Edition>,
    pub progress: watch::Sender<Progress>,
}

/// What the add-ons know of one another.
#[derive(Default)]
pub(crate) struct Progress {
    /// The objects of each add-on whose manifests have been read.
    pub claims: BTreeMap<String, Vec<Reference>>,
    /// Those that have been ready, or are removed.
    finished: BTreeSet<String>,
}

impl Reconciliation<'_> {
    pub(crate) async fn persist<T>(&self, name: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> T {
        let mut retry = Retry::new();
        loop {
            match attempt().await {
                Ok(value) => return value,
                Err(error) => self.statuses.setback(name, &error),
            }
            sleep(retry.next_delay()).await;
        }
    }

    pub(crate) fn finish(&self, name: &str) {
        self.progress.send_if_modified(|progress| progress.finished.insert(name.into()));
    }

    pub(crate) async fn await_others(&self, name: &str, others: impl Iterator<Item = &String>, then: State) {
        for other in others {
            if !self.progress.borrow().finished.contains(other) {
                self.statuses.waiting(name, &format!("add-on {other}"));
                let _ =
                    self.progress.subscribe().wait_for(|progress| progress.finished.contains(other)).await;
                self.statuses.state(name, then);
            }
        }
    }

    /// Every object that any add-on wants. One that has moved between add-ons must not be deleted on its way.
    pub(crate) async fn claims(&self, name: &str) -> Vec<Reference> {
        for Addon { name: other, .. } in self.addons {
            if !self.progress.borrow().claims.contains_key(other) {
                self.statuses
                    .waiting(name, &format!("the manifest of add-on {other}, to know what to prune"));
                let _ =
                    self.progress.subscribe().wait_for(|progress| progress.claims.contains_key(other)).await;
            }
        }
        self.progress.borrow().claims.values().flatten().cloned().collect()
    }

    pub(crate) fn release<'b>(&'b self, name: &'b str, namespace: &'b str) -> Release<'b> {
        Release { host: self.host, node: self.node, api: self.api, name, namespace }
    }

    /// Uninstalls a release that is not the wanted one, and records that one before it is made.
    pub(crate) async fn settle_release(&self, record: &mut Record, wanted: Option<&String>) -> Result<()> {
        if record.release.as_ref() == wanted {
            return Ok(());
        }
        if let Some(namespace) = &record.release {
            self.release(&record.name, namespace).uninstall(&self.claims(&record.name).await).await?;
        }
        (record.release, record.released) = (wanted.cloned(), Vec::new());
        record.write(self.api).await
    }
}
