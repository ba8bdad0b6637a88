//! What the driver knows, and the ways in which it changes the journal.

use super::machine::Machine;
use crate::distro;
use crate::net::Retry;
use crate::seed::{News, Seed};
use anyhow::{Context, Result};
use nodeseed_core::model::activity::Activity;
use nodeseed_core::model::journal::{Identity, Journal, Stage};
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::model::restore::Answer;
use nodeseed_core::model::status::Progress;
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::lifecycle::{Action, OtherNodes, Outline, Service, Session, activity};
use nodeseed_core::rules::turns;
use nodeseed_core::spec::Role;
use nodeseed_protocol::{RoleKey, State, random_id};
use std::mem::{Discriminant, discriminant};
use std::time::Duration;
use tokio::sync::watch;

/// Where a node learns about its cluster.
#[expect(clippy::large_enum_variant, reason = "there is one in a process")]
pub enum Source<S> {
    /// `news` is kept current by `seed::follow`.
    Seed {
        seed: S,
        key: RoleKey,
        news: watch::Receiver<News>,
    },
    Document {
        role: Role,
        opened: OpenedRecords,
    },
}

pub(crate) enum Outcome {
    Done,
    /// Try again when the seed has news, or after a while. Says what is awaited.
    Later(String),
}

pub(super) fn outline(opened: &OpenedRecords) -> Outline {
    Outline {
        edition: opened.edition,
        spec_digest: opened.spec_digest(),
        storage: distro::of(&opened.spec).storage(&opened.spec),
        cluster: opened.cluster().map(str::to_owned),
        restores: opened.orders.restore.as_ref().map(|order| order.cluster.clone()),
        restored_in: opened.orders.restored_in,
    }
}

pub struct Driver<'a, S, M> {
    pub machine: &'a M,
    pub source: Source<S>,
    pub journal: Journal,
    pub held: Option<OpenedRecords>,
    pub offered: Option<OpenedRecords>,
    pub session: Session,
    /// Marks this process's claims, which a clone with the same journal must not share.
    pub attempt: String,
    pub obstacles: Vec<u64>,
    /// To the last order to restore.
    pub answer: Option<Answer>,
    pub identity: Option<Identity>,
    pub seed_state: Option<State>,
    pub seed_problem: Option<Problem>,
    /// What a member has found wrong with its place in the cluster.
    pub trouble: Option<Problem>,
    /// The journal holds a new key or a new seed, which the seed's client and the status must use too.
    pub must_restart: bool,
    /// Shown until an action of the same kind succeeds.
    pub failure: Option<(Discriminant<Action>, Problem)>,
    pub awaited: Option<(Discriminant<Action>, String)>,
    pub after_failure: Retry,
    pub while_waiting: Retry,
}

impl<'a, S: Seed, M: Machine> Driver<'a, S, M> {
    pub fn new(machine: &'a M, source: Source<S>, journal: Journal, jitter_seed: u64) -> Result<Self> {
        let held = match &source {
            Source::Document { opened, .. } => Some(opened.clone()),
            Source::Seed { key, .. } => OpenedRecords::open(&journal.records, key).map_err(|_| {
                Problem::new(
                    "this node's journal belongs to another key than the one in its document",
                    "put the earlier document back, or run `nodeseed node reset` to erase this node",
                )
            })?,
        };
        Ok(Self {
            machine,
            source,
            identity: journal.identity.clone(),
            journal,
            held,
            offered: None,
            session: Session::default(),
            attempt: random_id(),
            obstacles: Vec::new(),
            answer: None,
            seed_state: None,
            seed_problem: None,
            trouble: None,
            must_restart: false,
            failure: None,
            awaited: None,
            after_failure: Retry::seeded(jitter_seed),
            while_waiting: Retry::seeded(!jitter_seed),
        })
    }

    pub(crate) async fn await_news(&mut self, at_most: Option<Duration>) {
        self.news_or(at_most).await;
        self.forget_answers();
    }

    /// Returns at once if there is news that `observe` has not seen.
    pub(crate) async fn news_or(&self, at_most: Option<Duration>) {
        let changed = async {
            if let Source::Seed { news, .. } = &self.source
                && news.clone().changed().await.is_ok()
            {
                return;
            }
            std::future::pending().await
        };
        match at_most {
            Some(delay) => drop(tokio::time::timeout(delay, changed).await),
            None => changed.await,
        }
    }

    /// For an action that was put off, and now goes on for a good while.
    pub(crate) fn wait_no_more(&mut self, action: &Action) {
        if self.awaited.take().is_some() {
            self.report(action);
        }
    }

    pub(crate) fn forget_answers(&mut self) {
        self.session.other_nodes = OtherNodes::Unasked;
        self.session.refill_tried = false;
    }

    pub(crate) async fn halt(&mut self) -> Result<()> {
        self.session.service = Service::Unknown;
        self.machine.halt(self.opened()?).await?;
        self.session.service = Service::Halted;
        Ok(())
    }

    /// Takes these records as the node's own. A founder that takes its cluster's ticket is confirmed.
    pub(crate) fn adopt(&mut self, opened: OpenedRecords) -> Result<()> {
        let stage = match &self.journal.stage {
            Stage::Publishing(_) | Stage::Stranded { .. } => Stage::Member { settled: false },
            stage => stage.clone(),
        };
        let pool = self.machine.pool();
        let earlier = self.held.as_ref().map(|held| (held.orders.serial(pool), held.spec_of(pool)));
        let running = turns::running_after(&self.journal, earlier, opened.orders.serial(pool));
        let is_restored =
            self.held.as_ref().is_some_and(|held| held.orders.restored_in < opened.orders.restored_in);
        let has_stale_cache = self.journal.has_stale_cache
            || (is_restored && self.journal.is_member() && self.role() == Role::Agent);
        self.save(Journal {
            stage,
            running,
            has_stale_cache,
            records: opened.records.clone(),
            ..self.journal.clone()
        })?;
        // Another order in the same era may ask for another backup.
        (self.session.answered, self.awaited) = (None, None);
        self.session.prepared &=
            self.held.as_ref().is_some_and(|held| held.spec_of(pool) == opened.spec_of(pool));
        if self.journal.is_member() {
            self.session.service = Service::Unknown;
        } else {
            self.session.has_disks &= self.session.prepared;
        }
        self.must_restart |=
            self.held.as_ref().and_then(|held| held.orders.seed.as_ref()) != opened.orders.seed.as_ref();
        self.held = Some(opened);
        Ok(())
    }

    pub(crate) fn enter(&mut self, stage: Stage) -> Result<()> {
        let mut journal =
            turns::enter(&Journal { identity: self.identity.clone(), ..self.journal.clone() }, stage);
        if let Some(opened) = self.held.as_ref().filter(|_| journal.stage == Stage::Joining) {
            journal.running = turns::running_of_joiner(&opened.orders, opened.spec_of(self.machine.pool()));
        }
        self.save(journal)
    }

    pub(crate) fn save(&mut self, journal: Journal) -> Result<()> {
        if journal.stage != self.journal.stage {
            self.while_waiting.reset();
            self.trouble = None;
        }
        self.machine.save(&journal)?;
        self.journal = journal;
        Ok(())
    }

    pub fn opened(&self) -> Result<&OpenedRecords> {
        self.held.as_ref().context("the node holds no spec yet")
    }

    pub fn seed(&self) -> Option<&S> {
        match &self.source {
            Source::Seed { seed, .. } => Some(seed),
            Source::Document { .. } => None,
        }
    }

    pub fn role(&self) -> Role {
        match &self.source {
            Source::Seed { key, .. } => key.role(),
            Source::Document { role, .. } => *role,
        }
    }

    /// Whether it would found from a backup: on an order or, with no seed, because `node restore` has named one.
    pub(crate) fn restores(&self) -> bool {
        match self.seed() {
            Some(_) => self.held.as_ref().is_some_and(|held| held.orders.restore.is_some()),
            None => self.journal.source.is_some(),
        }
    }

    /// The seed has a later era, or another cluster in ours.
    pub(crate) fn is_superseded(&self) -> bool {
        self.held.as_ref().zip(self.offered.as_ref()).is_some_and(|(held, offered)| {
            let rival = offered.cluster().is_some() && offered.cluster() != held.cluster();
            let is_restore = offered.orders.restore.is_some()
                && offered.subject() == held.cluster()
                && !self.journal.adopted;
            (offered.edition.era > held.edition.era && !is_restore)
                || (rival && offered.edition.era == held.edition.era)
        })
    }

    pub fn report(&self, action: &Action) {
        let stage = &self.journal.stage;
        let later = self.awaited.as_ref().filter(|(kind, _)| *kind == discriminant(action));
        let waiting_for = match action {
            Action::Wait(awaited) => awaited.words().map(str::to_owned),
            _ => later.map(|(_, awaited)| awaited.clone()),
        };
        let cluster = match stage {
            Stage::Publishing(publication) => Some(publication.cluster.clone()),
            Stage::Stranded { cluster } => cluster.clone(),
            Stage::Joining | Stage::Member { .. } | Stage::Updating { .. } | Stage::Leaving(_) => {
                self.held.as_ref().and_then(OpenedRecords::cluster).map(str::to_owned)
            }
            _ => None,
        };
        let apart = matches!(stage, Stage::Stranded { .. })
            || (self.journal.is_member() && (self.journal.replaced || self.is_superseded()));
        let apart = apart.then(|| {
            Problem::new(
                "this node holds a cluster that is not the one at the seed",
                "save what you need from it, then run `nodeseed node reset` or re-image it",
            )
        });
        let failure = self.failure.as_ref().map(|(_, problem)| problem.clone());
        // A member does not need the seed.
        let seed_problem = self.seed_problem.clone().filter(|_| !self.journal.is_member());
        // Until it has seen its disks, a member cannot say that it runs.
        let is_down = *action == Action::AwaitDisks || (self.journal.is_member() && !self.session.has_disks);
        let joined = matches!(stage, Stage::Member { settled: true } | Stage::Updating { .. }) && !is_down;
        let step = match activity(stage, action) {
            _ if is_down => Activity::Preparing,
            Activity::Electing | Activity::Founding if self.restores() => Activity::Restoring,
            step => step,
        };
        self.machine.report(Progress {
            step,
            joined,
            era: self.held.as_ref().filter(|_| self.seed().is_some()).map(|held| held.edition.era),
            restore: self.answer.clone().filter(|_| !joined),
            cluster,
            waiting_for,
            problem: apart.or(seed_problem).or(failure).or(self.trouble.clone()),
        });
    }
}
