//! The Debian image, built in a node and booted by blank machines in QEMU, under software emulation.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nodeseed_lab::{
    Background, Cluster, Distribution, HOST, Image, Lab, Machine, Run, eventually, minutes, repository,
};
use serde_json::{Value, json};

use super::guest::{Firmware, Guest};
use super::supply::{REGISTRIES, Supply};
use crate::admission::code_in;

/// `tests/run --long` fills it, as the lab has no way to Debian.
const DEBIAN: &str = "/var/cache/nodeseed-images";
/// Of a node's disk, the part that is no overlay.
const WORKSHOP: &str = "/var/lib/kubelet";
/// QEMU translates a program anew for each address that it is loaded at, and any clock but the TSC is slow to read.
const FOR_EMULATION: &str = "norandmaps mitigations=off tsc=reliable audit=0 quiet";
/// Every kubelet talks to the first container, and may be slow to do so. With each heartbeat, etcd's leader sends
/// a new member the start of its log again until that is confirmed, which floods an emulated one.
const PATIENT: &str = "endpoint: 10.77.0.13:6443
kubeadm:
  cluster:
    featureGates: {ControlPlaneKubeletLocalMode: false}
    controllerManager: {extraArgs: {node-monitor-grace-period: 5m}}
    etcd: {local: {extraArgs: {heartbeat-interval: '1000', election-timeout: '10000'}}}
  join: {nodeRegistration: {kubeletExtraArgs: {housekeeping-interval: 1m}}}
";
const KEYS: &str = "nsk1-[a-z]+-[0-9a-f]{32}";

fn settings(server: &Guest, agent: &Guest, stranger: &Guest) -> Result<String> {
    let racked = |network: u8| {
        let ipam = json!({"type": "host-local", "subnet": format!("10.244.{network}.0/24")});
        let network = json!({"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "bridge", "isDefaultGateway": true, "ipam": ipam}]});
        json!({
            "disk": "/dev/vda",
            "files": [{"path": "/etc/cni/net.d/10-lab.conflist", "content": network.to_string()}],
            "hooks": {"joined": ["{ nodeseed node doctor; df -BG /; } >/dev/console"]},
            "drainDeadline": "15m",
            // Emulation is tens of times slower than kubeadm expects.
            "kubeadm": {"join": {"timeouts": {"controlPlaneComponentHealthCheck": "20m", "etcdAPICall": "15m", "kubeletHealthCheck": "15m", "tlsBootstrap": "15m", "kubernetesAPICall": "5m"}}},
        })
    };
    let mut pools =
        json!({"first": {"role": "server", "count": 2}, "server": racked(98), "rack": racked(99)});
    pools["rack"]["admit"] = "tpm".into();
    lighten(&mut pools["server"]);
    let machines = json!([
        {"mac": server.mac(), "name": "r1-01", "pool": "server", "address": "10.77.0.101"},
        {"serial": agent.serial(), "name": "r1-02", "pool": "rack", "tpm": agent.tpm.hash("rsa")?},
        {"mac": stranger.mac(), "name": "r1-03", "pool": "rack"},
    ]);
    Ok(format!("{REGISTRIES}{PATIENT}pools: {pools}\nmachines: {machines}\n"))
}

/// An emulated server has time for etcd and its API, with no probes and few garbage collections. The others schedule.
fn lighten(pool: &mut Value) {
    let folder = "/etc/kubernetes/patches";
    for name in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        let mut container =
            json!({"name": name, "livenessProbe": null, "readinessProbe": null, "startupProbe": null});
        if ["etcd", "kube-apiserver"].contains(&name) {
            container["env"] = json!([{"name": "GOGC", "value": "400"}]);
        } else {
            container["command"] = json!(["sh", "-c", "trap exit TERM; sleep 999999 & wait"]);
        }
        let patch = json!({"spec": {"containers": [container]}}).to_string();
        let files = pool["files"].as_array_mut().expect("the pool has files");
        files.push(json!({"path": format!("{folder}/{name}.json"), "content": patch}));
    }
    pool["kubeadm"]["join"]["patches"] = json!({"directory": folder});
    pool["kubeadm"]["join"]["skipPhases"] = json!(["wait-control-plane"]);
}

#[test]
#[ignore = "needs the lab"]
fn a_bare_rack_installs_itself_from_one_script() -> Result<()> {
    nodeseed_lab::test_within(minutes(120), |lab| {
        let server = Guest::new(lab, 1, Firmware::UefiDiskFirst)?.with_processors(2);
        let (agent, used) = (
            Guest::new(lab, 2, Firmware::BiosNetworkFirst)?,
            Guest::new(lab, 3, Firmware::BiosNetworkFirst)?,
        );
        let cluster = Cluster::init(lab, "rack", Distribution::Kubeadm, &settings(&server, &agent, &used)?)?;
        let (web, url) = (lab.dir().join("image/pxe"), format!("http://{HOST}:8080"));
        let supply = Supply::start(lab)?;
        build(&cluster, &supply, &lab.dir().join("image"))?;
        let mut render = cluster.command("render", &["--format=ipxe", "--url", &url])?;
        render.arg("--merge").arg(web.join("boot.ipxe")).arg("--out").arg(&web).run()?;
        assert!(fs::read_to_string(web.join("boot.ipxe"))?.contains(" panic=30"));
        let _web =
            lab.spawn("web", lab.command("python3").args(["-m", "http.server", "8080"]).current_dir(&web))?;
        let search = format!("tcpdump -i lab -B 262144 -U -w - | grep --line-buffered -aoE '{KEYS}'");
        let capture = lab.spawn("capture", lab.command("sh").args(["-c", &search]).env("LC_ALL", "C"))?;

        lab.power_on([cluster.machine("first", "first")?])?;
        cluster.start_seed()?;
        cluster.nodeseed("open", &[])?;
        // QEMU's BIOS has iPXE in it already. It is sent to TFTP all the same, as another's would be.
        let first_stage = dnsmasq(lab, &web, Some("undionly.kpxe"))?;
        let agents_first_try = agent.power_on()?;
        says(&first_stage, "sent /usr/lib/ipxe/undionly.kpxe")?;
        drop(first_stage);
        let dhcp = dnsmasq(lab, &web, None)?;
        let servers_console = server.power_on()?;
        cluster.wait_for_state("established")?;
        // With two, etcd's quorum does not hang on the slow one.
        lab.power_on([cluster.machine("second", "first")?])?;
        cluster.up()?;

        cut_half_way(lab, &agent, agents_first_try)?;
        approve(&cluster, &servers_console)?;
        says(&dhcp, "sent /usr/lib/ipxe/snponly.efi")?;
        // An API server that starts too slowly gives up, so the agent stays off until then.
        says(&servers_console, "Mounted on")?;
        lab.note("the server has joined");
        let agents_console = agent.power_on()?;
        says(&agents_console, "as r1-02 to the agent pool rack, by its listed TPM")?;
        lab.note("the agent is admitted");

        let before = await_pods(&cluster, "first", &[])?;
        for console in [&servers_console, &agents_console] {
            let log = says(console, "Mounted on")?;
            let cgroups =
                log.lines().find(|line| line.contains(" cgroups ")).context("doctor said nothing")?;
            assert!(cgroups.contains("ok ") && cgroups.contains("v2"), "{cgroups}");
            eventually("its grown disk", minutes(1), || {
                console.log()?.find(" 20G ").context("df has not shown it")
            })?;
        }
        cluster.nodeseed("reboot", &["r1-01", "r1-02", "--now", "--yes"])?;
        await_pods(&cluster, "second", &before)?;
        assert_eq!(agents_console.log()?.matches("installed to /dev/vda").count(), 1);
        assert_eq!(servers_console.log()?.matches("booting from /dev/vda").count(), 1);

        let served = lab
            .command("sh")
            .args(["-c", &format!("zgrep -aohE '{KEYS}' *")])
            .env("LC_ALL", "C")
            .current_dir(&web)
            .run()?;
        for found in [served, capture.log()?] {
            let keys = Vec::from_iter(found.lines().filter(|line| line.starts_with("nsk1-")));
            assert!(!keys.is_empty() && keys.iter().all(|key| key.starts_with("nsk1-public-")), "{keys:?}");
        }
        lab.note("no key was served or sent");
        drop(servers_console);
        only_an_order_erases(&cluster, &used, &agent, &agents_console)
    })
}

fn approve(cluster: &Cluster, console: &Background) -> Result<()> {
    says(console, "installed to /dev/vda")?;
    let code = eventually("the server's code", minutes(15), || code_in(&console.log()?))?;
    cluster.lab.note(&eventually("the approval", minutes(5), || cluster.nodeseed("approve", &[&code]))?);
    Ok(())
}

fn cut_half_way(lab: &Lab, agent: &Guest, console: Background) -> Result<()> {
    says(&console, "installing to /dev/vda")?;
    eventually("a part of the image", minutes(10), || {
        agent.read(66 << 20, 4096)?.iter().find(|byte| **byte != 0).map(drop).context("none is there")
    })?;
    drop(console);
    assert!(agent.read(0, 512)?.starts_with(b"nodeseed 1 installing"));
    lab.note("the agent's power is cut half-way through its install");
    Ok(())
}

fn only_an_order_erases(
    cluster: &Cluster,
    used: &Guest,
    agent: &Guest,
    agents_console: &Background,
) -> Result<()> {
    fs::File::options().write(true).open(used.disk())?.write_all_at(b"data", 4096)?;
    let console = used.power_on()?;
    let refused = cluster.command("reinstall", &["r1-02", "--yes"])?.outcome()?;
    assert!(refused.stderr.contains("take it out with `nodeseed remove` first"), "{refused:?}");
    cluster.nodeseed("remove", &["r1-02"])?;
    eventually("the order to a node that has left", minutes(5), || {
        cluster.nodeseed("reinstall", &["r1-02", "--yes"])
    })?;
    says(agents_console, "giving up /dev/vda")?;
    eventually("the mark", minutes(1), || {
        agent.read(0, 21).ok().filter(|it| it == b"nodeseed 1 installing").context("it is not there")
    })?;

    eventually("the machine whose disk has data", minutes(10), || {
        let status = cluster.nodeseed("status", &[])?;
        ensure!(
            status.contains(
                "/dev/vda is not blank. Its disks: /dev/vda (21.5 GB, not blank, /dev/disk/by-path/"
            ),
            "{status}"
        );
        Ok(())
    })?;
    assert_eq!((used.read(4096, 4)?, used.read(0, 4)?), (b"data".into(), vec![0; 4]));
    cluster.nodeseed("reinstall", &[&code_in(&console.log()?)?, "--yes"])?;
    says(&console, "installing to /dev/vda").map(drop)
}

fn says(program: &Background, words: &str) -> Result<String> {
    eventually(words, minutes(20), || {
        Some(program.log()?).filter(|log| log.contains(words)).context("it has not been said")
    })
}

/// Runs a new pod on both machines, in a boot that is none of `earlier`. Returns the ids of those boots.
fn await_pods(cluster: &Cluster, name: &str, earlier: &[String]) -> Result<[String; 2]> {
    let kubectl = cluster.kubectl();
    let on = |node: &str| {
        let (pod, place) = (
            format!("{name}-{node}"),
            json!({"spec": {"nodeName": node, "tolerations": [{"operator": "Exists"}], "terminationGracePeriodSeconds": 0}}),
        );
        let boot = eventually(&format!("{node} to be Ready"), minutes(40), || {
            let boot = kubectl.run(&["get", "node", node, "--output=jsonpath={.status.nodeInfo.bootID}"]);
            let is_ready =
                kubectl.run(&["wait", "node", node, "--for=condition=Ready", "--timeout=5s"]).is_ok();
            boot.ok().filter(|boot| is_ready && !earlier.contains(boot)).context("it is not")
        })?;
        eventually(&format!("a pod on {node}"), minutes(15), || {
            let _ = kubectl.run(&[
                "run",
                &pod,
                "--image=registry.k8s.io/pause:3.10.1",
                &format!("--overrides={place}"),
            ]);
            kubectl.run(&["wait", "pod", &pod, "--for=condition=Ready", "--timeout=20s"])
        })?;
        cluster.lab.note(&format!("{pod} runs"));
        anyhow::Ok(boot)
    };
    Ok([on("r1-02")?, on("r1-01")?])
}

/// With the PXE set's example, in which `script` may take the place of ours.
fn dnsmasq(lab: &Lab, web: &Path, script: Option<&str>) -> Result<Background> {
    let ours = "http://192.0.2.1:8080/machines.ipxe";
    let example = fs::read_to_string(web.join("dnsmasq.conf"))?.replace(ours, script.unwrap_or(ours));
    let settings = example
        .replace("192.0.2.", "10.77.0.")
        .replace("eth1", "lab")
        .replace("/srv/pxe", &web.to_string_lossy());
    let leases = format!("--dhcp-leasefile={}", lab.dir().join("leases").display());
    lab.spawn(
        "dnsmasq",
        lab.command("dnsmasq")
            .args(["--no-daemon", "--conf-file=-", "--no-resolv", &leases])
            .feed(settings)?,
    )
}

/// Runs the one command in a node. Container images are left to the registry, as emulation copies slowly.
fn build(cluster: &Cluster, supply: &Supply, out: &Path) -> Result<()> {
    let lab = cluster.lab;
    let builder = lab.add(Machine::without_nodeseed("builder").image(Image::Bare))?;
    let workshop = builder.disk_path(WORKSHOP);
    let nodeseed = lab.product("nodeseed")?.get_program().into();
    let inputs = [repository().join("images"), repository().join("docs"), cluster.dir(), nodeseed];
    lab.command("cp").arg("-r").args(inputs).arg(&workshop).run()?;
    lab.command("cp").args(["-al", DEBIAN]).arg(workshop.join("debian")).run()?;
    builder.power_on()?;
    let command = format!(
        "cd {WORKSHOP}; images/build-debian --from . --cache debian --append '{FOR_EMULATION}' out -- --cluster rack --no-pull --mirror {}",
        supply.url()
    );
    lab.spawn("build", &mut builder.command(&["sh", "-ec", &command])?)?.follow(minutes(15))?;
    builder.power_cut()?;
    Ok(fs::rename(workshop.join("out"), out)?)
}
