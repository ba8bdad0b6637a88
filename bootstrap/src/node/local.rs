//! The machine that this process runs on.

use super::firewall::Held;
use super::leaving::{self, Door};
use super::machine::{Machine, Outlook, Summons};
use super::vigil::Vigil;
use super::{adoption, blocking, booting, disks, naming, obstacles, pool, version};
use crate::cloud::{Cloud, Instance};
use crate::distro::shared::{comma_separated, poll};
use crate::distro::{self, Distribution, Node, Setup};
use crate::host::{Host, Needs};
use crate::keeper::{self, Duty};
use crate::kube::reach::{self, Reach};
use crate::kube::{Api, kubeconfig, nodes};
use crate::log::say;
use crate::net;
use crate::report::Board;
use crate::seed::SeedClock;
use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use kube::api::ListParams;
use nodeseed_core::model::facts::Facts;
use nodeseed_core::model::journal::{Departure, Identity, JOURNAL_PATH, Journal, Stage};
use nodeseed_core::model::records::{Access, Brief, Storage, Ticket};
use nodeseed_core::model::status::Progress;
use nodeseed_core::model::{guard, marks};
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::labels::kubelet_may_set;
use nodeseed_core::spec::{AddressChoice, LeaveOn, NodeDocument, yaml};
use serde_json::{Value, json};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::watch;

const PATIENCE: Duration = Duration::from_secs(60);

pub struct LocalMachine {
    pub(super) host: Host,
    pub(super) document: NodeDocument,
    pub(super) board: Rc<Board>,
    /// Set by `prepare`.
    pub(super) prepared: RefCell<Option<(Host, Rc<Node>)>>,
    pub(super) duty: watch::Sender<Option<Duty>>,
    pub(super) held: watch::Sender<Option<Held>>,
    pub(super) vigil: Vigil,
    pub(super) door: Door,
    has_seen_etcd: Cell<bool>,
    pub seeds_clock: SeedClock,
}

/// The facts of the interface that this node's peers use.
pub async fn facts(host: &Host, setup: &Setup, identity: Option<&Identity>) -> Result<Facts> {
    let choice =
        identity.map(|identity| AddressChoice::Address(identity.address)).or(setup.pool.address.clone());
    let peers = setup.spec.endpoint.iter().map(|endpoint| &endpoint.host).chain(&setup.seed_host);
    let mut toward = None;
    for peer in peers.filter(|_| choice.is_none()) {
        toward = toward.or(net::resolve(peer).await.ok().and_then(|addresses| addresses.first().copied()));
    }
    host.facts(choice.as_ref(), toward)
}

/// What the cloud says of this machine. Unless the pool has its placeholders, a node does without.
pub async fn instance(host: &Host, setup: &Setup, running: bool) -> Result<Instance> {
    if let Some(kept) = Instance::kept(host) {
        return Ok(kept);
    }
    let is_needed = Instance::is_needed_by(&setup.pool);
    let Some(cloud) = Cloud::detect(host).filter(|_| is_needed || !running) else {
        return Ok(Instance::default());
    };
    let mut retry = net::Retry::new();
    let mut answer = cloud.instance().await;
    for _ in 0..2 {
        if answer.is_err() {
            tokio::time::sleep(retry.next_delay()).await;
            answer = cloud.instance().await;
        }
    }
    answer.or_else(|error| {
        if is_needed {
            return Err(error);
        }
        say(&format!("going on without topology labels: {error:#}"));
        Ok(Instance::default())
    })
}

impl LocalMachine {
    pub fn new(
        host: Host,
        document: NodeDocument,
        board: Rc<Board>,
        duty: watch::Sender<Option<Duty>>,
    ) -> Self {
        let (vigil, door, has_seen_etcd, seeds_clock) = Default::default();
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
            seeds_clock,
        }
    }

    pub(super) fn ready(&self) -> Result<(Host, Rc<Node>, &'static dyn Distribution)> {
        let (host, node) = self.prepared.borrow().clone().context("the node is not prepared")?;
        let distro = distro::of(&node.spec);
        Ok((host, node, distro))
    }

    pub(super) fn api(&self) -> Result<Api> {
        let (host, node, distro) = self.ready()?;
        Api::new(&distro.credentials(&host, &node)?)
    }

    /// The API with this node's own credentials, at whichever server answers.
    pub(super) fn reach(&self, brief: &Brief) -> Result<Reach> {
        let (host, node, distro) = self.ready()?;
        let servers = brief.ticket.as_ref().map_or(&[][..], |ticket| &ticket.servers);
        Reach::with(&distro.credentials(&host, &node)?, &reach::endpoints(&node.spec, servers))
    }

    pub(super) async fn describe_instance(&self, setup: &mut Setup, running: bool) -> Result<()> {
        let instance = instance(&self.host, setup, running).await?;
        if instance != Instance::default() {
            instance.keep(&self.host)?;
        }
        instance.fill(&mut setup.pool)?;
        instance.label(&mut setup.pool);
        Ok(())
    }

    /// By the spec that the node runs, which until its turn may not be the brief's.
    pub(super) fn setup(&self, brief: &Brief, journal: &Journal) -> Result<Setup> {
        let kept = journal.running.as_ref().filter(|_| journal.is_member()).map(|running| &running.spec);
        kept.inspect(|spec| spec.conceal_secrets());
        let mut setup = Setup::new(&self.document, kept.unwrap_or(&brief.spec))?;
        if journal.adopted {
            setup.pool = adoption::hands_off(&setup.pool);
        }
        Ok(setup)
    }

    /// Founds or joins with the mounts that are there now, and guards the data once that is done.
    async fn begin(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let (host, node, _) = self.ready()?;
        disks::note_mounts(&host, &node)?;
        disks::follow_pool(&host, &node.pool)?;
        work.await?;
        disks::protect(&host, &node)?;
        Ok(disks::objection(&host)?.map_or(Ok(()), Err)?)
    }

    fn found_state(&self, setup: &Setup) -> Option<std::path::PathBuf> {
        distro::of(&setup.spec).state_paths(setup).into_iter().find(|path| self.host.exists(path))
    }

    /// A failed attempt is wiped, so none may begin over what nodeseed did not make.
    pub(super) fn refuse_foreign_state(&self, setup: &Setup) -> Result<()> {
        let shared = distro::of(&setup.spec).storage(&setup.spec) == Storage::Shared;
        match self.found_state(setup).filter(|_| !shared) {
            Some(path) => Err(Problem::new(
                format!("{} belongs to a cluster that nodeseed has no record of", path.display()),
                "to keep that cluster, run `nodeseed node adopt` on a server; to erase it here, `nodeseed node reset`",
            ))?,
            None => Ok(()),
        }
    }

    async fn label(&self, node: &Node, serial: u64) -> Result<()> {
        let api = self.api()?;
        let (mut labels, mut annotations) = (json!({}), json!({}));
        if node.is_server() {
            labels = json!(node.pool.labels);
            let current = nodes::get(&api, &node.name).await?;
            labels[marks::SERVER_LABEL] =
                json!(current.labels().get(marks::SERVER_LABEL).map_or("", String::as_str));
            if node.taints().is_empty() && !node.pool.labels.contains_key(marks::NO_LOAD_BALANCERS) {
                labels[marks::NO_LOAD_BALANCERS] = Value::Null;
            }
        }
        if self.document.seed.is_some() {
            yaml::merge(&mut labels, &json!({marks::ID: node.id, marks::SERIAL: serial.to_string()}));
            let own: Vec<&String> = self.document.node.labels.keys().collect();
            annotations[marks::OWN_LABELS] = json!((!own.is_empty()).then(|| comma_separated(&own)));
        }
        ensure!(nodes::mark(&api, &node.name, labels, annotations).await?, "the Node {} is gone", node.name);
        let restricted: Vec<_> = node.pool.labels.iter().filter(|(key, _)| !kubelet_may_set(key)).collect();
        if node.is_server() || restricted.is_empty() {
            return Ok(());
        }
        poll("the keeper to label this node", PATIENCE, async || {
            let own = nodes::get(&api, &node.name).await?;
            let missing = restricted.iter().find(|(key, value)| own.labels().get(*key) != Some(value));
            missing.map_or(Ok(()), |(key, _)| Err(anyhow::anyhow!("{key} is not set")))
        })
        .await
    }

    pub(super) async fn write_kubeconfigs(&self) -> Result<()> {
        let (host, node, distro) = self.ready()?;
        for name in &node.pool.kubeconfig.users {
            let user = host.user(name)?;
            let ours = distro.credentials(&host, &node)?.aimed_at(&node.api_at(node.address()));
            let existing = host.read(pool::kubeconfig_path(&user))?;
            let (text, _) = kubeconfig::merged(
                existing.as_deref().map(str::as_bytes),
                &ours.kubeconfig(pool::context_name(&node)),
            )
            .with_context(|| format!("cannot add to {}", pool::kubeconfig_path(&user).display()))?;
            host.apply(&pool::kubeconfig(&node, name, &user, text)).await?;
        }
        Ok(())
    }
}

fn ticket(brief: &Brief) -> Result<&Ticket> {
    brief.ticket.as_ref().context("the node holds no ticket")
}

/// Clients try the servers in turn, and would lose seconds on each request to a dead one at the head.
async fn nearest_first(node: &Node, brief: &Brief) -> Result<Ticket> {
    let mut ticket = ticket(brief)?.clone();
    let others = ticket.servers.iter().copied().filter(|server| *server != node.address());
    let nearest = net::accepting(others, node.api_port()).next().await;
    ticket.servers.sort_by_key(|server| Some(*server) != nearest);
    Ok(ticket)
}

impl Machine for LocalMachine {
    fn pool(&self) -> &str {
        self.document.pool.as_deref().unwrap_or(self.document.role.name())
    }

    fn save(&self, journal: &Journal) -> Result<()> {
        self.host.write(JOURNAL_PATH, 0o600, &serde_json::to_string(journal)?)
    }

    fn report(&self, progress: Progress) {
        self.board.report(progress);
    }

    async fn await_disks(&self, brief: &Brief, journal: &Journal) -> Result<()> {
        self.ready_disks(brief, journal).await
    }

    async fn prepare(&self, brief: &Brief, journal: &Journal) -> Result<Identity> {
        let distro = distro::of(&brief.spec);
        let mut setup = self.setup(brief, journal)?;
        if guard::holds_cluster(&journal.stage) && !journal.adopted {
            disks::check_location(&self.host, &setup)?;
            disks::follow_pool(&self.host, &setup.pool)?;
        }
        let facts = facts(&self.host, &setup, journal.identity.as_ref()).await?;
        if !journal.adopted {
            blocking::install(&self.host, &setup).await?;
        }
        if journal.stage == Stage::Blank {
            self.refuse_foreign_state(&setup)?;
        }
        let host = self.host.with_env(setup.user_env());
        let running = journal.is_member() || matches!(journal.stage, Stage::Publishing(_));
        let installed = match running {
            true => version::recall(&host, distro, &setup).await?,
            false => version::ask(&host, distro, &setup).await?,
        };
        self.describe_instance(&mut setup, running).await?;
        let version = match installed.version.filter(|_| running) {
            Some(present) => version::of_running(&setup, present),
            None => version::choose(&host, &setup, &installed, brief.ticket.as_ref()).await?,
        };
        let name = journal.identity.as_ref().map(|identity| identity.name.clone());
        let node = Node::new(setup, facts, journal.key.node_id(), version, name)?;
        self.board.update(|status| {
            status.name = node.name.clone();
            status.address = Some(node.address());
            status.version = Some(version.to_string());
        });
        let host = self.host.with_env(node.env());
        let seeds_time = self.seeds_clock.now().filter(|_| !running);
        if !journal.adopted {
            host.prepare(&Needs { seeds_time, ..pool::needs(&node) }).await?;
        }
        if !running {
            // The user's files may be a part, such as the runtime's configuration.
            let changed = host.apply(&pool::files(&node)).await?;
            let installed = if changed { distro.installed(&host, &node).await? } else { installed };
            booting::move_runtime_to_its_disk(&host, &node).await?;
            distro.install(&host, &node, &installed).await?;
            pool::run_hooks(&host, &node, "preJoin", &node.pool.hooks.pre_join).await?;
            version::recall(&host, distro, &node).await?;
        }
        if journal.stage == Stage::Blank
            && brief.ticket.is_none()
            && let Err(error) = distro.pull_ahead(&host, &node).await
        {
            say(&format!("leaving the images for later: {error:#}"));
        }
        let identity = Identity { name: node.name.clone(), address: node.address() };
        self.prepared.replace(Some((host, Rc::new(node))));
        self.held.send_replace(Held::of(brief, journal));
        Ok(identity)
    }

    async fn held_back(&self) -> Result<Option<String>> {
        let Some(cloud) = Cloud::detect(&self.host) else { return Ok(None) };
        let is_ending = self.ready()?.1.pool.leaves_on(LeaveOn::Notice)
            && matches!(cloud.termination_notice().await, Ok(Some(_)));
        Ok(match cloud.in_service().await {
            _ if is_ending => Some("its termination notice to be withdrawn".into()),
            Ok(false) => Some("its autoscaling group to put it in service".into()),
            Ok(true) => None,
            Err(error) if Instance::kept(&self.host).is_some() => {
                return Err(error.context("cannot tell whether this machine is in a warm pool"));
            }
            // It has never answered: some sites turn the metadata service off.
            Err(error) => {
                say(&format!("taking this machine to be in service: {error:#}"));
                None
            }
        })
    }

    async fn endpoint_answers(&self, brief: &Brief) -> bool {
        match &brief.spec.endpoint {
            Some(endpoint) => net::completes_tls(endpoint).await,
            None => false,
        }
    }

    async fn check_datastore(&self, brief: &Brief) -> Result<()> {
        self.refuse_foreign_datastore(brief).await
    }

    async fn found(&self, brief: &Brief) -> Result<()> {
        let (host, node, distro) = self.ready()?;
        let datastore = self.reserve_datastore(brief).await?;
        disks::unprotect(&host).await?;
        self.begin(distro.found(&host, &node, datastore)).await
    }

    async fn grant(&self, _: &Brief) -> Result<Access> {
        let (host, node, _) = self.ready()?;
        let api = self.api()?;
        // k3s reports ready a moment before it takes writes.
        poll("the API to mint a token", PATIENCE, async || {
            keeper::rights::grant(&api, &node).await?;
            keeper::grant(&host, &node, &api, keeper::servers(&node, &api).await?).await
        })
        .await
    }

    async fn has_company(&self, _: &Brief) -> Result<bool> {
        let (host, node, distro) = self.ready()?;
        // A joining server has a member before it has a Node.
        if node.spec.datastore.is_none() && distro.etcd_members(&host, &node, None).await?.len() > 1 {
            return Ok(true);
        }
        let list = nodes::of(&self.api()?).list_metadata(&ListParams::default().limit(2)).await?;
        Ok(list.iter().any(|other| other.name_any() != node.name))
    }

    async fn obstacles(&self, brief: &Brief) -> Result<Vec<u64>> {
        let (host, node, _) = self.ready()?;
        // Once it has begun, a silent member may be this server itself.
        if self.found_state(&node).is_some() {
            return Ok(Vec::new());
        }
        let ticket = nearest_first(&node, brief).await?;
        obstacles::find(&host, &node, &ticket, !self.has_seen_etcd.replace(true)).await
    }

    async fn await_vote(&self) {
        match self.ready() {
            Ok((host, node, _)) => obstacles::await_vote(&host, &node).await,
            Err(_) => std::future::pending().await,
        }
    }

    async fn await_name(&self, brief: &Brief) -> Result<()> {
        let (_, node, _) = self.ready()?;
        // Once it has begun, the Node may be its own.
        match self.found_state(&node) {
            Some(_) => Ok(()),
            None => naming::await_name(&self.host, &node, &nearest_first(&node, brief).await?).await,
        }
    }

    async fn join(&self, brief: &Brief) -> Result<()> {
        self.take_clusters_version(ticket(brief)?).await?;
        let (host, node, distro) = self.ready()?;
        self.vigil.unsettle();
        let ticket = nearest_first(&node, brief).await?;
        tokio::select! {
            joined = self.begin(distro.join(&host, &node, &ticket)) => joined,
            taken = naming::outrun(&node, &ticket) => Err(taken.into()),
        }
    }

    async fn withdraw(&self, brief: &Brief) -> Result<bool> {
        let (host, node, distro) = self.ready()?;
        distro.withdraw(&host, &node, ticket(brief)?).await
    }

    async fn start(&self, brief: &Brief, journal: &Journal) -> Result<()> {
        let (host, node, distro) = self.ready()?;
        self.held.send_replace(Held::of(brief, journal));
        let ticket = brief.ticket.as_ref().filter(|_| journal.is_member() && self.document.seed.is_some());
        if !journal.adopted {
            host.apply(&distro.start_steps(&node, brief.ticket.as_ref())?).await?;
        }
        if let Some(ticket) = ticket.filter(|_| !journal.adopted) {
            distro.repoint(&host, &node, ticket).await?;
            host.apply(&leaving::power_off_steps(&node)?).await?;
        }
        if ticket.is_some() {
            self.door.open()?;
        }
        // A cluster joined by `join` is someone else's to keep.
        if journal.is_member() && node.is_server() && self.document.join.is_none() {
            self.duty.send_replace(Some(Duty {
                host,
                node,
                brief: brief.clone(),
                board: self.board.clone(),
            }));
        }
        Ok(())
    }

    async fn settle(&self, brief: &Brief, journal: &Journal) -> Result<()> {
        let (host, node, _) = self.ready()?;
        let serial = journal.serial(brief, &node.pool_name);
        if journal.adopted {
            // With no pool in its labels, it is given neither the pool's settings nor a turn to change.
            let labels = json!({marks::ID: node.id, marks::SERIAL: serial.to_string()});
            return nodes::mark(&self.api()?, &node.name, labels, json!({})).await.map(drop);
        }
        self.label(&node, serial).await?;
        self.write_kubeconfigs().await?;
        pool::run_hooks(&host, &node, "joined", &node.pool.hooks.joined).await
    }

    async fn watch(&self, brief: &Brief, journal: &Journal, outlook: Outlook<'_>) -> Summons {
        tokio::select! {
            summons = self.keep_vigil(brief, journal, &outlook) => summons,
            summons = self.await_parcel(brief, &outlook) => summons,
            summons = self.await_reason_to_leave(brief) => summons,
        }
    }

    async fn update(&self, brief: &Brief, journal: &Journal, renews: bool) -> Result<bool> {
        self.take_turn(brief, journal, renews).await
    }

    async fn leave(&self, brief: &Brief, departure: Departure) -> Result<bool> {
        self.depart(brief, departure).await
    }

    async fn halt(&self, brief: &Brief) -> Result<()> {
        self.duty.send_replace(None);
        self.held.send_replace(None);
        distro::of(&brief.spec).halt(&self.host, &Setup::new(&self.document, &brief.spec)?).await
    }

    async fn wipe(&self, brief: &Brief) -> Result<()> {
        self.duty.send_replace(None);
        self.held.send_replace(None);
        distro::of(&brief.spec).wipe(&self.host, &Setup::new(&self.document, &brief.spec)?).await?;
        disks::forget(&self.host).await
    }
}
