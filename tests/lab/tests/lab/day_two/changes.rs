//! `apply`, short of a new version; certificates; and `open --replace`.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use nodeseed_lab::{Distribution, Fleet, Kubectl, Lab, Node, Run, eventually, minutes};
use serde_json::Value;

use super::{incarnation, wait_for_problem};

const POOLS: &str = r#"
pools:
  server:
    env: {DSN: {exec: [echo, fetched-at-founding]}}
  agent:
    labels: {disk: hdd, old: "", node-role.kubernetes.io/old: ""}
    taints: ["old=1:PreferNoSchedule"]
"#;

pub fn roll_out_halt_and_resume(lab: &Lab, distribution: Distribution) -> Result<()> {
    let fleet = Fleet::open(lab, distribution, POOLS)?;
    let nodes = fleet.boot(["s1", "a1", "a2"])?;
    fleet.wait_for(&nodes.each_ref())?;
    what_may_not_change_is_refused(&fleet)?;
    what_came_by_reference_stays_secret(&fleet, &nodes[0])?;
    lab.command("cp").args(["-a", "fleet", "outdated"]).run()?;
    labels_and_taints_change_with_no_restart(&fleet, &nodes)?;
    an_outdated_checkout_undoes_nothing(lab)?;
    a_failure_halts_and_a_second_run_resumes(&fleet, &nodes)?;
    a_replaced_cluster_never_refills_the_seed(&fleet, &nodes)
}

fn what_may_not_change_is_refused(fleet: &Fleet) -> Result<()> {
    let build = if fleet.cluster.distribution == Distribution::K3s { "+k3s1" } else { "" };
    let moved = match fleet.cluster.distribution {
        Distribution::K3s => ("pools.server.k3s.config.data-dir=/srv/other".into(), "data-dir"),
        Distribution::Kubeadm => ("kubeadm.cluster.etcd.local.dataDir=/srv/other".into(), "dataDir"),
    };
    for (setting, words) in [
        moved,
        (format!("version=v1.30.0{build}"), "no downgrade"),
        (format!("version=v1.99.0{build}"), "may be skipped"),
        ("serviceCidrs=[10.9.0.0/16]".into(), "cannot change once the cluster exists"),
    ] {
        let refused = fleet.cluster.command("apply", &["--timeout=1m", "--set", &setting])?.outcome()?;
        assert!(refused.code == Some(2) && refused.stderr.contains(words), "{refused:?}");
    }
    let shown = fleet.cluster.nodeseed("apply", &["--dry-run", "--set", "pools.agent.labels.disk=ssd"])?;
    assert!(shown.contains(r#"~ pools.agent.labels.disk: "hdd" -> "ssd""#), "{shown}");
    assert!(
        fleet.cluster.nodeseed("apply", &["--dry-run", "--exit-code"])?.contains("has this spec already")
    );
    for form in ["--force", "--json"] {
        let drifted = fleet
            .cluster
            .command("apply", &["--dry-run", "--exit-code", form, "--set=pools.agent.labels.disk=ssd"])?
            .outcome()?;
        assert!(drifted.code == Some(4) && drifted.stdout.contains("labels.disk"), "{drifted:?}");
    }
    Ok(())
}

fn what_came_by_reference_stays_secret(fleet: &Fleet, server: &Node) -> Result<()> {
    for change in ["pools.server.env.DSN={exec: [echo, fetched-later]}", "pools.server.env.DSN=plain"] {
        for form in [&["--dry-run"][..], &["--dry-run", "--json"]] {
            let shown = fleet.cluster.nodeseed("apply", &[form, &["--set", change]].concat())?;
            assert!(shown.contains("env.DSN") && !shown.contains("fetched-"), "{shown}");
        }
    }
    super::cluster_state::is_sealed_also_after_format_1(fleet, server, "fetched-at-founding")
}

fn an_outdated_checkout_undoes_nothing(lab: &Lab) -> Result<()> {
    let apply =
        |dir: &str, words: &[&str]| lab.product("nodeseed")?.args(["apply", dir]).args(words).outcome();
    let refused = apply("outdated", &["--timeout=2m"])?;
    let undoing = r#"~ pools.agent.labels.disk: "ssd" -> "hdd""#;
    assert!(refused.code == Some(2) && refused.stderr.contains(undoing), "{refused:?}");
    // A pipeline has the latest cluster.yaml, and nothing that `apply` wrote.
    lab.command("sh").args(["-ec", "cp -a fleet pipeline; rm pipeline/applied.json"]).run()?;
    for (dir, change) in [
        ("outdated", "--force"),
        ("fleet", "--set=pools.agent.labels.disk=hdd"),
        ("pipeline", "--set=pools.agent.labels.disk=nvme"),
    ] {
        let allowed = apply(dir, &["--dry-run", change])?;
        assert!(allowed.code == Some(0) && allowed.stdout.contains(r#"disk: "ssd" ->"#), "{allowed:?}");
    }
    Ok(())
}

fn check_new_labels(server: &Node, agent: &Node) -> Result<()> {
    let labels = Kubectl::on(server).get(&["node", agent.name()])?["metadata"]["labels"].take();
    let is_right =
        labels["disk"] == "ssd" && labels["old"].is_null() && labels["node-role.kubernetes.io/old"].is_null();
    ensure!(is_right, "the labels are {labels}");
    Ok(())
}

fn labels_and_taints_change_with_no_restart(fleet: &Fleet, nodes: &[Node; 3]) -> Result<()> {
    let kubectl = Kubectl::on(&nodes[0]);
    let incarnations = || nodes.iter().map(incarnation).collect::<Result<Vec<_>>>();
    let before = incarnations()?;
    kubectl.run(&["taint", "node", "a2", "theirs=1:PreferNoSchedule"])?;
    let labels = "{disk: ssd, old: null, node-role.kubernetes.io/old: null}";
    fleet.edit(&format!("pools: {{agent: {{labels: {labels}, taints: ['new=2:PreferNoSchedule']}}}}"))?;
    fleet.apply()?;
    nodes[1..].iter().try_for_each(|agent| check_new_labels(&nodes[0], agent))?;
    kubectl.wait_for_taints("a1", &["new=2:PreferNoSchedule"])?;
    kubectl.wait_for_taints("a2", &["theirs=1:PreferNoSchedule", "new=2:PreferNoSchedule"])?;
    assert_eq!(incarnations()?, before);

    // k3s gives itself the labels of its configuration again at each start.
    nodes[2].reboot()?;
    nodes[2].wait_until_joined()?;
    eventually("the labels after a reboot", minutes(2), || check_new_labels(&nodes[0], &nodes[2]))
}

fn a_failure_halts_and_a_second_run_resumes(
    fleet: &Fleet,
    [server, first, second]: &[Node; 3],
) -> Result<()> {
    let (bad, good) = match fleet.cluster.distribution {
        Distribution::K3s => (
            "k3s: {config: {kubelet-arg: [max-pods=lots]}}",
            "k3s: {config: {kubelet-arg: null, node-label: [good=1]}}",
        ),
        Distribution::Kubeadm => ("kubeadm: {kubelet: {maxPods: -1}}", "kubeadm: {kubelet: {maxPods: 77}}"),
    };
    fleet.cluster.lab.note("applying a good change to the server, and a bad one to the agents");
    let untouched = incarnation(second)?;
    let file = "files: [{path: /etc/greeting, content: hello}]";
    fleet.edit(&format!("{{tlsSans: [new.lab.test], pools: {{agent: {{{bad}, {file}}}}}}}"))?;
    let halted = fleet.cluster.command("apply", &["--timeout=12m"])?.outcome()?;
    assert!(halted.code == Some(1) && halted.stderr.contains("halted: a1 failed"), "{halted:?}");
    Kubectl::on(server).run(&["get", "--raw=/readyz", "--tls-server-name=new.lab.test"])?;
    wait_for_problem(first, "its turn failed")?;
    let unfinished = fleet.cluster.command("apply", &["--dry-run", "--exit-code"])?.outcome()?;
    assert!(
        unfinished.code == Some(4) && unfinished.stdout.contains("has halted: a1 failed"),
        "{unfinished:?}"
    );
    Kubectl::on(server).wait_for_ready_nodes(&["s1", "a1", "a2"])?;
    assert!(!first.exists("/etc/greeting")? && !second.exists("/etc/greeting")?);
    assert_eq!(incarnation(second)?, untouched);

    fleet.cluster.lab.note("applying the mended spec");
    let server_before = incarnation(server)?;
    fleet.edit(&format!("pools: {{agent: {{{good}}}}}"))?;
    let since = serde_json::from_str::<Value>(&Kubectl::on(server).run(&["get", "--raw=/api/v1/nodes"])?)?["metadata"]["resourceVersion"].take();
    let shown = fleet.apply()?;
    assert!(shown.contains("a1: done") && shown.contains("a2: done") && !shown.contains("s1:"), "{shown}");
    eventually("the whole history of the turns", minutes(1), || {
        let turns = holders_of_turns(server, since.as_str().context("the list has no version")?)?;
        ensure!(turns == ["", "a1", "", "a2", ""], "it is {turns:?}");
        Ok(())
    })?;
    fleet.wait_for(&[server, first, second])?;
    for agent in [first, second] {
        assert_eq!(agent.read("/etc/greeting")?, "hello");
        eventually("the new setting to show", minutes(1), || {
            let node = Kubectl::on(server).get(&["node", agent.name()])?;
            ensure!(
                node["metadata"]["labels"]["good"] == "1" || node["status"]["capacity"]["pods"] == "77",
                "{node}"
            );
            Ok(())
        })?;
    }
    assert_eq!(incarnation(server)?, server_before);
    Ok(())
}

/// From the API's own history, since a turn can be shorter than any poll.
pub fn holders_of_turns(server: &Node, since: &str) -> Result<Vec<String>> {
    let watch = format!("--raw=/api/v1/nodes?watch=true&timeoutSeconds=1&resourceVersion={since}");
    let (mut holders, mut history) = (BTreeSet::new(), vec![String::new()]);
    for event in Kubectl::on(server).run(&["get", &watch])?.lines() {
        let node = serde_json::from_str::<Value>(event)?["object"]["metadata"].take();
        let name = node["name"].as_str().with_context(|| event.to_owned())?.to_owned();
        match node["labels"]["nodeseed/turn"].is_string() {
            true => holders.insert(name),
            false => holders.remove(&name),
        };
        history.push(Vec::from_iter(holders.clone()).join(" "));
    }
    history.dedup();
    Ok(history)
}

fn a_replaced_cluster_never_refills_the_seed(fleet: &Fleet, [old, agents @ ..]: &[Node; 3]) -> Result<()> {
    let cluster = &fleet.cluster;
    cluster.lab.note("founding anew beside the old server");
    agents.iter().try_for_each(Node::power_cut)?;
    let old_id = cluster.status()?["cluster"].take();
    cluster.nodeseed("open", &["--replace", "--yes"])?;
    let [new] = fleet.boot(["s2"])?;
    let new_id = new.wait_until_joined()?["cluster"].take();
    assert_ne!(new_id, old_id);
    eventually("the old server to see its successor", minutes(1), || {
        ensure!(old.read("/var/lib/nodeseed/journal.json")?.contains(r#""replaced":true"#), "it has not");
        Ok(())
    })?;

    new.power_cut()?;
    cluster.empty_seed()?;
    cluster.start_seed()?;
    old.crash_nodeseed()?;
    // A server refills before it does anything else, so its status comes too late to hide one.
    eventually("the old server's status", minutes(2), || {
        ensure!(cluster.status()?["nodes"][0]["certificatesExpire"].is_string(), "there is none");
        Ok(())
    })?;
    assert_eq!(cluster.status()?["state"], "closed");
    new.power_on()?;
    assert_eq!(cluster.wait_for_state("established")?["cluster"], new_id);
    Ok(())
}

/// With the seed gone, as it may be a year after founding.
pub fn certificates_are_renewed(lab: &Lab, distribution: Distribution) -> Result<()> {
    let settings =
        "{kubeadm: {cluster: {certificateValidityPeriod: 9m}}, pools: {server: {kubeconfig: {users: [pi]}}}}";
    let fleet = Fleet::open(lab, distribution, settings)?;
    let [server] = fleet.boot(["s1"])?;
    let dated = server.wait_for_status("dated", |status| status["certificatesExpire"].is_string())?;
    let end = dated["certificatesExpire"].as_str().unwrap_or_default();
    eventually("the date in the status", minutes(1), || {
        ensure!(fleet.cluster.nodeseed("status", &[])?.contains(&end[..10]), "it is not there");
        Ok(())
    })?;
    fleet.cluster.stop_seed();
    let served = || {
        let mut connect = lab.command("openssl");
        let shown =
            connect.args(["s_client", "-connect", &format!("{}:6443", server.address())]).outcome()?.stdout;
        lab.command("openssl").args(["x509", "-noout", "-enddate"]).feed(shown)?.run()
    };
    let before = (served()?, server.read("/home/pi/.kube/config")?, fleet.authority(&server)?);

    eventually("the renewal", minutes(10), || {
        let status = server.status()?;
        ensure!(
            status["certificatesExpire"].as_str() > Some(end) && status["step"] == "joined",
            "it is {status}"
        );
        Ok(())
    })?;
    assert!(lab.command("date").args(["-u", "+%FT%T"]).run()?.as_str() < end, "it came after the end");
    assert_ne!(served()?, before.0);
    assert_ne!(server.read("/home/pi/.kube/config")?, before.1);
    assert_eq!(fleet.authority(&server)?, before.2);
    server.sh_as("pi", "kubectl get nodes")?;
    fleet.wait_for(&[&server])
}
