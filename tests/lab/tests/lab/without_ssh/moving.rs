//! The seed is down, and then it moves.

use super::fails;
use anyhow::{Result, ensure};
use nodeseed_lab::{Fleet, Node, Run, eventually, minutes};
use std::fs;

const ELSEWHERE: &str = "10.77.0.2";

pub fn the_seed_moves(fleet: &Fleet, server: &Node, agent: &Node) -> Result<()> {
    let (cluster, lab) = (&fleet.cluster, fleet.cluster.lab);
    lab.note("applying a change while the seed is down");
    cluster.stop_seed();
    fleet.edit("pools: {agent: {labels: {tier: gold}}}")?;
    assert!(fleet.apply()?.contains("going on without the seed"));
    cluster.kubectl().wait_for_labels("a1", &["tier=gold"])?;
    cluster.start_seed()?;
    cluster.wait_for_healthy(&["s1", "a1"])?;

    lab.note("moving the seed while an agent is off");
    agent.power_cut()?;
    // So that only the earlier seed leads to the cluster.
    fs::remove_file(lab.home().join(".kube/config"))?;
    lab.command("ip").args(["address", "add", &format!("{ELSEWHERE}/24"), "dev", "lab"]).run()?;
    fleet.edit(&format!("seed: {{url: 'https://{ELSEWHERE}:9444'}}"))?;
    fails(fleet, "apply", &[], "the new seed cannot be used")?;
    let mut seed = lab.product("nodeseed-server")?;
    let _seed = lab.spawn("new-seed", seed.args(["--config=fleet/seed.yaml", "--data-dir=new-seed"]))?;
    eventually("the new seed", minutes(1), || cluster.status())?;
    // A checkout may lack this note, and must not open a second cluster all the same.
    fs::remove_file(cluster.dir().join("opened.json"))?;
    for verb in ["open", "up", "kubeconfig"] {
        let refused = fails(fleet, verb, &[], "`nodeseed apply` moves the cluster")?;
        assert!(!refused.stderr.contains("--replace"), "{refused:?}");
    }
    assert!(fleet.apply()?.contains("have gone over to the new seed"));
    cluster.stop_seed();
    agent.power_on()?;
    cluster.wait_for_healthy(&["s1", "a1"])?;

    lab.note("a node finds the new seed after a reboot, with no cluster to tell it");
    server.power_cut()?;
    agent.reboot()?;
    // With no server, k3s's unit holds up the end of the boot.
    eventually("its log", minutes(3), || {
        agent.sh("echo after the move >>/var/log/cloud-init-output.log")?;
        ensure!(
            cluster.nodeseed("logs", &["a1", "--unit=cloud-init"])?.contains("after the move"),
            "it lacks the line"
        );
        Ok(())
    })
}
