//! A machine with no Kubernetes programs, on a network that makes it hard.

use nodeseed_lab::supply::lay_out_releases;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use k3s_double::mirror::{Faults, Mirror};
use nodeseed_lab::{Cluster, Distribution, HOST_V6, Image, Network, Node, Run, eventually, minutes};

/// Nothing listens at the proxy, so whatever is sent there fails. The hook stands in for a registry.
/// containerd is told what only the lab needs.
const SETTINGS: &str = r#"
podCidrs: ["fd44::/56"]
serviceCidrs: ["fd45::/112"]
artifacts: {mirror: "http://[fd77::1]:8080"}
pools:
  server:
    role: server
    count: 1
    env: {HTTPS_PROXY: "http://[fd77::1]:3128"}
    containerd: {plugins: {io.containerd.grpc.v1.cri: {restrict_oom_score_adj: true, disable_apparmor: true}}}
    hooks:
      preJoin:
        - ctr -n k8s.io images ls -q | grep -q pause || for image in /opt/images/*; do ctr -n k8s.io images import "$image"; done
  agent:
    role: agent
    count: 1
    env: {HTTPS_PROXY: "http://[fd77::1]:3128"}
    containerd: {plugins: {io.containerd.grpc.v1.cri: {restrict_oom_score_adj: true, disable_apparmor: true}}}
    hooks:
      preJoin:
        - ctr -n k8s.io images ls -q | grep -q pause || for image in /opt/images/*; do ctr -n k8s.io images import "$image"; done
"#;

#[test]
#[ignore = "needs the lab"]
fn kubeadm_is_installed_from_a_failing_mirror_over_ipv6_beside_a_proxy() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let releases = lab.dir().join("mirror");
        lay_out_releases(lab, &releases)?;
        let faults = Faults { cut_first: 2, corrupt_once: Some("runc.amd64".into()) };
        let mirror = Mirror::start(SocketAddr::from((HOST_V6, 8080)), releases, faults)?;
        let cluster = Cluster::init_with_seed_at(
            &format!("[{HOST_V6}]"),
            lab,
            "bare",
            Distribution::Kubeadm,
            SETTINGS,
        )?;
        let by_name = cluster.user_data("agent")?.replace(&format!("[{HOST_V6}]"), "late.lab.test");
        let [server, agent] = lab.power_on([
            cluster.machine("server", "server")?.image(Image::Bare).network(Network::Ipv6Only),
            cluster.machine("agent", "agent")?.user_data(&by_name).network(Network::Ipv6Only),
        ])?;
        server.wait_for_boot()?;
        assert_eq!(server.sh("which kubeadm kubelet containerd runc || true")?, "");
        let _locked = lab.spawn(
            "dpkg",
            &mut server.command(&["flock", "/var/lib/dpkg/lock-frontend", "sleep", "infinity"])?,
        )?;
        let listen = "import socket, signal; s = socket.create_server(('::', 10259), family=socket.AF_INET6); signal.pause()";
        server.exec(&["systemd-run", "--unit=squatter", "python3", "-c", listen])?;
        cluster.start_seed()?;
        cluster.nodeseed("open", &[])?;

        has_problem(&server, "Port-10259")?;
        lab.note("the first init has failed; freeing the port");
        server.exec(&["systemctl", "stop", "squatter"])?;
        has_problem(&agent, "late.lab.test")?;
        agent.sh(&format!("echo '{HOST_V6} late.lab.test' >>/etc/hosts"))?;
        cluster.up()?;

        let kubectl = cluster.kubectl();
        kubectl.wait_for_ready_nodes(&["agent", "server"])?;
        for node in [&server, &agent] {
            let addresses = &kubectl.get(&["node", node.name()])?["status"]["addresses"];
            assert_eq!(addresses[0]["address"], node.address().to_string());
        }
        for program in ["kubeadm", "kubelet", "kubectl", "containerd", "runc"] {
            let installed = server.disk_path("/usr/local/bin").join(program);
            lab.command("cmp").arg(installed).arg(lab.parts().programs.join(program)).run()?;
        }
        let requests = mirror.requests();
        let resumed =
            requests.iter().filter(|request| request.path.ends_with("/kubelet") && request.range.is_some());
        assert_eq!(resumed.count(), 2, "the baked agent downloads nothing, and the server resumes each cut");
        let pullers = server.sh("tr '\\0' '\\n' </proc/$(pgrep -x containerd)/environ")?;
        assert!(
            pullers.contains("HTTPS_PROXY=http://[fd77::1]:3128") && pullers.contains("fd45::/112"),
            "{pullers}"
        );
        Ok(())
    })
}

fn has_problem(node: &Node, words: &str) -> Result<()> {
    eventually(&format!("{} to name {words}", node.name()), minutes(6), || {
        let status = node.status()?;
        ensure!(
            status["problem"]["cause"].as_str().is_some_and(|cause| cause.contains(words)),
            "it says {status}"
        );
        Ok(())
    })
}
