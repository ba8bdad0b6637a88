//! `tests/chaos`: seeded faults on a real cluster, one after another, with the cluster checked after each.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use crate::kube::text;
use crate::{Distribution, Fleet, Kubectl, Lab, Node, Writer, eventually, minutes};

#[derive(clap::Args)]
pub struct Plan {
    /// The same number gives the same faults
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    #[arg(long, default_value_t = 50)]
    pub faults: usize,
    /// k3s is the double
    #[arg(long, default_value = "kubeadm")]
    pub distribution: Distribution,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    PowerCut,
    Reimage,
    Partition,
    EmptiedSeed,
    DeletedNode,
    PausedKeeper,
    NewAddress,
    NewHostName,
}

impl Fault {
    const ALL: [Self; 8] = [
        Self::PowerCut,
        Self::Reimage,
        Self::Partition,
        Self::EmptiedSeed,
        Self::DeletedNode,
        Self::PausedKeeper,
        Self::NewAddress,
        Self::NewHostName,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::PowerCut => "power cut",
            Self::Reimage => "re-imaging",
            Self::Partition => "partition",
            Self::EmptiedSeed => "emptied seed",
            Self::DeletedNode => "deleted Node",
            Self::PausedKeeper => "paused keeper",
            Self::NewAddress => "new address",
            Self::NewHostName => "new host name",
        }
    }
}

const KEEPERS_LEASE: Duration = Duration::from_secs(15);
/// Every so many faults, one strikes during a rollout. It shares no factor with the number of kinds.
const APPLY_EVERY: usize = 7;

pub fn run(lab: &Lab, plan: &Plan) -> Result<()> {
    let fleet = Fleet::open(lab, plan.distribution, "")?;
    let nodes = fleet.boot(["s1", "s2", "s3", "a1"])?;
    fleet.wait_for(&nodes.each_ref())?;
    Kubectl::on(&nodes[0]).run(&[
        "create",
        "configmap",
        "canary",
        &format!("--from-literal=seed={}", plan.seed),
    ])?;
    let (authority, canary) = (fleet.authority(&nodes[0])?, canary(&nodes[0])?);
    let id = fleet.cluster.wait_for_state("established")?["cluster"].take();

    let (mut rng, mut counts, mut deck) = (Rng::with_seed(plan.seed), BTreeMap::new(), Vec::new());
    let check = |server: &Node| {
        fleet.wait_for(&nodes.each_ref())?;
        heartbeats(server)?;
        for node in &nodes {
            ensure!(fleet.authority(node)? == authority, "{} trusts another authority", node.name());
        }
        ensure!(self::canary(server)? == canary, "the canary has changed");
        ensure!(
            fleet.cluster.wait_for_state("established")?["cluster"] == id,
            "the seed holds another cluster"
        );
        Ok(())
    };
    Writer::during(&fleet.cluster, || {
        for number in 1..=plan.faults {
            // Drawn like cards, so that even a short run has each kind.
            if deck.is_empty() {
                deck = Fault::ALL.into();
                rng.shuffle(&mut deck);
            }
            let (fault, outage) = (deck.remove(0), Duration::from_secs(rng.u64(..25)));
            let (victim, is_worse, applies) =
                (&nodes[rng.usize(..nodes.len())], rng.bool(), number % APPLY_EVERY == 0);
            let whom = if [Fault::EmptiedSeed, Fault::PausedKeeper].contains(&fault) {
                String::new()
            } else {
                format!(" of {}", victim.name())
            };
            let when = if applies { ", during apply" } else { "" };
            lab.note(&format!("fault {number}: {}{whom}{when}, for {} s", fault.name(), outage.as_secs()));
            let strike = || strike(&fleet, fault, victim, outage, is_worse);
            let struck = if applies {
                during_apply(&fleet, number, Duration::from_secs(rng.u64(2..30)), strike)
            } else {
                strike()
            };
            let survived = struck.and_then(|()| check(&nodes[rng.usize(..3)]));
            survived.with_context(|| format!("after fault {number} of --seed {}", plan.seed))?;
            *counts.entry(fault).or_insert(0) += 1;
        }
        Ok(nodes[0].clone())
    })?;
    counts.iter().for_each(|(fault, count)| eprintln!("{count:>4}  {}", fault.name()));
    eprintln!("{} faults survived, {} of them during apply", plan.faults, plan.faults / APPLY_EVERY);
    Ok(())
}

/// The fault may fail a turn, or `apply` itself. The operator then runs it once more.
fn during_apply(
    fleet: &Fleet,
    number: usize,
    delay: Duration,
    strike: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (lab, file) = (fleet.cluster.lab, format!("{{files: [{{path: /etc/chaos, content: n{number}}}]}}"));
    fleet.edit(&format!("pools: {{server: {file}, agent: {file}}}"))?;
    let first = lab.spawn("struck-apply", &mut fleet.cluster.command("apply", &["--timeout=15m"])?)?;
    sleep(delay);
    strike()?;
    if let Err(error) = first.follow(minutes(16)) {
        lab.note(&format!("applying again, after: {error:#}"));
        fleet.apply()?;
    }
    lab.nodes().iter().try_for_each(|node| {
        node.wait_until_joined()?;
        ensure!(node.read("/etc/chaos")? == format!("n{number}"), "{} has not changed", node.name());
        Ok(())
    })
}

/// The sleeps here are the faults' lengths. `is_worse` cuts a partition off from the seed too, and changes an address
/// under a running machine.
fn strike(fleet: &Fleet, fault: Fault, victim: &Node, outage: Duration, is_worse: bool) -> Result<()> {
    let (lab, nodes) = (fleet.cluster.lab, fleet.cluster.lab.nodes());
    let others = Vec::from_iter(nodes.iter().filter(|node| node.name() != victim.name()));
    match fault {
        Fault::NewAddress if is_worse => victim.change_address()?,
        Fault::PowerCut | Fault::Reimage | Fault::NewAddress | Fault::NewHostName => {
            if fault == Fault::NewHostName {
                victim.change_host_name(&format!("renamed-{}", outage.as_secs()))?;
            }
            victim.power_cut()?;
            sleep(outage);
            if fault == Fault::NewAddress {
                victim.change_address()?;
            }
            if fault == Fault::Reimage { victim.reimage() } else { victim.power_on() }?;
            victim.wait_for_boot()?;
        }
        Fault::Partition => {
            lab.partition(&[victim], &others)?;
            if is_worse {
                lab.partition_from_host(victim)?;
            }
            sleep(outage);
            lab.heal()?;
        }
        Fault::EmptiedSeed => {
            fleet.cluster.empty_seed()?;
            sleep(outage);
            fleet.cluster.start_seed()?;
        }
        Fault::DeletedNode => {
            let delete = ["delete", "node", victim.name(), "--ignore-not-found"];
            eventually("the deletion", minutes(2), || Kubectl::on(others[0]).run(&delete))?;
        }
        Fault::PausedKeeper => {
            let keeper = fleet.keeper(&Vec::from_iter(&nodes[..3]))?;
            keeper.sh("systemctl kill --signal=STOP nodeseed")?;
            sleep(KEEPERS_LEASE + outage);
            keeper.sh("systemctl kill --signal=CONT nodeseed")?;
        }
    }
    fleet.wait_for_address(others[0], victim)
}

fn canary(server: &Node) -> Result<serde_json::Value> {
    eventually("the canary", minutes(2), || Kubectl::on(server).get(&["configmap", "canary"]))
}

/// Ready outlasts a short fault, so only heartbeats from after it show that the nodes are back.
fn heartbeats(server: &Node) -> Result<()> {
    let renewed = || {
        let leases = Kubectl::on(server).list(&["leases", "--namespace=kube-node-lease"])?;
        anyhow::Ok(
            leases
                .iter()
                .map(|lease| [&lease["metadata"]["name"], &lease["spec"]["renewTime"]].map(text))
                .collect::<Vec<_>>(),
        )
    };
    let before = eventually("the nodes' leases", minutes(2), renewed)?;
    eventually("a heartbeat of every node", minutes(3), || {
        let silent: Vec<_> = renewed()?.into_iter().filter(|lease| before.contains(lease)).collect();
        ensure!(silent.is_empty(), "there is none since {silent:?}");
        Ok(())
    })
}
