//! Nodes come, die, leave and change. Each scenario runs on kubeadm and on k3s.

mod addresses;
mod agents;
mod changes;
mod cloud;
mod cluster_state;
mod keeper;
mod servers;
mod turns;
mod upgrade;

use anyhow::{Result, ensure};
use nodeseed_lab::{Kubectl, Node, eventually, minutes};
use serde_json::Value;

macro_rules! scenarios {
    ($distribution:ident: $($name:ident => $body:path),* $(,)?) => {$(
        #[test]
        #[ignore = "needs the lab"]
        fn $name() -> anyhow::Result<()> {
            let distribution = nodeseed_lab::Distribution::$distribution;
            nodeseed_lab::test_within(nodeseed_lab::minutes(40), |lab| $body(lab, distribution))
        }
    )*};
}
pub(crate) use scenarios;

scenarios! { Kubeadm:
    kubeadm_agents_come_and_go => agents::come_and_go,
    kubeadm_servers_take_turns => turns::are_taken_one_at_a_time,
}
scenarios! { K3s:
    k3s_changes_roll_out_halt_and_resume => changes::roll_out_halt_and_resume,
    k3s_never_leaves_for_a_reboot_under_openrc => cloud::a_reboot_under_openrc_never_leaves,
}

mod long {
    use super::*;

    scenarios! { Kubeadm:
        kubeadm_servers_are_replaced_one_by_one => servers::are_replaced_one_by_one,
        kubeadm_servers_are_left_alone_unless_replaced => servers::are_left_alone_unless_replaced,
        kubeadm_changes_roll_out_halt_and_resume => changes::roll_out_halt_and_resume,
        kubeadm_certificates_are_renewed => changes::certificates_are_renewed,
        kubeadm_follows_its_cloud => cloud::is_followed,
        kubeadm_follows_new_addresses => addresses::are_followed,
    }
    scenarios! { K3s:
        k3s_agents_come_and_go => agents::come_and_go,
        k3s_servers_are_replaced_one_by_one => servers::are_replaced_one_by_one,
        k3s_servers_are_left_alone_unless_replaced => servers::are_left_alone_unless_replaced,
        k3s_upgrades_by_a_minor_version => upgrade::by_a_minor_version,
        k3s_leaves_when_it_is_preempted => cloud::a_preempted_node_leaves,
        k3s_follows_its_cloud => cloud::is_followed,
        k3s_follows_new_addresses => addresses::are_followed,
        k3s_servers_take_turns => turns::are_taken_one_at_a_time,
    }

    #[test]
    #[ignore = "needs the lab"]
    fn kubeadm_upgrades_by_a_minor_version() -> Result<()> {
        nodeseed_lab::Parts::build()?.two_releases()?;
        let distribution = nodeseed_lab::Distribution::Kubeadm;
        nodeseed_lab::test_within(minutes(40), |lab| upgrade::by_a_minor_version(lab, distribution))
    }
}

fn wait_for_problem(node: &Node, words: &str) -> Result<Value> {
    node.wait_for_status(&format!("troubled by \"{words}\""), |status| {
        status["problem"]["cause"].as_str().is_some_and(|cause| cause.contains(words))
    })
}

fn uid(server: &Node, name: &str) -> Result<Value> {
    eventually(&format!("the Node {name}"), minutes(3), || {
        Ok(Kubectl::on(server).get(&["node", name])?["metadata"]["uid"].take())
    })
}

fn wait_for_no_node(server: &Node, name: &str) -> Result<()> {
    eventually(&format!("the Node {name} to go"), minutes(4), || {
        let nodes = Kubectl::on(server).list(&["nodes"])?;
        ensure!(nodes.iter().all(|node| node["metadata"]["name"] != name), "it is there");
        Ok(())
    })
}

/// Changes whenever the node's kubelet is started.
pub(crate) fn incarnation(node: &Node) -> Result<String> {
    node.exec(&["systemctl", "show", "--property=InvocationID", "kubelet", "k3s", "k3s-agent"])
}
