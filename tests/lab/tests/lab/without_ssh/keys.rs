//! `rotate DIR secrets`, judged by what is in etcd.

use anyhow::{Context, Result};
use nodeseed_lab::{Distribution, Fleet, Kubectl, Lab, Node, Writer, minutes};
use std::collections::BTreeSet;

pub fn of_three_servers(lab: &Lab, distribution: Distribution) -> Result<()> {
    let fleet = Fleet::open(lab, distribution, "")?;
    let [first, second, third] = fleet.boot(["s1", "s2", "s3"])?;
    fleet.wait_for(&[&first, &second, &third])?;
    Writer::during(&fleet.cluster, || {
        are_replaced(&fleet, &[&first, &second, &third]).map(|()| first.clone())
    })?;
    let [fourth] = fleet.boot(["s4"])?;
    fleet.wait_for(&[&first, &second, &third, &fourth])?;
    assert_eq!(configuration(&fleet, &fourth)?, configuration(&fleet, &first)?);
    Kubectl::on(&fourth).get(&["secret", "before"]).map(drop)
}

fn configuration(fleet: &Fleet, server: &Node) -> Result<String> {
    server.read(match fleet.cluster.distribution {
        Distribution::Kubeadm => "/etc/kubernetes/pki/encryption.yaml",
        Distribution::K3s => "/var/lib/rancher/k3s/server/cred/encryption-config.json",
    })
}

/// The names of the keys under which etcd holds Secrets, or "none".
pub fn keys_in_use(fleet: &Fleet, server: &Node) -> Result<BTreeSet<String>> {
    let [authority, client] = match fleet.cluster.distribution {
        Distribution::Kubeadm => {
            ["ca", "healthcheck-client"].map(|it| format!("/etc/kubernetes/pki/etcd/{it}"))
        }
        Distribution::K3s => {
            ["server-ca", "client"].map(|it| format!("/var/lib/rancher/k3s/server/tls/etcd/{it}"))
        }
    };
    let port = if fleet.cluster.distribution == Distribution::K3s { 2382 } else { 2379 };
    let range = r#"{"key": "L3JlZ2lzdHJ5L3NlY3JldHMv", "range_end": "L3JlZ2lzdHJ5L3NlY3JldHMw"}"#;
    let found = server.sh(&format!(
        "curl -sf --cacert {authority}.crt --cert {client}.crt --key {client}.key https://127.0.0.1:{port}/v3/kv/range -d '{range}' |
         grep -o '\"value\":\"[^\"]*' | cut -c 10-109 | while read -r start; do
           echo $start | base64 -d | tr -c '[:print:]' ' ' | sed -E 's/^k8s:enc:[a-z]+:v1:([^:]+):.*/\\1/; t; s/.*/none/'; echo
         done"
    ))?;
    Ok(found.lines().map(String::from).collect())
}

pub fn are_replaced(fleet: &Fleet, servers: &[&Node]) -> Result<()> {
    let (cluster, kubectl) = (&fleet.cluster, Kubectl::on(servers[0]));
    kubectl.run(&["create", "secret", "generic", "before", "--from-literal=a=b"])?;
    let earlier = keys_in_use(fleet, servers[0])?.pop_first().context("there is no Secret")?;
    cluster.lab.spawn("rotate", &mut cluster.command("rotate", &["secrets"])?)?.follow(minutes(20))?;
    let later = Vec::from_iter(keys_in_use(fleet, servers[0])?);
    assert!(later.len() == 1 && later[0] != earlier && later[0] != "none", "{earlier} {later:?}");
    for server in servers {
        let text = configuration(fleet, server)?;
        assert!(
            text.contains(&later[0]) && text.matches("secret:").chain(text.matches("secret\":")).count() == 1
        );
        assert_eq!(Kubectl::on(server).get(&["secret", "before"])?["data"]["a"], "Yg==");
    }
    assert_eq!(cluster.status()?["secretsEncrypted"], true);
    Ok(())
}
