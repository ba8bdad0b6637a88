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
/// The newest format of the ledger that this keeper reads. It follows the holder's id, unless it is 1.
const FORMAT: u32 = 2;

/// A holder's id, and its fitness: whether it reaches the seed, then the format that it reads.
fn parse_holder(holder: &str) -> (&str, (bool, u32)) {
    let name = holder.trim_end_matches(CUT_OFF);
    let (id, format) = name.split_once('/').unwrap_or((name, "1"));
    (id, (name == holder, format.parse().unwrap_or(u32::MAX)))
}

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

    /// Waits until the Lease is ours, has gone unrenewed for its whole duration, or is held by a server less fit
    /// than this one.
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
            let (holder, fitness) =
                parse_holder(self.object["spec"]["holderIdentity"].as_str().unwrap_or(self.holder));
            if fitness >= ((self.reaches_seed)(), FORMAT) {
                abler_since = Instant::now();
            }
            let free = holder == self.holder || unchanged_since.elapsed() >= DURATION;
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
            "holderIdentity": format!("{}/{FORMAT}{}", self.holder, if (self.reaches_seed)() { "" } else { CUT_OFF }),
            "leaseDurationSeconds": DURATION.as_secs(),
            "renewTime": format!("{:.6}", jiff::Timestamp::now()),
        });
        let Some(written) = self.api.write(LEASES, &self.object).await? else { return Ok(false) };
        self.object = written;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reaching_the_seed_counts_first_and_then_the_newer_format() {
        let holders = ["ab/no-seed", "ab/2/no-seed", "ab", "ab/2", "ab/3"].map(parse_holder);
        assert!(holders.windows(2).all(|pair| pair[0].1 < pair[1].1), "{holders:?}");
        assert!(holders.iter().all(|(id, _)| *id == "ab"));
    }
}
