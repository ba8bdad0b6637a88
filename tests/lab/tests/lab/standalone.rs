//! Clusters with no seed: a server whose document holds the whole spec, and a node that joins by token.

use std::fs;

use anyhow::{Context, Result, ensure};
use nodeseed_lab::{
    Distribution, KUBERNETES_VERSION, Kubectl, Lab, Machine, Node, Run, cloud_config, repository,
};
use serde_json::json;

const SETTINGS: &str = r#"
node:
  labels: {node-role.kubernetes.io/worker: "", disk: ssd, firmware: "1.30"}
  taints: []
  providerId: "metal://{hostname}"
  kubeconfig: {users: [pi], context: my-home, export: true, completion: true}
  kubeadm: {kubelet: {maxPods: 42}}
  env: {GREETING: 'it''s "$HOME" 100%'}
  files: [{path: /etc/motd.d/hello, content: "hello\n", mode: "0640", owner: pi}]
  hooks:
    preJoin: ['test ! -e /etc/kubernetes/admin.conf && cat /etc/motd.d/hello >/root/hooks']
    joined: ['echo "$NODESEED_NAME $GREETING" >>/root/hooks']
"#;

#[test]
#[ignore = "needs the lab"]
fn a_kubeadm_server_founds_a_cluster_with_no_seed() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let user_data = Distribution::Kubeadm.standalone_user_data("home", SETTINGS)?;
        let [server] = lab.power_on([Machine::new("solo", &user_data)])?;
        server.wait_until_joined()?;
        the_pool_settings_are_in_place(&server)?;

        let hosts = format!("{}{} home-cluster-endpoint\n", "127.0.0.1 localhost\n", server.address());
        let guest = Machine::new("guest", &join_user_data(&server)?).file("/etc/hosts", 0o644, hosts);
        let [guest] = lab.power_on([guest])?;
        planned_configurations_are_valid(lab, &server)?;
        guest.wait_until_joined()?;
        Kubectl::on(&server).wait_for_ready_nodes(&["guest", "solo"])?;
        Kubectl::on(&server).wait_for_taints("guest", &["visiting:NoSchedule"])?;

        a_cluster_that_is_not_in_the_journal_is_left_alone(&server)?;
        reset_leaves_a_blank_machine(&server)
    })
}

fn the_pool_settings_are_in_place(server: &Node) -> Result<()> {
    let kubectl = Kubectl::on(server);
    kubectl.wait_for_ready_nodes(&["solo"])?;
    kubectl.wait_for_labels("solo", &["node-role.kubernetes.io/worker=", "disk=ssd", "firmware=1.30"])?;
    kubectl.wait_for_taints("solo", &[])?;
    let node = kubectl.get(&["node", "solo"])?;
    assert_eq!(node["spec"]["providerID"], "metal://solo");
    assert_eq!(node["status"]["capacity"]["pods"], "42");
    assert!(node["metadata"]["labels"]["node.kubernetes.io/exclude-from-external-load-balancers"].is_null());

    assert_eq!(server.sh_as("pi", "kubectl config current-context")?, "my-home\n");
    assert_eq!(server.sh_as("pi", "kubectl get nodes --output=name")?, "node/solo\n");
    let profile = server.sh_as("pi", "bash -ic 'echo $KUBECONFIG; complete -p kubectl' 2>/dev/null")?;
    assert!(profile.contains("/home/pi/.kube/config\n") && profile.contains("__start_kubectl"), "{profile}");
    assert_eq!(server.sh("stat -c '%U %a' /etc/motd.d/hello")?, "pi 640\n");
    assert_eq!(server.read("/root/hooks")?, "hello\nsolo it's \"$HOME\" 100%\n");
    let kubelets = server.sh("tr '\\0' '\\n' </proc/$(pgrep -x kubelet)/environ")?;
    assert!(kubelets.contains("GREETING=it's \"$HOME\" 100%\n"), "{kubelets}");
    server.exec(&["nodeseed", "node", "doctor"]).map(drop)
}

fn join_user_data(server: &Node) -> Result<String> {
    let command = server.exec(&["kubeadm", "token", "create", "--print-join-command"])?;
    let after =
        |flag| command.split_whitespace().skip_while(|word| *word != flag).nth(1).context("no such flag");
    let document = json!({
        "apiVersion": "nodeseed/v1", "kind": "Node", "role": "agent",
        "distribution": "kubeadm", "version": KUBERNETES_VERSION,
        "join": {
            "endpoint": server.address(),
            "token": after("--token")?,
            "caHash": after("--discovery-token-ca-cert-hash")?,
        },
        "node": {"taints": ["visiting:NoSchedule"], "kubeadm": {"ignorePreflightErrors": ["SystemVerification"]}},
    });
    Ok(cloud_config(&document.to_string()))
}

/// The real kubeadm and containerd judge what the golden files hold.
fn planned_configurations_are_valid(lab: &Lab, judge: &Node) -> Result<()> {
    let mut judged = Vec::new();
    for entry in fs::read_dir(repository().join("bootstrap/tests/plans/clusters"))? {
        let source = entry?.path();
        let name = source.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        // This kubeadm no longer reads v1beta2.
        if !name.starts_with("kubeadm") || name.ends_with("v1beta2") {
            continue;
        }
        let nodeseed = |arguments: &[&str]| lab.product("nodeseed")?.args(arguments).run();
        nodeseed(&["init", &name, "--seed", "https://10.0.0.5:9443", "--distribution", "kubeadm"])?;
        fs::copy(&source, lab.home().join(&name).join("cluster.yaml"))?;
        for (pool, part) in [("server", "founder"), ("server", "joiner"), ("agent", "joiner")] {
            let out = format!("{name}-{pool}-{part}");
            nodeseed(&[
                "plan",
                &format!("{name}/{pool}.user-data"),
                "--cluster",
                &name,
                "--as",
                part,
                "--out",
                &out,
            ])?;
            let planned = |path: &str| fs::read(lab.home().join(&out).join(path));
            // kubeadm looks for the file that a joiner's configuration names.
            if let Ok(discovery) = planned("etc/kubernetes/discovery.conf") {
                judge.write("/etc/kubernetes/discovery.conf", 0o600, discovery)?;
            }
            // It reads v1beta3, but only for releases near its own.
            let config = String::from_utf8(planned("etc/kubernetes/kubeadm.yaml")?)?;
            let config = config.replace("v1.30.14", KUBERNETES_VERSION);
            // The datastore's endpoint is a secret.
            judge.write(
                "/root/planned.yaml",
                0o600,
                config.replace("<secret>", "https://192.0.2.21:2379"),
            )?;
            judge
                .exec(&["kubeadm", "config", "validate", "--config", "/root/planned.yaml"])
                .context(out.clone())?;
            if let Ok(config) = planned("etc/containerd/config.toml") {
                judge.write("/root/planned.toml", 0o600, config)?;
                let dump = judge.exec(&["containerd", "--config", "/root/planned.toml", "config", "dump"])?;
                ensure!(dump.contains("SystemdCgroup = true"), "{out}: containerd reads {dump}");
            }
            judged.push(out);
        }
    }
    ensure!(judged.len() >= 12, "only {judged:?} were judged");
    Ok(())
}

fn a_cluster_that_is_not_in_the_journal_is_left_alone(server: &Node) -> Result<()> {
    let uid = Kubectl::on(server).cluster_uid()?;
    server.sh("systemctl stop nodeseed; rm /var/lib/nodeseed/journal.json; systemctl start nodeseed")?;
    server.wait_for_status("refusing to found", |status| {
        status["problem"]["cause"].as_str().is_some_and(|cause| cause.contains("no record of"))
    })?;
    assert_eq!(Kubectl::on(server).cluster_uid()?, uid);
    Ok(())
}

fn reset_leaves_a_blank_machine(server: &Node) -> Result<()> {
    let unconfirmed = server.command(&["nodeseed", "node", "reset"])?.outcome()?;
    assert!(unconfirmed.code == Some(2) && server.exists("/var/lib/etcd/member")?, "{unconfirmed:?}");
    server.exec(&["nodeseed", "node", "reset", "--yes"])?;
    let places =
        "/etc/kubernetes /etc/nodeseed /etc/motd.d/hello /var/lib/etcd /var/lib/kubelet /var/lib/nodeseed";
    assert_eq!(server.sh(&format!("find {places} /home/pi/.kube/config -type f 2>/dev/null || true"))?, "");
    assert_eq!(
        server.sh("grep -l nodeseed /etc/hosts /home/pi/.bashrc || pgrep -l 'etcd|kube' || true")?,
        ""
    );
    Ok(())
}
