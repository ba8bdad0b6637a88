//! What nodeseed costs once a cluster stands: idle, after a reboot, and as the keeper of 1,000 Nodes.

use crate::clusters::api_of;
use crate::report::{Row, Samples};
use crate::{block_on, megabytes};
use anyhow::{Context, Result, ensure};
use nodeseed::kube::nodes;
use nodeseed_core::model::node_labels;
use nodeseed_lab::{Cluster, Distribution, Lab, Node, eventually, minutes};
use serde_json::{Value, json};
use std::thread::sleep;
use std::time::{Duration, Instant};

const AGENTS: [&str; 5] = ["a1", "a2", "a3", "a4", "a5"];
const NODES: usize = 1000;
const WINDOW: Duration = Duration::from_secs(60);
const AUDIT_LOG: &str = "/var/log/kubernetes/audit/audit.log";
/// When nodeseed is killed, the shell notes the time that it and its children took, and starts it again.
const TIMED: (&str, &str) = (
    "/etc/systemd/system/nodeseed.service.d/timed.conf",
    "[Service]\nExecStart=\nExecStart=bash -c 'nodeseed node run; times >/run/times; exec nodeseed node run'\n",
);
const SETTINGS: &str = "
audit: {policy: {omitStages: [RequestReceived], rules: [{level: Metadata, userGroups: [system:nodes, system:bootstrappers]}]}}
kubeadm: {cluster: {controllerManager: {extraArgs: {node-cidr-mask-size: '27', node-monitor-grace-period: 1h}}}}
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

    let (mut memory, mut to_seed, mut to_api) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..rounds as usize {
        let (began, before) =
            (Instant::now(), (cluster.seed_metric("responses_total")?, api_requests(&server)?));
        sleep(WINDOW);
        // The server's are among them, at the same pace; and one was for the metrics.
        let requests = cluster.seed_metric("responses_total")? - before.0 - 1.0;
        to_seed.push(requests / (AGENTS.len() + 1) as f64 * 60.0 / began.elapsed().as_secs_f64());
        to_api.push((api_requests(&server)? - before.1) / AGENTS.len() as f64);
        memory.push(megabytes(&process_status(&agents[round % AGENTS.len()])?, "VmRSS")?);
    }
    let after_reboot = (0..rounds).map(|_| processor_time_after_reboot(&agents[0])).collect::<Result<_>>()?;
    agents.iter().try_for_each(Node::power_cut)?;
    let keepers = keepers_memory(&cluster, &server, rounds)?;
    lab.clear()?;
    Ok(vec![
        Row::alone("resident memory of an idle agent", "MB", Samples::of(memory), 15.0),
        Row::alone("peak memory of the keeper with 1,000 Nodes", "MB", Samples::of(keepers), 50.0),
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

/// In each round the keeper gives every Node another label, and looks through them all for dead ones.
fn keepers_memory(cluster: &Cluster, server: &Node, rounds: u32) -> Result<Vec<f64>> {
    let api = api_of(server)?;
    let real = json!(block_on(nodes::get(&api, AGENTS[0]))?);
    for number in 0..NODES - AGENTS.len() - 1 {
        block_on(nodes::of(&api).write(&serde_json::from_value(made_up(&real, number))?))?;
    }
    let round = |round| {
        cluster
            .nodeseed("apply", &["--timeout=10m", &format!("--set=pools.made-up.labels.round=r{round}")])?;
        let peak = megabytes(&process_status(server)?, "VmHWM")?;
        cluster.lab.note(&format!("round {}, the keeper: {peak:.1} MB", round + 1));
        Ok(peak)
    };
    (0..rounds).map(round).collect()
}

/// A real Node's status, with as many images as a kubelet lists. It names no system, so no DaemonSet makes it a pod.
fn made_up(real: &Value, number: usize) -> Value {
    let labels = json!({node_labels::POOL: "made-up", node_labels::SERIAL: "0", node_labels::ID: format!("{number:032x}")});
    let image = |index| json!({"names": [format!("registry.example/team/app-{index}@sha256:{index:064x}")], "sizeBytes": 1 << 28});
    let mut status = real["status"].clone();
    status["images"] = (0..50).map(image).collect();
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("made-up-{number}"), "labels": labels}, "status": status})
}
