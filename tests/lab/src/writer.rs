//! A client that writes through the API all along, and remembers what was acknowledged.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::fleet::is_server;
use crate::kube::text;
use crate::{Cluster, Kubectl, Lab, Node, Run, eventually, minutes};

const PACE: Duration = Duration::from_millis(250);

pub struct Writer;

/// Also ends the writing when the test panics.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl Writer {
    /// Writes while `work` runs, then checks every acknowledged write on the server that `work` returns.
    pub fn during(cluster: &Cluster, work: impl FnOnce() -> Result<Node>) -> Result<()> {
        let (lab, is_done) = (cluster.lab, AtomicBool::new(false));
        let config: Value = serde_yaml::from_str(&cluster.nodeseed("kubeconfig", &["--print"])?)?;
        let (server, user) = (&config["clusters"][0]["cluster"], &config["users"][0]["user"]);
        for (file, data) in [
            ("writer-ca.crt", &server["certificate-authority-data"]),
            ("writer.crt", &user["client-certificate-data"]),
            ("writer.key", &user["client-key-data"]),
        ] {
            fs::write(lab.home().join(file), BASE64_STANDARD.decode(text(data))?)?;
        }
        let (survivor, written) = thread::scope(|scope| {
            let stop = Stop(&is_done);
            let writer = scope.spawn(|| write(lab, &is_done));
            let survivor = work();
            drop(stop);
            (survivor, writer.join().expect("writing does not panic"))
        });
        let (survivor, (acknowledged, attempts)) = (survivor?, written?);
        let stored =
            eventually("the list of writes", minutes(2), || Kubectl::on(&survivor).list(&["configmaps"]))?;
        let stored: BTreeSet<String> = stored.iter().map(|map| text(&map["metadata"]["name"])).collect();
        let lost: Vec<_> = acknowledged.difference(&stored).collect();
        ensure!(lost.is_empty(), "acknowledged writes are lost: {lost:?}");
        ensure!(
            acknowledged.len() * 2 > attempts,
            "only {} of {attempts} writes went through",
            acknowledged.len()
        );
        lab.note(&format!("{} of {attempts} writes were acknowledged, and none is lost", acknowledged.len()));
        Ok(())
    }
}

/// Keeps to one server until it fails, as a client behind a load balancer would.
fn write(lab: &Lab, is_done: &AtomicBool) -> Result<(BTreeSet<String>, usize)> {
    let (mut acknowledged, mut attempts, mut turn) = (BTreeSet::new(), 0, 0);
    while !is_done.load(Relaxed) {
        let servers: Vec<Node> = lab.nodes().into_iter().filter(|node| is_server(node.name())).collect();
        let server = servers.get(turn % servers.len()).context("there is no server")?;
        let name = format!("write-{attempts}");
        let mut curl = lab.command("curl");
        curl.args(["--fail", "--silent", "--max-time", "5", "--connect-timeout", "1", "--json"]);
        curl.arg(json!({"metadata": {"name": name}}).to_string());
        curl.args(["--cacert", "writer-ca.crt", "--cert", "writer.crt", "--key", "writer.key"]);
        curl.arg(format!("https://{}:6443/api/v1/namespaces/default/configmaps", server.address()));
        attempts += 1;
        match curl.outcome()?.code {
            Some(0) => drop(acknowledged.insert(name)),
            _ => turn += 1,
        }
        thread::sleep(PACE);
    }
    Ok((acknowledged, attempts))
}
