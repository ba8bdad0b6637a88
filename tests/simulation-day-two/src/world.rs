//! All that exists in one run.

use crate::api::Api;
use crate::etcd::Member;
use crate::faults::Fault;
use crate::keeper::Keeper;
use crate::promises::Promise;
use crate::turn::Work;
use fastrand::Rng;
use jiff::Timestamp;
use nodeseed_core::model::cluster_state::ClusterState;
use nodeseed_core::model::etcd::JoinNote;
use nodeseed_core::model::journal::{Journal, Stage};
use nodeseed_core::model::orders::Orders;
use nodeseed_core::rules::member::{Assurance, Doubts};
use nodeseed_core::spec::{Role, Spec};
use nodeseed_protocol::{Edition, Keyring, RootKey};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// Since the run began, or as a span.
pub type Seconds = u64;
pub const MINUTE: Seconds = 60;
pub const NEVER: Seconds = u64::MAX;

/// One role's part of an edition.
pub struct Records {
    pub edition: Edition,
    pub spec: Value,
    pub orders: Orders,
}

/// What a nodeseed process forgets when it ends.
#[derive(Default)]
pub struct Process {
    pub next_look: Seconds,
    /// The version of its Node at its last look.
    pub seen: Option<String>,
    pub assurance: Option<Assurance>,
    pub doubts: Doubts,
    pub turn_doubts: Doubts,
    pub address_lost: Option<Seconds>,
    pub work: Option<Work>,
    pub keeper: Keeper,
}

pub struct Machine {
    pub name: &'static str,
    pub role: Role,
    pub id: String,
    pub address: IpAddr,
    /// It runs the first release.
    pub is_released: bool,
    pub journal: Journal,
    pub records: Option<Rc<Records>>,
    /// The etcd member whose data is on its disk.
    pub member: Option<u64>,
    /// What it really runs. None for a mixture.
    pub content: Option<Value>,
    pub renews: bool,
    pub wants_reboot: bool,
    pub boots: u64,
    /// The names of the keys with which it reads Secrets, the one that writes first.
    pub secret_keys: Vec<String>,
    /// A disruption budget holds one of its pods until then.
    pub pod_held_until: Seconds,
    pub process: Process,
    pub off_until: Seconds,
    pub cut_off_until: Seconds,
    /// Its process alone is down or paused until then.
    pub idle_until: Seconds,
    /// Its own turn has stopped Kubernetes until then.
    pub stopped_until: Seconds,
    pub last_up: Seconds,
    /// When it last came back.
    pub up_since: Seconds,
    /// Its kubelet has started, and makes a Node if there is none.
    pub registers: bool,
    pub permits: Permits,
}

/// What was truly asked or granted. Only the checks know it.
#[derive(Default)]
pub struct Permits {
    pub turn: bool,
    pub reboot: bool,
    pub granted_at: Seconds,
    pub leave: bool,
    /// The sequences of its own requests to leave that no keeper has answered.
    pub requests: BTreeSet<u64>,
    /// It went silent in a partition of many.
    pub is_among_many: bool,
}

impl Machine {
    pub fn is_server(&self) -> bool {
        self.role == Role::Server
    }

    pub fn pool(&self) -> &'static str {
        self.role.name()
    }

    pub fn is_gone(&self) -> bool {
        self.off_until == NEVER || matches!(self.journal.stage, Stage::Left(_))
    }

    pub fn is_in_turn(&self) -> bool {
        matches!(self.journal.stage, Stage::Updating { .. })
    }
}

pub struct World {
    pub rng: Rng,
    pub now: Seconds,
    pub keys: Keyring,
    /// What no `apply` here changes of the spec.
    pub spec: Rc<Spec>,
    pub renewal_stops_etcd: bool,
    pub machines: Vec<Machine>,
    pub api: Api,
    pub members: Vec<Member>,
    /// The latest for servers, and for agents.
    pub records: Option<[Rc<Records>; 2]>,
    /// The server in the join slot.
    pub joiner: Option<(usize, JoinNote)>,
    /// The faults of this storm, each with its chances in 10,000.
    pub storm: Vec<(Fault, u32)>,
    /// What the operator last gave each pool.
    pub wanted: BTreeMap<&'static str, Value>,
    /// Some node or keeper has been of the first release, or etcd has been restored.
    pub has_had_released: bool,
    pub has_been_restored: bool,
    /// The keys under which some Secret is stored.
    pub stored_under: BTreeSet<String>,
    pub violation: Option<(Promise, String)>,
    pub counts: BTreeMap<String, u64>,
    pub trace: Vec<String>,
    numbers: u64,
    began: Instant,
}

const SERVERS: [&str; 9] = ["s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7", "s8"];
const AGENTS: [&str; 7] = ["a0", "a1", "a2", "a3", "a4", "a5", "a6"];

impl World {
    pub fn new(number: u64, spec: Value) -> Self {
        let mut rng = Rng::with_seed(number);
        Self {
            renewal_stops_etcd: rng.bool(),
            rng,
            now: 0,
            keys: RootKey::from_bytes([7; 32]).keyring(0, 0),
            spec: Rc::new(serde_json::from_value(spec.clone()).expect("the simulation's spec is valid")),
            machines: Vec::new(),
            wanted: ["server", "agent"].map(|pool| (pool, content(&spec, pool))).into(),
            api: Api::new(ClusterState { spec, stale: true, ..ClusterState::default() }),
            members: Vec::new(),
            records: None,
            joiner: None,
            storm: Vec::new(),
            has_had_released: false,
            has_been_restored: false,
            stored_under: ["0".into()].into(),
            violation: None,
            counts: BTreeMap::new(),
            trace: Vec::new(),
            numbers: 0,
            began: Instant::now(),
        }
    }

    /// Powers a blank machine on, if there is a name left for it.
    pub fn add_machine(&mut self, role: Role, is_released: bool) -> Option<usize> {
        let names = if role == Role::Server { &SERVERS[..] } else { &AGENTS };
        let name = names.get(self.machines.iter().filter(|machine| machine.role == role).count())?;
        let (journal, address) = (Journal::new(String::new()), self.new_address());
        self.has_had_released |= is_released;
        self.machines.push(Machine {
            name,
            role,
            id: journal.key.node_id(),
            address,
            is_released,
            journal,
            records: None,
            member: None,
            content: None,
            renews: false,
            wants_reboot: false,
            boots: 0,
            secret_keys: Vec::new(),
            pod_held_until: 0,
            process: Process::default(),
            off_until: 0,
            cut_off_until: 0,
            idle_until: 0,
            stopped_until: 0,
            last_up: self.now,
            up_since: 0,
            registers: false,
            permits: Permits::default(),
        });
        Some(self.machines.len() - 1)
    }

    pub fn new_number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    pub fn new_address(&mut self) -> IpAddr {
        let [.., high, low] = self.new_number().to_be_bytes();
        [10, 0, high, low].into()
    }

    pub fn named(&self, name: &str) -> Option<usize> {
        self.machines.iter().position(|machine| machine.name == name)
    }

    pub fn instant(&self) -> Instant {
        self.began + Duration::from_secs(self.now)
    }

    pub fn today(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + Duration::from_secs(self.now)
    }

    pub fn is_connected(&self, index: usize) -> bool {
        self.machines[index].off_until.max(self.machines[index].cut_off_until) <= self.now
    }

    /// Whether its Kubernetes runs, and others reach it.
    pub fn is_up(&self, index: usize) -> bool {
        let machine = &self.machines[index];
        let has_its_address =
            machine.journal.identity.as_ref().is_some_and(|it| it.address == machine.address);
        self.is_connected(index)
            && has_its_address
            && machine.journal.is_member()
            && machine.stopped_until <= self.now
    }

    /// The product's random ids must stay out of the trace, or a replay would differ.
    pub fn note(&mut self, event: impl Display) {
        if self.violation.is_none() {
            self.trace.push(format!("{:5} {event}", self.now));
        }
    }

    pub fn note_of(&mut self, index: usize, event: impl Display) {
        self.note(format!("{}: {event}", self.machines[index].name));
    }

    pub fn count(&mut self, name: impl Display) {
        *self.counts.entry(name.to_string()).or_default() += 1;
    }
}

/// All of a spec that a pool's nodes must restart for.
pub fn content(spec: &Value, pool: &str) -> Value {
    spec["pools"][pool]["env"]["CONTENT"].clone()
}
