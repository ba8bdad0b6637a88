//! nodeseed's memory while a datastore of 2 GB is backed up and restored. It has one round, as that takes minutes.

use crate::megabytes;
use crate::report::{Row, Samples};
use anyhow::{Result, ensure};
use nodeseed_lab::{Cluster, Distribution, Lab, Node, Run, minutes};
use std::fs::{self, File};
use std::io::{self, Read};
use std::thread::sleep;
use std::time::Duration;

const VALUES: u64 = 1430;
/// Just under etcd's limit for one request.
pub const VALUE_BYTES: u64 = 1_400_000;
const SETTINGS: &str = "
backup: {to: [seed], every: never}
kubeadm: {cluster: {etcd: {local: {extraArgs: {quota-backend-bytes: '8589934592'}}}}}
pools: {server: {count: 1}}";

pub fn measure(lab: &Lab) -> Result<Vec<Row>> {
    let cluster = Cluster::init(lab, "large", Distribution::Kubeadm, SETTINGS)?;
    cluster.start_seed()?;
    let [server] = &lab.power_on([cluster.machine("s1", "server")?])?;
    cluster.up()?;
    fill(lab, server, VALUES)?;

    lab.note("backing up");
    cluster.nodeseed("backup", &["--timeout=15m"])?;
    let backing_up = peak_on(server)?;

    server.reimage()?;
    let mut restore = cluster.command("restore", &["--gone=s1", "--yes", "--timeout=20m"])?;
    let (mut restore, mut operator) = (lab.spawn("restore", &mut restore)?, 0.0);
    while restore.is_running() {
        let status = fs::read_to_string(format!("/proc/{}/status", restore.id()))?;
        operator = megabytes(&status, "VmHWM").unwrap_or(operator);
        sleep(Duration::from_millis(100));
    }
    restore.follow(minutes(1))?;
    let restoring = peak_on(server)?;
    check_filled(lab, server, VALUES)?;
    lab.clear()?;
    let row = |what: &str, peak| {
        Row::alone(&format!("peak memory {what} 2 GB"), "MB", Samples::of(vec![peak]), 64.0)
    };
    Ok(vec![
        row("of a server that backs up", backing_up),
        row("of a server that restores", restoring),
        row("of the operator's `restore` of", operator),
    ])
}

/// With values that do not compress.
pub fn fill(lab: &Lab, server: &Node, values: u64) -> Result<()> {
    let value = lab.dir().join("value");
    io::copy(&mut File::open("/dev/urandom")?.take(VALUE_BYTES), &mut File::create(&value)?)?;
    for number in 0..values {
        let mut put = lab.etcdctl(server);
        put.args(["--command-timeout=1m", "put", &format!("/ballast/{number}")]);
        let put = put.stdin(File::open(&value)?).output()?;
        ensure!(put.status.success(), "{put:?}");
    }
    Ok(())
}

pub fn check_filled(lab: &Lab, server: &Node, values: u64) -> Result<()> {
    let keys = lab
        .etcdctl(server)
        .args(["get", "/ballast/", "--prefix", "--limit=1", "--keys-only", "-w=json"])
        .json()?;
    ensure!(keys["count"] == values, "the restored etcd has {keys}");
    Ok(())
}

fn peak_on(server: &Node) -> Result<f64> {
    megabytes(&server.sh("cat /proc/$(pgrep -x nodeseed)/status")?, "VmHWM")
}
