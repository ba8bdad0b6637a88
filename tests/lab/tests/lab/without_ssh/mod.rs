//! What an operator does to running nodes with no shell on them. Each scenario runs on kubeadm and on k3s.

mod access;
pub(crate) mod keys;
mod logs;
mod moving;
mod reboots;

use crate::day_two::scenarios;
use anyhow::Result;
use nodeseed_lab::{Distribution, Fleet, Lab, Outcome, Run};

fn a_week_passes(lab: &Lab, distribution: Distribution) -> Result<()> {
    let settings = "{audit: {}, pools: {agent: {files: [{path: /etc/password, content: hunter22}]}}}";
    let fleet = Fleet::open(lab, distribution, settings)?;
    let [server, agent] = fleet.boot(["s1", "a1"])?;
    fleet.wait_for(&[&server, &agent])?;
    fleet.cluster.nodeseed("kubeconfig", &[])?;
    logs::are_followed_and_gathered(&fleet, &agent)?;
    access::is_granted_and_revoked(&fleet, &server)?;
    // kubeadm's API takes minutes for it, and has a long test.
    if distribution == Distribution::K3s {
        keys::are_replaced(&fleet, &[&server])?;
    }
    moving::the_seed_moves(&fleet, &server, &agent)
}

fn fails(fleet: &Fleet, verb: &str, arguments: &[&str], words: &str) -> Result<Outcome> {
    let outcome = fleet.cluster.command(verb, arguments)?.outcome()?;
    assert!(outcome.code != Some(0) && outcome.stderr.contains(words), "{outcome:?}");
    Ok(outcome)
}

scenarios! { Kubeadm:
    kubeadm_is_run_for_a_week => a_week_passes,
    logs_come_from_a_broken_node_and_only_to_the_operator => logs::come_from_a_broken_node,
}

scenarios! { K3s: k3s_reboots_and_shows_logs_under_openrc => reboots::under_openrc }

mod long {
    use super::*;

    scenarios! { Kubeadm:
        kubeadm_reboots_node_by_node => reboots::node_by_node,
        kubeadm_servers_replace_their_key => keys::of_three_servers,
    }

    scenarios! { K3s:
        k3s_is_run_for_a_week => a_week_passes,
        k3s_servers_replace_their_key => keys::of_three_servers,
    }
}
