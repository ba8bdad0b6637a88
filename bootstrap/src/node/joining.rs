//! The actions of a node that joins a cluster.

use super::driver::{Driver, Outcome, Source};
use super::founding::{RENEWALS_PER_LEASE, lease_of};
use super::machine::Machine;
use crate::seed::{Seed, SeedError};
use anyhow::{Context, Result};
use nodeseed_core::model::etcd::JoinNote;
use nodeseed_core::model::journal::Stage;
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::lifecycle::{Action, Service};
use nodeseed_core::spec::Role;
use nodeseed_protocol::{Purpose, RefusalKind, Request, Statement};
use std::time::Duration;

impl<S: Seed, M: Machine> Driver<'_, S, M> {
    pub(super) async fn await_service(&mut self) -> Result<Outcome> {
        if let Some(awaited) = self.machine.held_back().await? {
            self.session.held_back = true;
            return Ok(Outcome::Later(awaited));
        }
        // It may have slept, and woken with another address.
        self.session.prepared &= !self.session.held_back;
        self.session.in_service = true;
        Ok(Outcome::Done)
    }

    pub(super) async fn join(&mut self) -> Result<Outcome> {
        if self.is_superseded() && self.withdraw().await? {
            return Ok(Outcome::Done);
        }
        let paced =
            self.role() == Role::Server && self.seed().is_some() && self.brief()?.spec.datastore.is_none();
        if !paced {
            self.machine.await_name(self.brief()?).await?;
            let joined = self.machine.join(self.brief()?).await;
            return self.conclude(joined).await;
        }
        let lease = match self.take_slot(&self.obstacles).await? {
            Ok(lease) => lease,
            Err(error) if error.is(RefusalKind::SlotTaken) => {
                return Ok(Outcome::Later("another server to finish joining".into()));
            }
            Err(error) => return Err(error.into()),
        };
        let outcome = self.join_in_slot(lease).await;
        if !matches!(outcome, Ok(Outcome::Later(_))) {
            self.free_slot().await;
        }
        outcome
    }

    /// If this is lost, the slot's lease runs out.
    async fn free_slot(&self) {
        if let Some(seed) = self.seed() {
            let _ = seed.act(Request::FreeSlot { node: self.journal.key.node_id() }).await;
        }
    }

    async fn join_in_slot(&mut self, lease: Duration) -> Result<Outcome> {
        let obstacles = self.machine.obstacles(self.brief()?).await?;
        if obstacles != self.obstacles {
            self.take_slot(&obstacles).await??;
            self.obstacles = obstacles;
        }
        if !self.obstacles.is_empty() {
            let members: Vec<String> = self.obstacles.iter().map(|id| format!("{id:x}")).collect();
            return Ok(Outcome::Later(format!(
                "etcd member {} to return or be removed",
                members.join(" and ")
            )));
        }
        self.wait_no_more(&Action::Join);
        self.machine.await_name(self.brief()?).await?;
        // The slot only paces, so losing it does not end the join.
        let keep_slot = async {
            loop {
                tokio::time::sleep(lease / RENEWALS_PER_LEASE).await;
                let _ = self.take_slot(&[]).await;
            }
        };
        let until_it_votes = async {
            tokio::select! {
                biased;
                () = self.machine.await_vote() => self.free_slot().await,
                never = keep_slot => never,
            }
            std::future::pending().await
        };
        let joined = tokio::select! {
            biased;
            joined = self.machine.join(self.brief()?) => joined,
            never = until_it_votes => never,
        };
        self.conclude(joined).await
    }

    async fn take_slot(&self, obstacles: &[u64]) -> Result<Result<Duration, SeedError>> {
        let Source::Seed { seed, key, .. } = &self.source else { anyhow::bail!("there is no seed") };
        let identity = self.identity.clone().context("the node has no name yet")?;
        let note = serde_json::to_vec(&JoinNote { identity, obstacles: obstacles.to_vec() })?;
        let holder = Statement::seal(key, &self.journal.key, Purpose::Joining, &note);
        Ok(seed.act(Request::TakeSlot { holder }).await.map(|accepted| lease_of(&accepted)))
    }

    async fn conclude(&mut self, joined: Result<()>) -> Result<Outcome> {
        self.session.service = Service::Unknown;
        match joined {
            Ok(()) => self.enter(Stage::Member { settled: false })?,
            Err(error) if self.is_superseded() => {
                let fix = "run `nodeseed node reset`, or re-image this node";
                return Err(error
                    .context(Problem::new("this node began to join a cluster that has been replaced", fix)));
            }
            Err(error) => {
                // Without proof the join is simply resumed, and its own failure says more.
                let _ = self.withdraw().await;
                return Err(error);
            }
        }
        Ok(Outcome::Done)
    }

    async fn withdraw(&mut self) -> Result<bool> {
        let brief = self.brief()?;
        let withdrawn = brief.spec.datastore.is_none() && self.machine.withdraw(brief).await.unwrap_or(false);
        if withdrawn {
            self.enter(Stage::Wiping)?;
        }
        Ok(withdrawn)
    }
}
