//! The actions of a server that founds the cluster.

use super::driver::{Driver, Outcome, Source};
use super::machine::Machine;
use crate::seed::{Seed, SeedError};
use crate::{distro, sealing};
use anyhow::{Context, Result, bail};
use nodeseed_core::model::journal::{Claim, Publication, Stage};
use nodeseed_core::model::records::{Access, Brief, Storage};
use nodeseed_core::rules::lifecycle::{Company, Lease, Service};
use nodeseed_protocol::{Accepted, Edition, Record, RefusalKind, Request, random_id};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout_at};

/// Leaves room for several lost renewals.
pub(super) const RENEWALS_PER_LEASE: u32 = 6;

pub(super) fn lease_of(accepted: &Accepted) -> Duration {
    Duration::from_millis(accepted.lease_ms.unwrap_or_default())
}

/// Counted from the asking, so that it ends here no later than at the seed.
async fn renew(seed: &impl Seed, claim: &Claim, pin: bool) -> Result<Instant, SeedError> {
    let asked = Instant::now();
    Ok(asked + lease_of(&seed.act(Request::Renew { claim_id: claim.id.clone(), pin }).await?))
}

/// Renews the claim, and returns when it can no longer be counted on.
async fn hold(seed: &impl Seed, claim: &Claim, mut end: Instant) {
    let mut pause = end.saturating_duration_since(Instant::now()) / RENEWALS_PER_LEASE;
    loop {
        let renewal = async {
            sleep(pause).await;
            renew(seed, claim, false).await
        };
        match timeout_at(end, renewal).await {
            Ok(Ok(later)) => {
                end = later;
                pause = end.saturating_duration_since(Instant::now()) / RENEWALS_PER_LEASE;
            }
            Ok(Err(error)) if !error.is(RefusalKind::ClaimLost) => {}
            _ => return,
        }
    }
}

impl<S: Seed, M: Machine> Driver<'_, S, M> {
    pub(super) async fn claim(&mut self) -> Result<Outcome> {
        if self.machine.endpoint_answers(self.brief()?).await {
            return Ok(Outcome::Later(
                "the cluster that already answers at the endpoint to refill the seed".into(),
            ));
        }
        // Before the claim, which may be pinned and then never passes on.
        self.machine.check_datastore(self.brief()?).await?;
        let Some(claim) = self.ask_for_claim(self.brief()?.edition.era).await? else {
            return Ok(lost_election());
        };
        // A pinned founder that loses its claim is stranded, which one that never began need not be.
        let pin_first = self.storage()? == Storage::Pinned && self.journal.stage == Stage::Blank;
        self.enter(if pin_first {
            Stage::Elected { claim }
        } else {
            Stage::Founding { claim: Some(claim) }
        })?;
        Ok(Outcome::Done)
    }

    pub(super) async fn pin(&mut self) -> Result<()> {
        let Stage::Elected { claim } = self.journal.stage.clone() else { bail!("there is no claim to pin") };
        match renew(self.seed().context("there is no seed")?, &claim, true).await {
            Ok(end) => {
                self.session.lease = Lease::Until(end.into_std());
                self.enter(Stage::Founding { claim: Some(claim) })
            }
            Err(error) if error.is(RefusalKind::ClaimLost) => self.enter(Stage::Blank),
            Err(error) => Err(error.into()),
        }
    }

    async fn ask_for_claim(&mut self, era: u64) -> Result<Option<Claim>> {
        let request = Request::Claim { node: self.journal.key.node_id(), attempt: self.attempt.clone(), era };
        let asked = Instant::now();
        match self.seed().context("there is no seed")?.act(request).await {
            Ok(accepted) => {
                self.attempt = random_id();
                self.session.lease = Lease::Until((asked + lease_of(&accepted)).into_std());
                let id = accepted.claim_id.context("the seed granted a claim without an id")?;
                Ok(Some(Claim { id, store_id: accepted.store_id, era }))
            }
            Err(error) if error.is(RefusalKind::NotOpen) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn held_claim(&self) -> Option<(&S, Claim)> {
        let Stage::Founding { claim } = &self.journal.stage else { return None };
        self.seed().zip(claim.clone())
    }

    fn storage(&self) -> Result<Storage> {
        let spec = &self.brief()?.spec;
        Ok(distro::of(spec).storage(spec))
    }

    pub(super) async fn renew(&mut self) -> Result<Outcome> {
        let first = self.session.lease == Lease::Unasked;
        let confirmed = self.confirm_claim(false).await?;
        Ok(if confirmed || first {
            Outcome::Done
        } else {
            Outcome::Later("the seed to renew the claim".into())
        })
    }

    async fn confirm_claim(&mut self, pin: bool) -> Result<bool> {
        let Some((seed, claim)) = self.held_claim() else { return Ok(true) };
        let renewal = renew(seed, &claim, pin).await;
        self.session.lease = renewal.as_ref().map_or(Lease::Unconfirmed, |end| Lease::Until(end.into_std()));
        if renewal.as_ref().is_err_and(|error| error.is(RefusalKind::ClaimLost)) {
            self.enter(Stage::Founding { claim: None })?;
        }
        Ok(renewal.is_ok())
    }

    /// Renews the lease, if there is one, while `work` runs, and drops the work when the lease is lost.
    pub(super) async fn under_lease<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (Some((seed, claim)), Lease::Until(end)) = (self.held_claim(), self.session.lease) else {
            return Some(work.await);
        };
        tokio::select! {
            biased;
            () = hold(seed, &claim, end.into()) => None,
            result = work => Some(result),
        }
    }

    pub(super) async fn found(&mut self) -> Result<Outcome> {
        let storage = self.storage()?;
        if storage == Storage::Pinned && !self.confirm_claim(true).await? {
            return Ok(Outcome::Done);
        }
        self.session.service = Service::Unknown;
        let brief = self.brief()?;
        let work = async {
            self.machine.found(brief).await?;
            match self.seed() {
                Some(_) => self.machine.grant(brief).await.map(Some),
                None => Ok(None),
            }
        };
        let result = self.under_lease(work).await;
        match (result, self.held_claim().map(|(_, claim)| claim)) {
            (None, _) => self.session.lease = Lease::Unconfirmed,
            (Some(Ok(Some(access))), Some(claim)) => self.begin_publishing(&access, claim, false)?,
            (Some(Ok(_)), _) => self.enter(Stage::Member { settled: false })?,
            (Some(Err(error)), claim) => {
                self.give_up(storage, claim).await?;
                return Err(error);
            }
        }
        Ok(Outcome::Done)
    }

    async fn give_up(&mut self, storage: Storage, claim: Option<Claim>) -> Result<()> {
        if storage == Storage::Pinned {
            self.session.lease = Lease::Unasked;
            return Ok(());
        }
        self.halt().await?;
        self.enter(if storage == Storage::Embedded {
            Stage::Wiping
        } else {
            Stage::Founding { claim: None }
        })?;
        if let Some((seed, claim)) = self.seed().zip(claim) {
            // If this is lost, the lease runs out.
            let _ = seed.act(Request::Release { claim_id: claim.id }).await;
        }
        Ok(())
    }

    fn begin_publishing(&mut self, access: &Access, claim: Claim, doubted: bool) -> Result<()> {
        let brief = self.brief()?;
        let edition = Edition { era: claim.era, revision: 1 };
        let records = sealing::seal(brief.keyring()?, edition, &brief.spec, Some(access)).records;
        let cluster = access.server.cluster.clone();
        self.enter(Stage::Publishing(Publication { cluster, records, claim: Some(claim), doubted }))
    }

    fn publication(&self) -> Result<Publication> {
        let Stage::Publishing(publication) = &self.journal.stage else {
            bail!("there is nothing to publish")
        };
        Ok(publication.clone())
    }

    fn own_brief(&self, records: &[Record]) -> Result<Brief> {
        let Source::Seed { key, .. } = &self.source else { bail!("there is no seed") };
        Brief::open(records, key)?.context("the journal's publication holds no spec")
    }

    pub(super) async fn publish(&mut self) -> Result<Outcome> {
        let publication = self.publication()?;
        let claim = publication.claim.clone().context("there is no claim to publish under")?;
        let own = self.own_brief(&publication.records)?;
        let cluster = publication.cluster.clone();
        let request =
            Request::Publish { claim_id: claim.id, era: claim.era, cluster, contents: own.contents()? };
        match self.seed().context("there is no seed")?.act(request).await {
            Ok(_) => self.adopt(own)?,
            Err(SeedError::Refused(refusal))
                if matches!(refusal.kind, RefusalKind::ClaimLost | RefusalKind::Outdated) =>
            {
                let disproved =
                    refusal.kind == RefusalKind::ClaimLost && refusal.store_id == Some(claim.store_id);
                if disproved && !publication.doubted {
                    self.halt().await?;
                    self.enter(Stage::Founding { claim: None })?;
                } else {
                    self.enter(Stage::Publishing(Publication { claim: None, doubted: true, ..publication }))?;
                }
            }
            Err(error) => return Err(error.into()),
        }
        Ok(Outcome::Done)
    }

    pub(super) async fn look_for_company(&mut self) -> Result<()> {
        self.session.company = Company::Unknown;
        if self.machine.has_company(self.brief()?).await? {
            return self.adopt(self.own_brief(&self.publication()?.records)?);
        }
        self.session.company = Company::Nobody;
        Ok(())
    }

    pub(super) async fn claim_again(&mut self) -> Result<Outcome> {
        let held = self.brief()?;
        let era = self.offered.as_ref().map_or(0, |offered| offered.edition.era).max(held.edition.era);
        let access = self.machine.grant(held).await?;
        let Some(claim) = self.ask_for_claim(era).await? else { return Ok(lost_election()) };
        self.begin_publishing(&access, claim, true)?;
        Ok(Outcome::Done)
    }
}

fn lost_election() -> Outcome {
    Outcome::Later("the server that won the election".into())
}
