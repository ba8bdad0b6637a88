//! A seed process in a temporary directory, and the requests that its cluster would make.

use crate::client::{Call, PATIENCE, Reply};
use crate::postgres::Postgres;
use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nodeseed_protocol::*;
use rcgen::{KeyPair, PublicKeyData};
use rusqlite::OptionalExtension;
use serde_json::Value;
use std::fs::{self, File};
use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tempfile::TempDir;

pub const SECRET: &str = "the-join-token-in-plain-text";

pub fn root() -> RootKey {
    RootKey::from_bytes([7; 32])
}

pub fn keys() -> Keyring {
    root().keyring(1, 1)
}

pub fn bearer(caller: Caller) -> String {
    match caller {
        Caller::Admin => root().admin_bearer(),
        Caller::Server => keys().server.bearer(),
        Caller::Agent => keys().agent.bearer(),
    }
}

/// The one line of the TLS key's PEM.
pub fn key_line() -> String {
    let pkcs8_head = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
    BASE64_STANDARD.encode([&pkcs8_head[..], &root().tls_seed()[..]].concat())
}

pub fn tls_key() -> KeyPair {
    KeyPair::from_pem(&format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n", key_line()))
        .unwrap()
}

pub fn pin() -> String {
    sha256_hex(tls_key().subject_public_key_info())
}

pub fn cluster_entry(name: &str, root: &RootKey) -> String {
    let keys = root.keyring(1, 1);
    format!(
        "  - name: {name}\n    id: {}\n    verifyingKey: {}\n    adminBearerHash: {}\n    \
         serverBearerHash: {}\n    agentBearerHash: {}\n",
        root.id(),
        keys.server.verifier(),
        sha256_hex(root.admin_bearer()),
        keys.server.bearer_hash(),
        keys.agent.bearer_hash(),
    )
}

/// Its leases outlast any test.
pub fn seed_yaml() -> String {
    format!(
        "apiVersion: nodeseed/v1\nkind: Seed\nlisten: 127.0.0.1:0\nleaseSeconds: 3600\ntls:\n  key: |\n    \
         -----BEGIN PRIVATE KEY-----\n    {}\n    -----END PRIVATE KEY-----\nclusters:\n{}",
        key_line(),
        cluster_entry("demo", &root()),
    )
}

pub fn contents(era: u64, revision: u64) -> Contents {
    sealed(&keys(), era, revision, SECRET.as_bytes())
}

pub fn sealed(keys: &Keyring, era: u64, revision: u64, plain: &[u8]) -> Contents {
    let subjects = match revision {
        0 => [Subject::Spec(Role::Server), Subject::Spec(Role::Agent)],
        _ => [Subject::Ticket(Role::Server), Subject::Ticket(Role::Agent)],
    };
    let seal = |subject| Record::seal(keys, subject, Edition { era, revision }, &[], plain);
    Contents { records: subjects.map(seal).into(), agent_bearer_hash: keys.agent.bearer_hash() }
}

pub fn claim(node: &str) -> Request {
    Request::Claim { node: node.into(), attempt: "first".into(), era: 1 }
}

pub fn publish(claim_id: &str) -> Request {
    Request::Publish { claim_id: claim_id.into(), era: 1, cluster: "one".into(), contents: contents(1, 1) }
}

pub fn refill(revision: u64) -> Request {
    Request::Refill { cluster: "one".into(), contents: contents(1, revision) }
}

pub fn status(role: Role, node: &NodeKey) -> Statement {
    Statement::seal(keys().of(role), node, Purpose::Status, SECRET.as_bytes())
}

pub fn path(tail: &str) -> String {
    format!("/v1/clusters/{}{tail}", root().id())
}

pub fn head(method: &str, path: &str, bearer: &str, framing: &str) -> String {
    format!(
        "{method} {path} HTTP/1.1\r\nHost: seed\r\n\
         Authorization: Bearer {bearer}\r\n{framing}\r\n\r\n"
    )
}

pub fn request(method: &str, path: &str, bearer: &str, body: &str) -> String {
    head(method, path, bearer, &format!("Content-Length: {}", body.len())) + body
}

pub fn posting(caller: Caller, tail: &str, body: &impl serde::Serialize) -> String {
    request("POST", &path(tail), &bearer(caller), &serde_json::to_string(body).unwrap())
}

/// Says so past the test runner's capture, or fails where everything must run.
pub fn skip(reason: &str) {
    assert!(std::env::var_os("NODESEED_SKIP_NOTHING").is_none(), "{reason}");
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", std::thread::current().name().unwrap());
}

#[derive(Clone)]
pub enum Store {
    Sqlite,
    Postgres(Arc<Postgres>),
}

impl Store {
    pub fn postgres() -> Option<Self> {
        postgres().map(|postgres| Self::Postgres(postgres.into()))
    }

    pub fn server(&self) -> &Postgres {
        let Self::Postgres(postgres) = self else { panic!("SQLite has no server") };
        postgres
    }

    pub fn configured(&self, yaml: &str) -> Seed {
        let mut seed = Seed::configured(self.added_to(yaml));
        seed.store = self.clone();
        seed
    }

    fn added_to(&self, yaml: &str) -> String {
        let Self::Postgres(postgres) = self else { return yaml.into() };
        format!("{yaml}database: {}\n", postgres.local_url())
    }

    pub fn running(&self, yaml: &str) -> Seed {
        let mut seed = self.configured(yaml);
        seed.start();
        seed
    }

    pub fn opened(&self) -> Seed {
        let seed = self.running(&seed_yaml());
        seed.open(1).ok::<Accepted>();
        seed
    }
}

pub fn postgres() -> Option<Postgres> {
    let postgres = Postgres::create("127.0.0.1").inspect(Postgres::start);
    if postgres.is_none() {
        skip("it needs PostgreSQL: install Debian's postgresql");
    }
    postgres
}

/// Makes two tests of each function that takes a `Store`.
macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[test] fn $test() { super::$test(&crate::harness::Store::Sqlite) })*
        }
        mod postgres {
            $(#[test] fn $test() { crate::harness::Store::postgres().inspect(super::$test); })*
        }
    };
}
pub(crate) use on_both_stores;

#[track_caller]
pub fn eventually<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub struct Seed {
    pub home: TempDir,
    pub address: SocketAddr,
    /// The words before the program's name.
    pub wrapper: Vec<String>,
    store: Store,
    process: Option<Child>,
}

impl Seed {
    pub fn configured(yaml: impl AsRef<[u8]>) -> Self {
        let home = TempDir::new().unwrap();
        fs::write(home.path().join("seed.yaml"), yaml).unwrap();
        let wrapper = vec!["env".into()];
        Self { home, address: ([127, 0, 0, 1], 0).into(), wrapper, store: Store::Sqlite, process: None }
    }

    pub fn running(yaml: &str) -> Self {
        Store::Sqlite.running(yaml)
    }

    pub fn opened() -> Self {
        Store::Sqlite.opened()
    }

    pub fn data(&self) -> PathBuf {
        self.home.path().join("seed-data")
    }

    pub fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.data().join("seed.db")).unwrap()
    }

    /// Runs a statement on the store, behind the seed's back, and returns its first value as text.
    pub fn sql(&self, sql: &str) -> String {
        let Store::Postgres(postgres) = &self.store else {
            return self
                .database()
                .query_row(sql, [], |row| row.get(0))
                .optional()
                .unwrap()
                .unwrap_or_default();
        };
        postgres.sql(sql)
    }

    pub fn stored(&self) -> Cluster {
        serde_json::from_str(&self.sql("SELECT state FROM clusters")).unwrap()
    }

    /// The log's lines for one event.
    pub fn events(&self, event: &str) -> Vec<Value> {
        let log = self.log();
        let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let lines = lines.map(|line| serde_json::from_str::<Value>(line).unwrap_or_else(|_| panic!("{log}")));
        lines.filter(|line| line["event"] == event).collect()
    }

    /// Returns the log's line about it.
    pub fn reload(&self, yaml: &str) -> Value {
        let earlier = self.events("reload").len();
        fs::write(self.home.path().join("seed.yaml"), self.store.added_to(yaml)).unwrap();
        kill(self.pid(), Signal::SIGHUP).unwrap();
        eventually(|| self.events("reload").get(earlier).cloned())
    }

    /// Zero for one that has not been counted yet.
    pub fn metric(&self, name: &str) -> u64 {
        let text = self.call("GET", "/metrics", "", "").reply().body;
        let value = text.lines().find_map(|line| line.strip_prefix(&format!("nodeseed_{name} ")));
        value.map_or(0, |value| value.parse().unwrap())
    }

    pub fn await_metric(&self, name: &str, value: usize) {
        eventually(|| (self.metric(name) == value as u64).then_some(()));
    }

    pub fn await_readiness(&self, status: u16) {
        eventually(|| (self.call("GET", "/readyz", "", "").reply().status == status).then_some(()));
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.process.as_ref().unwrap().id() as i32)
    }

    /// The most memory that the process has had so far.
    pub fn peak_kib(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap()
    }

    pub fn spawn(&mut self, arguments: &[&str]) {
        let log = File::create(self.home.path().join("log")).unwrap();
        let mut command = Command::new(&self.wrapper[0]);
        command.args(&self.wrapper[1..]).arg(env!("CARGO_BIN_EXE_nodeseed-server"));
        command.arg("--config").arg(self.home.path().join("seed.yaml")).args(arguments);
        self.process = Some(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
    }

    pub fn start(&mut self) {
        self.spawn(&[]);
        self.await_listening();
    }

    pub fn await_listening(&mut self) {
        self.address = eventually(|| self.events("listening").pop()?["address"].as_str()?.parse().ok());
    }

    /// The exit status and output of a run that ends by itself.
    pub fn run(&mut self, arguments: &[&str]) -> (i32, String) {
        self.spawn(arguments);
        (self.exit().code().unwrap(), self.log())
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        kill(self.pid(), signal).unwrap();
        self.exit()
    }

    fn exit(&mut self) -> ExitStatus {
        eventually(|| self.process.as_mut().unwrap().try_wait().unwrap())
    }

    pub fn send(&self, bytes: &str) -> Call {
        Call::start(self.address, &pin(), bytes).unwrap()
    }

    pub fn call(&self, method: &str, path: &str, bearer: &str, body: &str) -> Call {
        self.send(&request(method, path, bearer, body))
    }

    pub fn get(&self, caller: Caller, tail: &str) -> Call {
        self.call("GET", &path(tail), &bearer(caller), "")
    }

    pub fn post(&self, caller: Caller, tail: &str, body: &impl serde::Serialize) -> Call {
        self.send(&posting(caller, tail, body))
    }

    pub fn view(&self, caller: Caller) -> View {
        self.get(caller, "").reply().ok()
    }

    /// Starts a long-poll for whatever follows `seen`.
    pub fn wait(&self, caller: Caller, seen: &View) -> Call {
        self.get(caller, &format!("?seen={}&wait=55", seen.tag))
    }

    pub fn act(&self, caller: Caller, request: &Request) -> Reply {
        self.post(caller, "/actions", request).reply()
    }

    pub fn open(&self, era: u64) -> Reply {
        let store_id = self.view(Caller::Admin).store_id;
        self.act(Caller::Admin, &Request::Open { store_id, contents: contents(era, 0), replace: era > 1 })
    }

    pub fn claimed(&self) -> String {
        self.act(Caller::Server, &claim("a")).ok::<Accepted>().claim_id.unwrap()
    }

    pub fn report(&self, caller: Caller, status: &Statement) -> Reply {
        self.post(caller, "/nodes", status).reply()
    }

    pub fn nodes(&self) -> Vec<Heard> {
        self.get(Caller::Admin, "/nodes").reply().ok::<Nodes>().nodes
    }
}

impl Drop for Seed {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}
