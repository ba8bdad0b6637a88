//! The machine that this process runs on, and what it remembers between the driver's requests.

use crate::cloud::Instance;
use crate::distro::{self, Distribution, LocalNode, Setup};
use crate::host::Host;
use crate::keeper::context::KeeperContext;
use crate::keeper::metrics::Figures;
use crate::kube::Api;
use crate::kube::failover::{self, FailoverApi};
use crate::node::control_socket::ControlSocket;
use crate::node::facts::instance;
use crate::node::{disks, pool};
use crate::report::StatusReporter;
use crate::seed::{SeedClient, SeedClock};
use anyhow::{Context, Result};
use nodeseed_core::model::journal::JOURNAL_PATH;
use nodeseed_core::model::journal::{Journal, Stage};
use nodeseed_core::model::records::{OpenedRecords, Storage};
use nodeseed_core::model::seed_move::SeedLocation;
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::member::{Assurance, Doubts};
use nodeseed_core::spec::{NodeDocument, Spec};
use nodeseed_protocol::RoleKey;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use tokio::sync::watch;
use tokio::time::Instant;

pub(crate) struct LocalMachine {
    pub host: Host,
    pub document: NodeDocument,
    pub reporter: Rc<StatusReporter>,
    /// Set by `prepare`.
    pub prepared: RefCell<Option<(Host, Rc<LocalNode>)>>,
    pub keeper_context: watch::Sender<Option<KeeperContext>>,
    pub held: watch::Sender<Option<Held>>,
    pub check: MembershipCheck,
    pub control_socket: ControlSocket,
    pub has_seen_etcd: Cell<bool>,
    /// Since when its address has been missing.
    pub address_lost: Cell<Option<Instant>>,
    pub figures: watch::Sender<Option<Figures>>,
    /// That of its role, if it has a seed.
    pub key: Option<RoleKey>,
    pub seed: Option<SeedClient>,
    pub seeds_clock: SeedClock,
}

impl LocalMachine {
    pub(crate) fn new(
        host: Host,
        document: NodeDocument,
        reporter: Rc<StatusReporter>,
        keeper_context: watch::Sender<Option<KeeperContext>>,
        key: Option<RoleKey>,
        journal: &Journal,
    ) -> Result<Self> {
        let (control_socket, has_seen_etcd, address_lost, figures) = Default::default();
        let check = MembershipCheck { was_away: journal.is_member().into(), ..MembershipCheck::default() };
        let seeds_clock = SeedClock::default();
        let seed = document.seed.as_ref().zip(key.as_ref()).map(|(access, key)| {
            let moved =
                OpenedRecords::open(&journal.records, key).ok().flatten().and_then(|held| held.orders.seed);
            SeedClient::at(&SeedLocation::in_force(access, moved.as_ref()), key.root_id(), key.bearer())
        });
        Ok(Self {
            seed: seed.transpose()?.map(|seed| seed.setting(seeds_clock.clone())),
            host,
            document,
            reporter,
            prepared: RefCell::new(None),
            keeper_context,
            held: watch::Sender::new(None),
            check,
            control_socket,
            has_seen_etcd,
            address_lost,
            figures,
            key,
            seeds_clock,
        })
    }

    pub(crate) fn ready(&self) -> Result<(Host, Rc<LocalNode>, &'static dyn Distribution)> {
        let (host, node) = self.prepared.borrow().clone().context("the node is not prepared")?;
        let distro = distro::of(&node.spec);
        Ok((host, node, distro))
    }

    pub(crate) fn api(&self) -> Result<Api> {
        let (host, node, distro) = self.ready()?;
        Api::new(&distro.credentials(&host, &node)?)
    }

    /// The API with this node's own credentials, at whichever server answers.
    pub(crate) fn failover_api(&self, opened: &OpenedRecords) -> Result<FailoverApi> {
        let (host, node, distro) = self.ready()?;
        let servers = opened.ticket.as_ref().map_or(&[][..], |ticket| &ticket.servers);
        FailoverApi::with(&distro.credentials(&host, &node)?, &failover::endpoints(&node.spec, servers))
    }

    pub(crate) async fn describe_instance(&self, setup: &mut Setup, running: bool) -> Result<()> {
        let instance = instance(&self.host, setup, running).await?;
        if instance != Instance::default() {
            instance.keep(&self.host)?;
        }
        instance.fill(&mut setup.pool)?;
        instance.label(&mut setup.pool);
        Ok(())
    }

    /// What its records hold for its pool.
    pub(crate) fn latest_spec<'a>(&self, opened: &'a OpenedRecords) -> &'a Spec {
        opened.spec_of(self.document.pool.as_deref().unwrap_or(self.document.role.name()))
    }

    pub(crate) fn key(&self) -> Result<&RoleKey> {
        self.key.as_ref().context("the node has no seed")
    }

    /// Lets a server stand for keeper. A cluster joined by `join` is someone else's to keep.
    pub(crate) fn offer_to_keep(&self, opened: &OpenedRecords, journal: &Journal) -> Result<()> {
        let (host, node, _) = self.ready()?;
        if journal.is_member() && node.is_server() && self.document.join.is_none() {
            let (reporter, figures) = (self.reporter.clone(), self.figures.clone());
            let is_leaving = matches!(journal.stage, Stage::Leaving(_));
            self.keeper_context.send_replace(Some(KeeperContext {
                host,
                node,
                opened: opened.clone(),
                reporter,
                figures,
                is_leaving,
            }));
        }
        Ok(())
    }

    /// Until its next look, it is not healthy.
    pub(crate) fn unsettle(&self) {
        self.check.assurance.set(None);
        self.reporter.confirm(false);
    }

    /// By the spec that the node runs, which until its turn may not be the records'.
    pub(crate) fn setup(&self, opened: &OpenedRecords, journal: &Journal) -> Result<Setup> {
        let kept = journal.running.as_ref().filter(|_| journal.is_member()).map(|running| &running.spec);
        kept.inspect(|spec| spec.conceal_secrets());
        let mut setup = Setup::new(&self.document, kept.unwrap_or(self.latest_spec(opened)))?;
        setup.has_approver = setup.standalone || opened.orders.are_signed;
        if journal.adopted {
            setup.pool = pool::hands_off(&setup.pool);
        }
        Ok(setup)
    }

    /// Founds or joins with the mounts that are there now, and guards the data once that is done.
    pub(crate) async fn begin(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let (host, node, _) = self.ready()?;
        disks::note_mounts(&host, &node)?;
        disks::follow_pool(&host, &node.pool)?;
        work.await?;
        disks::protect(&host, &node)?;
        Ok(disks::objection(&host)?.map_or(Ok(()), Err)?)
    }

    pub(crate) fn found_state(&self, setup: &Setup) -> Option<std::path::PathBuf> {
        distro::of(&setup.spec).state_paths(setup).into_iter().find(|path| self.host.exists(path))
    }

    /// A failed attempt is wiped, so none may begin over what nodeseed did not make.
    pub(crate) fn refuse_foreign_state(&self, setup: &Setup) -> Result<()> {
        let shared = distro::of(&setup.spec).storage(&setup.spec) == Storage::Shared;
        match self.found_state(setup).filter(|_| !shared) {
            Some(path) => Err(Problem::new(
                format!("{} belongs to a cluster that nodeseed has no record of", path.display()),
                "to keep that cluster, run `nodeseed node adopt` on a server; to erase it here, `nodeseed node reset`",
            ))?,
            None => Ok(()),
        }
    }
}

/// Returns once it is durable.
pub(crate) fn save_journal(host: &Host, journal: &Journal) -> Result<()> {
    host.write(JOURNAL_PATH, 0o600, &serde_json::to_string(journal)?)
}

/// What a prepared node knows of its cluster.
#[derive(Clone)]
pub(crate) struct Held {
    pub opened: OpenedRecords,
    pub is_member: bool,
}

impl Held {
    /// None for an adopted server, whose host is not ours to change.
    pub(crate) fn of(opened: &OpenedRecords, journal: &Journal) -> Option<Self> {
        (!journal.adopted).then(|| Self { opened: opened.clone(), is_member: journal.is_member() })
    }
}

/// What a member's check of its own place remembers from one wait to the next.
#[derive(Default)]
pub(crate) struct MembershipCheck {
    pub assurance: Cell<Option<Assurance>>,
    pub doubts: RefCell<Doubts>,
    /// Of a turn that it has been granted.
    pub turn_doubts: RefCell<Doubts>,
    pub next_cache_read: Cell<Option<Instant>>,
    /// The seed may have moved meanwhile, and the one that answers may not know.
    pub was_away: Cell<bool>,
    pub wants_reboot: Cell<bool>,
    /// When the system's tools were last asked about that, and what they said.
    pub tools_said: Cell<Option<(Instant, bool)>>,
    pub no_reboot_before: Cell<Option<Instant>>,
    pub no_renewal_before: Cell<Option<Instant>>,
    pub renewal_failure: RefCell<Option<Problem>>,
}
