//! Reboots in turns: on the operator's order, and unasked.

use super::fails;
use anyhow::{Context, Result, ensure};
use nodeseed_lab::{
    Distribution, Firmware, Fleet, Image, Kubectl, Lab, Node, Run, Writer, eventually, minutes,
};
use serde_json::json;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

const HOOK: &str = "hooks: {preReboot: ['test ! -e /etc/busy; date >>/etc/prepared']}";
const NAMES: [&str; 5] = ["s1", "s2", "s3", "a1", "a2"];

pub fn node_by_node(lab: &Lab, distribution: Distribution) -> Result<()> {
    let fleet = Fleet::open(lab, distribution, &format!("pools: {{server: {{{HOOK}}}, agent: {{{HOOK}}}}}"))?;
    let nodes = fleet.boot(NAMES)?;
    fleet.wait_for(&nodes.each_ref())?;
    let voters = fleet.voters(&nodes[0])?;
    run_guarded_pods(&nodes[0])?;
    Firmware::during(lab, |firmware| {
        Writer::during(&fleet.cluster, || {
            keeping_the_budget(lab, || {
                lab.spawn("reboot", &mut fleet.cluster.command("reboot", &[])?)?.follow(minutes(20))?;
                assert_eq!(firmware.take(), NAMES);
                assert!(
                    nodes
                        .iter()
                        .all(|node| node.read("/etc/prepared").is_ok_and(|it| it.lines().count() == 1))
                );
                only_inside_the_window(&fleet, &nodes, firmware)
            })?;
            Ok(nodes[0].clone())
        })
    })?;
    assert_eq!(fleet.voters(&nodes[0])?, voters);
    trouble_halts_the_rest(&fleet, &nodes)
}

/// Two pods on the agents, of which one must stay.
fn run_guarded_pods(server: &Node) -> Result<()> {
    let (labels, metadata) = (json!({"app": "guarded"}), json!({"name": "guarded"}));
    let container = json!({"name": "c", "image": "busybox:lab", "args": ["-c", "sleep 99999"]});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"terminationGracePeriodSeconds": 0, "containers": [container]}});
    let objects = json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata,
         "spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": pod}},
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata,
         "spec": {"minAvailable": 1, "selector": {"matchLabels": labels}}},
    ]});
    let kubectl = Kubectl::on(server);
    kubectl.command(&["apply", "--validate=false", "--filename=-"])?.feed(objects.to_string())?.run()?;
    kubectl.run(&["rollout", "status", "deployment/guarded", "--timeout=3m"]).map(drop)
}

/// Looks at the machines' own processes, and not at what Kubernetes believes.
fn keeping_the_budget(lab: &Lab, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let is_done = AtomicBool::new(false);
    // From outside, since a process that has entered a node would hold up its shutdown.
    let runs_pod = || lab.command("pgrep").args(["-f", "^sleep 9999[9]"]).run().is_ok();
    thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            while !is_done.load(Relaxed) {
                ensure!(runs_pod(), "for a moment, no guarded pod ran");
                thread::sleep(Duration::from_millis(300));
            }
            Ok(())
        });
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_done.store(true, Relaxed);
        watcher
            .join()
            .expect("watching does not panic")
            .and(result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn only_inside_the_window(fleet: &Fleet, nodes: &[Node; 5], firmware: &Firmware) -> Result<()> {
    let lab = fleet.cluster.lab;
    let set_window = |from: &str, to: &str| {
        let time =
            |when: &str| lab.command("date").env("TZ", "Asia/Tokyo").args(["--date", when, "+%H:%M"]).run();
        let reboot = format!(
            "{{reboot: {{when: required, window: '{}-{} Asia/Tokyo'}}}}",
            time(from)?.trim(),
            time(to)?.trim()
        );
        fleet.edit(&format!("pools: {{server: {reboot}, agent: {reboot}}}"))?;
        ensure!(fleet.apply()?.contains("no node restarts"));
        Ok(())
    };
    set_window("2 hours", "3 hours")?;
    nodes.iter().try_for_each(|node| node.write("/run/reboot-required", 0o644, ""))?;
    // Several of a node's looks.
    thread::sleep(Duration::from_secs(30));
    assert_eq!(firmware.take(), [""; 0]);
    assert!(
        Kubectl::on(&nodes[0])
            .list(&["nodes"])?
            .iter()
            .all(|node| node["metadata"]["labels"]["nodeseed/turn"].is_null())
    );
    lab.note("the window opens");
    let mut rebooted = Vec::new();
    set_window("-1 hour", "1 hour")?;
    eventually("every node to reboot", minutes(20), || {
        rebooted.extend(firmware.take());
        ensure!(rebooted.len() == NAMES.len(), "only {rebooted:?} have");
        Ok(())
    })?;
    assert!(NAMES.iter().all(|name| rebooted.iter().any(|it| it == name)), "{rebooted:?}");
    eventually("the last turn's end", minutes(5), || {
        let found = Kubectl::on(&nodes[0]).list(&["nodes"])?;
        Some(())
            .filter(|()| found.iter().all(|node| node["spec"]["unschedulable"].is_null()))
            .context("one is cordoned")
    })
}

/// No firmware starts a node again here.
fn trouble_halts_the_rest(fleet: &Fleet, [server, .., first, second]: &[Node; 5]) -> Result<()> {
    let boot = second.read("/proc/sys/kernel/random/boot_id")?;
    first.write("/etc/busy", 0o644, "")?;
    fails(fleet, "reboot", &["--pool=agent"], "the reboots have halted: a1 failed: a preReboot hook failed")?;
    first.sh("rm /etc/busy")?;
    fleet.cluster.lab.note("a node does not come back");
    let waited = fails(fleet, "reboot", &["--pool=agent", "--timeout=90s"], "still waiting for a1; a2")?;
    assert!(waited.stdout.contains("silent: a1"), "{waited:?}");
    assert_eq!(second.read("/proc/sys/kernel/random/boot_id")?, boot);
    assert!(Kubectl::on(server).get(&["node", "a2"])?["spec"]["unschedulable"].is_null());
    Ok(())
}

pub fn under_openrc(lab: &Lab, distribution: Distribution) -> Result<()> {
    let fleet =
        Fleet::open(lab, distribution, &format!("pools: {{agent: {{{HOOK}, reboot: {{when: required}}}}}}"))?;
    // As on Alpine, where BusyBox is the init too.
    let alpine = fleet.machine("a1")?.image(Image::OpenRc).file(
        "/usr/local/sbin/reboot",
        0o755,
        "#!/bin/sh\nexec busybox reboot\n",
    );
    let [server, agent] = lab.power_on([fleet.machine("s1")?, alpine])?;
    fleet.wait_for(&[&server, &agent])?;
    assert!(fleet.cluster.nodeseed("logs", &["a1", "--unit=kubelet"])?.contains("k3s agent is up"));
    assert!(fleet.cluster.nodeseed("logs", &["a1"])?.contains("joined"));
    Firmware::during(lab, |firmware| {
        assert!(fleet.cluster.nodeseed("reboot", &["a1", "--timeout=5m"])?.contains("well again: a1"));
        assert_eq!(firmware.take(), ["a1"]);
        agent.write("/run/reboot-required", 0o644, "")?;
        eventually("the reboot", minutes(3), || {
            Some(()).filter(|()| firmware.take() == ["a1"]).context("it runs on")
        })
    })?;
    fleet.wait_for(&[&server, &agent])?;
    assert_eq!(agent.read("/etc/prepared")?.lines().count(), 2);
    Ok(())
}
