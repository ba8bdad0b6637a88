//! The seed's side: agents' long-polls, and a founder's publish.

use super::{ControlSocket, Store, Tls};
use crate::block_on;
use anyhow::{Context, Result, ensure};
use nodeseed::operator::directory::ClusterDir;
use nodeseed::sealing;
use nodeseed::seed::{Seed as _, SeedClient};
use nodeseed_core::model::records::{Access, Ticket};
use nodeseed_lab::{Cluster, Distribution, HOST, Lab, eventually, minutes};
use nodeseed_protocol::{Contents, Edition, Request, RoleKey};
use serde_json::json;
use std::io::{BufRead, BufReader, Read, Write};

/// About what kubeadm's authority, a token and their keys' names come to.
const WAY_IN_BYTES: usize = 1300;

pub struct Seed<'lab> {
    cluster: Cluster<'lab>,
    dir: ClusterDir,
    contents: Contents,
}

pub struct Running<'a> {
    seed: &'a Seed<'a>,
    control_socket: ControlSocket,
    founder: SeedClient,
    claim_id: String,
    poll: String,
    process: u32,
}

impl<'lab> Seed<'lab> {
    pub fn prepare(lab: &'lab Lab, round: u32) -> Result<Self> {
        let cluster = Cluster::init(lab, &format!("waiters-{round}"), Distribution::Kubeadm, "")?;
        cluster.configure_seed("leaseSeconds: 600")?;
        let dir = ClusterDir::load(&cluster.dir(), &[])?;
        let ticket = Ticket {
            cluster: "one".into(),
            servers: vec![HOST.into()],
            join_credentials: json!("x".repeat(WAY_IN_BYTES)),
        };
        let access = Access { server: ticket.clone(), agent: ticket, kubeconfig: json!({}) };
        let contents =
            sealing::seal(&dir.keyring(), Edition { era: 1, revision: 1 }, &dir.spec, Some(&access));
        Ok(Self { cluster, dir, contents })
    }

    /// The records that an agent is sent.
    pub fn ticket(&self) -> Result<Vec<u8>> {
        Ok(serde_json::to_vec(&Vec::from_iter(
            self.contents.records.iter().filter(|record| record.is_for_agents()),
        ))?)
    }

    pub fn start(&self) -> Result<Running<'_>> {
        self.cluster.start_seed()?;
        self.cluster.nodeseed("open", &[])?;
        let (keys, pins) = (self.dir.keyring(), self.dir.seed_pins());
        let client = |key: &RoleKey| SeedClient::new(self.dir.seed_url(), &pins, key.root_id(), key.bearer());
        let founder = client(&keys.server)?;
        let claim = Request::Claim { node: "founder".into(), attempt: "first".into(), era: 1 };
        let claim_id = block_on(founder.act(claim))?.claim_id.context("the seed gave no claim")?;
        let seen = block_on(client(&keys.agent)?.view(None))?.tag;
        let poll = format!(
            "GET /v1/clusters/{}?seen={seen} HTTP/1.1\r\nHost: seed\r\nAuthorization: Bearer {}\r\n\r\n",
            self.dir.root.id(),
            keys.agent.bearer()
        );
        let (control_socket, process) = (
            ControlSocket::new((HOST, 9443).into(), pins.clone(), "http/1.1")?,
            self.cluster.seed_process()?,
        );
        Ok(Running { seed: self, control_socket, founder, claim_id, poll, process })
    }
}

impl Store for Running<'_> {
    fn process(&self) -> u32 {
        self.process
    }

    fn add_waiter(&self) -> Result<Tls> {
        let mut waiter = self.control_socket.connect()?;
        waiter.write_all(self.poll.as_bytes())?;
        Ok(waiter)
    }

    fn await_waiters(&mut self, count: usize) -> Result<()> {
        eventually("the waiters", minutes(1), || {
            let waiting = self.seed.cluster.seed_metric("waiters")?;
            ensure!(waiting == count as f64, "the seed has {waiting}");
            Ok(())
        })?;
        // So that the publish finds a connection open, as etcd's does.
        Ok(block_on(self.founder.view(None)).map(drop)?)
    }

    fn publish(&mut self) -> Result<()> {
        let (claim_id, contents) = (self.claim_id.clone(), self.seed.contents.clone());
        Ok(block_on(self.founder.act(Request::Publish { claim_id, era: 1, cluster: "one".into(), contents }))
            .map(drop)?)
    }

    fn read_ticket(&self, waiter: &mut Tls) -> Result<Vec<u8>> {
        let mut answer = BufReader::new(waiter);
        let head: Vec<String> =
            (&mut answer).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length =
            head.iter().find_map(|line| line.strip_prefix("content-length: ")).context("no length")?;
        let mut body = vec![0; length.parse()?];
        answer.read_exact(&mut body)?;
        Ok(body)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.seed.cluster.stop_seed();
    }
}
