//! Three servers and an agent that has a pod network's rights: a trial, a rollout, a renewal and a departure.

use anyhow::{Context, Result, ensure};
use nodeseed_lab::{Distribution, Fleet, Kubectl, Lab, Node, Run, Writer, eventually, minutes};
use serde_json::{Value, json};

use super::changes::holders_of_turns;
use super::keeper::wait_for_events;
use super::{cluster_state, incarnation};

pub fn are_taken_one_at_a_time(lab: &Lab, distribution: Distribution) -> Result<()> {
    let fleet = Fleet::open(lab, distribution, "pools: {server: {readyPort: 8099}}")?;
    let nodes = fleet.boot(["s1", "s2", "s3", "a1"])?;
    let [first, second, third, agent] = &nodes;
    fleet.wait_for(&nodes.each_ref())?;
    let voters = fleet.voters(first)?;
    Writer::during(&fleet.cluster, || {
        labels_order_nothing(&fleet, &nodes)?;
        a_change_is_tried_on_one_pool_and_then_rolls_out(&fleet, &nodes)?;
        if distribution == Distribution::Kubeadm {
            a_server_renews_in_a_turn(&fleet, first, second)?;
        }
        assert_eq!(fleet.voters(first)?, voters);
        lab.note("removing a server");
        fleet.cluster.nodeseed("remove", &["s3", "--deadline=20s", "--timeout=5m"])?;
        Ok(first.clone())
    })?;
    third.wait_for_status("gone", |status| status["step"] == "left")?;
    fleet.wait_for(&[first, second, agent])?;
    wait_for_events(first, "s3", &["Cordoned", "Draining", "Removed"])?;
    wait_for_metrics(
        &fleet,
        &[first, second],
        &[r#"etcd_members{state="voting"} 2"#, "rollout_nodes_behind 0"],
    )?;
    nothing_holds_a_power_off_up(&fleet, second)?;
    nothing_holds_a_power_off_up(&fleet, first)
}

fn wait_for_metrics(fleet: &Fleet, servers: &[&Node], lines: &[&str]) -> Result<()> {
    eventually(&format!("the metrics {lines:?}"), minutes(2), || {
        let url = format!("http://{}:8099/metrics", fleet.keeper(servers)?.address());
        let text = fleet.cluster.lab.command("curl").args(["--fail", "--silent", &url]).run()?;
        ensure!(lines.iter().all(|line| text.contains(&format!("\nnodeseed_{line}\n"))), "they are {text}");
        Ok(())
    })
}

/// As flannel's service account may, from any agent.
fn patch_as_flannel(server: &Node, node: &str, metadata: Value) -> Result<()> {
    let patch = json!({"metadata": metadata}).to_string();
    let words =
        ["--as=flannel", "patch", "node", node, "--subresource=status", "--type=merge", "--patch", &patch];
    Kubectl::on(server).run(&words).map(drop)
}

fn labels_order_nothing(fleet: &Fleet, nodes @ [first, second, third, agent]: &[Node; 4]) -> Result<()> {
    fleet.cluster.lab.note("an agent writes orders on every Node, and calls itself a server");
    let (kubectl, servers) = (Kubectl::on(first), [first, second, third]);
    kubectl.run(&["create", "clusterrole", "flannel", "--verb=get,patch", "--resource=nodes/status"])?;
    kubectl.run(&["create", "clusterrolebinding", "flannel", "--clusterrole=flannel", "--user=flannel"])?;
    let ready = [r#"nodes{role="server",state="ready"} 3"#, r#"nodes{role="agent",state="ready"} 1"#];
    wait_for_metrics(fleet, &servers, &ready)?;
    let incarnations = || nodes.iter().map(incarnation).collect::<Result<Vec<_>>>();
    let before = incarnations()?;
    let annotations = |name| anyhow::Ok(kubectl.get(&["node", name])?["metadata"]["annotations"].take());
    let (of_server, of_agent) = (annotations("s1")?, annotations("a1")?);
    let orders = json!({
        "nodeseed/leaving": "0s", "nodeseed/agrees": "true", "nodeseed/turn": "granted", "nodeseed/renews": "true",
        "nodeseed/signs": null, "nodeseed/id": "another",
    });
    for (name, theirs) in [("s2", &of_agent), ("s3", &of_server), ("a1", &of_server)] {
        let copied =
            json!({"nodeseed/report": theirs["nodeseed/report"], "nodeseed/order": theirs["nodeseed/order"]});
        let mut labels = orders.clone();
        labels["node-role.kubernetes.io/control-plane"] = json!("");
        eventually("the patch", minutes(1), || {
            patch_as_flannel(first, name, json!({"labels": labels, "annotations": copied}))
        })?;
        eventually(&format!("the keeper to undo that on {name}"), minutes(1), || {
            let found = kubectl.get(&["node", name])?["metadata"].take();
            let is_refused =
                found["annotations"]["nodeseed/refusal"].as_str().is_some_and(|it| it.contains("no label"));
            ensure!(
                is_refused
                    && ["leaving", "turn"]
                        .iter()
                        .all(|key| found["labels"][format!("nodeseed/{key}")].is_null()),
                "it has {found}"
            );
            Ok(())
        })?;
    }
    fleet.wait_for(&nodes.each_ref())?;
    wait_for_metrics(fleet, &servers, &ready)?;
    let state = cluster_state::read(fleet, first)?;
    assert!(!state["servers"].to_string().contains(&agent.address().to_string()), "{}", state["servers"]);
    assert_eq!(incarnations()?, before);
    assert!(kubectl.list(&["nodes"])?.iter().all(|node| node["spec"]["unschedulable"].is_null()));
    Ok(())
}

fn a_change_is_tried_on_one_pool_and_then_rolls_out(
    fleet: &Fleet,
    nodes @ [first, .., agent]: &[Node; 4],
) -> Result<()> {
    let (cluster, file) = (&fleet.cluster, "{files: [{path: /etc/greeting, content: hello}]}");
    cluster.lab.note("trying a change on the agents");
    let since = Kubectl::on(first).command(&["get", "--raw=/api/v1/nodes?limit=1"])?.json()?["metadata"]["resourceVersion"].take();
    fleet.edit(&format!("{{tlsSans: [new.lab.test], pools: {{server: {file}, agent: {file}}}}}"))?;

    assert!(
        cluster
            .nodeseed("apply", &["--pool=agent", "--timeout=5m"])?
            .contains("this spec runs in the pools: agent")
    );
    assert_eq!(
        nodes.each_ref().map(|node| node.exists("/etc/greeting").ok()),
        [false, false, false, true].map(Some)
    );
    let unfinished = cluster.command("apply", &["--dry-run", "--exit-code"])?.outcome()?;
    assert!(
        unfinished.code == Some(4) && unfinished.stdout.contains("on trial in the pools: agent"),
        "{unfinished:?}"
    );

    cluster.lab.note("giving it to the whole cluster");
    let (before, shown) = (incarnation(agent)?, fleet.apply()?);
    assert!(shown.contains("s2: changing: ") && shown.contains("s3: done"), "{shown}");
    assert_eq!(incarnation(agent)?, before);
    for server in &nodes[..3] {
        Kubectl::on(server).run(&["get", "--raw=/readyz", "--tls-server-name=new.lab.test"])?;
    }
    let history = eventually("the Events of the turns", minutes(1), || {
        let events = Kubectl::on(first).list(&[
            "events",
            "--field-selector=source=nodeseed-keeper",
            "--sort-by=.metadata.resourceVersion",
        ])?;
        let version = |text: &Value| text.as_str().and_then(|it| it.parse::<u64>().ok());
        let turns = events.iter().filter(|it| version(&it["metadata"]["resourceVersion"]) > version(&since));
        let turns = turns.filter(|it| it["reason"].as_str().is_some_and(|reason| reason.starts_with("Turn")));
        let words =
            turns.map(|it| format!("{} {}", it["involvedObject"]["name"], it["reason"]).replace('"', ""));
        let history = Vec::from_iter(words);
        ensure!(history.len() >= 8, "they are {history:?}");
        Ok(history)
    })?;
    let expected =
        ["a1", "s1", "s2", "s3"].map(|name| [format!("{name} TurnGranted"), format!("{name} TurnDone")]);
    assert_eq!(history, expected.concat());
    Ok(())
}

fn a_server_renews_in_a_turn(fleet: &Fleet, first: &Node, server: &Node) -> Result<()> {
    fleet.cluster.lab.note("giving a server a certificate that is about to end");
    let served = || server.read("/etc/kubernetes/pki/apiserver.crt");
    let (before, since) =
        (served()?, Kubectl::on(first).command(&["get", "--raw=/api/v1/nodes?limit=1"])?.json()?);
    server.sh(
        "cd /etc/kubernetes; kubeadm kubeconfig user --client-name=kubernetes-admin --org=kubeadm:cluster-admins \
         --validity-period=140s >short.conf; chmod 600 short.conf; mv short.conf admin.conf",
    )?;
    eventually("the renewal", minutes(5), || {
        let turns = holders_of_turns(
            first,
            since["metadata"]["resourceVersion"].as_str().context("the list has no version")?,
        )?;
        ensure!(turns == ["", server.name(), ""] && served()? != before, "the turns are {turns:?}");
        Ok(())
    })?;
    let status = server.wait_until_joined()?;
    let next_month = fleet.cluster.lab.command("date").args(["--date=next month", "+%F"]).run()?;
    assert!(status["certificatesExpire"].as_str() > Some(&next_month), "{status}");
    Ok(())
}

fn nothing_holds_a_power_off_up(fleet: &Fleet, server: &Node) -> Result<()> {
    let began = std::time::Instant::now();
    server.shut_down("poweroff")?;
    fleet.cluster.lab.note(&format!("{} powered off in {} s", server.name(), began.elapsed().as_secs()));
    let log = server.whole_journal()? + &server.console()?;
    let waits = Vec::from_iter(
        log.lines()
            .filter(|line| line.contains("Stopping timed out") || line.contains("Waiting for process")),
    );
    assert_eq!(waits, [""; 0]);
    Ok(())
}
