//! Three servers and an agent go from 1.33 to 1.34 under a client's writes.

use anyhow::{Context, Result, ensure};
use k3s_double::mirror::{Faults, Mirror};
use k3s_double::release;
use nodeseed_lab::{
    Distribution, Fleet, HOST, Image, KUBERNETES_VERSION, Kubectl, Lab, Machine, Node, OLDER_VERSION, Run,
    TWO_RELEASES, Writer, eventually, k3s_program, minutes, real_k3s,
};

use super::agents::pin_pod;

pub fn by_a_minor_version(lab: &Lab, distribution: Distribution) -> Result<()> {
    if distribution == Distribution::K3s && real_k3s().is_some() {
        lab.note("SKIPPED: an upgrade takes two releases, and one real k3s was given");
        return Ok(());
    }
    let [old, new] = match distribution {
        Distribution::K3s => ["v1.33.7+k3s3".into(), format!("{KUBERNETES_VERSION}+k3s1")],
        Distribution::Kubeadm => [OLDER_VERSION, KUBERNETES_VERSION].map(String::from),
    };
    let mirror = Mirror::start((HOST, 0).into(), lab.dir().join("mirror"), Faults::default())?;
    let artifacts = match distribution {
        Distribution::Kubeadm => format!("directory: {TWO_RELEASES}"),
        Distribution::K3s => {
            for version in [&old, &new] {
                release::lay_out(&lab.dir().join("mirror/k3s"), version, &k3s_program())?;
            }
            format!("mirror: '{}'", mirror.url())
        }
    };
    let settings =
        format!("{{version: {old}, artifacts: {{{artifacts}}}, pools: {{agent: {{drainDeadline: 45s}}}}}}");
    let fleet = Fleet::open(lab, distribution, &settings)?;
    let nodes = ["s1", "s2", "s3", "a1"].map(|name| without_kubernetes(&fleet, name));
    let nodes = nodes.into_iter().collect::<Result<Vec<_>>>()?;
    fleet.wait_for(&nodes.iter().collect::<Vec<_>>())?;
    let kubectl = Kubectl::on(&nodes[0]);
    let versions = || {
        let nodes = kubectl.list(&["nodes"])?;
        anyhow::Ok(
            nodes.iter().map(|node| node["status"]["nodeInfo"]["kubeletVersion"].clone()).collect::<Vec<_>>(),
        )
    };
    assert_eq!(versions()?, [&*old; 4]);
    let voters = fleet.voters(&nodes[0])?;
    if distribution == Distribution::Kubeadm {
        an_upgrade_that_fails_its_preflight_is_withdrawn(&fleet, &nodes)?;
    }
    pin_pod(&nodes[0], "a1")?;

    fleet.edit(&format!("version: {new}"))?;
    Writer::during(&fleet.cluster, || {
        let halted = fleet.cluster.command("apply", &["--timeout=25m"])?.outcome()?;
        lab.note(&format!("{}{}", halted.stdout, halted.stderr));
        assert!(
            halted.code == Some(1)
                && halted.stderr.contains("default/pinned is held by its disruption budget")
        );
        let place = |words: &str| halted.stdout.find(words).with_context(|| format!("it never said {words}"));
        for (earlier, later) in [("s1", "s2"), ("s2", "s3")] {
            assert!(place(&format!("{earlier}: done"))? < place(&format!("{later}: "))?);
        }
        assert_eq!(versions()?, [&*old, &new, &new, &new]);
        kubectl.run(&["delete", "pod", "pinned", "--force"])?;
        fleet.apply()?;
        Ok(nodes[0].clone())
    })?;

    fleet.wait_for(&nodes.iter().collect::<Vec<_>>())?;
    assert_eq!((versions()?, fleet.voters(&nodes[0])?), (vec![new.as_str().into(); 4], voters));
    assert!(kubectl.list(&["nodes"])?.iter().all(|node| node["spec"]["unschedulable"] != true));
    if distribution == Distribution::Kubeadm {
        eventually("every pod of Kubernetes to be of the new version", minutes(3), || {
            let images = kubectl.run(&[
                "get",
                "pods",
                "--namespace=kube-system",
                "--output=jsonpath={..spec..image}",
            ])?;
            ensure!(
                !images.contains(OLDER_VERSION) && images.matches(KUBERNETES_VERSION).count() == 13,
                "{images}"
            );
            Ok(())
        })?;
        kubectl.check_service_by_name("s1", "a1")?;
    }
    Ok(())
}

fn an_upgrade_that_fails_its_preflight_is_withdrawn(fleet: &Fleet, nodes: &[Node]) -> Result<()> {
    fleet.cluster.lab.note("upgrading with images that cannot be had");
    let others = || nodes[1..].iter().map(super::incarnation).collect::<Result<Vec<_>>>();
    let (before, version) = (others()?, format!("--set=version={KUBERNETES_VERSION}"));
    let words = ["--timeout=15m", &version, "--set=kubeadm.imageRepository=10.77.0.1:1/nowhere"];
    let halted = fleet.cluster.command("apply", &words)?.outcome()?;
    assert!(
        halted.code == Some(1) && halted.stderr.contains("s1 failed") && halted.stderr.contains("preflight"),
        "{halted:?}"
    );
    assert!(nodes[0].exec(&["kubelet", "--version"])?.contains(OLDER_VERSION));
    let shown = fleet.apply()?;
    assert!(!shown.contains("changing") && others()? == before, "{shown}");
    fleet.wait_for(&Vec::from_iter(nodes))
}

fn without_kubernetes(fleet: &Fleet, name: &str) -> Result<Node> {
    let lab = fleet.cluster.lab;
    let node = if fleet.cluster.distribution == Distribution::K3s {
        let pool = if name.starts_with('s') { "server" } else { "agent" };
        lab.add(Machine::new(name, &fleet.cluster.user_data(pool)?).image(Image::K3s))?
    } else {
        let node = lab.add(fleet.machine(name)?)?;
        lab.parts().stock_with_two_releases(&node)?;
        node
    };
    node.power_on().map(|()| node)
}
