use super::*;
use crate::distro::Installed;
use crate::distro::k3s::launch::check_skew;
use crate::distro::traits::Install;
use nodeseed_core::model::facts::Arch;
use nodeseed_core::model::step::Placement;

fn present(version: &str) -> Installed {
    Installed { version: version.parse().ok(), ..Installed::default() }
}

fn downloads(node: &LocalNode, installed: &Installed) -> Vec<[String; 3]> {
    let artifacts = K3s.install_steps(node, installed).unwrap().into_iter().filter_map(|step| {
        let Step::Install(artifact) = step else { return None };
        let Placement::File { path, .. } = artifact.placement else { return None };
        Some([artifact.source, artifact.checksums, path.display().to_string()])
    });
    artifacts.collect()
}

#[tokio::test]
async fn an_image_does_not_decide_the_clusters_version() {
    let releases = ["v1.33.9+k3s1", "v1.34.2+k3s1", "v1.34.10+k3s1", "v1.35.0+k3s1"];
    let files = releases.map(|release| format!("/media/k3s/{release}/k3s"));
    let (_root, host) = machine(&files.each_ref().map(|path| (path.as_str(), "")));
    let choose = async |role, wanted: &str, installed| {
        let node = node(role, json!({"version": wanted, "artifacts": {"directory": "/media"}}));
        K3s.choose_version(&host, &node, &present(installed)).await
    };
    for (role, wanted, installed, chosen) in [
        ("server", "v1.34.3+k3s1", "", "v1.34.3+k3s1"),
        ("server", "v1.34.3+k3s1", "v1.34.5+k3s1", "v1.34.3+k3s1"),
        ("agent", "v1.34.3+k3s1", "v1.34.3+k3s2", "v1.34.3+k3s2"),
        ("agent", "v1.34.3+k3s1", "v1.34.2+k3s1", "v1.34.3+k3s1"),
        ("server", "v1.34.3+k3s1", "v1.33.1+k3s1", "v1.34.3+k3s1"),
        ("server", "stable", "v1.31.1+k3s1", "v1.35.0+k3s1"),
        ("server", "stable", "v1.35.2+k3s1", "v1.35.2+k3s1"),
        ("server", "stable", "", "v1.35.0+k3s1"),
        ("server", "v1.34", "v1.34.1+k3s1", "v1.34.1+k3s1"),
        ("server", "v1.34", "v1.33.1+k3s1", "v1.34.10+k3s1"),
    ] {
        let version = choose(role, wanted, installed).await.unwrap();
        assert_eq!(version.to_string(), chosen, "{wanted} over {installed}");
    }
    for (role, wanted) in
        [("server", "v1.34.3+k3s1"), ("agent", "v1.34.3+k3s1"), ("server", "v1.34"), ("server", "stable")]
    {
        let said = refusal(choose(role, wanted, "v1.36.1+k3s1").await);
        assert!(said.contains("has k3s v1.36.1+k3s1, which is newer than the cluster's v1.3"), "{said}");
    }
    let node = node("agent", json!({"version": "v1.30", "artifacts": {"directory": "/media"}}));
    assert!(
        refusal(K3s.choose_version(&host, &node, &present("")).await)
            .contains("no release for the channel v1.30")
    );
}

#[tokio::test]
async fn a_member_never_goes_back_and_follows_no_channel() {
    let (_root, host) = machine(&[]);
    for (wanted, running, next) in [
        ("v1.34.3+k3s1", "v1.35.0+k3s1", "v1.35.0+k3s1"),
        ("v1.34.3+k3s1", "v1.34.5+k3s1", "v1.34.5+k3s1"),
        ("v1.34.3+k3s1", "v1.33.1+k3s1", "v1.34.3+k3s1"),
        ("stable", "v1.31.1+k3s1", "v1.31.1+k3s1"),
    ] {
        let node = node("server", json!({"version": wanted}));
        assert_eq!(K3s.next_version(&host, &node, &present(running)).await.unwrap().to_string(), next);
    }
}

#[test]
fn each_architecture_gets_its_binary_unless_that_release_is_there() {
    let mut node = node("agent", json!({}));
    let release = "https://github.com/k3s-io/k3s/releases/download/v1.34.3%2Bk3s1";
    for (arch, binary, list) in
        [(Arch::Amd64, "k3s", "amd64"), (Arch::Arm64, "k3s-arm64", "arm64"), (Arch::Arm, "k3s-armhf", "arm")]
    {
        node.facts.arch = arch;
        let wanted = [
            format!("{release}/{binary}"),
            format!("{release}/sha256sum-{list}.txt"),
            "/usr/local/bin/k3s".into(),
        ];
        assert_eq!(downloads(&node, &present("v1.34.2+k3s1")), [wanted]);
    }
    assert!(downloads(&node, &present("v1.34.3+k3s1")).is_empty());
    assert_eq!(downloads(&node, &present("v1.34.5+k3s1")).len(), 1);
}

#[tokio::test]
async fn an_air_gap_directory_gives_one_archive_of_the_right_release() {
    let (_root, host) = machine(&[
        ("/media/k3s/v1.34.3+k3s1/k3s-airgap-images-amd64.tar", ""),
        ("/media/k3s/v1.34.3+k3s1/k3s-airgap-images-amd64.tar.gz", ""),
        ("/media/k3s/v1.34.3+k3s1/k3s-airgap-images-arm64.tar.zst", ""),
        ("/media/k3s/v1.33.0+k3s1/k3s-airgap-images-amd64.tar.zst", ""),
    ]);
    let node = node(
        "agent",
        json!({"artifacts": {"directory": "/media"}, "k3s": {"config": {"data-dir": "/srv/k3s"}}}),
    );
    let found = downloads(&node, &K3s.installed(&host, &node).await.unwrap());
    let placed: Vec<_> = found.iter().map(|[source, _, path]| [source.as_str(), path.as_str()]).collect();
    let archive = [
        "/media/k3s/v1.34.3+k3s1/k3s-airgap-images-amd64.tar.gz",
        "/srv/k3s/agent/images/k3s-airgap-images-amd64.tar.gz",
    ];
    assert_eq!(placed, [["/media/k3s/v1.34.3+k3s1/k3s", "/usr/local/bin/k3s"], archive]);
}

#[test]
fn a_binary_from_a_package_runs_where_it_is() {
    let installed = Installed { parts: ["/usr/bin/k3s".into()].into(), ..present("v1.34.3+k3s1") };
    let steps = K3s.install_steps(&node("agent", json!({})), &installed).unwrap();
    assert!(
        text(&steps, "/etc/systemd/system/k3s-agent.service").contains("\nExecStart=/usr/bin/k3s agent\n")
    );
}

#[test]
fn a_node_may_be_ahead_of_its_cluster_by_a_patch_but_not_by_a_minor_version() {
    let skew = |own: &str| check_skew(own.parse().unwrap(), "v1.34.3+k3s1".parse().ok());
    skew("v1.34.9+k3s1").unwrap();
    skew("v1.33.0+k3s1").unwrap();
    assert!(refusal(skew("v1.35.0+k3s1")).contains("too new for a cluster that runs v1.34.3+k3s1"));
}

#[test]
fn etcd_3_6_is_reached_only_through_the_release_with_3_5_26() {
    for (running, to, is_refused) in [
        ("v1.33.7+k3s1", "v1.34.3+k3s1", true),
        ("v1.33.7+k3s3", "v1.34.3+k3s1", false),
        ("v1.33.4+k3s1", "v1.33.7+k3s3", false),
    ] {
        let fault = crate::distro::k3s::etcd::upgrade_fault(to.parse().unwrap(), &[running.parse().unwrap()]);
        assert_eq!(fault.is_some(), is_refused, "{running} {to}");
    }
}
