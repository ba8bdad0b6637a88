//! Backups, and clusters that come back from them. Each scenario runs on kubeadm and on k3s.

mod copies;
mod interrupted;
mod lost;
mod standalone;
mod survivor;
mod unattended;

use anyhow::{Context, Result, ensure};
use nodeseed_lab::{Fleet, Kubectl, Node, Run, eventually, minutes};
use serde_json::Value;

use crate::day_two::scenarios;

scenarios! { Kubeadm:
    kubeadm_comes_back_from_one_survivor => survivor::brings_the_cluster_back,
}
scenarios! { K3s:
    k3s_comes_back_from_a_copy_with_every_server_and_the_seed_lost => lost::from_a_file,
    k3s_standalone_goes_back_to_a_backup_of_its_sqlite => standalone::goes_back,
}

mod long {
    use super::*;

    scenarios! { Kubeadm:
        kubeadm_restores_itself_but_not_past_a_partitioned_server => unattended::waits_for_every_machine,
        kubeadm_ends_in_one_cluster_after_a_power_cut_at_each_step => interrupted::ends_in_one_cluster,
        kubeadm_standalone_goes_back_to_a_backup => standalone::goes_back,
    }
    scenarios! { K3s:
        k3s_comes_back_from_one_survivor => survivor::brings_the_cluster_back,
        k3s_restores_itself_but_not_past_a_partitioned_server => unattended::waits_for_every_machine,
        k3s_ends_in_one_cluster_after_a_power_cut_at_each_step => interrupted::ends_in_one_cluster,
        k3s_loses_no_backup_to_a_full_disk_or_quota => copies::outlast_a_full_store,
    }

    #[test]
    #[ignore = "needs the lab"]
    fn kubeadm_comes_back_from_s3_with_every_server_and_the_seed_lost() -> Result<()> {
        nodeseed_lab::Parts::build()?.s3_server()?;
        nodeseed_lab::test_within(minutes(30), |lab| lost::from_s3(lab, nodeseed_lab::Distribution::Kubeadm))
    }

    #[test]
    #[ignore = "needs the lab"]
    fn k3s_comes_back_from_s3_with_every_server_and_the_seed_lost() -> Result<()> {
        nodeseed_lab::Parts::build()?.s3_server()?;
        nodeseed_lab::test_within(minutes(30), |lab| lost::from_s3(lab, nodeseed_lab::Distribution::K3s))
    }
}

/// Takes a backup, and returns the id of the newest at the seed or in a bucket.
fn back_up(fleet: &Fleet) -> Result<String> {
    fleet.cluster.nodeseed("backup", &["--timeout=3m"])?;
    let newest =
        listed(fleet)?.into_iter().find(|row| row["version"].is_string()).context("none is listed")?;
    Ok(newest["id"].as_str().unwrap_or_default().into())
}

fn listed(fleet: &Fleet) -> Result<Vec<Value>> {
    Ok(serde_json::from_value(
        fleet.cluster.command("backup", &["--list", "--json"])?.json()?["backups"].take(),
    )?)
}

/// `nodeseed restore`, with its output shown.
fn restore(fleet: &Fleet, arguments: &[&str]) -> Result<String> {
    let mut command = fleet.cluster.command("restore", &[arguments, &["--yes", "--timeout=8m"]].concat())?;
    fleet.cluster.lab.spawn("restore", &mut command)?.follow(minutes(9))
}

fn is_refused(fleet: &Fleet, arguments: &[&str], words: &str) -> Result<()> {
    let era = || anyhow::Ok(fleet.cluster.status()?["era"].take());
    let (before, outcome) = (
        era()?,
        fleet.cluster.command("restore", &[arguments, &["--yes", "--timeout=5s"]].concat())?.outcome()?,
    );
    ensure!(
        outcome.code == Some(1) && outcome.stderr.contains(words) && era()? == before,
        "{arguments:?}: {outcome:?}"
    );
    Ok(())
}

fn write_secret(server: &Node, name: &str) -> Result<()> {
    Kubectl::on(server).run(&["create", "secret", "generic", name, "--from-literal=word=kept"]).map(drop)
}

/// Their values can be read only with the key that encrypted them.
fn secrets(server: &Node) -> Result<Vec<String>> {
    let all = eventually("the Secrets", minutes(2), || Kubectl::on(server).list(&["secrets"]))?;
    ensure!(all.iter().all(|secret| secret["data"]["word"] == "a2VwdA=="), "they are {all:?}");
    Ok(all.iter().filter_map(|secret| secret["metadata"]["name"].as_str().map(String::from)).collect())
}

fn revision(server: &Node) -> Result<u64> {
    let list = Kubectl::on(server).command(&["get", "--raw=/api/v1/namespaces"])?.json()?;
    Ok(list["metadata"]["resourceVersion"].as_str().context("it has no version")?.parse()?)
}
