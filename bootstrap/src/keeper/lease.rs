//! The Kubernetes Lease that makes one server the keeper.

use crate::kube::Api;
use anyhow::{Context, Result, bail};
use nodeseed_core::rules::lease::{Bid, Candidate, DURATION, PATIENCE, RENEWAL, holder_name};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const NAME: &str = "nodeseed-keeper";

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

    pub async fn acquire(&mut self) -> Result<()> {
        let mut candidate = Candidate::new(self.holder, Instant::now().into_std());
        loop {
            let blank =
                json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": NAME}});
            let object = self.api.get(&format!("{LEASES}/{NAME}")).await?.unwrap_or(blank);
            let has_changed = std::mem::replace(&mut self.object, object) != self.object;
            let holder = self.object["spec"]["holderIdentity"].as_str();
            let bid = candidate.bid(holder, has_changed, (self.reaches_seed)(), Instant::now().into_std());
            if bid != Bid::Wait && self.write().await? {
                if bid == Bid::TakeOver {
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
            "holderIdentity": holder_name(self.holder, (self.reaches_seed)()),
            "leaseDurationSeconds": DURATION.as_secs(),
            "renewTime": format!("{:.6}", jiff::Timestamp::now()),
        });
        let Some(written) = self.api.write(LEASES, &self.object).await? else { return Ok(false) };
        self.object = written;
        Ok(true)
    }
}
