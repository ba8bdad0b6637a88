//! The machine that this process runs on, and what it remembers between the driver's requests.

use crate::cloud::Instance;
use crate::distro::{self, Distribution, Node, Setup};
use crate::host::Host;
use crate::keeper::context::Duty;
use crate::kube::Api;
use crate::kube::reach::{self, Reach};
use crate::node::control_socket::Door;
use crate::node::facts::instance;
use crate::node::{disks, pool};
use crate::report::Board;
use crate::seed::SeedClock;
use anyhow::{Context, Result};
use nodeseed_core::model::journal::Journal;
use nodeseed_core::model::records::{Brief, Storage};
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::member::Doubts;
use nodeseed_core::spec::{NodeDocument, Span};
use nodeseed_protocol::Edition;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use tokio::sync::watch;
use tokio::time::Instant;

pub struct LocalMachine {
    pub host: Host,
    pub document: NodeDocument,
    pub board: Rc<Board>,
    /// Set by `prepare`.
    pub prepared: RefCell<Option<(Host, Rc<Node>)>>,
    pub duty: watch::Sender<Option<Duty>>,
    pub held: watch::Sender<Option<Held>>,
    pub vigil: Vigil,
    pub door: Door,
    pub has_seen_etcd: Cell<bool>,
    /// That of the request to leave which came through the control socket.
    pub patience: Cell<Option<Span>>,
    pub seeds_clock: SeedClock,
}

impl LocalMachine {
    pub fn new(
        host: Host,
        document: NodeDocument,
        board: Rc<Board>,
        duty: watch::Sender<Option<Duty>>,
    ) -> Self {
        let (vigil, door, has_seen_etcd, patience, seeds_clock) = Default::default();
        Self {
            host,
            document,
            board,
            prepared: RefCell::new(None),
            duty,
            held: watch::Sender::new(None),
            vigil,
            door,
            has_seen_etcd,
            patience,
            seeds_clock,
        }
    }

    pub fn ready(&self) -> Result<(Host, Rc<Node>, &'static dyn Distribution)> {
        let (host, node) = self.prepared.borrow().clone().context("the node is not prepared")?;
        let distro = distro::of(&node.spec);
        Ok((host, node, distro))
    }

    pub fn api(&self) -> Result<Api> {
        let (host, node, distro) = self.ready()?;
        Api::new(&distro.credentials(&host, &node)?)
    }

    /// The API with this node's own credentials, at whichever server answers.
    pub fn reach(&self, brief: &Brief) -> Result<Reach> {
        let (host, node, distro) = self.ready()?;
        let servers = brief.ticket.as_ref().map_or(&[][..], |ticket| &ticket.servers);
        Reach::with(&distro.credentials(&host, &node)?, &reach::endpoints(&node.spec, servers))
    }

    pub async fn describe_instance(&self, setup: &mut Setup, running: bool) -> Result<()> {
        let instance = instance(&self.host, setup, running).await?;
        if instance != Instance::default() {
            instance.keep(&self.host)?;
        }
        instance.fill(&mut setup.pool)?;
        instance.label(&mut setup.pool);
        Ok(())
    }

    /// By the spec that the node runs, which until its turn may not be the brief's.
    pub fn setup(&self, brief: &Brief, journal: &Journal) -> Result<Setup> {
        let kept = journal.running.as_ref().filter(|_| journal.is_member()).map(|running| &running.spec);
        kept.inspect(|spec| spec.conceal_secrets());
        let mut setup = Setup::new(&self.document, kept.unwrap_or(&brief.spec))?;
        if journal.adopted {
            setup.pool = pool::hands_off(&setup.pool);
        }
        Ok(setup)
    }

    /// Founds or joins with the mounts that are there now, and guards the data once that is done.
    pub async fn begin(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let (host, node, _) = self.ready()?;
        disks::note_mounts(&host, &node)?;
        disks::follow_pool(&host, &node.pool)?;
        work.await?;
        disks::protect(&host, &node)?;
        Ok(disks::objection(&host)?.map_or(Ok(()), Err)?)
    }

    pub fn found_state(&self, setup: &Setup) -> Option<std::path::PathBuf> {
        distro::of(&setup.spec).state_paths(setup).into_iter().find(|path| self.host.exists(path))
    }

    /// A failed attempt is wiped, so none may begin over what nodeseed did not make.
    pub fn refuse_foreign_state(&self, setup: &Setup) -> Result<()> {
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

/// What a prepared node knows of its cluster.
#[derive(Clone)]
pub struct Held {
    pub brief: Brief,
    pub is_member: bool,
}

impl Held {
    /// None for an adopted server, whose host is not ours to change.
    pub fn of(brief: &Brief, journal: &Journal) -> Option<Self> {
        (!journal.adopted).then(|| Self { brief: brief.clone(), is_member: journal.is_member() })
    }
}

/// What a member's check of its own place remembers from one wait to the next.
#[derive(Default)]
pub struct Vigil {
    /// The records that it held when all was last seen to be well.
    pub assured_at: Cell<Option<Edition>>,
    pub doubts: RefCell<Doubts>,
    pub next_parcel: Cell<Option<Instant>>,
    pub renewed_in_vain: Cell<Option<Instant>>,
}

impl Vigil {
    pub fn unsettle(&self) {
        self.assured_at.set(None);
    }

    pub fn note_vain_renewal(&self) {
        self.renewed_in_vain.set(Some(Instant::now()));
    }
}
