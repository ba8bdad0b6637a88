//! What the keeper repairs and tells of. These share the cluster of `agents`.

use anyhow::{Result, ensure};
use nodeseed_lab::{Distribution, Fleet, Kubectl, Node, Run, eventually, minutes};
use serde_json::json;

use super::{incarnation, uid};

pub fn a_registrys_password_restarts_only_the_runtime(fleet: &Fleet, server: &Node) -> Result<()> {
    if fleet.cluster.distribution == Distribution::K3s {
        // Its runtime is part of the one process.
        return Ok(());
    }
    fleet.cluster.lab.note("adding a registry's password");
    let runtime = || server.exec(&["systemctl", "show", "--property=InvocationID", "containerd"]);
    let before = (incarnation(server)?, runtime()?);
    fleet.edit("registries: {configs: {registry.lab.test: {username: puller, password: not-a-real-one}}}")?;
    fleet.apply()?;
    assert_eq!(incarnation(server)?, before.0);
    assert_ne!(runtime()?, before.1);
    assert!(!server.journal("nodeseed")?.contains("kubeadm upgrade"));
    wait_for_events(server, "s1", &["TurnGranted"])
}

pub fn what_it_made_comes_back(fleet: &Fleet, server: &Node) -> Result<()> {
    fleet.cluster.lab.note("deleting and changing what the keeper made");
    let kubectl = Kubectl::on(server);
    let run = |words: &str| kubectl.run(&Vec::from_iter(words.split(' ').chain(["--namespace=kube-system"])));
    let tokens = "secrets --field-selector=type=bootstrap.kubernetes.io/token";
    let rules = || run("get clusterrole nodeseed:guests --output=jsonpath={.rules}");
    let before = rules()?;
    run(r#"patch clusterrole nodeseed:guests --type=merge --patch={"rules":[]}"#)?;
    run("delete rolebinding nodeseed:nodes")?;
    run(&format!("delete {tokens}"))?;
    eventually("new tokens", minutes(1), || {
        ensure!(run(&format!("get {tokens} --output=name"))?.lines().count() >= 2, "there are none");
        Ok(())
    })?;
    run("delete secret nodeseed-agents")?;
    eventually("the rest to be back", minutes(1), || {
        ensure!(rules()? == before, "the role has other rules");
        run("get rolebinding/nodeseed:nodes secret/nodeseed-agents").map(drop)
    })
}

pub fn a_name_claim_cannot_keep_itself(server: &Node) -> Result<()> {
    let kubectl = Kubectl::on(server);
    let metadata =
        json!({"name": "nobody", "namespace": "nodeseed-names", "finalizers": ["example.net/stay"]});
    let claim = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata});
    kubectl.command(&["create", "--validate=false", "--filename=-"])?.feed(claim.to_string())?.run()?;
    eventually("the claim to go", minutes(1), || {
        ensure!(kubectl.list(&["leases", "--namespace=nodeseed-names"])?.is_empty(), "it is there");
        Ok(())
    })
}

pub fn an_agent_whose_node_is_deleted_returns(fleet: &Fleet, server: &Node, agent: &Node) -> Result<()> {
    fleet.cluster.lab.note("deleting a live agent's Node");
    let before = uid(server, agent.name())?;
    Kubectl::on(server).run(&["delete", "node", agent.name()])?;
    assert_ne!(uid(server, agent.name())?, before);
    fleet.wait_for(&[server, agent])
}

pub fn wait_for_events(server: &Node, node: &str, reasons: &[&str]) -> Result<()> {
    eventually(&format!("the Events {reasons:?}"), minutes(1), || {
        let selector = format!("--field-selector=source=nodeseed-keeper,involvedObject.name={node}");
        let events = Kubectl::on(server).list(&["events", &selector])?;
        ensure!(
            reasons.iter().all(|reason| events.iter().any(|event| event["reason"] == *reason)),
            "there are {events:?}"
        );
        Ok(())
    })
}
