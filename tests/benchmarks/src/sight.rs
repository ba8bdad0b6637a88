//! Tells when a race is over, in the same way for every contender, and at little cost to the nodes.

use crate::block_on;
use crate::clusters::is_server;
use anyhow::{Context, Result, ensure};
use nodeseed::kube::{Api, Credentials, nodes};
use nodeseed::net::{self, Trust};
use nodeseed_core::spec::{Endpoint, yaml};
use nodeseed_lab::{Node, minutes};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

const EVERY: Duration = Duration::from_millis(50);

pub fn poll<T>(what: &str, check: impl FnMut() -> Result<T>) -> Result<T> {
    poll_every(EVERY, what, check)
}

pub fn poll_every<T>(pause: Duration, what: &str, mut check: impl FnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match check() {
            Err(_) if began.elapsed() < minutes(6) => sleep(pause),
            outcome => return outcome.with_context(|| format!("waited in vain for {what}")),
        }
    }
}

/// With the administrator's kubeconfig from the server's disk.
pub fn api_of(server: &Node) -> Result<Api> {
    let config = yaml::read(&fs::read(server.disk_path("/etc/kubernetes/admin.conf"))?)?;
    let own = Endpoint { host: server.address().to_string(), port: 6443 };
    let credentials = Credentials::of(&config, |_| Ok(None))?.aimed_at(&own);
    // The client starts a task.
    block_on(async { Api::new(&credentials) })
}

fn live_servers(all: &[Node]) -> impl Iterator<Item = &Node> {
    all.iter().filter(|node| is_server(node.name()) && node.is_on())
}

#[derive(Default)]
pub struct Sight {
    apis: BTreeMap<String, Api>,
}

impl Sight {
    /// Returns the first server whose API is ready.
    pub fn await_api<'a>(&mut self, all: &'a [Node]) -> Result<&'a Node> {
        poll("an API", || live_servers(all).find(|it| self.is_ready(it).is_ok()).context("none is ready"))
    }

    /// Until every Node is Ready, every server votes, and every server's API is ready.
    pub fn await_all_ready(&mut self, all: &[Node]) -> Result<()> {
        let founder = self.await_api(all)?;
        all.iter().try_for_each(|node| self.await_ready(founder, node))?;
        self.await_voters(all)?;
        live_servers(all).try_for_each(|server| poll("each server's API", || self.is_ready(server)))
    }

    /// The server must be one whose API `await_all_ready` has found.
    pub fn await_ready(&self, server: &Node, node: &Node) -> Result<()> {
        poll(&format!("{} to be Ready", node.name()), || {
            let found = block_on(nodes::get(&self.apis[server.name()], node.name()))?;
            ensure!(nodes::entry(&found).is_ready, "it is not");
            Ok(())
        })
    }

    fn is_ready(&mut self, server: &Node) -> Result<()> {
        // A connection that is refused costs nothing, unlike a client that is built anew.
        std::net::TcpStream::connect((server.address(), 6443))?;
        let api = self.apis.get(server.name()).cloned().map_or_else(|| api_of(server), Ok)?;
        self.apis.insert(server.name().into(), api.clone());
        block_on(api.ready())
    }

    /// Until the servers that are on are etcd's only members, and vote.
    pub fn await_voters(&self, all: &[Node]) -> Result<()> {
        let server = live_servers(all).next().context("no server is on")?;
        let wanted = BTreeMap::from_iter(live_servers(all).map(|server| (server.name().to_owned(), true)));
        await_members(server, |members| (*members == wanted).then_some(()))
    }
}

/// Until `find` makes something of etcd's members, and of whether each votes.
pub fn await_members<T>(server: &Node, find: impl Fn(&BTreeMap<String, bool>) -> Option<T>) -> Result<T> {
    let read = |name: &str| fs::read_to_string(server.disk_path("/etc/kubernetes/pki/etcd").join(name));
    let identity = read("healthcheck-client.crt")? + &read("healthcheck-client.key")?;
    let http = net::client(&Trust::Authority(read("ca.crt")?), Some(&identity))?;
    let url = format!("https://{}:2379/v3/cluster/member/list", server.address());
    poll("etcd's members", || {
        let list: Value = block_on(async { http.post(&url).json(&json!({})).send().await?.json().await })?;
        let votes = |member: &Value| {
            (member["name"].as_str().unwrap_or_default().into(), member["isLearner"] != true)
        };
        let members = list["members"].as_array().into_iter().flatten().map(votes).collect();
        find(&members).with_context(|| format!("they are {list}"))
    })
}
