//! Every server and the seed are destroyed, and new ones boot from the same user-data.

use std::fs;

use anyhow::{Context, Result, ensure};
use nodeseed_lab::{Distribution, Fleet, HOST, Kubectl, Lab, Node, Run, Writer, eventually, minutes};
use serde_json::{Value, json};

use super::{back_up, copies, is_refused, restore, revision, secrets, write_secret};
use crate::day_two::incarnation;

const GONE: [&str; 4] = ["--gone", "s1", "s2", "s3"];
const SECRET_KEY: &str = "the-buckets-secret-key";

pub fn from_s3(lab: &Lab, distribution: Distribution) -> Result<()> {
    let data = lab.dir().join("s3");
    fs::create_dir_all(data.join("bucket"))?;
    let mut minio = lab.command(lab.parts().s3_server()?);
    minio.args(["server", "--quiet", &format!("--address={HOST}:9000")]).arg(&data);
    minio.envs([
        ("MINIO_ROOT_USER", "lab-access"),
        ("MINIO_ROOT_PASSWORD", SECRET_KEY),
        ("MINIO_BROWSER", "off"),
        ("MINIO_UPDATE", "off"),
    ]);
    let _minio = lab.spawn("s3", &mut minio)?;
    let s3 = format!("{{endpoint: 'http://{HOST}:9000', accessKey: lab-access, secretKey: {SECRET_KEY}}}");
    let fleet = Fleet::open(
        lab,
        distribution,
        &format!("backup: {{to: 's3://bucket/our fleet+1', keep: {{last: 1, daily: 0}}, s3: {s3}}}"),
    )?;
    come_back(&fleet, |id| {
        let wrong =
            fleet.cluster.command("backup", &["--list", "--set=backup.s3.secretKey=wrong"])?.outcome()?;
        ensure!(
            wrong.stderr.contains("SignatureDoesNotMatch") && !wrong.stderr.contains("X-Amz"),
            "{wrong:?}"
        );
        ensure!(fleet.cluster.nodeseed("backup", &["--verify"])?.contains(&format!("{id} in s3://bucket/")));
        Ok(Vec::new())
    })?;
    // The newest stays, and what the restore came from.
    back_up(&fleet)?;
    let eras = Vec::from_iter(super::listed(&fleet)?.iter().map(|row| row["era"].clone()));
    ensure!(eras == [2, 1], "they are of the eras {eras:?}");
    let leaks = |node: &Node| {
        node.journal("nodeseed").is_ok_and(|log| log.contains(SECRET_KEY) || log.contains("X-Amz"))
    };
    ensure!(!lab.nodes().iter().any(leaks));
    Ok(())
}

pub fn from_a_file(lab: &Lab, distribution: Distribution) -> Result<()> {
    let fleet = Fleet::open(lab, distribution, "")?;
    come_back(&fleet, |id| {
        let file = copies::export_by_the_manual(&fleet, id)?;
        copies::unfit_ones_are_refused(&fleet, &file)?;
        Ok(vec!["--from".into(), file])
    })
}

/// `prepare` gets the last backup's id while the cluster runs, and returns more arguments for `restore`.
fn come_back(fleet: &Fleet, prepare: impl FnOnce(&str) -> Result<Vec<String>>) -> Result<()> {
    let (cluster, lab) = (&fleet.cluster, fleet.cluster.lab);
    let [first, second, third, agent] = &fleet.boot(["s1", "s2", "s3", "a1"])?;
    fleet.wait_for(&[first, second, third, agent])?;
    let (identity, user_data, kubelet) =
        (Kubectl::on(first).cluster_uid()?, cluster.user_data("server")?, incarnation(agent)?);
    let pod = (cluster.distribution == Distribution::Kubeadm).then(|| start_pod(first, agent)).transpose()?;
    eventually("a backup that nobody asked for", minutes(2), || {
        let backup = cluster.status()?["backup"].take();
        ensure!(backup["ageSeconds"].is_u64() && backup["problems"] == json!([]), "it is {backup}");
        Ok(())
    })?;
    let (new, before, last_revision) = Writer::around(cluster, |acknowledged| {
        write_secret(first, "before")?;
        let before = acknowledged.at_least(5)?;
        let arguments = prepare(&back_up(fleet)?)?;
        write_secret(first, "after")?;
        is_refused(fleet, &[], "the cluster has a quorum")?;
        let last_revision = revision(first)?;

        lab.note("destroying every server, and the seed");
        [first, second, third].into_iter().try_for_each(Node::power_cut)?;
        cluster.empty_seed()?;
        cluster.start_seed()?;
        let new = fleet.boot(["s4", "s5", "s6"])?;
        let arguments = Vec::from_iter(arguments.iter().map(String::as_str).chain(GONE));
        let said = cluster.nodeseed("restore", &[&arguments[..], &["--dry-run"]].concat())?;
        ensure!(
            said.contains("lost:    all that was written since") && cluster.status()?["state"] == "closed",
            "{said}"
        );
        ensure!(cluster.command("open", &[])?.outcome()?.stderr.contains("nodeseed restore"));
        restore(fleet, &arguments)?;
        // With the seed lost too, nothing says who has been revoked since the backup.
        Writer::log_in(cluster)?;
        acknowledged.at_least(acknowledged.now().len() + 5)?;
        Ok((new, before, last_revision))
    })?;
    fleet.wait_for(&[&new[0], &new[1], &new[2], agent])?;
    cluster.wait_for_healthy(&["s4", "s5", "s6", "a1"])?;
    Writer::check(&new[1], &before)?;
    assert_eq!((secrets(&new[2])?, Kubectl::on(&new[0]).cluster_uid()?), (vec!["before".into()], identity));
    assert_eq!(
        (cluster.status()?["secretsEncrypted"].take(), cluster.user_data("server")?),
        (json!(true), user_data)
    );
    match pod {
        Some(pod) => {
            assert!(revision(&new[0])? > last_revision + 900_000_000);
            assert_eq!((running_pod(&new[0], agent)?, incarnation(agent)?), (pod, kubelet));
        }
        // k3s keeps the snapshot's revision.
        None => assert_ne!(incarnation(agent)?, kubelet),
    }
    Ok(())
}

fn start_pod(server: &Node, agent: &Node) -> Result<Value> {
    let place = json!({"spec": {"nodeName": agent.name()}}).to_string();
    let run =
        ["run", "steady", "--image=busybox:lab", "--overrides", &place, "--", "-c", "sleep 98765; true"];
    eventually("the pod's creation", minutes(2), || Kubectl::on(server).run(&run))?;
    running_pod(server, agent)
}

/// Its uid, container and process.
fn running_pod(server: &Node, agent: &Node) -> Result<Value> {
    eventually("the agent's pod", minutes(3), || {
        let pod = Kubectl::on(server).get(&["pod", "steady"])?;
        let container = pod["status"]["containerStatuses"].get(0).context("it has no container")?;
        ensure!(container["ready"] == true, "it is {container}");
        Ok(json!([
            pod["metadata"]["uid"],
            container["containerID"],
            agent.exec(&["pgrep", "-fx", "sleep 98765"])?
        ]))
    })
}
