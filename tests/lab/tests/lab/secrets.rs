//! Gathers every secret of a run, and searches for them wherever none may be.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::process::Command;
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use nodeseed_lab::{Cluster, Distribution, Lab, Node, Run};
use nodeseed_protocol::RootKey;

const GREP: [&str; 6] =
    ["grep", "--fixed-strings", "--text", "--only-matching", "--with-filename", "--no-messages"];
const GREP_FILES: [&str; 3] = ["--file=-", "--recursive", "--devices=skip"];
const AS_STRANGER: [&str; 4] = ["setpriv", "--reuid=4242", "--regid=4242", "--clear-groups"];

/// Make it before the nodes boot: from then on it samples the arguments of every process in the lab.
pub struct Secrets<'lab> {
    lab: &'lab Lab,
    /// Each form that a secret may take, and the secret's name.
    forms: BTreeMap<String, String>,
    arguments: Arc<Mutex<BTreeSet<String>>>,
}

impl<'lab> Secrets<'lab> {
    pub fn watch(lab: &'lab Lab) -> Self {
        let arguments = Arc::default();
        let samples = Arc::downgrade(&arguments);
        thread::spawn(move || sample_arguments(&samples));
        Self { lab, forms: BTreeMap::new(), arguments }
    }

    /// Adds it as it is, and as it would look at each of the three offsets in base64.
    pub fn add(&mut self, name: &str, secret: &str) {
        assert!(secret.len() >= 16, "{name} is too short to search for");
        let in_base64 = (0..3).map(|offset| {
            let rest = &secret.as_bytes()[offset..];
            BASE64_STANDARD_NO_PAD.encode(&rest[..rest.len() / 3 * 3])
        });
        self.forms.extend(in_base64.chain([secret.to_owned()]).map(|form| (form, name.to_owned())));
    }

    /// Adds a line that is private: an RSA key starts with its public part, and a shorter key ends with it.
    fn add_pem(&mut self, name: &str, pem: &str) -> Result<()> {
        let body: Vec<_> = pem.lines().filter(|line| !line.starts_with("-----")).collect();
        let line = if body.len() > 5 { body.get(body.len() - 2) } else { body.first() };
        self.add(name, line.with_context(|| format!("{name} is empty"))?);
        Ok(())
    }

    /// Adds the secrets that exist now. Call it again later, because tokens come and go.
    pub fn gather(&mut self, cluster: &Cluster, servers: &[Node]) -> Result<()> {
        let root_file = fs::read_to_string(cluster.dir().join("root.key"))?;
        let root: RootKey =
            root_file.lines().find(|line| line.starts_with("nsk1-")).context("no key")?.parse()?;
        self.add("the root key", &root.expose()["nsk1-root-".len()..][..64]);
        self.add("the admin bearer", &root.admin_bearer());
        for pool in ["server", "agent"] {
            let user_data = cluster.user_data(pool)?;
            let key = &user_data[user_data.find("nsk1-").context("no key in the user-data")?..];
            let key = key.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-').next();
            let key: nodeseed_protocol::RoleKey = key.unwrap_or_default().parse()?;
            // Before the secret comes the root's id, and after it the verifying key. Both are public.
            self.add(&format!("the {pool} key"), &key.expose()[format!("nsk1-{pool}-").len() + 16..][..64]);
            self.add(&format!("the {pool} bearer"), &key.bearer());
        }
        let seed: serde_yaml::Value = serde_yaml::from_slice(&fs::read(cluster.dir().join("seed.yaml"))?)?;
        self.add_pem("the seed's TLS key", seed["tls"]["key"].as_str().context("no TLS key in seed.yaml")?)?;

        let kubectl = cluster.kubectl();
        let selector = "--field-selector=type=bootstrap.kubernetes.io/token";
        let tokens = kubectl.list(&["secrets", "--namespace=kube-system", selector])?;
        ensure!(!tokens.is_empty(), "the cluster has no bootstrap token");
        for token in tokens {
            self.add("a bootstrap token", &decoded(token["data"]["token-secret"].as_str())?);
        }
        let own = kubectl.command(&["config", "view", "--raw", "--minify", "--output=json"])?.json()?;
        self.add_pem(
            "the operator's client key",
            &decoded(own["users"][0]["user"]["client-key-data"].as_str())?,
        )?;
        servers.iter().try_for_each(|server| self.gather_from(server))
    }

    /// Adds a kubeadm server's private keys, the certificate authorities' and the admin's among them.
    pub fn gather_from(&mut self, server: &Node) -> Result<()> {
        for path in server.sh("ls /etc/kubernetes/pki/*.key /etc/kubernetes/pki/etcd/*.key")?.lines() {
            self.add_pem(path, &server.read(path)?)?;
        }
        for key in server.sh("sed -n 's/.*client-key-data: //p' /etc/kubernetes/*.conf")?.lines() {
            self.add_pem("a client key in /etc/kubernetes", &decoded(Some(key))?)?;
        }
        Ok(())
    }

    /// Searches the seed's data, all logs, status, the arguments seen, and the files that anyone may read.
    pub fn check_none_leaked(&self, cluster: &Cluster) -> Result<()> {
        let mut leaks = self.in_files(
            self.lab.command(GREP[0]).args(&GREP[1..]),
            &[&cluster.seed_data().to_string_lossy(), &self.lab.dir().join("logs").to_string_lossy()],
        )?;
        leaks.extend(
            self.in_text("status", &(cluster.nodeseed("status", &[])? + &cluster.status()?.to_string()))?,
        );
        let readable = self.lab.command("find").args([".", "-type", "f", "-perm", "/044"]).run()?;
        leaks.extend(
            self.in_files(self.lab.command(GREP[0]).args(&GREP[1..]), &readable.lines().collect::<Vec<_>>())?,
        );

        for node in self.lab.nodes() {
            let said = node.exec(&["nodeseed", "node", "status"])? + &node.status()?.to_string();
            let mut found = self.in_text("its status", &said)?;
            found.extend(self.in_text("its journal", &node.whole_journal()?)?);
            found.extend(self.in_files(&mut node.command(&GREP)?, &["/var/log"])?);
            let places = ["/etc", "/home", "/root", "/run", "/tmp", "/var"];
            found.extend(self.in_files(&mut node.command(&[&AS_STRANGER[..], &GREP].concat())?, &places)?);
            leaks.extend(found.into_iter().map(|leak| format!("{leak} on {}", node.name())));

            let as_root = self.in_files(&mut node.command(&GREP)?, &places[..1])?;
            ensure!(!as_root.is_empty(), "the search is blind: it misses the key in the node's own document");
        }

        let arguments =
            Vec::from_iter(self.arguments.lock().expect("the sampler does not panic").clone()).join("\n");
        let founding = if cluster.distribution == Distribution::K3s { "k3s server" } else { "kubeadm init" };
        ensure!(arguments.contains(founding), "the sampler is blind: it has not seen `{founding}`");
        leaks.extend(self.in_text("a process's arguments", &arguments)?);
        ensure!(leaks.is_empty(), "secrets have leaked: {leaks:#?}");
        Ok(())
    }

    fn in_text(&self, place: &str, text: &str) -> Result<BTreeSet<String>> {
        let dir = tempfile::tempdir_in(self.lab.dir())?;
        fs::write(dir.path().join(place), text)?;
        self.in_files(self.lab.command(GREP[0]).args(&GREP[1..]).current_dir(&dir), &[place])
    }

    /// The secrets go to grep's standard input: its arguments are sampled too.
    fn in_files(&self, grep: &mut Command, paths: &[&str]) -> Result<BTreeSet<String>> {
        let patterns = Vec::from_iter(self.forms.keys().map(String::as_str)).join("\n");
        let outcome = grep.args(GREP_FILES).args(paths).feed(patterns)?.outcome()?;
        // Status 2 also means that a file could not be read, which is as it should be.
        if !matches!(outcome.code, Some(0..=2)) || !outcome.stderr.is_empty() {
            bail!("the search has failed: {}", outcome.stderr);
        }
        let matches = outcome.stdout.lines().filter_map(|line| line.rsplit_once(':'));
        Ok(matches.map(|(file, form)| format!("{} is in {file}", self.forms[form])).collect())
    }
}

fn decoded(base64: Option<&str>) -> Result<String> {
    Ok(String::from_utf8(BASE64_STANDARD.decode(base64.context("a secret is missing")?.trim_matches('"'))?)?)
}

fn sample_arguments(samples: &Weak<Mutex<BTreeSet<String>>>) {
    let mut first_seen = HashMap::new();
    while let Some(samples) = samples.upgrade() {
        let processes = fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.path());
        first_seen = processes
            .map(|path| (path.clone(), first_seen.get(&path).copied().unwrap_or_else(Instant::now)))
            .collect();
        // A young process is read again and again, because it may not have executed its program yet.
        for (process, _) in first_seen.iter().filter(|(_, seen)| seen.elapsed() < Duration::from_secs(2)) {
            let words = fs::read(process.join("cmdline")).unwrap_or_default();
            let words = String::from_utf8_lossy(&words).replace('\0', " ");
            samples.lock().expect("the sampler does not panic").insert(words);
        }
        thread::sleep(Duration::from_millis(40));
    }
}
