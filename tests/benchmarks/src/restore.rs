//! Every server is lost, and a blank one stands by. The clock runs from the order until its API is ready.

use crate::backups::{VALUE_BYTES, check_filled, fill};
use crate::clusters::floor::{self, SHARED, SIGNAL};
use crate::races::{Contender, Races, WITH_FLOOR, keep_profile};
use crate::report::Row;
use crate::sight::Sight;
use crate::stopwatch::Stopwatch;
use crate::{Options, in_turn};
use anyhow::Result;
use k3s_double::mirror::{Faults, Mirror};
use nix::sys::stat::Mode;
use nodeseed_lab::{Cluster, Distribution, HOST, Lab, Machine, Run, bare, minutes};
use serde_json::json;
use std::fs;
use std::net::IpAddr;
use std::thread::sleep;
use std::time::Duration;

const RACE: &str = "all servers lost, order to API ready with a 200 MB datastore";
const VALUES: u64 = 200_000_000_u64.div_ceil(VALUE_BYTES);
const SETTINGS: &str = "{backup: {to: [seed], every: never}, pools: {server: {count: 1}}}";
const SETTLING: Duration = Duration::from_secs(3);

pub fn measure(lab: &Lab, options: &Options) -> Result<Vec<Row>> {
    let cluster = Cluster::init(lab, "lost", Distribution::Kubeadm, SETTINGS)?;
    cluster.start_seed()?;
    let [server] = &lab.power_on([cluster.machine("s1", "server")?])?;
    cluster.up()?;
    fill(lab, server, VALUES)?;
    cluster.nodeseed("backup", &[])?;
    let copies = lab.dir().join("copies");
    fs::create_dir(&copies)?;
    lab.etcdctl(server).args(["snapshot", "save"]).arg(copies.join("snapshot.db")).run()?;
    let mut keys = lab.command("tar");
    keys.arg("-cf").arg(copies.join("pki.tar")).args(SHARED).arg("encryption.yaml");
    keys.current_dir(server.disk_path("/etc/kubernetes/pki")).run()?;
    let store = Mirror::start((HOST, 0).into(), copies, Faults::default())?;
    lab.clear()?;

    let mut races = Races::new(lab);
    for round in 0..options.rounds {
        for contender in in_turn(&WITH_FLOOR, round) {
            let is_ours = contender == Contender::Nodeseed;
            let server = lab.add(if is_ours {
                cluster.machine("s1", "server")?
            } else {
                scripted(lab, &store.url())?
            })?;
            nix::unistd::mkfifo(&server.disk_path(SIGNAL), Mode::S_IRWXU)?;
            server.power_on()?;
            server.wait_for_boot()?;
            sleep(SETTLING);

            let mut order = cluster.command("restore", &["--gone=s1", "--yes"])?;
            let watch = Stopwatch::start(lab)?;
            let restore = is_ours.then(|| lab.spawn("restore", &mut order)).transpose()?;
            if !is_ours {
                fs::write(server.disk_path(SIGNAL), "\n")?;
            }
            Sight::default().await_api(&lab.nodes())?;
            races.note(RACE, contender, watch.finish(&server)?);

            restore.map(|restore| restore.follow(minutes(5))).transpose()?;
            check_filled(lab, &server, VALUES)?;
            keep_profile(lab, options, &format!("restore-{contender:?}-{}", round + 1), None)?;
            lab.clear()?;
        }
    }
    Ok(Vec::from_iter(races.row(RACE, (Contender::Floor, "a script"), 1.0)))
}

fn scripted(lab: &Lab, store: &str) -> Result<Machine> {
    let peer = format!("https://{}:2380", IpAddr::from(floor::FOUNDER));
    let script = format!(
        "read -r <{SIGNAL}
        mkdir -p /etc/kubernetes/pki
        curl -fsS {store}/pki.tar | tar -xC /etc/kubernetes/pki
        curl -fsS --output /root/snapshot.db {store}/snapshot.db
        etcdutl snapshot restore /root/snapshot.db --data-dir /var/lib/etcd --name s1 --initial-cluster s1={peer} \
            --initial-advertise-peer-urls {peer} --bump-revision 1000000000 --mark-compacted\n"
    );
    let flag = json!({"name": "encryption-provider-config", "value": "/etc/kubernetes/pki/encryption.yaml"});
    Ok(floor::scripted("s1", &script, "init --ignore-preflight-errors=DirAvailable--var-lib-etcd")
        .file(bare::CONFIG, 0o600, floor::init_config(json!({"apiServer": {"extraArgs": [flag]}}))?)
        .file("/usr/local/bin/etcdutl", 0o755, fs::read(lab.parts().programs.join("etcdutl"))?))
}
