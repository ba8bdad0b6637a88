//! A seed process in a temporary directory, and the requests that its cluster would make.

use crate::client::{Call, PATIENCE, Reply};
use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nodeseed_protocol::*;
use rcgen::{KeyPair, PublicKeyData};
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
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
        "{method} {path} HTTP/1.1\r\nHost: seed\r\nConnection: close\r\n\
         Authorization: Bearer {bearer}\r\n{framing}\r\n\r\n"
    )
}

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
    process: Option<Child>,
}

impl Seed {
    pub fn configured(yaml: impl AsRef<[u8]>) -> Self {
        let home = TempDir::new().unwrap();
        fs::write(home.path().join("seed.yaml"), yaml).unwrap();
        Self { home, address: ([127, 0, 0, 1], 0).into(), process: None }
    }

    pub fn running(yaml: &str) -> Self {
        let mut seed = Self::configured(yaml);
        seed.start();
        seed
    }

    pub fn opened() -> Self {
        let seed = Self::running(&seed_yaml());
        seed.open(1).ok::<Accepted>();
        seed
    }

    pub fn data(&self) -> PathBuf {
        self.home.path().join("seed-data")
    }

    pub fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.data().join("seed.db")).unwrap()
    }

    pub fn stored(&self) -> Cluster {
        let state =
            self.database().query_row("SELECT state FROM clusters", [], |row| row.get::<_, String>(0));
        serde_json::from_str(&state.unwrap()).unwrap()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap()
    }

    fn spawn(&mut self, arguments: &[&str]) {
        let log = File::create(self.home.path().join("log")).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_nodeseed-server"));
        command.arg("--config").arg(self.home.path().join("seed.yaml")).args(arguments);
        self.process = Some(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
    }

    pub fn start(&mut self) {
        self.spawn(&[]);
        self.address = eventually(|| {
            let log = self.log();
            assert!(!log.contains("error: "), "{log}");
            log.split_once("listening on ")?.1.split_once('\n')?.0.parse().ok()
        });
    }

    /// The exit status and output of a run that ends by itself.
    pub fn run(&mut self, arguments: &[&str]) -> (i32, String) {
        self.spawn(arguments);
        (self.exit().code().unwrap(), self.log())
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        kill(Pid::from_raw(self.process.as_ref().unwrap().id() as i32), signal).unwrap();
        self.exit()
    }

    fn exit(&mut self) -> ExitStatus {
        eventually(|| self.process.as_mut().unwrap().try_wait().unwrap())
    }

    pub fn send(&self, bytes: &str) -> Call {
        Call::start(self.address, &tls_key().subject_public_key_info(), bytes)
    }

    pub fn call(&self, method: &str, path: &str, bearer: &str, body: &str) -> Call {
        self.send(&(head(method, path, bearer, &format!("Content-Length: {}", body.len())) + body))
    }

    pub fn get(&self, caller: Caller, tail: &str) -> Call {
        self.call("GET", &path(tail), &bearer(caller), "")
    }

    pub fn post(&self, caller: Caller, tail: &str, body: &impl serde::Serialize) -> Call {
        self.call("POST", &path(tail), &bearer(caller), &serde_json::to_string(body).unwrap())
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
