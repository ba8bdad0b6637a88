//! The Kubernetes Lease that makes one server the keeper.

use crate::kube::{Api, Objects, SYSTEM, metadata};
use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use nodeseed_core::rules::lease::{Bid, Candidate, DURATION, PATIENCE, RENEWAL, holder_name};
use tokio::time::{Instant, sleep, timeout, timeout_at};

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
        if self.is_ours() {
            self.object.spec = Some(LeaseSpec::default());
            let _ = timeout(RENEWAL, self.leases.write(&self.object)).await;
        }
    }

    /// Renews the Lease, and returns only when it may be lost. Until then a failed renewal is tried again.
    pub(crate) async fn keep(&mut self) -> Result<()> {
        let mut deadline = Instant::now() + RENEWAL + PATIENCE;
        loop {
            sleep(RENEWAL).await;
            let asked = Instant::now();
            ensure!(asked < deadline, "this process was paused for too long");
            match timeout_at(deadline, self.renew()).await.context("the API is too slow to renew it")? {
                Ok(true) => deadline = asked + RENEWAL + PATIENCE,
                Ok(false) => bail!("another server took it"),
                Err(error) if Instant::now() + RENEWAL >= deadline => return Err(error),
                Err(_) => {}
            }
        }
    }

    /// A renewal whose answer was lost has changed the Lease's version too.
    async fn renew(&mut self) -> Result<bool> {
        if self.write().await? {
            return Ok(true);
        }
        self.object = self.leases.get(NAME).await?.unwrap_or_default();
        Ok(self.is_ours() && self.write().await?)
    }

    fn is_ours(&self) -> bool {
        self.current_holder().is_some_and(|holder| holder.starts_with(self.holder))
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

#[cfg(test)]
mod tests {
    use super::*;

    use crate::kube::tests::scripted_api;
    use serde_json::json;

    #[tokio::test]
    async fn a_term_outlasts_a_lost_answer_and_ends_with_another_holder() {
        let held_by = |holder| json!({"metadata": {"name": NAME, "resourceVersion": "2"}, "spec": {"holderIdentity": holder}});
        let (api, requests) = scripted_api(vec![
            (500, json!({})),
            (409, json!({})),
            (200, held_by("me/2")),
            (200, held_by("me/2")),
            (409, json!({})),
            (200, held_by("other/2")),
        ])
        .await;
        let error = KeeperLease::new(&api, "me", &|| true).keep().await.unwrap_err();
        assert_eq!((error.to_string(), requests.lock().unwrap().len()), ("another server took it".into(), 6));
    }
}
