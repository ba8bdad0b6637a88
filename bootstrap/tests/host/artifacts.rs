//! `nodeseed artifacts`, and baking from what it leaves, with a stand-in for a k3s release.

use crate::machine::{Machine, assert_has};
use crate::web::{Web, response};
use nodeseed::distro::{self, supplies};
use nodeseed::host::this_arch;
use nodeseed::node::image::bake::{Pulls, bake};
use nodeseed::operator::directory::read_spec;
use nodeseed_core::model::facts::Facts;
use nodeseed_core::model::step::Step;
use nodeseed_core::spec::{Artifacts, Spec};
use nodeseed_protocol::sha256_hex;
use serde_json::{Value, json};

const K3S: &str = "#!/bin/sh\necho 'k3s version v1.34.3+k3s1 (0)'\n";
const ON_K3S: &str = "distribution: k3s\nversion: v1.34.3+k3s1";

fn cluster(machine: &Machine, settings: &str) -> Spec {
    let head = "apiVersion: nodeseed/v1\nkind: Cluster\nname: site\nseed: {url: 'https://seed.invalid'}";
    machine.write("/cluster/cluster.yaml", format!("{head}\n{settings}\n"));
    read_spec(&machine.path("/cluster"), &[]).unwrap()
}

async fn artifacts(machine: &Machine, arguments: &[&str]) -> Result<Value, String> {
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_nodeseed"));
    command
        .env_clear()
        .current_dir(machine.path("/"))
        .args(["artifacts", "cluster", "--json"])
        .args(arguments);
    let output = command.output().await.unwrap();
    serde_json::from_slice(&output.stdout).map_err(|_| String::from_utf8_lossy(&output.stderr).into())
}

/// Serves `archive` in place of the images that its lists promise.
async fn mirror(archive: &'static str) -> Web {
    Web::start(move |request, _| {
        let list = ["amd64", "arm64"]
            .map(|arch| format!("{} k3s-airgap-images-{arch}.tar.zst\n", sha256_hex("images")));
        let list = format!("{}{1} k3s\n{1} k3s-arm64\n", list.concat(), sha256_hex(K3S));
        let body = match request.target.strip_prefix("/k3s/v1.34.3%2Bk3s1/") {
            Some("k3s" | "k3s-arm64") => K3S,
            Some("k3s-images.txt") => "docker.io/rancher/mirrored-pause:3.6\n",
            Some(name) if name.starts_with("sha256sum-") => &list,
            Some(_) => archive,
            None => return response("404 Not Found", b""),
        };
        response("200 OK", body.as_bytes())
    })
    .await
}

#[tokio::test]
async fn the_list_needs_no_network_root_key_or_secret() {
    let machine = Machine::new();
    cluster(
        &machine,
        "distribution: kubeadm\nversion: v1.34.3\nartifacts: {directory: /media}\n\
         datastore: {endpoint: {env: UNSET}}\nkubeadm: {imageRepository: registry.example.net/k8s}",
    );
    let listed = artifacts(&machine, &["--arch", "AARCH64"]).await.unwrap();
    let kubelet = json!({
        "path": "kubernetes/v1.34.3/arm64/kubelet.sha256",
        "url": "https://dl.k8s.io/release/v1.34.3/bin/linux/arm64/kubelet.sha256",
    });
    assert!(listed["files"].as_array().unwrap().contains(&kubelet), "{listed}");
    assert_has(&listed["images"].to_string(), "registry.example.net/k8s/kube-proxy:v1.34.3");
    assert_has(&listed["notes"].to_string(), "CoreDNS");
    assert_has(&artifacts(&machine, &["--arch", "arm64v8"]).await.unwrap_err(), "write amd64");
}

#[tokio::test]
async fn a_damaged_download_is_never_put_in_place() {
    let (machine, mirror) = (Machine::new(), mirror("something else").await);
    cluster(&machine, ON_K3S);
    let error = artifacts(&machine, &["--out", "site", "--mirror", &mirror.url]).await.unwrap_err();
    assert_has(&error, "k3s-airgap-images-amd64.tar.zst: its SHA-256 is");
    assert_eq!(machine.host.list("/site/k3s/v1.34.3+k3s1"), ["k3s", "sha256sum-amd64.txt"]);
}

#[tokio::test]
async fn an_image_baked_from_the_downloads_has_nothing_left_to_fetch() {
    let (machine, mirror) = (Machine::new(), mirror("images").await);
    let spec = cluster(&machine, ON_K3S);
    let arguments = ["--out", "site", "--mirror", &mirror.url, "--arch", "amd64,arm64"];
    let listed = artifacts(&machine, &arguments).await.unwrap();
    assert_eq!(listed["images"], json!(["docker.io/rancher/mirrored-pause:3.6"]));
    assert_eq!(listed["files"].as_array().unwrap().len(), 6);
    assert_eq!(artifacts(&machine, &arguments).await.unwrap(), listed);
    assert_eq!(mirror.offsets("k3s-arm64").len(), 1, "what is whole is not fetched again");

    let arch = this_arch().unwrap();
    machine.write(&format!("/site/images/{}/app.tar", arch.name()), "an image");
    let from = Artifacts { directory: Some("/site".into()), mirror: None };
    let pulls = Pulls { images: Vec::new(), registries: Default::default() };
    let (version, _) = bake(&machine.host, &spec, &from, Some(&pulls)).await.unwrap();
    std::fs::remove_dir_all(machine.path("/site")).unwrap();
    assert!(!machine.host.exists("/etc"), "baking configures nothing");

    let (distro, setup) = (distro::of(&spec), supplies::setup(&spec, &Artifacts::default()).unwrap());
    let installed = distro.installed(&machine.host, &setup).await.unwrap();
    let node = supplies::node(setup, version, Facts { arch, ..Facts::example() }).unwrap();
    let first_boot = distro.install_steps(&node, &installed).unwrap();
    assert!(!first_boot.iter().any(|step| matches!(step, Step::Install(_))), "{first_boot:?}");
    machine.host.apply(&first_boot).await.unwrap();
    let loaded = |file: &str| machine.host.read(format!("/var/lib/rancher/k3s/agent/images/{file}")).unwrap();
    assert_eq!(loaded(&format!("k3s-airgap-images-{}.tar.zst", arch.name())).unwrap(), "images");
    assert_eq!(loaded("app.tar").unwrap(), "an image");
}
