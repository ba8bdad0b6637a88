//! Clusters that something else built gain nodes through a seed.

use anyhow::Result;
use nodeseed_lab::{Cluster, Distribution, Kubectl, Lab, Node, Run, bare, eventually, minutes};
use serde_json::{Value, json};

/// Each of these would change the server, were it applied there.
const SETTINGS: &str = r#"
cni: flannel
addons: {custom: [{name: ours, manifest: "{apiVersion: v1, kind: ConfigMap, metadata: {name: ours}}"}]}
pools:
  server:
    labels: {tier: control}
    taints: ["ours:NoSchedule"]
    files: [{path: /etc/ours, content: ours}]
    hooks: {joined: [touch /root/hooked]}
    kubeconfig: {users: [pi]}
  agent: {count: 1, labels: {node-role.kubernetes.io/worker: ""}}
"#;
const PROCESSES: &str = "pgrep -a -x 'kubelet|containerd|k3s|etcd|kube-apiserver'";

#[test]
#[ignore = "needs the lab"]
fn a_cluster_built_by_bare_kubeadm_is_adopted_and_gains_an_agent() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let networks = json!({"networking": {"podSubnet": "10.244.0.0/16", "serviceSubnet": "10.99.0.0/16"}});
        let old = boot(lab, Distribution::Kubeadm)?;
        old.write(bare::CONFIG, 0o600, bare::init_config(&networks)?)?;
        old.sh(&format!(
            "sysctl net.ipv4.ip_forward=1; systemctl start containerd; kubeadm init --config {}",
            bare::CONFIG
        ))?;

        let (cluster, said) = adopt(lab, &old, Distribution::Kubeadm)?;
        for words in
            ["Only agents can join", "serviceCidrs: [\"10.99.0.0/16\"]", "endpoint: \"10.77.0.11:6443\""]
        {
            assert!(said.contains(words), "{said}");
        }
        cluster.kubectl().check_service_by_name("old", "new")?;
        let refused = cluster.command("apply", &["--set=version=v1.34.9"])?.outcome()?;
        assert!(refused.stderr.contains("nodeseed did not build the server old"), "{refused:?}");
        Ok(())
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_lone_k3s_server_on_sqlite_is_adopted_and_gains_an_agent() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let old = start_k3s(lab, "")?;
        let (cluster, said) = adopt(lab, &old, Distribution::K3s)?;
        assert!(said.contains("it keeps its state in SQLite"), "{said}");
        // It would by now have said that etcd has no quorum.
        cluster.empty_seed()?;
        cluster.start_seed()?;
        cluster.wait_for_state("established")?;
        cluster.wait_for_healthy(&["old", "new"]).map(drop)
    })
}

#[test]
#[ignore = "needs the lab"]
fn an_adopted_k3s_cluster_gains_a_server_with_its_own_token_and_flags() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let flags = "--cluster-init --cluster-cidr 10.52.0.0/16 --cluster-domain lab.local \
                     --cluster-dns 10.43.0.10 --cluster-dns 10.43.0.11";
        let old = start_k3s(lab, flags)?;
        let (cluster, said) = adopt(lab, &old, Distribution::K3s)?;
        assert!(said.contains("k3s.token") && !said.contains("the-playbooks-token"), "{said}");
        let [second] = lab.power_on([cluster.machine("second", "server")?])?;
        second.wait_until_joined()?;
        cluster.kubectl().wait_for_ready_nodes(&["new", "old", "second"])
    })
}

fn boot(lab: &Lab, distribution: Distribution) -> Result<Node> {
    let [old] = lab.power_on([distribution.machine("old", "#cloud-config\n{}\n")])?;
    old.wait_for_boot().map(|()| old)
}

fn start_k3s(lab: &Lab, flags: &str) -> Result<Node> {
    let old = boot(lab, Distribution::K3s)?;
    old.sh(&format!(
        "systemd-run --unit=k3s k3s server --token the-playbooks-token --disable traefik {flags}"
    ))?;
    Ok(old)
}

/// Returns once an agent has joined, with what `node adopt` said.
fn adopt<'lab>(lab: &'lab Lab, old: &Node, distribution: Distribution) -> Result<(Cluster<'lab>, String)> {
    let kubectl = Kubectl::on(old);
    kubectl.wait_for_ready_nodes(&["old"])?;
    let looks = || {
        let mut node = kubectl.get(&["node", "old"])?;
        let is_theirs =
            |key: &String, _: &mut Value| !["nodeseed/id", "nodeseed/serial"].contains(&key.as_str());
        node["metadata"]["labels"].as_object_mut().into_iter().for_each(|labels| labels.retain(is_theirs));
        let taints = kubectl.taints("old")?.into_iter().filter(|taint| !taint.contains("not-ready"));
        anyhow::Ok((node["metadata"]["labels"].take(), Vec::from_iter(taints), old.sh(PROCESSES)?))
    };
    let (before, uid) = (looks()?, kubectl.cluster_uid()?);

    // No machine here has a cloud to ask, so this is for a cluster that no server will join.
    let unfit = if distribution == Distribution::Kubeadm { "providerId: '{providerId}'" } else { "" };
    let settings = SETTINGS.replace("  server:\n", &format!("  server:\n    {unfit}\n"));
    let cluster = Cluster::init(lab, "kept", distribution, &settings)?;
    cluster.start_seed()?;
    let [new] = lab.power_on([cluster.machine("new", "agent")?])?;
    for pool in ["server", "agent"] {
        old.write(&format!("/tmp/{pool}.user-data"), 0o600, cluster.user_data(pool)?)?;
    }
    let command = |pool: &str, timeout: &str| {
        old.command(&["nodeseed", "node", "adopt", &format!("--config=/tmp/{pool}.user-data"), timeout])
    };
    let mut said = String::new();
    let changed = old.changed_files(|| {
        assert_eq!(command("agent", "--timeout=1m")?.outcome()?.code, Some(2));
        let early = command("server", "--timeout=2s")?.outcome()?;
        assert!(early.code == Some(3) && early.stderr.contains("to be opened"), "{early:?}");
        cluster.nodeseed("open", &[])?;
        said = command("server", "--timeout=2m")?.run()?;
        lab.note(&said);
        cluster.up()?;
        command("server", "--timeout=2m")?.run()?;
        new.wait_until_joined().map(drop)
    })?;

    let is_ours = |file: &String| file.contains("/etc/nodeseed/") || file.contains("/var/lib/nodeseed/");
    assert!(changed.iter().all(is_ours), "{changed:#?}");
    assert_eq!((looks()?, cluster.kubectl().cluster_uid()?), (before, uid));
    cluster.kubectl().wait_for_ready_nodes(&["new", "old"])?;
    cluster.kubectl().wait_for_labels("new", &["node-role.kubernetes.io/worker="])?;
    eventually("the keeper", minutes(1), || old.sh("journalctl -u nodeseed | grep 'issued tickets'"))?;
    let added = kubectl.run(&["get", "configmaps,namespaces", "--output=name"])?;
    assert!(!added.contains("ours") && !added.contains("flannel"), "{added}");
    Ok((cluster, said))
}
