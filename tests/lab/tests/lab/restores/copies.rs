//! Backups as files: opened without nodeseed, refused when unfit, and kept when their store is full.

use std::fs;

use anyhow::{Context, Result, ensure};
use nodeseed_lab::{Cluster, Distribution, Fleet, Lab, Run, eventually, minutes, repository};
use serde_json::Value;

use super::{back_up, is_refused, listed, write_secret};

/// Runs the manual's steps with the real age and etcdutl. Returns the path of the backup's file.
pub fn export_by_the_manual(fleet: &Fleet, id: &str) -> Result<String> {
    let (lab, page) = (fleet.cluster.lab, fs::read_to_string(repository().join("docs/backups.md"))?);
    let steps = page
        .split("```sh\n")
        .find(|rest| rest.contains("age --decrypt"))
        .context("the manual has no steps")?;
    let steps = steps.split("```").next().unwrap_or_default().replace(" demo ", " fleet ");
    lab.command("bash").args(["-euo", "pipefail", "-c", &steps]).env("ID", id).run()?;
    let (copy, opened) = (lab.home().join("copy"), lab.home().join("copy/opened"));
    ensure!(fs::read(copy.join("snapshot.db"))? == fs::read(opened.join("snapshot.db"))?);
    ensure!(opened.join("keys/token").exists() && opened.join("etcd/member/wal").exists());
    let status = lab
        .command("etcdutl")
        .args(["snapshot", "status", "-w=json"])
        .arg(copy.join("snapshot.db"))
        .json()?;
    ensure!(id.ends_with(&format!("-r{}", status["revision"])), "{id} is at {status}");
    Ok(format!("copy/{id}.backup"))
}

pub fn unfit_ones_are_refused(fleet: &Fleet, file: &str) -> Result<()> {
    let home = fleet.cluster.lab.home();
    let mut bytes = fs::read(home.join(file))?;
    fs::write(home.join("short"), &bytes[..bytes.len() / 2])?;
    is_refused(fleet, &["--from=short"], "is cut short")?;
    bytes[9000] ^= 1;
    fs::write(home.join("altered"), bytes)?;
    is_refused(fleet, &["--from=altered"], "has been altered")?;
    is_refused(fleet, &["--from", file, "--set=version=v1.33.7+k3s3"], "which is newer than v1.33.7")?;
    let other = Cluster::init(fleet.cluster.lab, "other", fleet.cluster.distribution, "")?;
    let refused = other.command("restore", &["--from", file, "--yes"])?.outcome()?;
    ensure!(refused.code == Some(1) && refused.stderr.contains("of another cluster"), "{refused:?}");
    Ok(())
}

pub fn outlast_a_full_store(lab: &Lab, distribution: Distribution) -> Result<()> {
    let settings = "{backup: {to: [seed, /mnt/small], every: never}, pools: {server: {readyPort: 8099}}}";
    let fleet = Fleet::open(lab, distribution, settings)?;
    let [server] = &fleet.boot(["s1"])?;
    fleet.wait_for(&[server])?;
    server.sh("mkdir /mnt/small; mount -t tmpfs -o size=300m small /mnt/small")?;
    back_up(&fleet)?;
    let ids = || {
        anyhow::Ok((
            Vec::from_iter(listed(&fleet)?.iter().map(|row| row["id"].clone())),
            server.sh("ls /mnt/small/*.backup")?,
        ))
    };
    let before = ids()?;

    server.sh("fallocate --length 60m /mnt/small/other")?;
    fleet.cluster.configure_seed("backupQuotaMib: 0")?;
    fleet.cluster.start_seed()?;
    let failed = fleet.cluster.command("backup", &["--timeout=2m"])?.outcome()?;
    ensure!(failed.code == Some(1) && failed.stderr.contains("no backup reached"), "{failed:?}");
    let status = fleet.cluster.nodeseed("status", &[])?;
    ensure!(
        ["must stay free", "their quota", "fix: free some space"].iter().all(|it| status.contains(it)),
        "{status}"
    );
    let metrics =
        lab.command("curl").args(["-fs", &format!("http://{}:8099/metrics", server.address())]).run()?;
    ensure!(
        metrics.contains("\nnodeseed_backup_failing_places 2\n")
            && metrics.contains("\nnodeseed_backup_age_seconds "),
        "{metrics}"
    );
    assert_eq!(ids()?, before);
    write_secret(server, "still-taken")?;

    lab.note("making room, and emptying the seed");
    server.sh("rm /mnt/small/other")?;
    fleet.edit("{}")?;
    fleet.cluster.empty_seed()?;
    fleet.cluster.start_seed()?;
    eventually("both places to have a new backup", minutes(3), || {
        ensure!(fleet.cluster.status()?["backup"]["problems"] == Value::Array(Vec::new()));
        ensure!(fleet.cluster.nodeseed("backup", &["--verify"])?.contains("in seed is good"));
        ensure!(ids()?.1.lines().count() == 2);
        Ok(())
    })
}
