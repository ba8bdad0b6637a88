//! A cluster as the operator reaches it: through its seed.

use super::directory::ClusterDir;
use super::opening::{self, OPENED_FORMAT, Opened};
use super::overview::Overview;
use crate::config::Spec;
use crate::distro;
use crate::host::write_atomically;
use crate::problem::BadInput;
use crate::records;
use crate::seed::{Seed, SeedClient};
use anyhow::{Context, Result};
use nodeseed_protocol::{Keyring, State};
use serde_json::Value;
use std::io::ErrorKind;

/// Fit for git, and meant for it: a checkout without it could open an emptied seed.
pub const OPENED_FILE: &str = "opened.json";

pub struct Remote {
    pub dir: ClusterDir,
    pub seed: SeedClient,
    keys: Keyring,
}

impl Remote {
    pub fn new(dir: ClusterDir) -> Result<Self> {
        let seed = SeedClient::new(dir.seed_url(), &dir.seed_pins(), dir.root.id(), dir.root.admin_bearer())?;
        Ok(Self { seed, keys: dir.keyring(), dir })
    }

    /// Must come before `open`.
    pub async fn resolve_secrets(&mut self) -> Result<()> {
        self.dir.spec.resolve_secrets().await?;
        distro::of(&self.dir.spec).derive_secrets(&mut self.dir.spec, &self.dir.root);
        Ok(())
    }

    /// Returns the state in which it found the cluster.
    pub async fn open(&self, replace: bool) -> Result<State> {
        let path = self.dir.path.join(OPENED_FILE);
        let earlier = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            read => {
                let bytes = read.with_context(|| format!("cannot read {}", path.display()))?;
                let opened = serde_json::from_str::<Opened>(&encoding_rs::UTF_8.decode(&bytes).0).ok();
                let unreadable = || {
                    let fix = "restore it from version control, or use the nodeseed that wrote it";
                    BadInput(format!("{} is damaged or of a newer format: {fix}", path.display()))
                };
                Some(opened.filter(|opened| opened.format == OPENED_FORMAT).ok_or_else(unreadable)?)
            }
        };
        let remember = |opened: &Opened| {
            write_atomically(&path, 0o644, format!("{:#}\n", serde_json::json!(opened)).as_bytes())
        };
        opening::open(&self.seed, &self.keys, &self.dir.spec, earlier.as_ref(), replace, remember).await
    }

    /// A warning if the cluster runs with another spec than the directory's. Needs `resolve_secrets`.
    pub async fn drift(&self) -> Result<Option<&'static str>> {
        let brief = records::Brief::open(&self.seed.view(None).await?.records, &self.keys.server)?;
        // Counts concern only `up`.
        let without_counts = |mut spec: Spec| {
            spec.pools.values_mut().for_each(|pool| pool.count = None);
            spec
        };
        let differs =
            brief.is_some_and(|brief| without_counts(brief.spec) != without_counts(self.dir.spec.clone()));
        Ok(differs.then_some(
            "warning: cluster.yaml differs from the spec that the cluster was founded with, which stays\n",
        ))
    }

    pub async fn overview(&self) -> Result<Overview> {
        let (view, nodes) = tokio::try_join!(self.seed.view(None), self.seed.nodes())?;
        Overview::new(&self.dir.spec.name, &self.keys, &view, nodes)
    }

    /// None until the cluster is established.
    pub async fn kubeconfig(&self) -> Result<Option<Value>> {
        records::kubeconfig(&self.seed.view(None).await?.records, &self.keys.server)
    }
}
