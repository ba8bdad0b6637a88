//! The floor: bare kubeadm with the token shared beforehand, and each command started the moment that it can work.
//! The benchmark itself hands over the authorities' files and gives the signal, which so cost the nodes nothing.

use std::fs;
use std::net::IpAddr;

use anyhow::{Context, Result};
use nix::sys::stat::Mode;
use nodeseed_lab::{Lab, Machine, Node, bare};
use serde_json::{Value, json};

use super::{REPLACEMENTS, Way, is_server};
use crate::block_on;
use crate::sight::{api_of, poll};

pub const FOUNDER: [u8; 4] = [10, 77, 0, 11];
pub const SIGNAL: &str = "/root/go";
pub const SHARED: [&str; 8] = [
    "ca.crt",
    "ca.key",
    "front-proxy-ca.crt",
    "front-proxy-ca.key",
    "sa.key",
    "sa.pub",
    "etcd/ca.crt",
    "etcd/ca.key",
];
/// It starts where nodeseed's does.
const UNIT: &str = "[Unit]\nAfter=cloud-config.target network-online.target containerd.service\n\
                    [Service]\nExecStart=bash -e /root/script\n";
const PREPARE: &str = "echo 1 >/proc/sys/net/ipv4/ip_forward\n";
const REMOVE_DEAD_MEMBER: &str = r#"
etcdctl() { command etcdctl --endpoints https://10.77.0.11:2379 --cacert /etc/kubernetes/pki/etcd/ca.crt \
  --cert /root/etcd.crt --key /root/etcd.key "$@"; }
etcdctl member remove "$(etcdctl member list | awk -F ', ' -v dead="$dead" '$3 == dead { print $1 }')"
kubectl --kubeconfig /root/admin.conf delete node "$dead"
"#;

pub struct Floor<'lab>(&'lab Lab);

impl<'lab> Floor<'lab> {
    pub fn new(lab: &'lab Lab) -> Self {
        Self(lab)
    }

    /// The path on a joining node, and the path on the founder.
    fn handed_over(name: &str) -> Vec<(String, String)> {
        let pki = |file: &str| format!("/etc/kubernetes/pki/{file}");
        let mut files = vec![("/root/ca.crt".to_owned(), pki("ca.crt"))];
        files.extend(SHARED.iter().filter(|_| is_server(name)).map(|file| (pki(file), pki(file))));
        if REPLACEMENTS.contains(&name) {
            files.push(("/root/admin.conf".into(), "/etc/kubernetes/admin.conf".into()));
            files.extend(
                ["crt", "key"]
                    .map(|it| (format!("/root/etcd.{it}"), pki(&format!("etcd/healthcheck-client.{it}")))),
            );
        }
        files
    }
}

/// `cluster` has further keys of the ClusterConfiguration.
pub fn init_config(mut cluster: Value) -> Result<String> {
    cluster["controlPlaneEndpoint"] = json!(format!("{}:6443", IpAddr::from(FOUNDER)));
    bare::init_config(&cluster)
}

/// A machine that runs `first` at boot, and then kubeadm with `arguments` and the configuration at `bare::CONFIG`.
pub fn scripted(name: &str, first: &str, arguments: &str) -> Machine {
    let script = format!("{PREPARE}{first}kubeadm {arguments} --config {}\n", bare::CONFIG);
    Machine::without_nodeseed(name).service("floor", UNIT).file("/root/script", 0o700, script)
}

/// Until its bootstrap token works.
pub fn await_founder(founder: &Node) -> Result<()> {
    poll("the founder's API", || Ok(std::net::TcpStream::connect((founder.address(), 6443))?))?;
    let api = api_of(founder)?;
    // The last thing that init makes before its add-ons.
    let last = "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-public/rolebindings/kubeadm:bootstrap-signer-clusterinfo";
    poll("the token's rights", || {
        block_on(api.document::<Value>(last))?.map(drop).context("they are missing")
    })
}

/// A joining node's files, less the authority's certificate at `/root/ca.crt`.
pub fn join_files(is_server: bool) -> Result<[(&'static str, String); 2]> {
    let discovery = "/root/discovery.conf";
    Ok([
        (bare::CONFIG, bare::join_config(is_server, discovery)?),
        (discovery, bare::discovery_file(FOUNDER.into(), "/root/ca.crt")),
    ])
}

impl Way for Floor<'_> {
    fn machine(&self, name: &str) -> Result<Machine> {
        if name == "s1" {
            return Ok(scripted(name, "", "init").file(bare::CONFIG, 0o600, init_config(json!({}))?));
        }
        let mut files =
            Vec::from(join_files(is_server(name))?.map(|(path, text)| (path.to_owned(), text.into_bytes())));
        let mut first = format!("read -r <{SIGNAL}\n");
        if let Some(founder) = self.0.nodes().first().filter(|founder| founder.is_on()) {
            for (to, from) in Self::handed_over(name) {
                files.push((to, fs::read(founder.disk_path(&from))?));
            }
            first = String::new();
        }
        if REPLACEMENTS.contains(&name) {
            let dead = self.0.nodes().into_iter().rfind(|node| !node.is_on()).context("no server is off")?;
            files.push(("/usr/local/bin/etcdctl".into(), fs::read(self.0.parts().programs.join("etcdctl"))?));
            first = format!("dead={}{REMOVE_DEAD_MEMBER}", dead.name());
        }
        let add = |machine: Machine, (path, bytes): (String, Vec<u8>)| machine.file(&path, 0o700, bytes);
        Ok(files.into_iter().fold(scripted(name, &first, "join"), add))
    }

    fn set_going(&mut self, nodes: &[Node]) -> Result<()> {
        let [founder, joiners @ ..] = nodes else { return Ok(()) };

        // Made long before any script runs, which waits for cloud-init.
        joiners.iter().try_for_each(|node| nix::unistd::mkfifo(&node.disk_path(SIGNAL), Mode::S_IRWXU))?;
        await_founder(founder)?;
        for node in joiners {
            for (to, from) in Self::handed_over(node.name()) {
                fs::create_dir_all(node.disk_path(&to).parent().context("it has no directory")?)?;
                fs::copy(founder.disk_path(&from), node.disk_path(&to))?;
            }
            fs::write(node.disk_path(SIGNAL), "\n")?;
        }
        Ok(())
    }
}
