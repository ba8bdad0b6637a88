//! A double of the clusters that machines found and join: who is in each, and whether it works.

use crate::world::World;
use anyhow::{Result, ensure};
use nodeseed_core::model::records::{Access, Storage, Ticket};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClusterId(pub usize);

impl ClusterId {
    pub fn named(name: &str) -> Self {
        let number = name.strip_prefix("cluster").and_then(|number| number.parse().ok());
        Self(number.expect("only the simulation names clusters"))
    }

    pub fn access(self) -> Access {
        let ticket = Ticket { cluster: self.to_string(), servers: Vec::new(), join_credentials: Value::Null };
        Access { server: ticket.clone(), agent: ticket, kubeconfig: Value::Null }
    }
}

impl std::fmt::Display for ClusterId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cluster{}", self.0)
    }
}

pub fn address_of(node: usize) -> std::net::IpAddr {
    [192, 0, 2, node as u8].into()
}

/// What a node's disk holds of a cluster.
#[derive(Clone, Copy)]
pub struct Data {
    pub cluster: ClusterId,
    /// Its id in the embedded etcd.
    pub member: Option<u64>,
    pub complete: bool,
}

#[derive(Clone, Copy)]
pub struct Member {
    pub id: u64,
    pub votes: bool,
}

#[derive(Default)]
pub struct Cluster {
    /// The embedded etcd's members, by node.
    pub members: BTreeMap<usize, Member>,
    members_ever: u64,
    /// Those that have a Node.
    pub registered: BTreeSet<usize>,
    pub revision: u64,
    /// The eras in which a store accepted its tickets.
    pub accepted: BTreeSet<u64>,
    /// A node has taken its ticket.
    pub given_out: bool,
    /// Its founder erased it.
    pub wiped: bool,
    /// It lost its servers, and the operator gave it up.
    pub abandoned: bool,
}

impl World {
    pub fn cluster(&mut self, id: ClusterId) -> &mut Cluster {
        &mut self.clusters[id.0]
    }

    pub fn cluster_ids(&self) -> impl Iterator<Item = ClusterId> + use<> {
        (0..self.clusters.len()).map(ClusterId)
    }

    pub fn new_cluster(&mut self) -> ClusterId {
        self.clusters.push(Cluster { revision: 1, ..Cluster::default() });
        ClusterId(self.clusters.len() - 1)
    }

    pub fn has_etcd(&self, node: usize) -> bool {
        self.shape.storage == Storage::Embedded && self.nodes[node].is_server()
    }

    /// Puts the beginnings of a cluster on a node's disk.
    pub fn enrol(&mut self, node: usize, id: ClusterId, votes: bool) {
        let member = self.has_etcd(node).then(|| {
            let cluster = self.cluster(id);
            cluster.members_ever += 1;
            cluster.members.insert(node, Member { id: cluster.members_ever, votes });
            cluster.members_ever
        });
        self.nodes[node].disk.data = Some(Data { cluster: id, member, complete: false });
    }

    pub fn complete(&mut self, node: usize) {
        let data = self.nodes[node].disk.data.as_mut().expect("the node has begun");
        data.complete = true;
        let cluster = &mut self.clusters[data.cluster.0];
        cluster.registered.insert(node);
        cluster.members.entry(node).and_modify(|member| member.votes = true);
        self.protect_datastore(node);
    }

    /// The node's etcd member, if its disk still belongs to that.
    pub fn member(&self, node: usize, id: ClusterId) -> Option<Member> {
        let data = self.nodes[node].disk.data.filter(|data| data.cluster == id)?;
        self.clusters[id.0].members.get(&node).copied().filter(|member| data.member == Some(member.id))
    }

    pub fn votes(&self, node: usize, id: ClusterId) -> bool {
        self.member(node, id).is_some_and(|member| member.votes)
    }

    /// Whether the servers that `counts` admits are enough to run the cluster.
    fn suffice(&self, id: ClusterId, counts: impl Fn(usize) -> bool) -> bool {
        let mut servers = (0..self.nodes.len()).filter(|&node| self.nodes[node].is_server() && counts(node));
        if self.shape.storage == Storage::Embedded {
            let voters = self.clusters[id.0].members.values().filter(|member| member.votes).count();
            2 * servers.filter(|&node| self.votes(node, id)).count() > voters
        } else {
            servers.any(|node| {
                self.nodes[node].disk.data.is_some_and(|data| data.cluster == id && data.complete)
            })
        }
    }

    pub fn api(&self, id: ClusterId) -> Result<()> {
        ensure!(self.suffice(id, |node| self.nodes[node].running), "the API of {id} does not answer");
        Ok(())
    }

    pub fn api_from(&self, node: usize, id: ClusterId) -> Result<()> {
        ensure!(!self.is_cut_off(node), "the network is down");
        self.api(id)
    }

    /// Whether it would work with every machine powered on.
    pub fn survives(&self, id: ClusterId) -> bool {
        self.shape.storage == Storage::Shared || self.suffice(id, |_| true)
    }

    /// etcd takes no new member while one is down or still learning.
    pub fn obstacles(&self, joiner: usize, id: ClusterId) -> Vec<u64> {
        let in_the_way = |node: usize| match self.member(node, id) {
            None => true,
            Some(member) => node != joiner && !(member.votes && self.nodes[node].running),
        };
        let members = self.clusters[id.0].members.iter();
        members.filter(|(node, _)| in_the_way(**node)).map(|(_, member)| member.id).collect()
    }
}
