//! The actions of a node that has joined.

use super::driver::{Driver, Source};
use super::machine::{Machine, Outlook, Summons};
use crate::seed::Seed;
use anyhow::{Context, Result, bail, ensure};
use nodeseed_core::model::journal::{AgentKey, Departure, Journal, Stage};
use nodeseed_core::model::records::{Brief, Parcel};
use nodeseed_core::rules::lifecycle::Service;
use nodeseed_core::spec::{Role, Secret, Span};
use nodeseed_protocol::{RoleKey, State};
use std::time::Duration;

impl<S: Seed, M: Machine> Driver<'_, S, M> {
    /// Waits for news or a summons, and journals what the summons asks.
    pub(super) async fn keep_watch(&mut self, at_most: Option<Duration>) -> Result<()> {
        let seed_answers = self.seed_state == Some(State::Established);
        let outlook = Outlook { seed_answers, trouble: self.trouble.as_ref() };
        let summons = tokio::select! {
            biased;
            () = self.news_or(at_most) => None,
            summons = self.machine.watch(self.brief()?, &self.journal, outlook) => Some(summons),
        };
        match summons {
            None => self.forget_answers(),
            Some(Summons::Removed) if self.journal.adopted => {
                self.enter(Stage::Left(Departure { deadline: Span::Never, returns: false }))?;
            }
            Some(Summons::Removed) => self.enter(Stage::Wiping)?,
            Some(Summons::Unsettled) => self.enter(Stage::Member { settled: false })?,
            Some(Summons::Turn { renews }) => self.enter(Stage::Updating { renews })?,
            Some(Summons::Leave(departure)) => {
                self.session.asked_to_leave = true;
                self.enter(Stage::Leaving(departure))?;
            }
            Some(Summons::Records(parcel)) => self.take_parcel(&parcel)?,
            Some(Summons::Trouble(trouble)) => self.trouble = trouble,
        }
        Ok(())
    }

    /// The cluster is trusted no more than the seed: the records must be signed, later, and of this cluster.
    fn take_parcel(&mut self, parcel: &Parcel) -> Result<()> {
        let Source::Seed { key: own, .. } = &self.source else { bail!("there is no seed") };
        let key: RoleKey = match parcel.key.as_ref().filter(|_| own.role() == Role::Agent) {
            Some(key) => key.parse()?,
            None => own.clone(),
        };
        ensure!(
            key.role() == own.role() && key.verifier() == own.verifier(),
            "the cluster holds another cluster's key"
        );
        let (held, brief) =
            (self.brief()?, Brief::open(&parcel.records, &key)?.context("the cluster holds no spec")?);
        ensure!(
            brief.edition > held.edition && brief.cluster() == held.cluster(),
            "the cluster holds earlier records"
        );
        if key.id() == own.id() {
            return self.adopt(brief);
        }
        // Key and records go to disk in one write.
        let before = self.journal.agent_key.clone();
        let stands_for = before.as_ref().map_or_else(|| own.id(), |stored| stored.stands_for.clone());
        self.journal.agent_key = Some(AgentKey { key: Secret::Text(key.expose()), stands_for });
        self.adopt(brief).inspect_err(|_| self.journal.agent_key = before)?;
        self.rekeyed = true;
        Ok(())
    }

    pub(super) async fn update(&mut self, renews: bool) -> Result<()> {
        self.session.service = Service::Unknown;
        let changed = self.machine.update(self.brief()?, &self.journal, renews).await?;
        let running = self.journal.running.clone().filter(|_| !changed);
        self.session.prepared = false;
        self.save(Journal { stage: Stage::Member { settled: true }, running, ..self.journal.clone() })
    }

    pub(super) async fn leave(&mut self, departure: Departure) -> Result<()> {
        self.session.service = Service::Unknown;
        let has_left = self.machine.leave(self.brief()?, departure).await?;
        self.enter(if has_left { Stage::Left(departure) } else { Stage::Member { settled: true } })
    }
}
