//! All that exists in one run.

use crate::promises::Promise;
use fastrand::Rng;
use jiff::Timestamp;
use nodeseed::operator::opening::Opened;
use nodeseed_core::model::backup::{BackupId, Server};
use nodeseed_core::model::journal::{Journal, Stage};
use nodeseed_core::model::status::Progress;
use nodeseed_core::spec::Spec;
use nodeseed_protocol::{Cluster, Edition, Keyring, RootKey};
use serde_json::json;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::Instant;

pub type Seconds = u64;
pub const CLUSTER: &str = "the-authority";
/// `autoRestore.after`.
pub const AFTER: Seconds = 120;

pub async fn pause(span: Seconds) {
    tokio::time::sleep(Duration::from_secs(span)).await;
}

/// One etcd cluster. Each founding and each restore makes another.
pub struct Etcd {
    pub era: u64,
    pub members: BTreeSet<usize>,
    pub revision: u64,
    /// Its founder has gone on to publish.
    pub is_announced: bool,
}

#[derive(Clone, Copy)]
pub struct Data {
    pub etcd: usize,
    pub revision: u64,
}

#[derive(Default)]
pub struct Node {
    pub journal: Option<Journal>,
    pub data: Option<Data>,
    pub backups: Vec<BackupId>,
    /// The era and revision of the newest data that it has had, whatever has become of that.
    pub newest: (u64, u64),
    pub starts_at_boot: bool,
    pub is_running: bool,
    pub is_alive: bool,
    pub is_destroyed: bool,
    pub back_at: Seconds,
    pub killed: Rc<Notify>,
    /// Until then it reaches no seed, and only machines that are cut off too.
    pub cut_off_until: Seconds,
    /// Until then it reaches the seed, and no machine.
    pub alone_until: Seconds,
    pub progress: Progress,
    pub outage_since: Option<Seconds>,
    /// When it last could reach a quorum, whether or not it looked.
    pub last_quorum: Seconds,
    /// When it last had been without one for about `AFTER`.
    pub last_long_outage: Option<Seconds>,
    /// The machines that existed at its last roll call, and had not heard of the order.
    pub unheard: Vec<usize>,
}

impl Node {
    pub fn stage(&self) -> &Stage {
        self.journal.as_ref().map_or(&Stage::Blank, |journal| &journal.stage)
    }

    pub fn era(&self) -> u64 {
        self.journal
            .as_ref()
            .and_then(|journal| journal.records.first())
            .map_or(0, |record| record.edition.era)
    }
}

/// A status at the seed.
pub struct Status {
    pub progress: Progress,
    pub outage: Option<Seconds>,
    pub at: Seconds,
}

pub struct World {
    pub rng: Rng,
    pub keys: Keyring,
    pub spec: Spec,
    pub is_unattended: bool,
    pub nodes: Vec<Node>,
    pub etcds: Vec<Etcd>,
    /// Those in a bucket, which outlives everything.
    pub backups: Vec<BackupId>,
    pub seed: Cluster,
    pub store: u32,
    pub seed_changed: Rc<Notify>,
    pub statuses: BTreeMap<usize, Status>,
    pub opened: Option<Opened>,
    pub vouched: BTreeSet<usize>,
    /// Chances in 1,000 that a fault strikes at an opportunity.
    pub storm: u32,
    pub list_read: Rc<Notify>,
    pub broken: Option<Promise>,
    pub events: BTreeSet<String>,
    pub trace: Vec<String>,
    began: Instant,
}

pub fn address(node: usize) -> IpAddr {
    [192, 0, 2, node as u8].into()
}

pub fn server(node: usize) -> Server {
    Server { id: None, name: Some(format!("s{node}")), address: Some(address(node)) }
}

impl World {
    pub fn new(number: u64) -> Self {
        let mut rng = Rng::with_seed(number);
        let spec = json!({"name": "simulated", "distribution": "k3s", "version": "v1.34.3+k3s1"});
        Self {
            is_unattended: rng.bool(),
            rng,
            keys: RootKey::from_bytes([7; 32]).keyring(0, 0),
            spec: serde_json::from_value(spec).expect("the simulation's spec is valid"),
            nodes: Vec::new(),
            etcds: Vec::new(),
            backups: Vec::new(),
            seed: Cluster::default(),
            store: 0,
            seed_changed: Rc::default(),
            statuses: BTreeMap::new(),
            opened: None,
            vouched: BTreeSet::new(),
            storm: 0,
            list_read: Rc::default(),
            broken: None,
            events: BTreeSet::new(),
            trace: Vec::new(),
            began: Instant::now(),
        }
    }

    pub fn now(&self) -> Seconds {
        self.began.elapsed().as_secs()
    }

    pub fn now_ms(&self) -> u64 {
        self.began.elapsed().as_millis() as u64
    }

    pub fn note(&mut self, event: impl Display) {
        if self.broken.is_none() {
            self.trace.push(format!("{:5} {event}", self.now()));
        }
    }

    pub fn strikes(&mut self) -> bool {
        self.rng.u32(..1000) < self.storm
    }

    pub fn existing(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&node| !self.nodes[node].is_destroyed).collect()
    }

    pub fn reaches_seed(&self, node: usize) -> bool {
        self.nodes[node].cut_off_until <= self.now()
    }

    fn are_linked(&self, one: usize, other: usize) -> bool {
        let is_alone = |node: usize| self.nodes[node].alone_until > self.now();
        one == other
            || (!is_alone(one) && !is_alone(other) && self.reaches_seed(one) == self.reaches_seed(other))
    }

    /// The members of `etcd` that `node` reaches, if they are a quorum.
    pub fn quorum_from(&self, node: usize, etcd: usize) -> Option<Vec<usize>> {
        let serves = |&member: &usize| {
            let Node { is_running, data, .. } = &self.nodes[member];
            *is_running && data.is_some_and(|data| data.etcd == etcd) && self.are_linked(node, member)
        };
        let members = &self.etcds[etcd].members;
        Some(Vec::from_iter(members.iter().copied().filter(serves))).filter(|it| 2 * it.len() > members.len())
    }

    pub fn quorum(&self, etcd: usize) -> Option<Vec<usize>> {
        self.etcds[etcd].members.iter().find_map(|&member| self.quorum_from(member, etcd))
    }

    pub fn serving(&self) -> Vec<usize> {
        (0..self.etcds.len())
            .filter(|&etcd| self.etcds[etcd].is_announced && self.quorum(etcd).is_some())
            .collect()
    }

    /// Each etcd that has a quorum takes a write.
    pub fn write(&mut self) {
        for etcd in self.serving() {
            self.etcds[etcd].revision += 1;
            let Etcd { era, revision, .. } = self.etcds[etcd];
            for member in self.quorum(etcd).unwrap_or_default() {
                (self.nodes[member].data, self.nodes[member].newest) =
                    (Some(Data { etcd, revision }), (era, revision));
            }
        }
    }

    pub fn backup_of(&self, era: u64, revision: u64) -> BackupId {
        let time = Timestamp::from_second(self.now() as i64).expect("runs are short");
        BackupId::new(time, CLUSTER, Edition { era, revision: 1 }, revision)
    }

    pub fn back_up(&mut self) {
        let Some(&etcd) = self.serving().last().filter(|_| self.seed.is_established()) else { return };
        self.backups.push(self.backup_of(self.etcds[etcd].era, self.etcds[etcd].revision));
    }

    /// Statuses reach the seed within a second.
    pub fn report(&mut self) {
        for node in self
            .existing()
            .into_iter()
            .filter(|&node| self.nodes[node].is_alive && self.reaches_seed(node))
            .collect::<Vec<_>>()
        {
            let (Node { progress, outage_since, .. }, at) = (&self.nodes[node], self.now());
            self.statuses.insert(
                node,
                Status { progress: progress.clone(), outage: outage_since.map(|since| at - since), at },
            );
        }
    }

    pub fn crash(&mut self, node: usize, outage: Seconds) {
        let back_at = self.now().saturating_add(outage);
        let node = &mut self.nodes[node];
        (node.back_at, node.outage_since, node.progress) =
            (node.back_at.max(back_at), None, Progress::default());
        if std::mem::take(&mut node.is_alive) {
            node.killed.notify_one();
        }
    }

    pub fn cut_power(&mut self, node: usize, outage: Seconds) {
        self.crash(node, outage);
        self.nodes[node].is_running = false;
    }

    pub fn destroy(&mut self, node: usize) {
        self.cut_power(node, 1 << 30);
        self.nodes[node].is_destroyed = true;
    }

    pub fn empty_seed(&mut self) {
        self.note("the seed is replaced");
        (self.seed, self.store) = (Cluster::default(), self.store + 1);
        self.statuses.clear();
        self.seed_changed.notify_waiters();
    }
}

/// The world, as the run's tasks share it.
#[derive(Clone)]
pub struct Sim(pub Rc<RefCell<World>>);

impl Sim {
    pub fn with<T>(&self, action: impl FnOnce(&mut World) -> T) -> T {
        action(&mut self.0.borrow_mut())
    }
}
