//! `tests/chaos`: seeded faults on a real cluster, one after another, with the cluster checked after each.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use crate::kube::text;
use crate::{Distribution, Fleet, Kubectl, Lab, Node, eventually, minutes};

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
}

impl Fault {
    fn name(self) -> &'static str {
        match self {
            Self::PowerCut => "power cut",
            Self::Reimage => "re-imaging",
            Self::Partition => "partition",
            Self::EmptiedSeed => "emptied seed",
        }
    }
}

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
    for number in 1..=plan.faults {
        // Drawn like cards, so that even a short run has each kind.
        if deck.is_empty() {
            deck = vec![Fault::PowerCut, Fault::Reimage, Fault::Partition, Fault::EmptiedSeed];
            rng.shuffle(&mut deck);
        }
        let fault = deck.remove(0);
        let (victim, outage) = (&nodes[rng.usize(..nodes.len())], Duration::from_secs(rng.u64(..25)));
        let whom = if fault == Fault::EmptiedSeed { String::new() } else { format!(" of {}", victim.name()) };
        lab.note(&format!("fault {number}: {}{whom}, for {} s", fault.name(), outage.as_secs()));
        let survived = strike(&fleet, fault, victim, outage, rng.bool()).and_then(|()| {
            fleet.wait_for(&nodes.each_ref())?;
            let server = &nodes[rng.usize(..3)];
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
        });
        survived.with_context(|| format!("after fault {number} of --seed {}", plan.seed))?;
        *counts.entry(fault).or_insert(0) += 1;
    }
    counts.iter().for_each(|(fault, count)| eprintln!("{count:>4}  {}", fault.name()));
    eprintln!("{} faults survived", plan.faults);
    Ok(())
}

/// The sleeps here are the faults' lengths.
fn strike(fleet: &Fleet, fault: Fault, victim: &Node, outage: Duration, from_seed_too: bool) -> Result<()> {
    let lab = fleet.cluster.lab;
    match fault {
        Fault::PowerCut | Fault::Reimage => {
            victim.power_cut()?;
            sleep(outage);
            if fault == Fault::Reimage { victim.reimage() } else { victim.power_on() }?;
            victim.wait_for_boot()
        }
        Fault::Partition => {
            let nodes = lab.nodes();
            lab.partition(
                &[victim],
                &nodes.iter().filter(|node| node.name() != victim.name()).collect::<Vec<_>>(),
            )?;
            if from_seed_too {
                lab.partition_from_host(victim)?;
            }
            sleep(outage);
            lab.heal()
        }
        Fault::EmptiedSeed => {
            fleet.cluster.empty_seed()?;
            sleep(outage);
            fleet.cluster.start_seed()
        }
    }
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
