//! The Kubernetes Lease that makes one server the keeper.

use crate::kube::{Api, Objects, SYSTEM, metadata};
use anyhow::{Context, Result, bail};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use nodeseed_core::rules::lease::{Bid, Candidate, DURATION, PATIENCE, RENEWAL, holder_name};
use tokio::time::{Instant, sleep, timeout};

const NAME: &str = "nodeseed-keeper";

pub(crate) struct KeeperLease<'a> {
    leases: Objects<Lease>,
    holder: &'a str,
    reaches_seed: &'a dyn Fn() -> bool,
    object: Lease,
}

impl<'a> KeeperLease<'a> {
    pub(crate) fn new(api: &'a Api, holder: &'a str, reaches_seed: &'a dyn Fn() -> bool) -> Self {
        Self { leases: api.within(SYSTEM), holder, reaches_seed, object: Lease::default() }
    }

    fn current_holder(&self) -> Option<&str> {
        self.object.spec.as_ref()?.holder_identity.as_deref()
    }

    pub(crate) async fn acquire(&mut self) -> Result<()> {
        let mut candidate = Candidate::new(self.holder, Instant::now().into_std());
        loop {
            let object = self
                .leases
                .get(NAME)
                .await?
                .unwrap_or_else(|| Lease { metadata: metadata(NAME), spec: None });
            let has_changed = std::mem::replace(&mut self.object, object) != self.object;
            let holder = self.current_holder();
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
    pub(crate) async fn release(mut self) {
        if self.current_holder().is_some_and(|holder| holder.starts_with(self.holder)) {
            self.object.spec = Some(LeaseSpec::default());
            let _ = timeout(RENEWAL, self.leases.write(&self.object)).await;
        }
    }

    /// Renews the Lease, and returns only when it may be lost.
    pub(crate) async fn keep(&mut self) -> Result<()> {
        loop {
            sleep(RENEWAL).await;
            if !timeout(PATIENCE, self.write()).await.context("the API is too slow to renew it")?? {
                bail!("another server took it");
            }
        }
    }

    async fn write(&mut self) -> Result<bool> {
        self.object.spec = Some(LeaseSpec {
            holder_identity: Some(holder_name(self.holder, (self.reaches_seed)())),
            lease_duration_seconds: Some(DURATION.as_secs().try_into()?),
            renew_time: Some(MicroTime(k8s_openapi::jiff::Timestamp::now())),
            ..LeaseSpec::default()
        });
        let Some(written) = self.leases.write(&self.object).await? else { return Ok(false) };
        self.object = written;
        Ok(true)
    }
}
