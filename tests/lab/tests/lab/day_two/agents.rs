//! Agents beside one server: names, lapsed tokens, rotation, death, return and leaving.

use std::fs;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeseed_lab::{Distribution, Fleet, Kubectl, Lab, Node, Run, eventually, minutes};
use serde_json::{Value, json};

use super::{incarnation, uid, wait_for_no_node, wait_for_problem};

pub fn come_and_go(lab: &Lab, distribution: Distribution) -> Result<()> {
    let fleet = Fleet::open(
        lab,
        distribution,
        "pools: {agent: {labels: {node-role.kubernetes.io/worker: ''}, drainDeadline: 5s}}",
    )?;
    let [server, first] = fleet.boot(["s1", "a1"])?;
    fleet.wait_for(&[&server, &first])?;

    super::keeper::what_it_made_comes_back(&fleet, &server)?;
    super::keeper::a_name_claim_cannot_keep_itself(&server)?;
    super::keeper::an_agent_whose_node_is_deleted_returns(&fleet, &server, &first)?;
    tokens_lapse(&fleet, &server)?;
    let twin = a_twin_waits_until_its_name_is_free(&fleet, &server, &first)?;
    if distribution == Distribution::Kubeadm {
        a_token_gets_no_name_that_is_taken(&fleet, &server)?;
    }
    a_dead_agent_is_removed_and_returns(&fleet, &server, &twin)?;
    let second = leaked_user_data_is_made_useless(&fleet, &server, &twin)?;
    agents_leave(&fleet, &server, &twin, &second)?;
    // Last, because it replaces the settings that containerd needs to start pods in the lab.
    super::keeper::a_registrys_password_restarts_only_the_runtime(&fleet, &server)
}

fn tokens(server: &Node) -> Result<Vec<Value>> {
    let all = ["secrets", "--namespace=kube-system", "--field-selector=type=bootstrap.kubernetes.io/token"];
    Kubectl::on(server).list(&all)
}

fn decoded(data: &Value) -> Result<String> {
    Ok(String::from_utf8(BASE64_STANDARD.decode(data.as_str().context("no data")?)?)?)
}

/// The clock is the host's, so the cluster is put as it would be a year on: no token, and old tickets.
pub fn tokens_lapse(fleet: &Fleet, server: &Node) -> Result<()> {
    fleet.cluster.lab.note("letting every token lapse");
    let kubectl = Kubectl::on(server);
    kubectl.run(&[
        "delete",
        "secrets",
        "--namespace=kube-system",
        "--field-selector=type=bootstrap.kubernetes.io/token",
    ])?;
    super::cluster_state::backdate(fleet, server)
}

fn a_twin_waits_until_its_name_is_free(fleet: &Fleet, server: &Node, first: &Node) -> Result<Node> {
    fleet.cluster.lab.note("booting a second a1");
    let before = (uid(server, "a1")?, incarnation(first)?);
    let [twin] = fleet.boot(["a1"])?;
    assert_eq!(wait_for_problem(&twin, "another running node is named a1")?["joined"], false);
    eventually("the status to say why", minutes(1), || {
        ensure!(
            fleet.cluster.nodeseed("status", &[])?.contains("another running node is named a1"),
            "it does not"
        );
        Ok(())
    })?;
    assert_eq!((uid(server, "a1")?, incarnation(first)?), before);

    fleet.cluster.lab.note("the first a1 dies");
    first.power_cut()?;
    let waiting = twin.wait_for_status("past the running a1", |status| {
        status["joined"] == true || status["problem"].to_string().contains("belongs to another machine")
    })?;
    assert_eq!((&waiting["joined"], &uid(server, "a1")?), (&json!(false), &before.0));
    fleet.cluster.nodeseed("remove", &["a1", "--timeout=2m"])?;
    fleet.wait_for(&[server, &twin])?;
    assert_ne!(uid(server, "a1")?, before.0);
    let addresses = Kubectl::on(server).get(&["node", "a1"])?["status"]["addresses"].take();
    assert_eq!(addresses[0]["address"], twin.address().to_string());

    fleet.cluster.lab.note("the same machine is re-imaged");
    let node = Kubectl::on(server).get(&["node", "a1"])?["metadata"].take();
    assert_eq!(node["annotations"]["nodeseed/cards"], twin.read("/sys/class/net/eth0/address")?.trim());
    twin.reimage()?;
    fleet.wait_for(&[server, &twin])?;
    assert_ne!(uid(server, "a1")?, node["uid"]);
    Ok(twin)
}

fn a_token_gets_no_name_that_is_taken(fleet: &Fleet, server: &Node) -> Result<()> {
    ask_for_certificates(fleet, server, &[("s1", "Denied"), ("a1", "Denied"), ("a9", "Approved")])
}

/// With the agents' token.
pub fn ask_for_certificates(fleet: &Fleet, server: &Node, names_and_verdicts: &[(&str, &str)]) -> Result<()> {
    let lab = fleet.cluster.lab;
    let is_agents = |token: &Value| {
        decoded(&token["data"]["auth-extra-groups"]).is_ok_and(|it| it.ends_with(":nodeseed"))
    };
    let token = tokens(server)?.into_iter().find(is_agents).context("agents have no token")?;
    let [id, secret] = ["token-id", "token-secret"].map(|key| decoded(&token["data"][key]));
    let config = json!({
        "clusters": [{"name": "c", "cluster": {
            "server": format!("https://{}:6443", server.address()),
            "certificate-authority-data": BASE64_STANDARD.encode(fleet.authority(server)?),
        }}],
        "users": [{"name": "c", "user": {"token": format!("{}.{}", id?, secret?)}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "current-context": "c",
    });
    fs::write(lab.home().join("guest"), config.to_string())?;
    for &(name, verdict) in names_and_verdicts {
        let subject = format!("/O=system:nodes/CN=system:node:{name}");
        let new = ["req", "-new", "-newkey", "ed25519", "-nodes", "-keyout", "guest.key", "-subj", &subject];
        let request = json!({
            "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"name": name},
            "spec": {
                "request": BASE64_STANDARD.encode(lab.command("openssl").args(new).run()?),
                "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
                "usages": ["digital signature", "client auth"],
            },
        });
        let create = ["--kubeconfig=guest", "create", "--validate=false", "--filename=-"];
        lab.command("kubectl").args(create).feed(request.to_string())?.run()?;
        eventually(&format!("the request for {name} to be {verdict}"), minutes(1), || {
            let status = Kubectl::on(server).get(&["csr", name])?["status"].take();
            ensure!(status["conditions"][0]["type"] == verdict, "it is {status}");
            ensure!(status["certificate"].is_string() == (verdict == "Approved"), "it is {status}");
            Ok(())
        })?;
    }
    Ok(())
}

fn a_dead_agent_is_removed_and_returns(fleet: &Fleet, server: &Node, agent: &Node) -> Result<()> {
    let lab = fleet.cluster.lab;
    fleet.edit("pools: {agent: {removeAfter: 10s}}")?;
    assert!(fleet.apply()?.contains("no node restarts"));
    lab.note("a1 is off for longer than removeAfter, and its certificate is lost to time");
    agent.power_cut()?;
    wait_for_no_node(server, "a1")?;
    tokens_lapse(fleet, server)?;
    if fleet.cluster.distribution == Distribution::Kubeadm {
        expire_kubelets_certificate(lab, server, agent)?;
    }
    fleet.edit("pools: {agent: {removeAfter: never}}")?;
    fleet.apply()?;
    agent.power_on()?;
    fleet.wait_for(&[server, agent])?;
    Kubectl::on(server).wait_for_labels("a1", &["node-role.kubernetes.io/worker="])
}

fn expire_kubelets_certificate(lab: &Lab, server: &Node, agent: &Node) -> Result<()> {
    let directory = agent.disk_path("/var/lib/kubelet/pki");
    let current = directory
        .join(fs::read_link(directory.join("kubelet-client-current.pem"))?.file_name().context("no name")?);
    let pki = server.disk_path("/etc/kubernetes/pki");
    let subject = format!("/O=system:nodes/CN=system:node:{}", agent.name());
    let request = lab
        .command("openssl")
        .args(["req", "-new", "-addext", "extendedKeyUsage=clientAuth", "-subj", &subject, "-key"])
        .arg(&current)
        .run()?;
    let mut openssl = lab.command("openssl");
    openssl.args(["x509", "-req", "-days", "-1", "-copy_extensions", "copy", "-CA"]).arg(pki.join("ca.crt"));
    let expired = openssl.arg("-CAkey").arg(pki.join("ca.key")).feed(request)?.run()?;
    let key = lab.command("openssl").args(["pkey", "-in"]).arg(&current).run()?;
    Ok(fs::write(current, expired + &key)?)
}

fn leaked_user_data_is_made_useless(fleet: &Fleet, server: &Node, joined: &Node) -> Result<Node> {
    let (cluster, lab) = (&fleet.cluster, fleet.cluster.lab);
    lab.note("rotating the agents' key");
    let (leaked, tokens_before, before) = (fleet.machine("thief")?, tokens(server)?, incarnation(joined)?);
    cluster.nodeseed("rotate", &["agent"])?;
    // Later edits write cluster.yaml whole.
    fleet.edit("generations: {agent: 1}")?;
    assert!(tokens(server)?.iter().all(|token| !tokens_before.contains(token)));
    let [thief, second] = lab.power_on([leaked, fleet.machine("a2")?])?;
    assert_eq!(wait_for_problem(&thief, "does not accept this key")?["cluster"], Value::Null);
    thief.power_cut()?;
    fleet.wait_for(&[server, joined, &second])?;
    // The seed shows only statuses that were sealed with the new key.
    eventually("a1 to report under the new key", minutes(2), || {
        let status = cluster.status()?;
        let mut nodes = status["nodes"].as_array().into_iter().flatten();
        ensure!(nodes.any(|node| node["name"] == "a1" && node["healthy"] == true), "it is {status}");
        Ok(())
    })?;
    assert_eq!(incarnation(joined)?, before);
    Ok(second)
}

/// A pod on `node` that its disruption budget never lets go.
pub fn pin_pod(server: &Node, node: &str) -> Result<()> {
    let kubectl = Kubectl::on(server);
    let objects = json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pinned", "labels": {"app": "pinned"}},
         "spec": {"nodeName": node, "terminationGracePeriodSeconds": 0,
                  "containers": [{"name": "c", "image": "busybox:lab", "args": ["-c", "sleep 9999"]}]}},
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "pinned"},
         "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "pinned"}}}},
    ]});
    kubectl.command(&["apply", "--validate=false", "--filename=-"])?.feed(objects.to_string())?.run()?;
    // No budget protects a pod that is pending, and on the k3s double every pod would stay so.
    let running =
        json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    if !server.exists("/etc/kubernetes/admin.conf")? {
        kubectl.run(&["patch", "pod", "pinned", "--subresource=status", "--patch", &running.to_string()])?;
    }
    kubectl.run(&["wait", "--for=condition=Ready", "pod/pinned", "--timeout=2m"]).map(drop)
}

fn agents_leave(fleet: &Fleet, server: &Node, first: &Node, second: &Node) -> Result<()> {
    let (cluster, kubectl) = (&fleet.cluster, Kubectl::on(server));
    cluster.lab.note("removing a2, whose pod has a disruption budget");
    pin_pod(server, "a2")?;
    for mut command in [
        cluster.command("remove", &["a2", "--timeout=2m"])?,
        second.command(&["nodeseed", "node", "leave", "--timeout=2m"])?,
    ] {
        let stopped = command.outcome()?;
        assert!(
            stopped.code == Some(1) && stopped.stderr.contains("disruption budget pinned"),
            "{stopped:?}"
        );
        second.wait_for_status("a member again", |status| status["step"] == "joined")?;
        eventually("a2 to take pods again", minutes(1), || {
            ensure!(kubectl.get(&["node", "a2"])?["spec"]["unschedulable"].is_null(), "it is cordoned");
            Ok(())
        })?;
    }
    let held = cluster.command("remove", &["a2", "--deadline=never", "--timeout=10s"])?.outcome()?;
    assert_eq!(held.code, Some(3), "{held:?}");
    assert_eq!(kubectl.get(&["node", "a2"])?["spec"]["unschedulable"], true);
    assert!(kubectl.get(&["pod", "pinned"])?["metadata"]["deletionTimestamp"].is_null());
    let shown = cluster.nodeseed("remove", &["a2", "--deadline=5s", "--timeout=3m"])?;
    assert!(shown.contains("the pod default/pinned has no controller"), "{shown}");
    super::keeper::wait_for_events(server, "a2", &["Draining", "PodWithoutController", "Removed"])?;
    second.wait_for_status("gone", |status| status["step"] == "left")?;

    cluster.lab.note("a1 leaves by itself, and stays out after a reboot");
    first.exec(&["nodeseed", "node", "leave", "--deadline=20s", "--timeout=3m"])?;
    first.reboot()?;
    first.wait_for_status("gone", |status| status["step"] == "left")?;
    let last = server.command(&["nodeseed", "node", "leave", "--timeout=2m"])?.outcome()?;
    assert!(last.code == Some(1) && last.stderr.contains("no other server would stay"), "{last:?}");
    assert_eq!(cluster.command("remove", &["s1"])?.outcome()?.code, Some(2));
    fleet.wait_for(&[server])
}
