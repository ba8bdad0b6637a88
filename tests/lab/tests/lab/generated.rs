//! Seeded property tests whose judges are the real kubeadm, cloud-init and Ignition.

mod merges;

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};
use fastrand::Rng;
use nodeseed_lab::{Cluster, Distribution, KUBERNETES_VERSION, Machine, Node, Run, minutes, settings};

#[test]
#[ignore = "needs the lab"]
fn what_validates_suits_kubeadm_and_both_parts_of_a_merge_take_effect() -> Result<()> {
    nodeseed_lab::test_within(minutes(20), |lab| {
        let cluster = Cluster::init(lab, "generated", Distribution::Kubeadm, "")?;
        let [judge] = lab.power_on([Machine::without_nodeseed("judge").with_provisioners()])?;
        judge.wait_for_boot()?;
        kubeadm_accepts_what_validates(&cluster, &judge)?;
        merges::take_effect(&cluster, &judge)
    })
}

fn kubeadm_accepts_what_validates(cluster: &Cluster, judge: &Node) -> Result<()> {
    let head = format!(
        "apiVersion: nodeseed/v1\nkind: Cluster\nname: c\nseed: {{url: 'https://seed'}}\ndistribution: kubeadm\nversion: {KUBERNETES_VERSION}"
    );
    fs::write(cluster.dir().join("cluster.yaml"), format!("{head}\npools: {{server: {{}}, agent: {{}}}}\n"))?;
    let (all, mut random, mut configs) =
        ([settings::FOR_BOTH, settings::FOR_KUBEADM].concat(), Rng::with_seed(1), BTreeSet::new());
    let mixed = Vec::from_iter((0..80).map(|_| random.choose_multiple(all.iter().copied(), 4)));
    for chosen in settings::FOR_KUBEADM.iter().map(|setting| vec![*setting]).chain(mixed) {
        let sets = Vec::from_iter(chosen.iter().flat_map(|setting| ["--set", setting]));
        match cluster.command("validate", &sets)?.outcome()? {
            refused if refused.code == Some(2) => continue,
            accepted => ensure!(accepted.code == Some(0), "{accepted:?}"),
        }
        for (pool, part) in [("server", "founder"), ("server", "joiner"), ("agent", "joiner")] {
            let mut plan = cluster.lab.product("nodeseed")?;
            plan.args([
                "plan",
                &format!("generated/{pool}.user-data"),
                "--cluster=generated",
                "--out=plan",
                "--as",
                part,
            ])
            .args(&sets)
            .run()?;
            configs.insert(fs::read_to_string(cluster.lab.home().join("plan/etc/kubernetes/kubeadm.yaml"))?);
        }
    }
    ensure!(configs.len() > 50, "only {} configurations were made", configs.len());
    judge.write("/etc/kubernetes/discovery.conf", 0o600, "")?;
    let verdict = |config: &str| {
        judge.write("/config.yaml", 0o600, config)?;
        let outcome =
            judge.command(&["kubeadm", "config", "validate", "--config=/config.yaml"])?.outcome()?;
        let is_clean = outcome.code == Some(0)
            && !["unknown field", "unmarshal"].iter().any(|words| outcome.stderr.contains(words));
        ensure!(is_clean, "{}\n{config}", outcome.stderr);
        Ok(())
    };
    let with_kubelet = configs.iter().find(|config| config.contains("cgroupDriver"));
    assert!(
        with_kubelet.is_some_and(|config| verdict(&config.replace("cgroupDriver", "cgroupDrivr")).is_err())
    );
    cluster.lab.note(&format!("kubeadm judges {} configurations", configs.len()));
    configs.iter().try_for_each(|config| verdict(config))
}
