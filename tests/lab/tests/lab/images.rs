//! The packages, a baked image and its clones, and the Debian image in QEMU.

mod guest;
mod long;
mod packages;
mod supply;

use std::fs;

use anyhow::{Result, ensure};
use nodeseed_lab::{Cluster, Distribution, Image, Node, Run};
use supply::{REGISTRIES, Supply};

/// containerd is told what only the lab needs.
const POOLS: &str = r#"
pools:
  server:
    role: server
    count: 2
    containerd: {plugins: {io.containerd.grpc.v1.cri: {restrict_oom_score_adj: true, disable_apparmor: true}}}
"#;
/// What baking and a careless boot have left on the builder's disk.
const IMAGE: [&str; 5] =
    ["/usr/local/bin", "/opt/cni", "/opt/nodeseed", "/var/lib/nodeseed", "/etc/machine-id"];

#[test]
#[ignore = "needs the lab"]
fn clones_of_a_baked_image_download_nothing_and_are_told_apart() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let cluster = Cluster::init(lab, "baked", Distribution::Kubeadm, &format!("{REGISTRIES}{POOLS}"))?;
        let machine = |name| anyhow::Ok(cluster.machine(name, "server")?.image(Image::Bare));
        let spec = fs::read(cluster.dir().join("cluster.yaml"))?;
        let [builder] = lab.power_on([machine("builder")?.file("/root/baked/cluster.yaml", 0o644, spec)])?;
        let supply = Supply::start(lab)?;
        let shared_id = builder.wait_until_waiting_for("the seed")?["id"].take();

        let fetch =
            ["nodeseed", "artifacts", "/root/baked", "--json", "--out=/srv/site", "--mirror", &supply.url()];
        let listed = builder.command(&fetch)?.json()?;
        let images = listed["images"].as_array().map_or(0, Vec::len);
        assert!(images == 7 && listed["images"].to_string().contains("/etcd:3.5.16-0"), "{listed}");
        drop(supply);
        builder.sh("nodeseed node bake --cluster /root/baked --directory /srv/site")?;
        builder.power_cut()?;
        lab.note("baked");

        let clones = [lab.add(machine("one")?)?, lab.add(machine("two")?)?];
        for clone in &clones {
            for path in IMAGE {
                lab.command("cp").arg("-aT").args([builder.disk_path(path), clone.disk_path(path)]).run()?;
            }
            clone.power_on()?;
        }
        cluster.start_seed()?;
        let shown = cluster.up()?;
        assert!(shown.contains("2 machines (one, two) have the same /etc/machine-id"), "{shown}");
        cluster.kubectl().wait_for_ready_nodes(&["one", "two"])?;
        let status = cluster.wait_for_healthy(&["one", "two"])?;
        assert_eq!(status["warnings"].as_array().map(Vec::len), Some(1), "{status}");
        assert!((0..2).all(|n| status["nodes"][n]["id"] != shared_id), "{status}");

        let again = clones[0].sh("nodeseed node bake --distribution kubeadm --version v1.34.3 --no-pull");
        assert!(again.is_err_and(|error| format!("{error:#}").contains("is a node")));
        reset_leaves_nothing_to_share(&clones[0])
    })
}

fn reset_leaves_nothing_to_share(node: &Node) -> Result<()> {
    let id = node.read("/etc/machine-id")?;
    let secrets = format!(
        "grep -rlaE -D skip 'nsk1-|^-----BEGIN .*PRIVATE KEY|{}' /etc /home /root /var/log \
         /var/lib/cloud /var/lib/dbus /var/lib/etcd /var/lib/kubelet /var/lib/nodeseed || true",
        id.trim()
    );
    ensure!(node.sh(&secrets)?.contains("user-data.txt"), "the search finds nothing even on a live node");
    node.sh("nodeseed node reset --yes --for-image")?;
    assert_eq!(node.sh(&secrets)?, "");
    node.sh(
        "test -x /usr/local/bin/kubelet; ls /opt/nodeseed/images/*pause*.tar; systemctl is-enabled nodeseed",
    )
    .map(drop)
}

#[test]
#[ignore = "needs the lab"]
fn servers_pull_their_images_before_the_election() -> Result<()> {
    // containerd is told what only the lab needs. The hook takes the baked images away.
    const POOLS: &str = r#"
pools:
  server:
    containerd: {plugins: {io.containerd.grpc.v1.cri: {restrict_oom_score_adj: true, disable_apparmor: true}}}
    hooks:
      preJoin:
        - ctr -n k8s.io images list -q | grep /kube- | xargs ctr -n k8s.io images remove
"#;
    nodeseed_lab::test(|lab| {
        let _supply = Supply::start(lab)?;
        let cluster = Cluster::init(lab, "pulled", Distribution::Kubeadm, &format!("{REGISTRIES}{POOLS}"))?;
        cluster.start_seed()?;
        cluster.nodeseed("open", &[])?;
        let servers = lab.power_on([cluster.machine("s1", "server")?, cluster.machine("s2", "server")?])?;
        cluster.wait_for_state("founding")?;
        let founder = cluster.founder()?;
        let [founder, other] =
            if servers[0].name() == founder { [0, 1] } else { [1, 0] }.map(|it| &servers[it]);
        // So that the other cannot have pulled them for a join.
        founder.power_cut()?;
        other.wait_until_waiting_for("the founder")?;
        let images = other.sh("ctr -n k8s.io images list -q")?;
        assert!(["apiserver", "scheduler", "proxy"].iter().all(|name| images.contains(name)), "{images}");
        Ok(())
    })
}
