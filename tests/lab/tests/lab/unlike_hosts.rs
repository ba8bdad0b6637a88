//! One kubeadm cluster of hosts that differ, under a spec too large for one Secret.

use std::fs;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeseed_lab::{Distribution, Fleet, HOST, Kubectl, Node, Parts, Run, eventually, minutes};

const SETTINGS: &str = r#"
oidc: {issuerUrl: "https://id.lab.test", clientId: lab, groupsClaim: groups}
pools:
  agent:
    files: [{path: /etc/large, content: {file: large}}]
    containerd: {plugins: {io.containerd.grpc.v1.cri: {max_container_log_line_size: 12345}}}
"#;
const READ_ONLY_USR: &str = "[Unit]\nBefore=nodeseed.service containerd.service\n[Service]\nType=oneshot\nRemainAfterExit=yes\n\
    ExecStart=mount --rbind /usr /usr\nExecStart=mount -o remount,bind,ro /usr\n";

#[test]
#[ignore = "needs the lab"]
fn pods_have_dns_with_and_without_systemd_resolved_and_with_a_read_only_usr() -> Result<()> {
    Parts::build()?.resolved()?;
    nodeseed_lab::test_within(minutes(30), |lab| {
        fs::create_dir(lab.home().join("fleet"))?;
        let first = write_large(&lab.home().join("fleet/large"), 1)?;
        let fleet = Fleet::open(lab, Distribution::Kubeadm, SETTINGS)?;
        let nodes = lab.power_on([
            // kube-proxy mounts this folder, which a real machine has.
            fleet
                .machine("s1")?
                .with_resolved()
                .file("/usr/lib/modules/none", 0o644, "")
                .service("read-only-usr", READ_ONLY_USR),
            fleet.machine("a1")?.file("/etc/resolv.conf", 0o644, "nameserver 127.0.0.1\n"),
            fleet.machine("a2")?.with_resolved(),
        ])?;
        let [server, plain, resolved] = &nodes;
        plain.wait_for_status("troubled by its resolver", |status| {
            status["problem"].to_string().contains("forward to itself")
        })?;
        plain.write("/etc/resolv.conf", 0o644, format!("nameserver {HOST}\n"))?;
        fleet.wait_for(&nodes.each_ref())?;
        assert!(server.sh("touch /usr/writable").is_err());
        resolved.exec(&["systemctl", "is-active", "systemd-resolved"])?;

        let kubectl = Kubectl::on(server);
        for (serving, client) in [("a1", "s1"), ("a2", "a1"), ("s1", "a2")] {
            kubectl.check_service_by_name(serving, client)?;
            kubectl.run(&["delete", "pod", "web", "client"])?;
        }
        nodes.iter().try_for_each(|node| serves_with_the_clusters_authority(server, node))?;
        assert!(server.sh("pgrep -a kube-apiserver")?.contains("--oidc-issuer-url=https://id.lab.test"));
        assert!(plain.sh("containerd config dump")?.contains("max_container_log_line_size = 12345"));
        assert!(plain.read("/etc/large")? == first);

        lab.note("changing the large file, and the sandbox image to one that cannot be had");
        let parts = || {
            kubectl.run(&[
                "get",
                "secrets",
                "--namespace=kube-system",
                "--selector=nodeseed/part-of=nodeseed",
                "--output=name",
            ])
        };
        let (before, second) = (parts()?, write_large(&fleet.cluster.dir().join("large"), 2)?);
        let missing = r#"--set=pools.agent.containerd.plugins["io.containerd.grpc.v1.cri"].sandbox_image=10.77.0.1:1/none:1"#;
        let halted = fleet.cluster.command("apply", &["--timeout=8m", missing])?.outcome()?;
        assert!(
            halted.code == Some(1) && halted.stderr.contains("no pod can start on this node"),
            "{halted:?}"
        );
        fleet.apply()?;
        assert!(plain.read("/etc/large")? == second && resolved.read("/etc/large")? == second);
        let after = parts()?;
        assert!(!before.is_empty() && before.lines().all(|part| !after.contains(part)), "{before}{after}");
        Ok(())
    })
}

/// 2 MB that hardly compress.
fn write_large(path: &std::path::Path, seed: u64) -> Result<String> {
    let mut bytes = vec![0; 1_500_000];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    let text = BASE64_STANDARD.encode(bytes);
    fs::write(path, &text)?;
    Ok(text)
}

/// As metrics-server checks it.
fn serves_with_the_clusters_authority(server: &Node, node: &Node) -> Result<()> {
    let url = format!("https://{}:10250/healthz", node.address());
    eventually(&format!("the serving certificate of {}", node.name()), minutes(2), || {
        let said = server.exec(&[
            "curl",
            "--silent",
            "--show-error",
            "--cacert",
            "/etc/kubernetes/pki/ca.crt",
            &url,
        ])?;
        ensure!(said.contains("Unauthorized"), "it says {said}");
        Ok(())
    })
}
