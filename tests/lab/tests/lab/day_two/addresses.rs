//! Machines get other addresses and host names, and a server boots under a name that an agent has had.

use anyhow::{Result, ensure};
use nodeseed_lab::{Distribution, Fleet, Kubectl, Lab, Node, eventually, minutes};

use super::{agents, uid};

pub fn are_followed(lab: &Lab, distribution: Distribution) -> Result<()> {
    let fleet = Fleet::open(lab, distribution, "")?;
    let [first, agent] = fleet.boot(["s1", "a1"])?;
    fleet.wait_for(&[&first, &agent])?;
    let before = [uid(&first, "s1")?, uid(&first, "a1")?];
    let moves = |node: &Node, over_a_reboot: bool, all: &[&Node]| {
        lab.note(&format!(
            "{} gets another address; over a reboot, and with another host name: {over_a_reboot}",
            node.name()
        ));
        let voters = fleet.voters(&first)?;
        if over_a_reboot {
            node.change_host_name(&format!("renamed-{}", node.name()))?;
            node.power_cut()?;
            node.change_address()?;
            node.power_on()?;
        } else {
            node.change_address()?;
        }
        fleet.wait_for_address(&first, node)?;
        fleet.wait_for(all)?;
        assert_eq!(fleet.voters(&first)?, voters);
        anyhow::Ok(())
    };
    moves(&agent, false, &[&first, &agent])?;
    moves(&first, true, &[&first, &agent])?;
    lab.note("s1 boots with the certificates of its new address");
    first.power_cut()?;
    first.power_on()?;
    eventually("its API", minutes(2), || Kubectl::on(&first).run(&["get", "--raw=/readyz"]))?;
    moves(&agent, true, &[&first, &agent])?;

    // Only a member whose peer address is right can take in another.
    let [second] = fleet.boot(["s2"])?;
    let all = [&first, &second, &agent];
    fleet.wait_for(&all)?;
    moves(&second, false, &all)?;
    moves(&first, false, &all)?;
    assert_eq!([uid(&first, "s1")?, uid(&first, "a1")?], before);
    if distribution == Distribution::Kubeadm {
        a_server_never_has_an_agents_name(&fleet, &first)?;
    }
    Ok(())
}

fn a_server_never_has_an_agents_name(fleet: &Fleet, server: &Node) -> Result<()> {
    fleet.cluster.lab.note("an agent gets a certificate for s3, which then boots");
    agents::ask_for_certificates(fleet, server, &[("s3", "Approved")])?;
    let [third] = fleet.boot(["s3"])?;
    let status = third.wait_until_joined()?;
    let name = format!("s3-{}", &status["id"].as_str().unwrap_or_default()[..8]);
    assert_eq!(status["name"], name);
    eventually("its Node", minutes(1), || {
        let names = Kubectl::on(server).run(&["get", "nodes", "--output=name"])?;
        ensure!(names.contains(&name) && !names.contains("node/s3\n"), "there are {names}");
        Ok(())
    })
}
