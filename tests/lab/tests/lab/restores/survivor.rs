//! Two of three servers die. One of them returns after the restore.

use anyhow::{Result, ensure};
use nodeseed_lab::{Distribution, Fleet, Kubectl, Lab, Run, Writer, eventually, minutes};

use super::{back_up, restore, secrets, write_secret};

pub fn brings_the_cluster_back(lab: &Lab, distribution: Distribution) -> Result<()> {
    let fleet = Fleet::open(lab, distribution, "")?;
    let [survivor, returning, dead] = &fleet.boot(["s1", "s2", "s3"])?;
    fleet.wait_for(&[survivor, returning, dead])?;
    back_up(&fleet)?;
    write_secret(survivor, "after-the-backup")?;
    let token = [
        "--namespace=kube-system",
        "create",
        "secret",
        "generic",
        "bootstrap-token-abcdef",
        "--type=bootstrap.kubernetes.io/token",
    ];
    Kubectl::on(survivor).run(&token)?;

    let written = Writer::around(&fleet.cluster, |acknowledged| {
        // From here on, no write is acknowledged without the survivor.
        returning.power_cut()?;
        acknowledged.at_least(acknowledged.now().len() + 10)?;
        dead.power_cut()?;
        // The order is refused until the seed has heard that the survivor has no quorum.
        eventually("the order to be given", minutes(2), || {
            let waited =
                fleet.cluster.command("restore", &["--gone=s3", "--yes", "--timeout=1s"])?.outcome()?;
            ensure!(waited.code == Some(3), "{waited:?}");
            Ok(())
        })?;
        eventually("the survivor's roll call", minutes(2), || {
            ensure!(fleet.cluster.nodeseed("status", &[])?.contains("waiting for s2 to answer"));
            Ok(())
        })?;
        let said = restore(&fleet, &["--gone", "s2"])?;
        ensure!(said.contains("the newest data among s1"), "{said}");
        acknowledged.at_least(acknowledged.now().len() + 3)
    })?;
    fleet.wait_for(&[survivor])?;
    Writer::check(survivor, &written)?;
    assert_eq!(secrets(survivor)?, ["after-the-backup"]);
    ensure!(Kubectl::on(survivor).get(&[token[0], "secret", token[4]]).is_err());

    lab.note("a server of the earlier era returns");
    returning.power_on()?;
    eventually("it to hear of the restore", minutes(2), || {
        ensure!(returning.journal("nodeseed")?.contains("]: restoring"));
        Ok(())
    })?;
    // With no seed to tell it again, it still does not go back to its data.
    lab.partition_from_host(returning)?;
    returning.reboot()?;
    returning
        .wait_for_status("past its old data", |status| status["setAside"].is_array() && status["era"] == 3)?;
    lab.heal()?;
    fleet.wait_for(&[survivor, returning])?;
    Writer::check(returning, &written)
}
