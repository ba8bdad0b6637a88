//! The Kubernetes Lease that makes one server the keeper. No two machines' clocks are compared.

use crate::kube::Api;
use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const NAME: &str = "nodeseed-keeper";
const DURATION: Duration = Duration::from_secs(15);
const RENEWAL: Duration = Duration::from_secs(3);
/// With `RENEWAL`, under `DURATION`: a keeper stops before another may start.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Lease<'a> {
    api: &'a Api,
    holder: &'a str,
    object: Value,
}

impl<'a> Lease<'a> {
    pub fn new(api: &'a Api, holder: &'a str) -> Self {
        Self { api, holder, object: Value::Null }
    }

    /// Waits until the Lease is ours, or has gone unrenewed for its whole duration.
    pub async fn acquire(&mut self) -> Result<()> {
        let mut unchanged_since = Instant::now();
        loop {
            let blank =
                json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": NAME}});
            let object = self.api.get(&format!("{LEASES}/{NAME}")).await?.unwrap_or(blank);
            if object != self.object {
                unchanged_since = Instant::now();
                self.object = object;
            }
            let free =
                self.object["spec"]["holderIdentity"].as_str().is_none_or(|holder| holder == self.holder);
            if (free || unchanged_since.elapsed() >= DURATION) && self.write().await? {
                return Ok(());
            }
            sleep(RENEWAL).await;
        }
    }

    /// Renews the Lease, and returns only when it may be lost.
    pub async fn keep(&mut self) -> Result<()> {
        loop {
            sleep(RENEWAL).await;
            if !timeout(PATIENCE, self.write()).await.context("the API is too slow to renew it")?? {
                bail!("another server took it");
            }
        }
    }

    async fn write(&mut self) -> Result<bool> {
        self.object["spec"] = json!({
            "holderIdentity": self.holder,
            "leaseDurationSeconds": DURATION.as_secs(),
            "renewTime": format!("{:.6}", jiff::Timestamp::now()),
        });
        let Some(written) = self.api.write(LEASES, &self.object).await? else { return Ok(false) };
        self.object = written;
        Ok(true)
    }
}
