//! The demo's cluster, and then its life without its seed. Forming it is the cost, so one test does it all.

use std::fs;

use anyhow::{Result, ensure};
use nodeseed_lab::{Demo, Kubectl, Lab, Node, Run, eventually, minutes};
use serde_json::Value;

use crate::metadata::Metadata;
use crate::secrets::Secrets;

const EARLIER_KUBECONFIG: &str = "apiVersion: v1
kind: Config
current-context: work
clusters: [{name: work, cluster: {server: 'https://work.lab.test', certificate-authority: ca.crt}}]
contexts: [{name: work, context: {cluster: work, user: me, namespace: mine}}]
users: [{name: me, user: {token: of-another-cluster}}]
";

#[test]
#[ignore = "needs the lab"]
fn a_cluster_forms_outlives_its_seed_and_leaks_no_secret() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let mut secrets = Secrets::watch(lab);
        fs::create_dir(lab.home().join(".kube"))?;
        fs::write(lab.home().join(".kube/config"), EARLIER_KUBECONFIG)?;

        let demo = Demo::boot(lab)?;
        nodes_say_what_they_wait_for(&demo)?;
        let metadata = Metadata::serve(lab)?;
        demo.form()?;
        demo.check()?;
        secrets.gather(&demo.cluster, &demo.servers)?;
        status_shows_one_healthy_cluster(&demo)?;
        let founder = demo.cluster.founder()?;
        earlier_kubeconfig_entries_are_kept(lab)?;
        users_have_kubeconfigs(&demo)?;
        keys_are_quick_to_make_and_kubelets_start_with_theirs(&demo, &founder)?;
        metadata.is_hidden_from_a_servers_pods(&demo)?;

        demo.cluster.stop_seed();
        reboots_need_no_seed_and_change_no_file(&demo)?;
        demo.cluster.start_seed()?;
        secrets.check_none_leaked(&demo.cluster)?;

        a_new_agent_joins_through_an_emptied_seed(&demo)?;
        secrets.gather(&demo.cluster, &demo.servers)?;
        secrets.check_none_leaked(&demo.cluster)?;

        the_agent_stays_ready_without_the_founder(&demo, &founder)
    })
}

fn nodes_say_what_they_wait_for(demo: &Demo) -> Result<()> {
    eventually("a word on the console", minutes(1), || {
        ensure!(demo.agent.console()?.contains("waiting for the seed"), "there is none");
        Ok(())
    })?;
    let wait = demo.agent.command(&["nodeseed", "node", "wait", "--timeout", "1s"])?.outcome()?;
    assert_eq!(wait.code, Some(3), "{wait:?}");

    // A seed alone founds nothing. Forming the cluster then restarts it under the waiting nodes.
    demo.cluster.start_seed()?;
    for node in demo.cluster.lab.nodes() {
        node.wait_until_waiting_for("opened")?;
    }
    assert_eq!(demo.cluster.status()?["state"], "closed");
    Ok(())
}

fn status_shows_one_healthy_cluster(demo: &Demo) -> Result<()> {
    let status = demo.cluster.wait_for_healthy(&["agent-1", "server-1", "server-2", "server-3"])?;
    assert_eq!(status["state"], "established");
    assert!(
        status["cluster"].is_string() && demo.servers.iter().any(|server| status["founder"] == server.name())
    );
    for node in demo.cluster.lab.nodes() {
        assert_eq!(node.wait_until_joined()?["cluster"], status["cluster"]);
    }
    Ok(())
}

fn keys_are_quick_to_make_and_kubelets_start_with_theirs(demo: &Demo, founder: &str) -> Result<()> {
    let key = |node: &Node, file: &str| {
        let path = node.disk_path("/etc/kubernetes/pki").join(file);
        demo.cluster.lab.command("openssl").args(["pkey", "-noout", "-text_pub", "-in"]).arg(path).run()
    };
    for server in &demo.servers {
        assert!(key(server, "apiserver.key")?.contains("P-256"));
        assert!(key(server, "sa.key")?.contains("(2048 bit)"));
    }
    for node in demo.servers.iter().chain([&demo.agent]).filter(|node| node.name() != founder) {
        let current = node.sh("readlink /var/lib/kubelet/pki/kubelet-client-current.pem")?;
        assert!(current.ends_with("/kubelet-client-first.pem\n"), "{}: {current}", node.name());
        assert!(!node.journal("kubelet")?.contains("system:anonymous"), "{}", node.name());
    }
    Ok(())
}

fn earlier_kubeconfig_entries_are_kept(lab: &Lab) -> Result<()> {
    let earlier: Value = serde_yaml::from_str(EARLIER_KUBECONFIG)?;
    let merged: Value = serde_yaml::from_slice(&fs::read(lab.home().join(".kube/config"))?)?;
    for list in ["clusters", "contexts", "users"] {
        let entries = merged[list].as_array().cloned().unwrap_or_default();
        assert!(entries.len() == 2 && entries.contains(&earlier[list][0]), "{list} has lost its entry");
    }
    Ok(())
}

fn users_have_kubeconfigs(demo: &Demo) -> Result<()> {
    for (server, user) in demo.servers.iter().zip(["root", "pi", "pi"]) {
        assert_eq!(server.sh_as(user, "stat -c '%U %a' .kube/config")?, format!("{user} 600\n"));
        assert_eq!(server.sh_as(user, "kubectl get nodes --output=name")?.lines().count(), 4);
    }
    assert_eq!(demo.agent.sh("find /root /home /etc/kubernetes -name admin.conf -o -name .kube")?, "");
    Ok(())
}

fn reboots_need_no_seed_and_change_no_file(demo: &Demo) -> Result<()> {
    demo.cluster.lab.note("rebooting a server and the agent with the seed down");
    let (server, agent) = (&demo.servers[2], &demo.agent);
    let rebooted = [server, agent];
    rebooted.into_iter().try_for_each(Node::power_cut)?;
    let boot = || {
        rebooted.into_iter().try_for_each(Node::power_on)?;
        rebooted.into_iter().try_for_each(|node| {
            node.wait_until_joined()?;
            demo.cluster.kubectl().wait_for_return(node)
        })
    };
    let records = || {
        let secret = Kubectl::on(&demo.servers[0]).get(&["secret", "--namespace=kube-system", "nodeseed"])?;
        anyhow::Ok(secret["metadata"]["resourceVersion"].clone())
    };
    let (before, mut changes) = (records()?, Vec::new());
    let on_server = server.changed_files(|| agent.changed_files(boot).map(|on_agent| changes = on_agent))?;
    changes.extend(on_server);
    // After a slow reboot the server has been missed, and the cluster has told its nodes so.
    if records()? != before {
        changes.retain(|file| !file.contains("/etc/hosts ") && !file.contains("/journal.json "));
    }
    ensure!(changes.is_empty(), "files have changed: {changes:#?}");
    Ok(())
}

fn a_new_agent_joins_through_an_emptied_seed(demo: &Demo) -> Result<()> {
    let (cluster, kubectl) = (&demo.cluster, demo.cluster.kubectl());
    cluster.lab.note("emptying the seed");
    let (before, uid) = (cluster.status()?, kubectl.cluster_uid()?);
    cluster.empty_seed()?;
    let [newcomer] = cluster.lab.power_on([cluster.machine("agent-2", "agent")?])?;
    newcomer.wait_until_waiting_for("seed")?;

    cluster.start_seed()?;
    let refilled = cluster.wait_for_state("established")?;
    assert_eq!((&refilled["cluster"], &refilled["era"]), (&before["cluster"], &before["era"]));
    assert_eq!(newcomer.wait_until_joined()?["cluster"], before["cluster"]);
    let names = ["agent-1", "agent-2", "server-1", "server-2", "server-3"];
    kubectl.wait_for_ready_nodes(&names)?;
    kubectl.wait_for_labels("agent-2", &Demo::AGENT_LABELS)?;
    cluster.wait_for_healthy(&names)?;
    assert_eq!(kubectl.cluster_uid()?, uid);
    Ok(())
}

/// The cluster has no `endpoint`, so the agent finds another server only through its hosts file.
fn the_agent_stays_ready_without_the_founder(demo: &Demo, founder: &str) -> Result<()> {
    let (lost, left): (Vec<_>, Vec<_>) = demo.servers.iter().partition(|server| server.name() == founder);
    demo.cluster.lab.note(&format!("cutting the power of the founder, {founder}"));
    let listed = |server: &Node| {
        anyhow::Ok(
            demo.agent.read("/etc/hosts")?.contains(&format!("{} demo-cluster-endpoint", server.address())),
        )
    };
    assert!(listed(lost[0])? && listed(left[0])? && listed(left[1])?);
    lost[0].power_cut()?;

    // By then the founder's Node has been silent for longer than a Node may be, and another server is the keeper.
    eventually("the tickets to drop the founder", minutes(5), || {
        ensure!(!listed(lost[0])?, "the agent still lists it");
        Ok(())
    })?;
    assert!(listed(left[0])? && listed(left[1])?);
    let kubectl = Kubectl::on(left[0]);
    let heartbeat = || {
        let lease = kubectl.get(&["lease", "--namespace=kube-node-lease", demo.agent.name()])?;
        anyhow::Ok(lease["spec"]["renewTime"].clone())
    };
    let before = heartbeat()?;
    eventually("the agent's next heartbeat", minutes(2), || {
        ensure!(heartbeat()? != before, "there is none");
        Ok(())
    })?;
    kubectl
        .run(&["wait", "--for=condition=Ready", "--timeout=1m", &format!("node/{}", demo.agent.name())])
        .map(drop)
}
