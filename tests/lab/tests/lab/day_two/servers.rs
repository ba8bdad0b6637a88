//! Servers die, are cut off, are replaced and leave.

use anyhow::{Context, Result, ensure};
use nodeseed_lab::{Distribution, Fleet, Kubectl, Lab, Node, Run, Writer, eventually, minutes};

use super::{agents, uid, wait_for_problem};

const POOLS: &str = "pools: {server: {replaceAfter: 30s, readyPort: 8099}}";

fn wait_for_readyz(lab: &Lab, server: &Node, words: &str) -> Result<()> {
    eventually(&format!("/readyz of {} to say {words}", server.name()), minutes(2), || {
        let url = format!("http://{}:8099/readyz", server.address());
        let said = lab.command("curl").args(["--silent", "--write-out", "%{http_code}", &url]).run()?;
        ensure!(said.contains(words), "it says {said}");
        Ok(())
    })
}

/// The operator does nothing.
pub fn are_replaced_one_by_one(lab: &Lab, distribution: Distribution) -> Result<()> {
    let fleet = Fleet::open(lab, distribution, POOLS)?;
    let [first, second, third, agent] = fleet.boot(["s1", "s2", "s3", "a1"])?;
    let mut servers = vec![first, second, third];
    let wait_for = |servers: &[Node], agents: &[&Node]| {
        fleet.wait_for(&[&servers.iter().collect::<Vec<_>>(), agents].concat())
    };
    wait_for(&servers, &[&agent])?;
    let authority = fleet.authority(&agent)?;

    Writer::during(&fleet.cluster, || {
        for name in ["s4", "s5", "s6"] {
            let dead = servers.remove(0);
            lab.note(&format!("cutting the power of {}, and booting {name}", dead.name()));
            dead.power_cut()?;
            wait_for_readyz(lab, &servers[0], "503")?;
            servers.extend(fleet.boot([name])?);
            wait_for_readyz_to_pass(lab, &servers[2])?;
            // An instance refresh goes on at this moment.
            assert_eq!(fleet.voters(&servers[2])?.len(), 3);
            wait_for(&servers, &[&agent])?;
        }
        Ok(servers[0].clone())
    })?;

    agents::tokens_lapse(&fleet, &servers[0])?;
    let [late] = fleet.boot(["a2"])?;
    let voters = fleet.voters(&servers[0])?;
    servers[2].reimage()?;
    wait_for(&servers, &[&agent, &late])?;
    assert_eq!(fleet.voters(&servers[0])?.iter().filter(|voter| voters.contains(voter)).count(), 2);
    for node in servers.iter().chain([&late]) {
        assert_eq!(fleet.authority(node)?, authority);
    }
    if distribution == Distribution::Kubeadm {
        // The first agent's kube-proxy started when none of these servers existed.
        Kubectl::on(&servers[0]).check_service_by_name("a2", "a1")?;
    }
    Ok(())
}

fn wait_for_readyz_to_pass(lab: &Lab, server: &Node) -> Result<()> {
    eventually("a replacement to be ready", minutes(8), || wait_for_readyz(lab, server, "ok\n200"))
}

pub fn are_left_alone_unless_replaced(lab: &Lab, distribution: Distribution) -> Result<()> {
    let fleet = Fleet::open(lab, distribution, POOLS)?;
    let servers = fleet.boot(["s1", "s2", "s3"])?;
    fleet.wait_for(&servers.each_ref())?;
    let voters = fleet.voters(&servers[0])?;
    let founder = fleet.cluster.founder()?;
    let (founder, others): (Vec<&Node>, Vec<&Node>) =
        servers.iter().partition(|server| server.name() == founder);
    let (founder, [first, second]) = (founder[0], [others[0], others[1]]);

    lab.note("cutting off the founder for longer than replaceAfter, with no replacement");
    let before = uid(first, founder.name())?;
    lab.partition(&[founder], &others)?;
    wait_for_problem(founder, "no quorum")?;
    stays_so(minutes(1), || {
        ensure!(fleet.voters(first)? == voters, "a member is gone");
        Ok(())
    })?;
    lab.heal()?;
    fleet.wait_for(&servers.each_ref())?;
    assert_eq!((fleet.voters(first)?, uid(first, founder.name())?), (voters.clone(), before));

    lab.note("cutting the power of two servers, with a replacement waiting");
    founder.power_cut()?;
    second.power_cut()?;
    let [spare] = fleet.boot(["s4"])?;
    eventually("the status to say what to do", minutes(3), || {
        let shown = fleet.cluster.nodeseed("status", &[])?;
        ensure!(shown.contains("etcd has no quorum") && shown.contains("bring them back"), "it says {shown}");
        Ok(())
    })?;
    stays_so(minutes(1), || {
        ensure!(spare.status()?["joined"] == false, "the replacement has joined");
        Ok(())
    })?;
    assert!(
        !first.journal("nodeseed")?.contains("keeper: removed")
            && !first.journal("nodeseed")?.contains("wiping")
    );

    lab.note("one returns, and the replacement takes the founder's place");
    second.power_on()?;
    fleet.wait_for(&[first, second, &spare])?;
    assert_eq!(fleet.voters(first)?.iter().filter(|voter| voters.contains(voter)).count(), 2);

    lab.note("the founder returns, as a new member");
    founder.power_on()?;
    fleet.wait_for(&[first, second, &spare, founder])?;
    assert_eq!(fleet.authority(founder)?, fleet.authority(first)?);
    // k3s moves its data aside and joins again by itself, before nodeseed would.
    if distribution == Distribution::Kubeadm {
        let kept = founder.status()?["setAside"][0].take();
        let files = founder.exec(&["find", kept.as_str().context("nothing was set aside")?, "-type", "f"])?;
        assert!(files.contains("/etcd/member/") && files.contains("ca.key"), "{files}");
    }

    lab.note("servers leave, down to one");
    founder.exec(&["nodeseed", "node", "leave", "--timeout=5m"])?;
    spare.power_cut()?;
    let refused = fleet.cluster.command("remove", &[second.name(), "--timeout=3m"])?.outcome()?;
    assert!(refused.code == Some(1) && refused.stderr.contains("without a quorum"), "{refused:?}");
    fleet.cluster.nodeseed("remove", &["s4", second.name(), "--deadline=30s", "--timeout=8m"])?;
    second.wait_for_status("gone", |status| status["step"] == "left")?;
    fleet.wait_for(&[first])
}

/// That nothing happens can only be seen by letting time pass.
fn stays_so(span: std::time::Duration, check: impl Fn() -> Result<()>) -> Result<()> {
    std::thread::sleep(span);
    eventually("things to be as they were", minutes(1), check)
}
