//! Two replicas of a seed on one PostgreSQL: one is killed, and the other besieged.

#[allow(dead_code, reason = "the seed's own tests use the rest")]
#[path = "../../../../seed-server/tests/server/client.rs"]
mod client;
#[allow(dead_code, reason = "the seed's own tests use the rest")]
#[path = "../../../../seed-server/tests/server/postgres.rs"]
mod postgres;
#[path = "../../../../seed-server/tests/server/siege.rs"]
mod siege;

use std::fs;

use anyhow::{Context, Result, ensure};
use nodeseed_lab::{
    Cluster, Distribution, HOST, HOST_NAME, Image, Machine, Node, eventually, minutes, repository,
};
use nodeseed_protocol::RootKey;
use postgres::Postgres;
use siege::{Siege, Target};

const SETTINGS: &str = "
seed: {fallbackUrls: ['https://10.77.0.11:9443']}
pools: {server: {role: server, count: 1}, agent: {role: agent, count: 1}}
";
const SEED_YAML: &str = "/etc/nodeseed-server/seed.yaml";

#[test]
#[ignore = "needs the lab"]
fn a_cluster_forms_while_one_replica_is_killed_and_the_other_besieged() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let database = Postgres::create(&HOST.to_string()).context("install postgresql")?;
        database.write("more.conf", &format!("listen_addresses = '{HOST}'\n"));
        database.write("data/pg_hba.conf", "local all all trust\nhost all all 10.77.0.0/24 scram-sha-256\n");
        database.start();
        database.sql("ALTER ROLE seed PASSWORD 'secret'");

        let cluster = Cluster::init(lab, "replicated", Distribution::Kubeadm, SETTINGS)?;
        let url = format!("postgres://seed:secret@{HOST_NAME}:{}/postgres?sslmode=disable", database.port);
        cluster.configure_seed(&format!("database: {url}"))?;
        cluster.start_seed()?;
        let [replica] = lab.power_on([second_replica(&cluster)?])?;
        let [server] = lab.power_on([cluster.machine("server", "server")?])?;
        logs(&replica, r#""event":"listening""#)?;
        cluster.nodeseed("open", &[])?;

        cluster.wait_for_state("founding")?;
        cluster.stop_seed();
        lab.note("killed the replica that granted the claim");
        server.wait_until_joined()?;
        logs(&replica, r#""action":"publish""#)?;
        ensure!(
            !replica.journal("nodeseed-server")?.contains(r#""action":"claim""#),
            "the claim did not carry over"
        );

        let siege = Siege::lay(target(&cluster, &replica)?);
        lab.note("the other is under siege");
        let [agent] = lab.power_on([cluster.machine("agent", "agent")?])?;
        agent.wait_until_joined()?;
        drop(siege);
        let memory = replica.sh(
            "cd /sys/fs/cgroup; unit=system.slice/nodeseed-server.service
             cat memory/$unit/memory.limit_in_bytes memory/$unit/memory.max_usage_in_bytes 2>/dev/null || cat $unit/memory.max",
        )?;
        lab.note(&format!("its cap and peak: {memory:?}"));
        assert_eq!(memory.lines().next(), Some("268435456"));
        assert_eq!(replica.sh("systemctl show --value -p NRestarts nodeseed-server")?.trim(), "0");

        cluster.up()?;
        assert_eq!(cluster.kubectl().list(&["nodes"])?.len(), 2);

        replica.sh(&format!("echo 'leaseSeconds: 45' >>{SEED_YAML}; systemctl reload nodeseed-server"))?;
        logs(&replica, r#""event":"reload","clusters":1,"outcome":"accepted""#)?;
        replica.sh(&format!("echo 'colour: red' >>{SEED_YAML}; ! systemctl reload nodeseed-server"))?;
        assert_ne!(replica.sh("ps -o uid= -C nodeseed-server")?.trim(), "0");
        cluster.status().map(drop)
    })
}

/// The shipped unit, with a cap on its memory. It finds the database by a name, as a user that no file lists.
fn second_replica(cluster: &Cluster) -> Result<Machine> {
    let unit = fs::read(repository().join("images/systemd/nodeseed-server.service"))?;
    let program = fs::read(cluster.lab.product("nodeseed-server")?.get_program())?;
    Ok(Machine::without_nodeseed("replica")
        .image(Image::Bare)
        .user_data("#cloud-config\nruncmd: [[systemctl, enable, --now, --no-block, nodeseed-server]]\n")
        .file("/usr/bin/nodeseed-server", 0o755, program)
        .file("/usr/lib/systemd/system/nodeseed-server.service", 0o644, unit)
        .file("/etc/systemd/system/nodeseed-server.service.d/cap.conf", 0o644, "[Service]\nMemoryMax=256M\n")
        .file(SEED_YAML, 0o600, fs::read(cluster.dir().join("seed.yaml"))?))
}

fn logs(replica: &Node, words: &str) -> Result<()> {
    eventually(&format!("the replica to log {words}"), minutes(3), || {
        let log = replica.journal("nodeseed-server")?;
        ensure!(log.contains(words), "it has {log}");
        Ok(())
    })
}

fn target(cluster: &Cluster, replica: &Node) -> Result<Target> {
    let root: RootKey = fs::read_to_string(cluster.dir().join("root.key"))?.parse()?;
    let pin =
        cluster.user_data("agent")?.split_once("sha256:").context("there is no pin")?.1[..64].to_owned();
    let address = (replica.address(), 9443).into();
    Ok(Target { address, pin, root_id: root.id(), agent_bearer: root.keyring(0, 0).agent.bearer() })
}
