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

/// Ends the name of a holder that cannot reach the seed.
const CUT_OFF: &str = "/no-seed";

pub struct Lease<'a> {
    api: &'a Api,
    holder: &'a str,
    reaches_seed: &'a dyn Fn() -> bool,
    object: Value,
}

impl<'a> Lease<'a> {
    pub fn new(api: &'a Api, holder: &'a str, reaches_seed: &'a dyn Fn() -> bool) -> Self {
        Self { api, holder, reaches_seed, object: Value::Null }
    }

    /// Waits until the Lease is ours, has gone unrenewed for its whole duration, or is held by a server that
    /// cannot reach the seed while this one can.
    pub async fn acquire(&mut self) -> Result<()> {
        let (mut unchanged_since, mut abler_since) = (Instant::now(), Instant::now());
        loop {
            let blank =
                json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": NAME}});
            let object = self.api.get(&format!("{LEASES}/{NAME}")).await?.unwrap_or(blank);
            if object != self.object {
                unchanged_since = Instant::now();
                self.object = object;
            }
            let holder = self.object["spec"]["holderIdentity"].as_str().unwrap_or(self.holder);
            if !holder.ends_with(CUT_OFF) || !(self.reaches_seed)() {
                abler_since = Instant::now();
            }
            let free =
                holder.trim_end_matches(CUT_OFF) == self.holder || unchanged_since.elapsed() >= DURATION;
            if (free || abler_since.elapsed() >= PATIENCE) && self.write().await? {
                if !free {
                    // By then the other has tried to renew, and stopped.
                    sleep(RENEWAL).await;
                }
                return Ok(());
            }
            sleep(RENEWAL).await;
        }
    }

    /// Spares the next keeper the wait. If this is lost, the Lease runs out.
    pub async fn release(mut self) {
        if self.object["spec"]["holderIdentity"]
            .as_str()
            .is_some_and(|holder| holder.starts_with(self.holder))
        {
            self.object["spec"] = json!({});
            let _ = timeout(RENEWAL, self.api.write(LEASES, &self.object)).await;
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
            "holderIdentity": format!("{}{}", self.holder, if (self.reaches_seed)() { "" } else { CUT_OFF }),
            "leaseDurationSeconds": DURATION.as_secs(),
            "renewTime": format!("{:.6}", jiff::Timestamp::now()),
        });
        let Some(written) = self.api.write(LEASES, &self.object).await? else { return Ok(false) };
        self.object = written;
        Ok(true)
    }
}
