//! The other tests mean nothing unless the lab does what it says.

use anyhow::{Result, ensure};
use nodeseed_lab::{HOST, HOST_V6, Image, Machine, Network, Node, Run, cloud_config, eventually, minutes};

/// Whether a packet gets there and back: nothing listens on the port, so the answer is a refusal.
fn reaches(node: &Node, address: impl Into<std::net::IpAddr>) -> Result<bool> {
    let url = format!("http://{}/", std::net::SocketAddr::new(address.into(), 9));
    let curl = node.command(&["curl", "--verbose", "--connect-timeout", "2", &url])?.outcome()?;
    Ok(curl.stderr.contains("Connection refused"))
}

fn wait_until_reaches(node: &Node, address: impl Into<std::net::IpAddr> + Copy) -> Result<()> {
    eventually("an answer", minutes(1), || {
        ensure!(reaches(node, address)?, "{} gets none from {}", node.name(), address.into());
        Ok(())
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_power_cut_keeps_the_disk_and_reimaging_loses_it() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let [node] = lab.power_on([Machine::without_nodeseed("one").user_data(&cloud_config("given"))])?;
        node.wait_for_boot()?;
        assert_eq!(node.sh("hostname; cat /etc/nodeseed/config.yaml")?, "one\ngiven");
        assert_eq!(node.sh_as("pi", "echo $HOME")?, "/home/pi\n");
        assert_eq!(node.sh("find / -xdev -name sshd -type f")?, "");
        let has_images = || node.sh("ctr --namespace k8s.io images check --quiet | grep kube-apiserver");
        eventually("containerd", minutes(1), has_images)?;
        let files = ["/root/kept", "/var/lib/kubelet/kept"];
        files.iter().try_for_each(|file| node.write(file, 0o600, "kept"))?;
        node.write("/run/volatile", 0o600, "")?;
        node.sh("systemd-run --wait --unit witness echo first boot")?;
        eventually("the journal's line", minutes(1), || {
            node.sh("journalctl -u witness | grep ': first boot'")
        })?;

        let machine_id = node.read("/etc/machine-id")?;

        node.power_cut()?;
        assert!(node.sh("true").is_err());
        assert!(node.journal("witness")?.contains(": first boot"));
        node.power_on()?;
        node.wait_for_boot()?;
        for file in files {
            assert_eq!(node.read(file)?, "kept");
        }
        assert!(!node.exists("/run/volatile")?);
        assert_eq!(node.read("/etc/machine-id")?, machine_id);
        assert!(node.journal("witness")?.contains(": first boot"));

        node.reimage()?;
        node.wait_for_boot()?;
        for file in files {
            assert!(!node.exists(file)?);
        }
        assert_eq!(node.journal("witness")?, "");
        assert_ne!(node.read("/etc/machine-id")?, machine_id);
        assert_eq!(node.sh("hostname; cat /etc/nodeseed/config.yaml")?, "one\ngiven");
        Ok(())
    })
}

#[test]
#[ignore = "needs the lab"]
fn nodes_reach_each_other_until_partitioned_and_nothing_else() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let [bare, openrc, ipv6] = lab.power_on([
            Machine::without_nodeseed("bare").image(Image::Bare).network(Network::SecondInterface),
            Machine::without_nodeseed("openrc").image(Image::OpenRc).network(Network::DualStack),
            Machine::without_nodeseed("ipv6").image(Image::K3s).network(Network::Ipv6Only),
        ])?;
        lab.nodes().iter().try_for_each(Node::wait_for_boot)?;
        assert_eq!(bare.sh("which kubeadm kubelet kubectl containerd runc || true")?, "");
        assert_eq!(
            openrc.sh("hostname; rc-status --runlevel; which systemctl || true")?,
            "openrc\ndefault\n"
        );

        // Every interface of the lab's host leads to a node, and it has no gateway.
        let links = lab.command("ip").args(["-json", "link"]).json()?;
        let names: Vec<_> = links
            .as_array()
            .into_iter()
            .flatten()
            .filter(|link| link["operstate"] != "DOWN")
            .map(|link| &link["ifname"])
            .collect();
        assert_eq!(names, ["lo", "lab", "node11", "uplink11", "node12", "node13"]);
        for family in ["-4", "-6"] {
            assert_eq!(lab.command("ip").args([family, "route", "show", "default"]).run()?, "");
        }
        for node in lab.nodes() {
            let bounds =
                node.sh("setpriv --dump; test ! -w /proc/sys/kernel/sysrq; test $(wc -l </proc/swaps) = 1")?;
            assert!(
                bounds.contains("sys_admin") && !bounds.contains("sys_boot") && !bounds.contains("sys_time")
            );
        }

        wait_until_reaches(&ipv6, HOST_V6)?;
        wait_until_reaches(&openrc, ipv6.address())?;
        wait_until_reaches(&openrc, bare.address())?;
        assert!(!reaches(&ipv6, HOST)?);
        assert!(bare.sh("ip route show default")?.contains("via 192.168.11.1 dev eth1"));
        assert!(!reaches(&openrc, [192, 168, 11, 2])?);

        lab.partition(&[&bare], &[&openrc])?;
        lab.partition_from_host(&openrc)?;
        assert!(!reaches(&bare, openrc.address())? && !reaches(&openrc, HOST)?);
        wait_until_reaches(&bare, HOST)?;
        lab.heal()?;
        wait_until_reaches(&bare, openrc.address())?;
        wait_until_reaches(&openrc, HOST)
    })
}
