//! A client that writes through the API all along, and remembers what was acknowledged.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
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

/// The names of the writes that have been acknowledged, and how many were tried.
#[derive(Default)]
pub struct Acknowledged(Mutex<BTreeSet<String>>, AtomicUsize);

impl Acknowledged {
    pub fn now(&self) -> BTreeSet<String> {
        self.0.lock().expect("writing does not panic").clone()
    }

    /// Waits for this many.
    pub fn at_least(&self, count: usize) -> Result<BTreeSet<String>> {
        eventually("more writes to be acknowledged", minutes(3), || {
            Some(self.now()).filter(|now| now.len() >= count).context("there are too few")
        })
    }
}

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
        let (survivor, acknowledged, attempts) =
            Self::around(cluster, |written| Ok((work()?, written.now(), written.1.load(Relaxed))))?;
        Self::check(&survivor, &acknowledged)?;
        ensure!(
            acknowledged.len() * 2 > attempts,
            "only {} of {attempts} writes went through",
            acknowledged.len()
        );
        cluster.lab.note(&format!(
            "{} of {attempts} writes were acknowledged, and none is lost",
            acknowledged.len()
        ));
        Ok(())
    }

    pub fn check(server: &Node, acknowledged: &BTreeSet<String>) -> Result<()> {
        let stored =
            eventually("the list of writes", minutes(2), || Kubectl::on(server).list(&["configmaps"]))?;
        let stored: BTreeSet<String> = stored.iter().map(|map| text(&map["metadata"]["name"])).collect();
        let lost: Vec<_> = acknowledged.difference(&stored).collect();
        ensure!(lost.is_empty(), "acknowledged writes are lost: {lost:?}");
        Ok(())
    }

    /// From now on it writes with the operator's present kubeconfig.
    pub fn log_in(cluster: &Cluster) -> Result<()> {
        let config: Value = serde_yaml::from_str(&cluster.nodeseed("kubeconfig", &["--print"])?)?;
        let (server, user) = (&config["clusters"][0]["cluster"], &config["users"][0]["user"]);
        for (file, data) in [
            ("writer-ca.crt", &server["certificate-authority-data"]),
            ("writer.crt", &user["client-certificate-data"]),
            ("writer.key", &user["client-key-data"]),
        ] {
            fs::write(cluster.lab.home().join(file), BASE64_STANDARD.decode(text(data))?)?;
        }
        Ok(())
    }

    /// Writes while `work` runs, which sees what has been acknowledged so far.
    pub fn around<T>(cluster: &Cluster, work: impl FnOnce(&Acknowledged) -> Result<T>) -> Result<T> {
        let (lab, is_done, acknowledged) = (cluster.lab, AtomicBool::new(false), Acknowledged::default());
        Self::log_in(cluster)?;
        thread::scope(|scope| {
            let stop = Stop(&is_done);
            let writer = scope.spawn(|| write(lab, &is_done, &acknowledged));
            let result = work(&acknowledged);
            drop(stop);
            writer.join().expect("writing does not panic").and(result)
        })
    }
}

/// Keeps to one server until it fails, as a client behind a load balancer would.
fn write(lab: &Lab, is_done: &AtomicBool, acknowledged: &Acknowledged) -> Result<()> {
    let mut turn = 0;
    while !is_done.load(Relaxed) {
        let servers: Vec<Node> = lab.nodes().into_iter().filter(|node| is_server(node.name())).collect();
        let server = servers.get(turn % servers.len()).context("there is no server")?;
        let name = format!("write-{}", acknowledged.1.fetch_add(1, Relaxed));
        let mut curl = lab.command("curl");
        curl.args(["--fail", "--silent", "--max-time", "5", "--connect-timeout", "1", "--json"]);
        curl.arg(json!({"metadata": {"name": name}}).to_string());
        curl.args(["--cacert", "writer-ca.crt", "--cert", "writer.crt", "--key", "writer.key"]);
        curl.arg(format!("https://{}:6443/api/v1/namespaces/default/configmaps", server.address()));
        match curl.outcome()?.code {
            Some(0) => drop(acknowledged.0.lock().expect("writing does not panic").insert(name)),
            _ => turn += 1,
        }
        thread::sleep(PACE);
    }
    Ok(())
}
