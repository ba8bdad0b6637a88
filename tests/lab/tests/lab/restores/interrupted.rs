//! The power fails at each step of a restore, and each time the operator runs it again.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nodeseed_lab::{Distribution, Fleet, Kubectl, Lab, Node, Run, eventually, minutes};
use serde_json::Value;

use super::{back_up, restore, secrets, write_secret};

/// Whether its journal has one of these stages in this era, and its disk has `path`.
fn has_come_to(server: &Node, era: &Value, stages: &str, path: &str) -> bool {
    let journal = fs::read(server.disk_path("/var/lib/nodeseed/journal.json")).unwrap_or_default();
    let journal: Value = serde_json::from_slice(&journal).unwrap_or_default();
    let stage = journal["stage"]["name"].as_str().unwrap_or("none");
    let is_in_era =
        ["superseded", "wiping"].contains(&stage) || journal["records"][0]["edition"]["era"] == *era;
    is_in_era && stages.contains(stage) && server.disk_path(path).exists()
}

pub fn ends_in_one_cluster(lab: &Lab, distribution: Distribution) -> Result<()> {
    let fleet = Fleet::open(lab, distribution, "")?;
    let [server, other] = &fleet.boot(["s1", "s2"])?;
    fleet.wait_for(&[server, other])?;
    back_up(&fleet)?;
    write_secret(server, "after-the-backup")?;
    let identity = Kubectl::on(server).cluster_uid()?;
    other.reimage()?;
    other.wait_for_status("joining", |status| status["step"] == "joining")?;

    let (data, access) = match distribution {
        Distribution::Kubeadm => {
            ("/var/lib/etcd/member/wal", "/etc/kubernetes/manifests/kube-apiserver.yaml")
        }
        Distribution::K3s => ("/var/lib/rancher/k3s/server/db/etcd/member/wal", "/etc/rancher/k3s/k3s.yaml"),
    };
    eventually("the loss of the quorum", minutes(2), || fleet.cluster.nodeseed("restore", &["--dry-run"]))?;
    server.power_cut()?;
    let mut era = Value::from(1);
    for (stages, path) in [
        ("superseded", "/"),
        ("wiping", "/"),
        ("founding", "/var/lib/nodeseed/restoring"),
        ("founding", data),
        ("founding", access),
        ("publishing member", "/"),
    ] {
        era = eventually("the order", minutes(2), || {
            let outcome = fleet.cluster.command("restore", &["--yes", "--timeout=0"])?.outcome()?;
            let now = fleet.cluster.status()?["era"].take();
            ensure!(now != era, "{outcome:?}");
            Ok(now)
        })?;
        server.power_on()?;
        let since = Instant::now();
        while !has_come_to(server, &era, stages, path) {
            ensure!(since.elapsed() < minutes(4), "it never came to {stages} with {path}");
            sleep(Duration::from_millis(2));
        }
        server.power_cut()?;
        lab.note(&format!("era {era}: the power has failed at {stages}, with {path}"));
    }
    // Its last word to the seed may have been that all is well.
    other.power_cut()?;
    server.power_on()?;
    fleet.wait_for(&[server])?;
    other.power_on()?;
    fleet.wait_for(&[server, other])?;
    assert_eq!(
        (secrets(other)?, Kubectl::on(other).cluster_uid()?),
        (vec!["after-the-backup".into()], identity)
    );

    lab.note("a rewind of the running cluster, and the way back from it");
    let first =
        super::listed(&fleet)?.into_iter().rfind(|row| row["version"].is_string()).unwrap_or_default();
    ensure!(restore(&fleet, &["--from", first["id"].as_str().unwrap_or_default()])?.contains("rewind:"));
    assert_eq!(secrets(server)?, [""; 0]);
    let undone = eventually("the servers' last data of the earlier era", minutes(2), || {
        let kept =
            super::listed(&fleet)?.into_iter().find(|row| row["era"] == era && row["version"].is_null());
        kept.ok_or_else(|| anyhow::anyhow!("it is not listed"))
    })?;
    restore(&fleet, &["--from", undone["id"].as_str().unwrap_or_default()])?;
    fleet.wait_for(&[server, other])?;
    assert_eq!(secrets(other)?, ["after-the-backup"]);
    Ok(())
}
