//! What nodeseed costs once a cluster stands: idle, after a reboot, and as the keeper of 5,000 Nodes.

use crate::report::{Row, Samples};
use crate::sight::api_of;
use crate::simulated::Pool;
use crate::stopwatch::Usage;
use crate::{block_on, megabytes};
use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use nodeseed::kube::nodes;
use nodeseed_lab::Kubectl;
use nodeseed_lab::{Cluster, Distribution, Lab, Node, eventually, minutes};
use serde_json::json;
use std::thread::sleep;
use std::time::{Duration, Instant};

const AGENTS: [&str; 5] = ["a1", "a2", "a3", "a4", "a5"];
const NODES: usize = 5000;
const WINDOW: Duration = Duration::from_secs(60);
const AUDIT_LOG: &str = "/var/log/kubernetes/audit/audit.log";
/// When nodeseed is killed, the shell notes the time that it and its children took, and starts it again.
const TIMED: (&str, &str) = (
    "/etc/systemd/system/nodeseed.service.d/timed.conf",
    "[Service]\nExecStart=\nExecStart=bash -c 'nodeseed node run; times >/run/times; exec nodeseed node run'\n",
);
const SETTINGS: &str = "
audit: {policy: {omitStages: [RequestReceived], rules: [{level: Metadata, userGroups: [system:nodes, system:bootstrappers]}]}}
kubeadm:
  cluster:
    controllerManager:
      extraArgs: {controllers: '*,-ttl,-nodeipam', kube-api-qps: '500', node-monitor-grace-period: 2h}
pools: {server: {count: 1}, agent: {count: 5}, made-up: {removeAfter: 1d}}";

pub fn measure(lab: &Lab, rounds: u32) -> Result<Vec<Row>> {
    let cluster = Cluster::init(lab, "resident", Distribution::Kubeadm, SETTINGS)?;
    cluster.start_seed()?;
    let [server] = lab.power_on([cluster.machine("s1", "server")?])?;
    let mut agents = Vec::new();
    for name in AGENTS {
        agents.extend(lab.power_on([cluster.machine(name, "agent")?.file(TIMED.0, 0o644, TIMED.1)])?);
    }
    cluster.nodeseed("up", &["--timeout=8m"])?;
    // A node that has just joined looks at its Node once.
    sleep(Duration::from_secs(10));
    ensure!(
        api_requests(&server)? > 0.0,
        "the audit log shows none of the requests with which the agents joined"
    );

    let [mut memory, mut own_memory, mut to_seed, mut to_api]: [Vec<f64>; 4] = Default::default();
    for round in 0..rounds as usize {
        let (began, before) =
            (Instant::now(), (cluster.seed_metric("responses_total")?, api_requests(&server)?));
        sleep(WINDOW);
        // The server's are among them, at the same pace; and one was for the metrics.
        let requests = cluster.seed_metric("responses_total")? - before.0 - 1.0;
        to_seed.push(requests / (AGENTS.len() + 1) as f64 * 60.0 / began.elapsed().as_secs_f64());
        to_api.push((api_requests(&server)? - before.1) / AGENTS.len() as f64);
        let status = process_status(&agents[round % AGENTS.len()])?;
        memory.push(megabytes(&status, "VmRSS")?);
        own_memory.push(megabytes(&status, "RssAnon")?);
    }
    let after_reboot = (0..rounds).map(|_| processor_time_after_reboot(&agents[0])).collect::<Result<_>>()?;
    agents.iter().try_for_each(Node::power_cut)?;
    let (keepers_memory, keepers_load) = keepers_costs(&cluster, &server, rounds)?.into_iter().unzip();
    lab.clear()?;
    Ok(vec![
        Row::alone("resident memory of an idle agent", "MB", Samples::of(memory), 15.0),
        Row::alone("the part of that which is not its program's file", "MB", Samples::of(own_memory), 15.0),
        Row::alone("peak memory of the keeper with 5,000 Nodes", "MB", Samples::of(keepers_memory), 60.0),
        Row::alone("its share of a core when nothing changes", "%", Samples::of(keepers_load), 1.0),
        Row::alone("processor time of `node run` after a reboot", "ms", Samples::of(after_reboot), 50.0),
        Row::alone("an idle node's requests to the seed", "a minute", Samples::of(to_seed), 2.0),
        Row::alone("an idle agent's requests to the API", "a minute", Samples::of(to_api), 0.0),
    ])
}

fn api_requests(server: &Node) -> Result<f64> {
    Ok(server.read(AUDIT_LOG)?.matches(r#""userAgent":"nodeseed/"#).count() as f64)
}

fn process_status(node: &Node) -> Result<String> {
    node.sh("cat /proc/$(pgrep -x nodeseed)/status")
}

/// With every program that it starts, until it has also seen that the cluster still has its Node.
fn processor_time_after_reboot(agent: &Node) -> Result<f64> {
    agent.reboot()?;
    // The dates are shown when it begins to keep watch.
    eventually("the agent's watch", minutes(2), || {
        agent.sh("grep -q 'certificatesExpire\":\"' /run/nodeseed/status.json")
    })?;
    sleep(Duration::from_millis(500));
    agent.sh("pkill -x nodeseed")?;
    let times = eventually("the shell's word", minutes(1), || agent.sh("sed -n 2p /run/times | grep s"))?;
    // Such as "0m0.021s 0m0.012s".
    let seconds =
        |time: &str| anyhow::Ok(time.trim_start_matches("0m").trim_end_matches('s').parse::<f64>()?);
    Ok(1000.0 * times.split_whitespace().map(seconds).sum::<Result<f64>>().context(times.clone())?)
}

/// In each round the keeper gives every Node another label, and is then left alone. Returns its MB and its load.
fn keepers_costs(cluster: &Cluster, server: &Node, rounds: u32) -> Result<Vec<(f64, f64)>> {
    make_up_nodes(cluster, server)?;
    // They have asked for no certificate, so the keeper has yet to note their names.
    eventually("the keeper to know every name", minutes(15), || {
        let maps = Kubectl::on(server).list(&["configmaps", "--namespace=nodeseed-names"])?;
        let count: usize = maps.iter().filter_map(|map| Some(map["data"].as_object()?.len())).sum();
        ensure!(count >= NODES, "it knows {count}");
        Ok(())
    })?;
    let seconds = || {
        let usage =
            Usage::of(&server.sh("cat /proc/$(pgrep -x nodeseed)/stat")?).context("it is unreadable")?;
        anyhow::Ok(usage.own + usage.of_children)
    };
    let round = |round| {
        cluster
            .nodeseed("apply", &["--timeout=20m", &format!("--set=pools.made-up.labels.round=r{round}")])?;
        sleep(WINDOW / 4);
        let (began, before) = (Instant::now(), seconds()?);
        sleep(WINDOW);
        let load = 100.0 * (seconds()? - before) / began.elapsed().as_secs_f64();
        let peak = megabytes(&process_status(server)?, "VmHWM")?;
        cluster.lab.note(&format!("round {}, the keeper: {peak:.1} MB, {load:.2}% of a core", round + 1));
        Ok((peak, load))
    };
    (0..rounds).map(round).collect()
}

/// Each has a real Node's status, with as many images as a kubelet lists, and an agent's signed report.
fn make_up_nodes(cluster: &Cluster, server: &Node) -> Result<()> {
    let (api, pool) = (api_of(server)?, Pool::of(cluster, "made-up")?);
    let image = |index| json!({"names": [format!("registry.example/team/app-{index}@sha256:{index:064x}")], "sizeBytes": 1 << 28});
    block_on(async {
        let (mut status, opened) = (json!(nodes::get(&api, AGENTS[0]).await?.status), pool.records().await?);
        status["images"] = (0..50).map(image).collect();
        let make = async |number| pool.settle(&api, &format!("made-up-{number}"), &opened, &status).await;
        stream::iter(0..NODES - AGENTS.len() - 1).map(make).buffer_unordered(8).try_collect().await
    })
}
