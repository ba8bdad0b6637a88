//! A running cluster of either distribution, for tests that then do things to it.

use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::spec::merged;
use crate::{Cluster, Distribution, Kubectl, Lab, Machine, Node, Run, eventually, minutes};

/// Kubernetes misses a node after 20 seconds, as the k3s double does, and not after 50. etcd bears a busy host.
const QUICK_KUBEADM: &str = "
kubeadm:
  cluster:
    controllerManager: {extraArgs: {node-monitor-grace-period: 20s}}
    etcd: {local: {extraArgs: {heartbeat-interval: '400', election-timeout: '2500'}}}
  kubelet: {nodeLeaseDurationSeconds: 16}";

pub struct Fleet<'lab> {
    pub cluster: Cluster<'lab>,
    settings: Mutex<String>,
}

impl<'lab> Fleet<'lab> {
    /// Starts the seed and opens the cluster. No machine is on yet.
    pub fn open(lab: &'lab Lab, distribution: Distribution, settings: &str) -> Result<Self> {
        let quick = if distribution == Distribution::Kubeadm { QUICK_KUBEADM } else { "" };
        let fleet = Self {
            cluster: Cluster::init(lab, "fleet", distribution, "")?,
            settings: Mutex::new(quick.into()),
        };
        fleet.edit(settings)?;
        fleet.cluster.start_seed()?;
        fleet.cluster.nodeseed("open", &[])?;
        Ok(fleet)
    }

    /// Merges `change` over all earlier ones, into `cluster.yaml`.
    pub fn edit(&self, change: &str) -> Result<()> {
        let mut settings = self.settings.lock().expect("editing does not panic");
        *settings =
            serde_yaml::to_string(&merged(&["{pools: {server: {}, agent: {}}}", &settings, change])?)?;
        self.cluster.configure(&settings)
    }

    /// `nodeseed apply`, with its output shown.
    pub fn apply(&self) -> Result<String> {
        self.cluster.lab.spawn("apply", &mut self.cluster.command("apply", &[])?)?.follow(minutes(25))
    }

    /// A server if its name begins with `s`, and otherwise an agent.
    pub fn machine(&self, name: &str) -> Result<Machine> {
        self.cluster.machine(name, if is_server(name) { "server" } else { "agent" })
    }

    pub fn boot<const N: usize>(&self, names: [&str; N]) -> Result<[Node; N]> {
        let machines = names.iter().map(|name| self.machine(name)).collect::<Result<Vec<_>>>()?;
        self.cluster.lab.power_on(std::array::from_fn(|index| machines[index].clone()))
    }

    /// Waits until just these nodes are in the cluster: each Ready and healthy, and each server a voter.
    pub fn wait_for(&self, nodes: &[&Node]) -> Result<()> {
        let servers: Vec<&Node> = nodes.iter().copied().filter(|node| is_server(node.name())).collect();
        nodes.iter().try_for_each(|node| node.wait_until_joined().map(drop))?;
        let names: Vec<&str> = nodes.iter().map(|node| node.name()).collect();
        Kubectl::on(servers[0]).wait_for_ready_nodes(&names)?;
        let mut wanted: Vec<&str> = servers.iter().map(|server| server.name()).collect();
        wanted.sort_unstable();
        eventually(&format!("the etcd voters {wanted:?}"), minutes(5), || {
            let voters = self.voters(servers[0])?;
            ensure!(voters.iter().map(|(name, _)| name).eq(&wanted), "they are {voters:?}");
            Ok(())
        })?;
        // One that has been removed believes for a while that it has joined.
        nodes.iter().try_for_each(|node| node.wait_until_joined().map(drop))?;
        self.cluster.lab.note(&format!("Ready: {}", names.join(" ")));
        Ok(())
    }

    /// Each member's Node name and id, as this server knows them. Fails while there is a learner.
    pub fn voters(&self, server: &Node) -> Result<Vec<(String, u64)>> {
        let members: Vec<(String, u64, bool)> = match self.cluster.distribution {
            Distribution::Kubeadm => self
                .cluster
                .lab
                .etcd_members(server)?
                .into_iter()
                .map(|it| (it.name, it.id, it.is_learner))
                .collect(),
            Distribution::K3s => {
                let info = server
                    .command(&["curl", "-sk", "--max-time", "10", "https://127.0.0.1:6443/db/info"])?
                    .json()?;
                let convert = |member: &Value| {
                    let name = member["name"].as_str()?.rsplit_once('-')?.0.to_owned();
                    Some((name, member["ID"].as_u64()?, member["isLearner"] == true))
                };
                let members = info["members"].as_array().context("it lists no members")?;
                members.iter().map(convert).collect::<Option<_>>().context("a member has not started")?
            }
        };
        ensure!(members.iter().all(|(.., is_learner)| !is_learner), "there is a learner: {members:?}");
        let mut voters: Vec<_> = members.into_iter().map(|(name, id, _)| (name, id)).collect();
        voters.sort();
        Ok(voters)
    }

    /// The server that holds the keeper's Lease.
    pub fn keeper<'a>(&self, servers: &[&'a Node]) -> Result<&'a Node> {
        eventually("a keeper", minutes(2), || {
            let lease =
                Kubectl::on(servers[0]).get(&["lease", "nodeseed-keeper", "--namespace=kube-system"])?;
            let holder = lease["spec"]["holderIdentity"].as_str().context("nobody holds the Lease")?;
            let holds = |server: &&Node| {
                server.status().is_ok_and(|it| it["id"].as_str().is_some_and(|id| holder.starts_with(id)))
            };
            servers.iter().copied().find(holds).context("its holder is gone")
        })
    }

    /// Waits until the node's Node has its present address.
    pub fn wait_for_address(&self, server: &Node, node: &Node) -> Result<()> {
        eventually(&format!("the new address of {}", node.name()), minutes(5), || {
            let addresses = Kubectl::on(server).get(&["node", node.name()])?["status"]["addresses"].take();
            ensure!(addresses[0]["address"] == node.address().to_string(), "it has {addresses}");
            Ok(())
        })
    }

    /// The certificate authority that the node's kubelet trusts.
    pub fn authority(&self, node: &Node) -> Result<String> {
        node.read(match self.cluster.distribution {
            Distribution::Kubeadm => "/etc/kubernetes/pki/ca.crt",
            Distribution::K3s => "/var/lib/rancher/k3s/agent/server-ca.crt",
        })
    }
}

pub(crate) fn is_server(name: &str) -> bool {
    name.starts_with('s')
}
