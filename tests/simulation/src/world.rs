//! All that exists in one run.

use crate::faults::Weather;
use crate::kubernetes::{Cluster, ClusterId, Data};
use crate::operator::Operator;
use crate::promises::{Promise, Violation};
use crate::removal::Removal;
use crate::store::Store;
use fastrand::Rng;
use nodeseed_core::model::guard::Guard;
use nodeseed_core::model::journal::{Journal, Stage};
use nodeseed_core::model::records::Storage;
use nodeseed_core::model::status::Progress;
use nodeseed_core::rules::etcd::Absences;
use nodeseed_core::spec::{Role, Spec};
use nodeseed_protocol::{Keyring, RootKey};
use serde_json::json;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::Instant;

/// Milliseconds: since the run began, or as a span.
pub type Millis = u64;
pub const SECOND: Millis = 1000;
pub const MINUTE: Millis = 60 * SECOND;

pub async fn pause(span: Millis) {
    tokio::time::sleep(Duration::from_millis(span)).await;
}

/// Counts by heading and name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally(pub BTreeMap<(&'static str, String), u64>);

impl Tally {
    pub fn count(&mut self, heading: &'static str, name: impl Display) {
        *self.0.entry((heading, name.to_string())).or_default() += 1;
    }

    pub fn merge(&mut self, other: Self) {
        for (key, count) in other.0 {
            *self.0.entry(key).or_default() += count;
        }
    }
}

#[derive(Debug)]
pub struct Shape {
    pub servers: usize,
    pub agents: usize,
    pub storage: Storage,
    pub endpoint: bool,
    pub founding_takes: Millis,
    /// A server on which founding always fails. It can join.
    pub unfit: Option<usize>,
}

impl Shape {
    fn draw(rng: &mut Rng) -> Self {
        let servers = [1, 2, 2, 2, 3, 3, 3, 3, 4, 5][rng.usize(..10)];
        let storage = [Storage::Shared, Storage::Pinned].get(rng.usize(..6)).copied();
        let storage = storage.unwrap_or(Storage::Embedded);
        let unfit = servers > 1 && storage != Storage::Pinned && rng.u8(..8) == 0;
        Self {
            servers,
            agents: rng.usize(..=2),
            storage,
            endpoint: rng.u8(..3) == 0,
            founding_takes: [5, 10, 20, 50][rng.usize(..4)] * SECOND,
            unfit: unfit.then_some(0),
        }
    }

    fn spec(&self) -> Spec {
        let (distribution, version) = match self.storage {
            Storage::Pinned => ("kubeadm", "v1.34.3"),
            _ => ("k3s", "v1.34.3+k3s1"),
        };
        let spec = json!({
            "name": "simulated",
            "distribution": distribution,
            "version": version,
            "endpoint": self.endpoint.then_some("api.invalid:6443"),
            "datastore": (self.storage != Storage::Embedded).then(|| json!({"endpoint": "https://db.invalid"})),
        });
        serde_json::from_value(spec).expect("the simulation's spec is valid")
    }
}

#[derive(Default)]
pub struct Disk {
    /// What a starting process reads.
    pub journal_text: Option<String>,
    /// The same, for the checks.
    pub journal: Option<Journal>,
    pub data: Option<Data>,
    pub starts_at_boot: bool,
    pub guard: Guard,
    /// Until then `data` is on a disk of its own that is not mounted.
    pub missing_until: Millis,
}

pub struct Node {
    pub name: String,
    pub role: Role,
    pub disk: Disk,
    pub powered: bool,
    pub powered_off_at: Millis,
    pub must_leave: bool,
    /// Whether Kubernetes runs here. It outlives the nodeseed process.
    pub running: bool,
    /// The guard refused its service at boot, and the init system keeps trying.
    pub start_is_retried: bool,
    /// Whether the nodeseed process runs.
    pub alive: bool,
    pub killed: Rc<Notify>,
    pub back_at: Millis,
    pub cut_off_until: Millis,
    pub in_join: bool,
    pub progress: Progress,
    /// When it last stopped saying what it waits for.
    pub explained_at: Option<Millis>,
    /// When it last started, changed stage or had a call fail: it needs a while to react.
    pub excused_at: Millis,
}

impl Node {
    pub fn stage(&self) -> &Stage {
        self.disk.journal.as_ref().map_or(&Stage::Blank, |journal| &journal.stage)
    }

    pub fn is_server(&self) -> bool {
        self.role == Role::Server
    }

    pub fn holds(&self, cluster: ClusterId) -> bool {
        self.disk.data.is_some_and(|data| data.cluster == cluster)
    }
}

pub struct World {
    pub rng: Rng,
    pub shape: Shape,
    pub spec: Spec,
    pub keys: Keyring,
    pub nodes: Vec<Node>,
    pub clusters: Vec<Cluster>,
    /// The cluster in the external datastore, and the era in which it was last founded.
    pub datastore: Option<(ClusterId, u64)>,
    /// The cluster that each record of an established edition leads into, by the record's signature.
    pub tickets: BTreeMap<String, ClusterId>,
    pub store: Store,
    pub absences: Absences,
    pub operator: Operator,
    pub weather: Weather,
    pub removal: Option<Removal>,
    pub violation: Option<Violation>,
    pub tally: Tally,
    pub trace: Vec<String>,
    began: Instant,
}

impl World {
    pub fn new(number: u64, removal: Option<Removal>) -> Self {
        let mut rng = Rng::with_seed(number);
        let shape = Shape::draw(&mut rng);
        Self {
            rng,
            spec: shape.spec(),
            trace: vec![format!("{shape:?}")],
            shape,
            keys: RootKey::from_bytes([7; 32]).keyring(1, 1),
            nodes: Vec::new(),
            clusters: Vec::new(),
            datastore: None,
            tickets: BTreeMap::new(),
            store: Store::default(),
            absences: Absences::default(),
            operator: Operator::default(),
            weather: Weather::default(),
            removal,
            violation: None,
            tally: Tally::default(),
            began: Instant::now(),
        }
    }

    /// Adds a blank machine, which is powered on at `boots_at`.
    pub fn add_node(&mut self, role: Role, boots_at: Millis) -> usize {
        self.nodes.push(Node {
            name: format!("{}{}", role.name(), self.nodes.len()),
            role,
            disk: Disk::default(),
            powered: false,
            powered_off_at: 0,
            must_leave: false,
            running: false,
            alive: false,
            killed: Rc::default(),
            back_at: boots_at,
            cut_off_until: 0,
            in_join: false,
            start_is_retried: false,
            progress: Progress::default(),
            explained_at: None,
            excused_at: 0,
        });
        self.nodes.len() - 1
    }

    pub fn now(&self) -> Millis {
        self.began.elapsed().as_millis() as Millis
    }

    pub fn lacks(&self, rule: Removal) -> bool {
        self.removal == Some(rule)
    }

    /// The product's own random ids must stay out of the trace, or a replay would differ.
    pub fn note(&mut self, event: impl Display) {
        if self.violation.is_none() {
            let now = self.now();
            self.trace.push(format!("{:5}.{:03} {event}", now / SECOND, now % SECOND));
        }
    }

    pub fn note_of(&mut self, node: usize, event: impl Display) {
        self.note(format!("{}: {event}", self.nodes[node].name));
    }

    pub fn violate(&mut self, promise: Promise, what: String) {
        let violation = Violation { promise, what };
        self.note(&violation);
        self.violation.get_or_insert(violation);
    }
}

/// The world, as the run's tasks share it.
#[derive(Clone)]
pub struct Sim(Rc<RefCell<World>>);

impl Sim {
    pub fn new(world: World) -> Self {
        Self(Rc::new(RefCell::new(world)))
    }

    pub fn with<T>(&self, action: impl FnOnce(&mut World) -> T) -> T {
        action(&mut self.0.borrow_mut())
    }
}
