//! Carries out the lifecycle's actions, journalling each intent before it acts.

use super::machine::Machine;
use crate::distro;
use crate::net::Retry;
use crate::seed::{News, Seed};
use anyhow::{Context, Result};
use nodeseed_core::model::activity::Activity;
use nodeseed_core::model::journal::{Identity, Journal, Running, Stage};
use nodeseed_core::model::records::Brief;
use nodeseed_core::model::status::Progress;
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::lifecycle::{
    Action, Awaited, Company, Lease, Observation, Outline, Service, Session, activity, next,
};
use nodeseed_core::spec::Role;
use nodeseed_protocol::{RefusalKind, Request, RoleKey, State, random_id};
use std::mem::{Discriminant, discriminant};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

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
        brief: Brief,
    },
}

pub(super) enum Outcome {
    Done,
    /// Try again when the seed has news, or after a while. Says what is awaited.
    Later(String),
}

pub struct Driver<'a, S, M> {
    pub(super) machine: &'a M,
    pub(super) source: Source<S>,
    pub(super) journal: Journal,
    pub(super) held: Option<Brief>,
    pub(super) offered: Option<Brief>,
    pub(super) session: Session,
    /// Marks this process's claims, which a clone with the same journal must not share.
    pub(super) attempt: String,
    pub(super) obstacles: Vec<u64>,
    pub(super) identity: Option<Identity>,
    pub(super) seed_state: Option<State>,
    pub(super) seed_problem: Option<Problem>,
    /// What a member has found wrong with its place in the cluster.
    pub(super) trouble: Option<Problem>,
    /// The journal holds a new key, which the seed's client and the status must use too.
    pub(super) rekeyed: bool,
    /// Shown until an action of the same kind succeeds.
    failure: Option<(Discriminant<Action>, Problem)>,
    awaited: Option<(Discriminant<Action>, String)>,
    after_failure: Retry,
    while_waiting: Retry,
}

impl<'a, S: Seed, M: Machine> Driver<'a, S, M> {
    pub fn new(machine: &'a M, source: Source<S>, journal: Journal, jitter_seed: u64) -> Result<Self> {
        let held = match &source {
            Source::Document { brief, .. } => Some(brief.clone()),
            Source::Seed { key, .. } => Brief::open(&journal.records, key).map_err(|_| {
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
            seed_state: None,
            seed_problem: None,
            trouble: None,
            rekeyed: false,
            failure: None,
            awaited: None,
            after_failure: Retry::seeded(jitter_seed),
            while_waiting: Retry::seeded(!jitter_seed),
        })
    }

    /// Converges, and stays resident. Returns only to be started again with the key in its journal.
    pub async fn run(mut self) {
        while !self.rekeyed {
            let seen = self.observe();
            let action = next(&self.journal, &seen, Instant::now().into_std());
            let kind = discriminant(&action);
            if action == Action::Wait(Awaited::Nothing) && !self.session.refill_tried {
                self.failure = None;
                self.after_failure.reset();
            }
            self.report(&action);
            match self.perform(&action).await {
                Ok(Outcome::Done) => {
                    self.failure.take_if(|(failed, _)| *failed == kind);
                    self.awaited = None;
                }
                Ok(Outcome::Later(awaited)) => {
                    self.awaited = Some((kind, awaited));
                    self.report(&action);
                    let delay = self.while_waiting.next_delay();
                    self.await_news(Some(delay)).await;
                }
                Err(error) => {
                    self.failure = Some((kind, Problem::of(&error)));
                    self.awaited = None;
                    self.report(&action);
                    // News does not end this pause, so that another server gets its turn to found.
                    let delay = self.after_failure.next_delay();
                    if action == Action::Settle {
                        // The cause may be that the node has been removed. If this fails, it is tried again.
                        let _ = self.keep_watch(Some(delay)).await;
                    } else {
                        sleep(delay).await;
                    }
                    self.session.refill_tried &= action == Action::Refill;
                }
            }
        }
    }

    fn observe(&mut self) -> Observation {
        if let Source::Seed { key, news, .. } = &mut self.source
            && let Some(latest) = news.borrow_and_update().clone()
        {
            self.seed_state = latest.as_ref().ok().map(|view| view.state);
            let records = latest.as_ref().map_or(&[][..], |view| &view.records);
            if records == self.journal.records {
                self.offered = None;
                self.seed_problem = None;
            } else if self.offered.as_ref().is_none_or(|offered| offered.records != records) {
                let opened = Brief::open(records, key);
                self.seed_problem = opened.as_ref().err().map(Problem::of);
                self.offered = opened.ok().flatten();
            }
            self.seed_problem = latest.err().or(self.seed_problem.take());
            // A seed whose records cannot be verified is not believed about anything else.
            self.seed_state.take_if(|_| self.seed_problem.is_some());
        }
        let outline = |brief: &Brief| Outline {
            edition: brief.edition,
            spec_digest: brief.spec_digest(),
            storage: distro::of(&brief.spec).storage(&brief.spec),
            cluster: brief.cluster().map(str::to_owned),
        };
        Observation {
            role: self.role(),
            has_seed: self.seed().is_some(),
            seed: self.seed_state,
            held: self.held.as_ref().map(outline),
            offered: self.offered.as_ref().map(outline),
            session: self.session.clone(),
        }
    }

    async fn perform(&mut self, action: &Action) -> Result<Outcome> {
        match action {
            Action::Wait(awaited) => {
                let polls = matches!(self.journal.stage, Stage::Publishing(_))
                    || (*awaited == Awaited::Nothing && self.session.refill_tried);
                let delay = polls.then(|| self.while_waiting.next_delay());
                match awaited {
                    Awaited::Nothing => self.keep_watch(delay).await?,
                    _ => self.await_news(delay).await,
                }
            }
            Action::Enter(stage) => self.enter(stage.clone())?,
            Action::Adopt => self.adopt(self.offered.clone().context("no records are on offer")?)?,
            Action::AwaitDisks => {
                self.machine.await_disks(self.brief()?, &self.journal).await?;
                self.session.has_disks = true;
            }
            Action::Prepare => self.prepare().await?,
            Action::AwaitService => return self.await_service().await,
            Action::Claim => return self.claim().await,
            Action::Pin => self.pin().await?,
            Action::Renew => return self.renew().await,
            Action::Found => return self.found().await,
            Action::Publish => return self.publish().await,
            Action::LookForCompany => self.look_for_company().await?,
            Action::ClaimAgain => return self.claim_again().await,
            Action::Join => return self.join().await,
            Action::Start => {
                self.session.service = Service::Unknown;
                self.machine.start(self.brief()?, &self.journal).await?;
                self.session.service = Service::Started;
            }
            Action::Settle => {
                self.machine.settle(self.brief()?, &self.journal).await?;
                self.enter(Stage::Member { settled: true })?;
            }
            Action::Update { renews } => self.update(*renews).await?,
            Action::Leave(departure) => self.leave(*departure).await?,
            Action::Refill => self.refill().await?,
            Action::NoteReplacement => self.save(Journal { replaced: true, ..self.journal.clone() })?,
            Action::Halt => self.halt().await?,
            Action::Wipe => {
                self.machine.wipe(self.brief()?).await?;
                self.session = Session::default();
                self.enter(Stage::Blank)?;
            }
        }
        Ok(Outcome::Done)
    }

    pub(super) async fn await_news(&mut self, at_most: Option<Duration>) {
        self.news_or(at_most).await;
        self.forget_answers();
    }

    /// Returns at once if there is news that `observe` has not seen.
    pub(super) async fn news_or(&self, at_most: Option<Duration>) {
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
    pub(super) fn wait_no_more(&mut self, action: &Action) {
        if self.awaited.take().is_some() {
            self.report(action);
        }
    }

    pub(super) fn forget_answers(&mut self) {
        self.session.company = Company::Unasked;
        self.session.refill_tried = false;
    }

    /// A restarted founder's control plane runs meanwhile, so its lease is watched here too.
    async fn prepare(&mut self) -> Result<()> {
        match self.under_lease(self.machine.prepare(self.brief()?, &self.journal)).await {
            None => self.session.lease = Lease::Unconfirmed,
            Some(identity) => {
                self.identity = Some(identity?);
                self.session.prepared = true;
                self.session.lease = Lease::Unasked;
            }
        }
        Ok(())
    }

    async fn refill(&mut self) -> Result<()> {
        self.session.refill_tried = true;
        let brief = self.brief()?;
        let cluster = brief.cluster().context("a member holds a ticket")?.to_owned();
        match self
            .seed()
            .context("there is no seed")?
            .act(Request::Refill { cluster, contents: brief.contents()? })
            .await
        {
            // Another server was first, with later records.
            Err(error) if !error.is(RefusalKind::Outdated) => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub(super) async fn halt(&mut self) -> Result<()> {
        self.session.service = Service::Unknown;
        self.machine.halt(self.brief()?).await?;
        self.session.service = Service::Halted;
        Ok(())
    }

    /// Takes these records as the node's own. A founder that takes its cluster's ticket is confirmed.
    pub(super) fn adopt(&mut self, brief: Brief) -> Result<()> {
        let stage = match &self.journal.stage {
            Stage::Publishing(_) | Stage::Stranded { .. } => Stage::Member { settled: false },
            stage => stage.clone(),
        };
        let pool = self.machine.pool();
        let outdated =
            self.held.as_ref().filter(|held| held.orders.serial(pool) != brief.orders.serial(pool));
        let running = self.journal.running.clone().or(outdated
            .filter(|_| stage != Stage::Blank && !self.journal.adopted)
            .map(|held| Running { serial: held.orders.serial(pool), spec: held.spec.clone() }));
        self.save(Journal { stage, running, records: brief.records.clone(), ..self.journal.clone() })?;
        self.session.prepared &= self.held.as_ref().is_some_and(|held| held.spec == brief.spec);
        if self.journal.is_member() {
            self.session.service = Service::Unknown;
        } else {
            self.session.has_disks &= self.session.prepared;
        }
        self.held = Some(brief);
        Ok(())
    }

    pub(super) fn enter(&mut self, stage: Stage) -> Result<()> {
        let mut journal = Journal { identity: self.identity.clone(), ..self.journal.clone() };
        if stage == Stage::Blank {
            (journal.identity, journal.running, journal.replaced) = (None, None, false);
        }
        // It may copy the configuration of a server that has yet to change, so it takes a turn afterwards.
        if let Some(brief) =
            self.held.as_ref().filter(|brief| stage == Stage::Joining && brief.orders.servers_differ)
        {
            let earlier = brief.orders.serial(self.machine.pool()).checked_sub(1);
            journal.running = earlier.map(|serial| Running { serial, spec: brief.spec.clone() });
        }
        self.save(Journal { stage, ..journal })
    }

    pub(super) fn save(&mut self, journal: Journal) -> Result<()> {
        if journal.stage != self.journal.stage {
            self.while_waiting.reset();
            self.trouble = None;
        }
        self.machine.save(&journal)?;
        self.journal = journal;
        Ok(())
    }

    pub(super) fn brief(&self) -> Result<&Brief> {
        self.held.as_ref().context("the node holds no spec yet")
    }

    pub(super) fn seed(&self) -> Option<&S> {
        match &self.source {
            Source::Seed { seed, .. } => Some(seed),
            Source::Document { .. } => None,
        }
    }

    pub(super) fn role(&self) -> Role {
        match &self.source {
            Source::Seed { key, .. } => key.role(),
            Source::Document { role, .. } => *role,
        }
    }

    /// The seed has a later era, or another cluster in ours.
    pub(super) fn is_superseded(&self) -> bool {
        self.held.as_ref().zip(self.offered.as_ref()).is_some_and(|(held, offered)| {
            let rival = offered.cluster().is_some() && offered.cluster() != held.cluster();
            offered.edition.era > held.edition.era || (rival && offered.edition.era == held.edition.era)
        })
    }

    fn report(&self, action: &Action) {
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
                self.held.as_ref().and_then(Brief::cluster).map(str::to_owned)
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
        self.machine.report(Progress {
            step: if is_down { Activity::Preparing } else { activity(stage, action) },
            joined: matches!(stage, Stage::Member { settled: true } | Stage::Updating { .. }) && !is_down,
            cluster,
            waiting_for,
            problem: apart.or(seed_problem).or(failure).or(self.trouble.clone()),
        });
    }
}
