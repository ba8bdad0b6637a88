//! A cluster that the last release made moves to today's programs, one part at a time.

mod long {
    #[test]
    #[ignore = "needs the lab"]
    fn a_released_cluster_stays_the_same_through_an_upgrade_of_each_part() -> anyhow::Result<()> {
        nodeseed_lab::test_within(nodeseed_lab::minutes(30), super::upgrade_each_part)
    }
}

use crate::without_ssh::keys;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nodeseed_lab::{Distribution, Fleet, Kubectl, Lab, Node, Run, eventually, minutes, repository};
use serde_json::Value;

use crate::disks::stays_down;

/// What the package installs, by its name in the release's directory.
const INSTALLED: [(&str, &str, u32); 2] = [
    ("nodeseed", "/usr/bin/nodeseed", 0o755),
    ("nodeseed.service", "/usr/lib/systemd/system/nodeseed.service", 0o644),
];

fn released(name: &str) -> Result<PathBuf> {
    let directory = std::env::var_os("NODESEED_RELEASED").context("start this test with tests/run --long")?;
    Ok(repository().join(directory).join(name))
}

#[derive(Clone, Copy, PartialEq)]
enum Operator {
    Released,
    Today,
}

struct Upgrade<'lab> {
    lab: &'lab Lab,
    fleet: Fleet<'lab>,
    nodes: Vec<Node>,
    /// As the first check found it.
    identity: Option<Value>,
    changes: u32,
    /// The released `apply` cannot read the sealed cluster state.
    applies: Operator,
}

impl Upgrade<'_> {
    fn operate(&self, operator: Operator, verb: &str, arguments: &[&str]) -> Result<Command> {
        if operator == Operator::Today {
            return self.fleet.cluster.command(verb, arguments);
        }
        let mut command = self.lab.command(released("nodeseed")?);
        command.args([verb, &self.fleet.cluster.name]).args(arguments);
        Ok(command)
    }

    fn boot_released_image(&mut self, name: &str) -> Result<()> {
        let mut machine = self.fleet.machine(name)?;
        for (file, path, mode) in INSTALLED {
            machine = machine.file(path, mode, fs::read(released(file)?)?);
        }
        self.nodes.extend(self.lab.power_on([machine])?);
        Ok(())
    }

    /// It is the same cluster, every node is well, and a change of the spec reaches the agents.
    fn check(&mut self, stage: &str, operator: Operator) -> Result<()> {
        self.lab.note(stage);
        self.fleet.wait_for(&self.nodes.iter().collect::<Vec<_>>())?;
        let status = eventually("every node to be healthy", minutes(3), || {
            let status = self.operate(operator, "status", &["--json"])?.json()?;
            let nodes = status["nodes"].as_array().context("it lists no nodes")?;
            let is_well = nodes.len() == self.nodes.len() && nodes.iter().all(|node| node["healthy"] == true);
            ensure!(is_well && status["state"] == "established", "the status is {status}");
            Ok(status)
        })?;
        let kubectl = Kubectl::on(&self.nodes[0]);
        let identity = serde_json::json!([
            status["cluster"],
            status["era"],
            kubectl.cluster_uid()?,
            self.fleet.voters(&self.nodes[0])?,
            kubectl.get(&["secret", "canary"])?["data"],
        ]);
        assert_eq!(self.identity.get_or_insert(identity.clone()), &identity, "{stage}");

        drop(kubectl);
        self.change()
    }

    fn change(&mut self) -> Result<()> {
        self.changes += 1;
        let label = format!("change=n{}", self.changes);
        self.operate(
            self.applies,
            "apply",
            &["--timeout=5m", "--set", &format!("pools.agent.labels.{label}")],
        )?
        .run()?;
        let kubectl = Kubectl::on(&self.nodes[0]);
        let mut agents = self.nodes.iter().filter(|node| node.name().starts_with('a'));
        agents.try_for_each(|agent| kubectl.wait_for_labels(agent.name(), &[&label]))
    }

    fn wait_for_state_forms(&self, forms: &[&str]) -> Result<()> {
        eventually(&format!("the cluster state to be {forms:?}"), minutes(3), || {
            let secret =
                Kubectl::on(&self.nodes[0]).get(&["secret", "nodeseed", "--namespace=kube-system"])?;
            let keys: Vec<_> = secret["data"].as_object().context("the Secret is empty")?.keys().collect();
            ensure!(keys == forms, "it is {keys:?}");
            Ok(())
        })
    }

    /// While only the first server has today's nodeseed.
    fn a_released_keeper_stands_in(&mut self) -> Result<()> {
        self.lab.note("the released server is the keeper for a while");
        self.nodes[0].sh("systemctl stop nodeseed")?;
        self.wait_for_state_forms(&["cluster.json", "cluster.sealed"])?;
        self.change()?;
        self.nodes[0].sh("systemctl start nodeseed")?;
        self.wait_for_state_forms(&["cluster.sealed"])?;
        let latest = format!("--set=pools.agent.labels.change=n{}", self.changes);
        assert!(
            self.fleet.cluster.nodeseed("apply", &["--dry-run", &latest])?.contains("has this spec already")
        );
        Ok(())
    }

    /// As an upgrade of the package does.
    fn install_today(&self, node: &Node) -> Result<()> {
        let program = PathBuf::from(self.lab.product("nodeseed")?.get_program());
        let today = [program, repository().join("images/systemd/nodeseed.service")];
        for ((_, path, mode), source) in INSTALLED.into_iter().zip(today) {
            node.write(path, mode, fs::read(source)?)?;
        }
        node.sh("systemctl daemon-reload; systemctl restart nodeseed").map(drop)
    }
}

fn upgrade_each_part(lab: &Lab) -> Result<()> {
    // The fleet gives its settings and its ways of looking. All that it has stored is made anew by the release.
    let fleet = Fleet::open(lab, Distribution::Kubeadm, "")?;
    let directory = fleet.cluster.dir();
    let spec = fs::read(directory.join("cluster.yaml"))?;
    fleet.cluster.stop_seed();
    fs::remove_dir_all(&directory)?;
    let mut upgrade =
        Upgrade { lab, fleet, nodes: Vec::new(), identity: None, changes: 0, applies: Operator::Released };
    upgrade
        .operate(Operator::Released, "init", &["--seed=https://seed.invalid", "--distribution=kubeadm"])?
        .run()?;
    fs::write(directory.join("cluster.yaml"), spec)?;
    upgrade.operate(Operator::Released, "render", &[])?.run()?;
    let mut seed = lab.command(released("nodeseed-server")?);
    let seed = lab.spawn("released-seed", seed.arg("--config").arg(directory.join("seed.yaml")))?;
    for name in ["s1", "s2", "a1"] {
        upgrade.boot_released_image(name)?;
    }
    upgrade.operate(Operator::Released, "open", &["--timeout=1m"])?.run()?;
    upgrade.fleet.wait_for(&upgrade.nodes.iter().collect::<Vec<_>>())?;
    upgrade.operate(Operator::Released, "up", &["--timeout=5m"])?.run()?;
    Kubectl::on(&upgrade.nodes[0]).run(&["create", "secret", "generic", "canary", "--from-literal=a=b"])?;
    upgrade.check("all as released", Operator::Released)?;

    drop(seed);
    upgrade.fleet.cluster.start_seed()?;
    let said = upgrade.operate(Operator::Released, "open", &[])?.run()?;
    assert!(said.contains("established already"), "{said}");
    upgrade.check("today's seed", Operator::Released)?;

    upgrade.applies = Operator::Today;
    for node in upgrade.nodes.clone() {
        upgrade.install_today(&node)?;
        upgrade.wait_for_state_forms(&["cluster.sealed"])?;
        upgrade.check(&format!("today's nodeseed on {}", node.name()), Operator::Released)?;
        if node.name() == "s1" {
            upgrade.a_released_keeper_stands_in()?;
        }
    }

    upgrade.operate(Operator::Today, "up", &["--timeout=5m"])?.run()?;
    upgrade.check("today's operator", Operator::Today)?;
    let staged = lab.command("sh").args(["-ec", "git init -q; git add -A; git ls-files"]).run()?;
    assert!(staged.contains("opened.json") && !staged.contains("seed.db"), "{staged}");

    secrets_stay_as_they_were(&upgrade)?;

    lab.note("booting an upgraded server without its etcd folder");
    let server = upgrade.nodes[1].clone();
    server.power_cut()?;
    let [data, away] = ["/var/lib/etcd", "/var/lib/away"].map(|path| server.disk_path(path));
    fs::rename(&data, &away)?;
    server.power_on()?;
    stays_down(&server, "kubelet", "the cluster's data in /var/lib/etcd/member/wal is missing")?;
    assert_eq!(server.sh("ls /var/lib/etcd 2>/dev/null || true; pgrep -l 'etcd|kube' || true")?, "");
    server.sh("mv --no-target-directory /var/lib/away /var/lib/etcd")?;
    upgrade.check("the folder is back", Operator::Today)?;

    upgrade.boot_released_image("a2")?;
    upgrade.check("a released image has joined", Operator::Today)?;

    lab.note("turning encryption on");
    assert_eq!(Vec::from_iter(keys::keys_in_use(&upgrade.fleet, &upgrade.nodes[0])?), ["none"]);
    keys::are_replaced(&upgrade.fleet, &[&upgrade.nodes[0], &upgrade.nodes[1]])?;
    let [third] = upgrade.fleet.boot(["s3"])?;
    upgrade.nodes.push(third.clone());
    upgrade.fleet.wait_for(&Vec::from_iter(&upgrade.nodes))?;
    Kubectl::on(&third).get(&["secret", "before"]).map(drop)
}

/// No upgrade turns encryption at rest on, but nodeseed's own Secret is sealed in all.
fn secrets_stay_as_they_were(upgrade: &Upgrade) -> Result<()> {
    let cluster = &upgrade.fleet.cluster;
    assert_eq!(cluster.status()?["secretsEncrypted"], false);
    let status = cluster.nodeseed("status", &[])?;
    assert!(status.contains("Secrets are not encrypted at rest"), "{status}");
    let turn_on = "kubeadm.cluster.apiServer.extraArgs.encryption-provider-config=/etc/keys.yaml";
    let refused = cluster.command("apply", &["--set", turn_on])?.outcome()?;
    assert!(refused.code == Some(2) && refused.stderr.contains("share one key"), "{refused:?}");

    // Unlike a label, this has each server write its configuration anew.
    upgrade.fleet.edit("tlsSans: [new.lab.test]")?;
    upgrade.fleet.apply()?;
    assert_eq!(cluster.status()?["secretsEncrypted"], false);
    for server in &upgrade.nodes[..2] {
        Kubectl::on(server).run(&["get", "--raw=/readyz", "--tls-server-name=new.lab.test"])?;
        assert!(
            !server.read("/etc/kubernetes/manifests/kube-apiserver.yaml")?.contains("encryption-provider")
        );
    }
    upgrade.wait_for_state_forms(&["cluster.sealed"])
}
