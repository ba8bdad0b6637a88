//! The Debian image, built in a node and booted in QEMU under software emulation.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use k3s_double::mirror::{Faults, Mirror};
use nodeseed_lab::{Cluster, Distribution, HOST, Image, Lab, Machine, Run, eventually, minutes, repository};
use serde_json::Value;

use super::supply::{REGISTRIES, Supply};

/// `tests/run --long` fills it, as the lab has no way to Debian.
const DEBIAN: &str = "/var/cache/nodeseed-images";
/// Of a node's disk, the part that is no overlay.
const WORKSHOP: &str = "/var/lib/kubelet";
const QEMU: &str = "qemu-system-x86_64 -machine q35 -accel tcg -cpu max -nodefaults -display none -serial stdio \
    -device virtio-rng-pci -no-reboot -uuid 4c4c4544-0042-3510-8051-b7c04f4e3732";
const POOLS: &str = r#"
pools:
  server: {role: server, count: 1}
  agent:
    role: agent
    files:
      - path: /etc/cni/net.d/10-lab.conflist
        content: '{"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.244.99.0/24"}}]}'
    hooks:
      joined: ['{ nodeseed node doctor; df -h /; systemctl --failed; } >/dev/console']
  idle:
    role: agent
    hooks:
      preJoin: ['echo "root of $(df -BG --output=size / | tail -n 1), $(ls -d /sys/firmware/efi || echo bios)" >&2; false']
"#;

#[test]
#[ignore = "needs the lab"]
fn the_debian_image_boots_by_pxe_and_from_disk() -> Result<()> {
    nodeseed_lab::test_within(minutes(45), |lab| {
        let cluster = Cluster::init(lab, "rack", Distribution::Kubeadm, &format!("{REGISTRIES}{POOLS}"))?;
        let image = lab.dir().join("image");
        build(&cluster, &image)?;
        let (web, url) = (image.join("pxe"), format!("http://{HOST}:8080"));
        let _web = Mirror::start(SocketAddr::from((HOST, 8080)), &web, Faults::default())?;
        let mut render = cluster.command("render", &["--format=ipxe", "--pool=agent", "--url", &url])?;
        render.arg("--merge").arg(web.join("boot.ipxe")).arg("--out").arg(&web).run()?;
        let example = fs::read_to_string(web.join("dnsmasq.conf"))?;
        let mut dnsmasq = lab.command("dnsmasq");
        dnsmasq.args(["--no-daemon", "--conf-file=-", "--no-resolv", "--leasefile-ro"]);
        let _dnsmasq = lab.spawn(
            "dnsmasq",
            dnsmasq.feed(example.replace("192.0.2.", "10.77.0.").replace("eth1", "lab"))?,
        )?;

        let _racked = lab.spawn("pxe", guest(lab, 1)?.args(["-m", "3G", "-boot", "n"]))?;
        lab.power_on([cluster.machine("server", "server")?])?;
        cluster.start_seed()?;
        cluster.up()?;
        let status = wait_for(&cluster, "rack1-1", |_| true)?;
        lab.note("the PXE machine is in the status");
        assert_eq!(status["source"], format!("kernel command line: {url}/agent.user-data"));
        wait_for(&cluster, "rack1-1", |status| status["healthy"] == true)?;
        lab.note("it has joined");
        let kubectl = cluster.kubectl();
        kubectl.wait_for_ready_nodes(&["rack1-1", "server"])?;
        eventually("a pod on it", minutes(10), || {
            let pods = kubectl.get(&[
                "pods",
                "-A",
                "--field-selector=spec.nodeName=rack1-1,status.phase=Running",
            ])?;
            pods["items"].get(0).map(drop).context("none runs")
        })?;
        let console = fs::read_to_string(lab.dir().join("logs/pxe.log"))?;
        let cgroups =
            console.lines().find(|line| line.contains(" cgroups ")).context("doctor said nothing")?;
        lab.note(cgroups);
        assert!(cgroups.contains("ok ") && cgroups.contains("v2"), "{cgroups}");

        for (number, firmware) in [(2, "bios"), (3, "/sys/firmware/efi")] {
            let disk = lab.dir().join(format!("disk{number}"));
            lab.command("cp").arg(image.join("disk.raw")).arg(&disk).run()?;
            lab.command("truncate").arg("--size=20G").arg(&disk).run()?;
            let mut qemu = guest(lab, number)?;
            qemu.args([
                "-m",
                "2G",
                "-drive",
                &format!("file={},format=raw,if=virtio,cache=unsafe", disk.display()),
            ]);
            qemu.args(["-fw_cfg", "name=opt/nodeseed/config,file=rack/idle.user-data"]);
            if firmware != "bios" {
                qemu.args(["-bios", "/usr/share/ovmf/OVMF.fd"]);
            }
            let _machine = lab.spawn(&format!("disk{number}"), &mut qemu)?;
            let report = format!("20G, {firmware}");
            wait_for(&cluster, &format!("node-52540000000{number}"), |status| {
                status["problem"].to_string().contains(&report)
            })?;
            lab.note(&format!("the disk has booted, and grown to {report}"));
            let warnings = cluster.status()?["warnings"].to_string();
            assert!(warnings.contains("same hardware id"), "{warnings}");
        }
        Ok(())
    })
}

/// Runs the one command in a node, with the mirror and the registry that are gone when the image boots.
fn build(cluster: &Cluster, out: &Path) -> Result<()> {
    let lab = cluster.lab;
    let builder = lab.add(Machine::without_nodeseed("builder").image(Image::Bare))?;
    let workshop = builder.disk_path(WORKSHOP);
    let nodeseed = lab.product("nodeseed")?.get_program().into();
    let inputs = [repository().join("images"), repository().join("docs"), cluster.dir(), nodeseed];
    lab.command("cp").arg("-r").args(inputs).arg(&workshop).run()?;
    lab.command("cp").args(["-al", DEBIAN]).arg(workshop.join("debian")).run()?;
    builder.power_on()?;
    let supply = Supply::start(lab)?;
    let command = format!(
        "cd {WORKSHOP}; images/build-debian --from . --cache debian out -- --cluster rack --mirror {}",
        supply.url()
    );
    lab.spawn("build", &mut builder.command(&["sh", "-ec", &command])?)?.follow(minutes(15))?;
    builder.power_cut()?;
    Ok(fs::rename(workshop.join("out"), out)?)
}

/// QEMU with a card on the lab's bridge. Every guest has the same hardware id.
fn guest(lab: &Lab, number: u8) -> Result<Command> {
    let tap = format!("tap{number}");
    let plug = format!("ip tuntap add {tap} mode tap; ip link set {tap} master lab up");
    lab.command("sh").args(["-ec", &plug]).run()?;
    let mut words = QEMU.split_whitespace();
    let mut qemu = lab.command(words.next().unwrap_or_default());
    qemu.args(words).args(["-netdev", &format!("tap,id=net,ifname={tap},script=no,downscript=no")]);
    qemu.args(["-device", &format!("virtio-net-pci,netdev=net,mac=52:54:00:00:00:{number:02x}")]);
    Ok(qemu)
}

fn wait_for(cluster: &Cluster, name: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
    eventually(&format!("{name} in the status"), minutes(15), || {
        let status = cluster.status()?;
        let nodes = status["nodes"].as_array().context("it lists no nodes")?;
        let node = nodes.iter().find(|node| node["name"] == name).context("it has not reported")?;
        ensure!(holds(node), "it says {node}");
        Ok(node.clone())
    })
}
