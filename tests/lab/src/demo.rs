//! The main job from end to end: `tests/demo` shows it, and a lab test carries on from it.

use anyhow::{Result, ensure};

use crate::{Cluster, Distribution, Lab, Node};

/// A kubelet may set neither of the agents' first two labels on itself.
const POOLS: &str = r#"
pools:
  server:
    role: server
    count: 3
    labels: {tier: control}
    taints: ["CriticalAddonsOnly=true:NoSchedule"]
    kubeconfig: {users: [root, pi]}
  agent:
    role: agent
    count: 1
    labels: {node-role.kubernetes.io/worker: "", node-restriction.kubernetes.io/rack: four, disk: ssd}
    taints: ["dedicated=demo:PreferNoSchedule"]
"#;

pub struct Demo<'lab> {
    pub cluster: Cluster<'lab>,
    pub servers: [Node; 3],
    pub agent: Node,
}

impl<'lab> Demo<'lab> {
    pub const AGENT_LABELS: [&'static str; 3] =
        ["node-role.kubernetes.io/worker=", "node-restriction.kubernetes.io/rack=four", "disk=ssd"];

    /// Boots the nodes, with no seed yet.
    pub fn boot(lab: &'lab Lab) -> Result<Self> {
        lab.note("nodeseed init demo");
        let cluster = Cluster::init(lab, "demo", Distribution::Kubeadm, POOLS)?;
        lab.note("powering on three servers that have the same user-data, and an agent");
        let [first, second, third, agent] = lab.power_on([
            cluster.machine("server-1", "server")?,
            cluster.machine("server-2", "server")?,
            cluster.machine("server-3", "server")?,
            cluster.machine("agent-1", "agent")?,
        ])?;
        for node in lab.nodes() {
            let status = node.wait_until_waiting_for("seed")?;
            lab.note(&format!(
                "{} waits for {}",
                node.name(),
                status["waitingFor"].as_str().unwrap_or_default()
            ));
        }
        Ok(Self { cluster, servers: [first, second, third], agent })
    }

    /// Starts the seed and runs `nodeseed up`.
    pub fn form(&self) -> Result<()> {
        self.cluster.lab.note("nodeseed-server --config demo/seed.yaml");
        self.cluster.start_seed()?;
        self.cluster.lab.note("nodeseed up demo");
        self.cluster.up().map(drop)
    }

    /// Checks the cluster through the operator's kubeconfig, and prints its nodes.
    pub fn check(&self) -> Result<()> {
        let (lab, kubectl) = (self.cluster.lab, self.cluster.kubectl());
        let servers = self.servers.each_ref();
        for server in servers {
            let received = server.read("/var/lib/cloud/instance/user-data.txt")?;
            ensure!(received == self.cluster.user_data("server")?, "{} had other user-data", server.name());
        }
        kubectl.wait_for_ready_nodes(&[&servers.map(Node::name)[..], &[self.agent.name()]].concat())?;
        lab.note("four nodes are Ready");
        lab.wait_for_etcd_voters(&servers)?;
        lab.note("etcd has three voters");

        for server in servers {
            kubectl.wait_for_labels(
                server.name(),
                &["tier=control", "node-role.kubernetes.io/control-plane="],
            )?;
            kubectl.wait_for_taints(server.name(), &["CriticalAddonsOnly=true:NoSchedule"])?;
        }
        kubectl.wait_for_labels(self.agent.name(), &Self::AGENT_LABELS)?;
        kubectl.wait_for_taints(self.agent.name(), &["dedicated=demo:PreferNoSchedule"])?;
        lab.note("the pools' labels and taints are in place");

        kubectl.check_service_by_name(servers[0].name(), self.agent.name())?;
        lab.note("a pod on the agent reaches a Service on a server by its DNS name");
        lab.note(&format!("kubectl get nodes\n{}", kubectl.run(&["get", "nodes"])?.trim_end()));
        Ok(())
    }
}
