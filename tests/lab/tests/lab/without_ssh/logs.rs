//! `logs` and `support`, and what a hostile seed or an agent can do with their requests.

use super::fails;
use anyhow::{Context, Result, ensure};
use nodeseed_lab::{Distribution, Firmware, Fleet, HOST, Lab, Node, Run, eventually, minutes};
use nodeseed_protocol::{Question, RootKey, Signed, Topic};
use serde_json::{Value, json};
use std::fs;
use std::time::Instant;

const BROKEN: &str = "[Service]\nExecStart=\nExecStart=/bin/sh -c 'printf \"cannot load \\\\033[2Jplugin, token=abcdef123456\\\\n\"; exit 1'\n";

pub fn come_from_a_broken_node(lab: &Lab, distribution: Distribution) -> Result<()> {
    let fleet = Fleet::open(lab, distribution, "")?;
    let machine =
        fleet.machine("a1")?.file("/etc/systemd/system/containerd.service.d/zz-broken.conf", 0o644, BROKEN);
    let [node] = lab.power_on([machine])?;
    eventually("the node to report", minutes(3), || fleet.cluster.nodeseed("status", &["--node=a1"]))?;
    let began = Instant::now();
    let log = fleet.cluster.nodeseed("logs", &["a1", "--unit=containerd"])?;
    lab.note(&format!("the log came in {} ms, with no server on", began.elapsed().as_millis()));
    assert!(log.contains("cannot load") && log.contains("token=[secret]") && !log.contains('\x1b'), "{log}");
    assert!(node.journal("containerd")?.contains("\x1b[2Jplugin, token=abcdef123456"));
    assert_eq!(fleet.cluster.nodeseed("logs", &["a1", "--unit=containerd", "--lines=2"])?.lines().count(), 2);
    fails(&fleet, "logs", &["a1", "--unit=etcd"], "a1: this node has no etcd")?;
    let in_clear =
        lab.command("grep").args(["-rl", "cannot load"]).arg(fleet.cluster.seed_data()).outcome()?;
    assert_eq!(in_clear.code, Some(1), "{in_clear:?}");
    Firmware::during(lab, |firmware| only_the_operator_is_heeded(&fleet, &node, firmware))
}

/// The admin's bearer stands for a seed that does as it likes.
fn only_the_operator_is_heeded(fleet: &Fleet, node: &Node, firmware: &Firmware) -> Result<()> {
    let (cluster, lab) = (&fleet.cluster, fleet.cluster.lab);
    let root: RootKey = fs::read_to_string(cluster.dir().join("root.key"))?.parse()?;
    let (agents, id) =
        (root.keyring(0, 0).agent, node.status()?["id"].as_str().context("it has no id")?.to_owned());
    let call = |bearer: &str, path: &str, body: Option<&Question>| {
        let mut curl = lab.command("curl");
        curl.args([
            "-sk",
            "--oauth2-bearer",
            bearer,
            &format!("https://{HOST}:9443/v1/clusters/{}{path}", root.id()),
        ]);
        curl.args(body.into_iter().flat_map(|body| ["--json".to_owned(), json!(body).to_string()])).json()
    };
    let logs = |words: &str| {
        eventually(words, minutes(1), || {
            ensure!(node.journal("nodeseed")?.contains(words), "it has not said so");
            Ok(())
        })
    };
    node.sh("systemctl kill --signal=STOP nodeseed")?;
    let ordering = lab.spawn("reboot", &mut cluster.command("reboot", &["a1"])?)?;
    let order: Question = eventually("the order, which any agent can see", minutes(1), || {
        Ok(serde_json::from_value(
            call(&agents.bearer(), &format!("?node={id}"), None)?["inbox"]["requests"][0].clone(),
        )?)
    })?;
    let is_forbidden = |answer: Value| answer["kind"] == "forbidden";
    assert!(is_forbidden(call(&agents.bearer(), "/requests", Some(&order))?));
    assert!(is_forbidden(call(&agents.bearer(), &format!("/requests/{}", order.id()), None)?));
    node.sh("systemctl kill --signal=CONT nodeseed")?;
    assert!(ordering.follow(minutes(1))?.contains("a1 is rebooting"));
    eventually("the reboot", minutes(3), || {
        Some(()).filter(|()| firmware.take() == ["a1"]).context("it runs on")
    })?;

    lab.note("a seed that has forgotten the answer plays the order again, and then one by an agent");
    cluster.empty_seed()?;
    cluster.start_seed()?;
    call(&root.admin_bearer(), "/requests", Some(&order))?;
    logs("refused a request that has lapsed, or was for an earlier run")?;
    let subject = Topic::Requests.question_subject(&root.id(), &id);
    let signed = Signed::new(&subject, order.signed.text.replace("false", "true"), None, &agents);
    call(&root.admin_bearer(), "/requests", Some(&Question { node: id, signed }))?;
    logs("refused a request that the operator has not signed")?;
    assert_eq!(node.journal("nodeseed")?.matches("rebooting, as the operator asks").count(), 1);
    Ok(())
}

pub fn are_followed_and_gathered(fleet: &Fleet, agent: &Node) -> Result<()> {
    let (cluster, lab) = (&fleet.cluster, fleet.cluster.lab);
    lab.note("following a log");
    let following =
        lab.spawn("follow", &mut cluster.command("logs", &["a1", "--unit=cloud-init", "--follow"])?)?;
    for line in ["first news", "second news"] {
        agent.sh(&format!("echo '{line} of nsk1-agent-0123abcd' >>/var/log/cloud-init-output.log"))?;
        eventually("the line", minutes(1), || {
            ensure!(following.log()?.contains(&format!("{line} of [secret]\n")), "it has not come");
            Ok(())
        })?;
    }
    assert_eq!(following.log()?.matches("first news").count(), 1);
    drop(following);
    assert!(cluster.nodeseed("logs", &["s1", "--unit=kube-apiserver"])?.lines().count() > 3);

    assert!(cluster.nodeseed("support", &["--out=support.tar.gz"])?.contains("logs of 2 of 2 nodes"));
    let files = lab.command("tar").args(["-xvf", "support.tar.gz"]).run()?;
    for name in ["support/status.json", "/nodeseed.log", "/kernel.log", "/checks.json", "/versions.json"] {
        assert!(files.contains(name), "{files}");
    }
    let leaks = lab.command("grep").args(["-rE", "nsk1-|PRIVATE KEY|hunter22", "support"]).outcome()?;
    assert_eq!(leaks.code, Some(1), "{leaks:?}");
    Ok(())
}
