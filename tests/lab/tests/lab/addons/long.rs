//! The presets with their upstream files, from the mirror in `NODESEED_LAB_ADDONS`. None of their pods runs.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use k3s_double::mirror::{Faults, Mirror};
use nodeseed_lab::{Distribution, HOST, Kubectl, Lab, Node, Run, cloud_config};
use serde_json::json;

use super::presets::{api_server, cilium_modes, plan, try_strictly};
use super::wait_for_addon;

fn upstream() -> Result<PathBuf> {
    let directory = std::env::var_os("NODESEED_LAB_ADDONS").map(PathBuf::from);
    directory.context("NODESEED_LAB_ADDONS must name a mirror of the add-ons' files, by its absolute path")
}

#[test]
#[ignore = "needs the lab"]
fn upstream_cilium_renders_in_each_mode() -> Result<()> {
    let upstream = upstream()?;
    nodeseed_lab::test(|lab| {
        let _running = api_server(lab)?;
        super::presets::kubectl(lab).args(["create", "namespace", "cilium-secrets"]).run()?;
        for (mode, version) in
            cilium_modes().iter().flat_map(|mode| ["1.20.0", "1.19.6", "1.18.12"].map(|it| (mode, it)))
        {
            let planned = plan(lab, Distribution::Kubeadm, mode, &["--addons"])?;
            let values: Vec<&str> = planned.lines().filter_map(|line| line.strip_prefix("#   ")).collect();
            let mut helm = lab.command(lab.parts().programs.join("helm"));
            helm.args(["template", "cilium", "--namespace=kube-system", "--values=-"]);
            let objects = helm
                .arg(upstream.join(format!("cilium/v{version}/cilium-{version}.tgz")))
                .feed(values.join("\n"))?
                .run()?;
            assert!(try_strictly(lab, &objects)?.contains("daemonset.apps/cilium\n"), "{mode}");
            assert!(!objects.contains("@sha256:"), "{mode}");
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs the lab"]
fn upstream_files_match_their_checksums_and_are_accepted() -> Result<()> {
    let upstream = upstream()?;
    nodeseed_lab::test(|lab| {
        let mirror = Mirror::start((HOST, 0).into(), lab.home().join("mirror"), Faults::default())?;
        let boot = |distribution, name, settings: &str| server(lab, &mirror, distribution, name, settings);
        let ranges = "addresses: [10.77.0.80-10.77.0.90]";

        let node = boot(
            Distribution::Kubeadm,
            "flannel",
            &format!("cni: default, addons: {{metallb: {{{ranges}}}}}"),
        )?;
        // The mirror is empty until the cluster has a pod network of its user's.
        let own = ["--namespace=kube-system", "daemonset/kube-proxy", "--patch"];
        let mount = |path: &str| {
            let volumes = json!([{"name": "xtables-lock", "hostPath": {"path": path}}]);
            let patch = json!({"spec": {"updateStrategy": {"type": "OnDelete"}, "template": {"spec": {"volumes": volumes}}}});
            Kubectl::on(&node).command(&["patch"])?.args(own).arg(patch.to_string()).run()
        };
        mount("/etc/cni/net.d")?;
        std::os::unix::fs::symlink(&upstream, lab.home().join("mirror"))?;
        wait_for_addon(|| node.status(), "flannel", "failed", "kube-proxy is a pod network already")?;
        mount("/run/xtables.lock")?;
        wait_for_addon(|| node.status(), "flannel", "waiting", "DaemonSet kube-flannel-ds: 0 of 1")?;
        wait_for_addon(|| node.status(), "metallb", "waiting", "Deployment controller: 0 of 1")?;
        let pods = Kubectl::on(&node).list(&[
            "pods",
            "--namespace=metallb-system",
            "--selector=component=controller",
        ])?;
        assert!(pods[0]["spec"]["tolerations"].to_string().contains("control-plane"));
        node.power_cut()?;

        let node = boot(
            Distribution::K3s,
            "calico",
            &format!("cni: calico, addons: {{metallb: {{{ranges}, backend: frr-k8s}}}}"),
        )?;
        pretend_ready(&node, "calico", "tigera-operator", "tigera-operator")?;
        wait_for_addon(|| node.status(), "calico", "waiting", "TigeraStatus calico to exist")?;
        pretend_ready(&node, "metallb", "metallb-system", "controller")?;
        pretend_ready(&node, "metallb", "metallb-system", "frr-k8s-statuscleaner")?;
        wait_for_addon(|| node.status(), "metallb", "waiting", "a webhook to admit IPAddressPool default")?;
        node.power_cut()?;

        let vip = format!("kubeVip: {{address: 10.77.0.200, cloudProvider: {{{ranges}}}}}");
        let node = boot(
            Distribution::K3s,
            "cilium",
            &format!("cni: {{cilium: {{hubble: true}}}}, addons: {{{vip}}}"),
        )?;
        wait_for_addon(|| node.status(), "kube-vip", "waiting", "the API to answer at 10.77.0.200:6443")?;
        pretend_ready(&node, "kube-vip-cloud-provider", "kube-system", "kube-vip-cloud-provider")?;
        wait_for_addon(|| node.status(), "kube-vip-cloud-provider", "ready", "")?;
        pretend_ready(&node, "cilium", "kube-system", "cilium-operator")?;
        wait_for_addon(|| node.status(), "cilium", "waiting", "DaemonSet cilium")
    })
}

fn server(
    lab: &Lab,
    mirror: &Mirror,
    distribution: Distribution,
    name: &str,
    settings: &str,
) -> Result<Node> {
    let settings = format!("cluster: {{artifacts: {{mirror: {:?}}}, {settings}}}", mirror.url());
    let machine = distribution.machine(
        name,
        &cloud_config(&distribution.standalone_document(name, &settings)?.replace("  cni: default\n", "")),
    );
    let [node] =
        lab.power_on([machine.file("/usr/bin/helm", 0o755, fs::read(lab.parts().programs.join("helm"))?)])?;
    node.wait_until_joined().with_context(|| format!("with {settings}"))?;
    Ok(node)
}

/// The k3s double has no controller that would write a Deployment's status.
fn pretend_ready(node: &Node, addon: &str, namespace: &str, name: &str) -> Result<()> {
    wait_for_addon(|| node.status(), addon, "waiting", &format!("Deployment {name} "))?;
    let status =
        json!({"status": {"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1}});
    let patch = [
        "patch",
        "deployment",
        name,
        "--namespace",
        namespace,
        "--subresource=status",
        "--type=merge",
        "--patch",
    ];
    Kubectl::on(node).command(&patch)?.arg(status.to_string()).run().map(drop)
}
