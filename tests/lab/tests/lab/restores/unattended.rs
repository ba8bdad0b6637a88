//! `autoRestore`, with no command at all.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use nodeseed_lab::{Distribution, Fleet, Kubectl, Lab, Writer};

use super::{back_up, secrets, write_secret};

pub fn waits_for_every_machine(lab: &Lab, distribution: Distribution) -> Result<()> {
    let servers = match distribution {
        Distribution::Kubeadm => "[10.77.0.11, 10.77.0.12, 10.77.0.13]",
        Distribution::K3s => "{exec: [seq, -f, 10.77.0.%g, '11', '13']}",
    };
    let fleet = Fleet::open(
        lab,
        distribution,
        &format!("backup: {{autoRestore: {{after: 20s, servers: {servers}}}}}"),
    )?;
    let [first, second, third, agent] = &fleet.boot(["s1", "s2", "s3", "a1"])?;
    fleet.wait_for(&[first, second, third, agent])?;
    let agents_node = Kubectl::on(first).get(&["node", "a1"])?["metadata"]["uid"].take();
    let waits_long = |status: &serde_json::Value| status["outageSeconds"].as_u64() > Some(35);
    let is_untouched = || {
        let status = fleet.cluster.status()?;
        ensure!(status["era"] == 1 && status["state"] == "established", "it is {status}");
        Ok(())
    };
    let before = Writer::around(&fleet.cluster, |acknowledged| {
        write_secret(first, "before")?;
        let before = acknowledged.at_least(5)?;
        back_up(&fleet)?;

        lab.note("one server is cut off from the others");
        lab.partition(&[first], &[second, third])?;
        first.wait_for_status("long without a quorum", waits_long)?;
        is_untouched()?;

        lab.note("the others are replaced, while it is cut off from the seed too");
        lab.partition_from_host(first)?;
        // Its last report of the outage counts for this long, and replacements can be quicker.
        sleep(Duration::from_secs(30));
        second.reimage()?;
        third.reimage()?;
        second.wait_for_status("long without a quorum", waits_long)?;
        third.wait_for_status("long without a quorum", waits_long)?;
        sleep(Duration::from_secs(10));
        is_untouched()?;

        lab.note("it is replaced too");
        first.reimage()?;
        lab.heal()?;
        first.wait_for_status("in a new era", |status| status["era"] == 2)?;
        fleet.wait_for(&[first, second, third, agent])?;
        Ok(before)
    })?;
    fleet.cluster.wait_for_healthy(&["s1", "s2", "s3", "a1"])?;
    Writer::check(third, &before)?;
    assert_eq!((secrets(second)?, fleet.cluster.status()?["era"].take()), (vec!["before".into()], 2.into()));
    assert_eq!(Kubectl::on(first).get(&["node", "a1"])?["metadata"]["uid"], agents_node);
    Ok(())
}
