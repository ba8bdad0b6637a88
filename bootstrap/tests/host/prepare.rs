use crate::machine::{Machine, SYSTEMCTL, assert_has, env};
use nodeseed::host::{Needs, PeersKnown, Verdict};
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::names::CHECKS;
use nodeseed_core::spec::{Firewall, Role, Swap};
use std::collections::BTreeSet;

const CONTROLLERS: &str = "/sys/fs/cgroup/cgroup.controllers";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const CMDLINE: &str = "/boot/firmware/cmdline.txt";
const SWAPS: &str = "Filename Type Size Used Priority\n/swap.img file 100 0 -2\n";

fn healthy() -> (Machine, Needs) {
    let machine = Machine::new();
    machine.program("systemctl", SYSTEMCTL);
    machine.write(CONTROLLERS, "cpuset cpu io memory pids\n");
    machine.write("/proc/sys/kernel/hostname", "Rack4-7\n");
    machine.write("/proc/sys/kernel/osrelease", "6.1.0\n");
    machine.write(BOOT_ID, "first\n");
    (machine, Needs::new(Role::Server))
}

impl Machine {
    /// The checks that are not `Ok`. Looking must change nothing.
    async fn faults(&self, needs: &Needs) -> Vec<(&'static str, Verdict)> {
        let before = self.snapshot();
        let findings = self.host.examine(needs).await;
        assert_eq!((findings.len(), self.snapshot()), (CHECKS.len(), before));
        findings.into_iter().filter(|it| it.verdict != Verdict::Ok).map(|it| (it.check, it.verdict)).collect()
    }

    /// The calls that mended it. A second run must change nothing.
    async fn mends(&self, needs: &Needs) -> Vec<String> {
        self.host.prepare(needs).await.unwrap();
        let (calls, before) = (self.calls(), self.snapshot());
        self.host.prepare(needs).await.unwrap();
        assert_eq!(self.snapshot(), before);
        assert_eq!(self.faults(needs).await, []);
        calls
    }

    async fn stops(&self, needs: &Needs) -> String {
        let problem = Problem::of(&self.host.prepare(needs).await.unwrap_err());
        format!("{problem} / {}", problem.fix.as_ref().unwrap())
    }
}

#[tokio::test]
async fn modules_and_sysctls_are_set_now_and_for_every_boot() {
    let (machine, mut needs) = healthy();
    machine.write("/lib/modules/6.1.0/modules.dep", "kernel/net/bridge/br_netfilter.ko.xz:\n");
    machine.write("/lib/modules/6.1.0/modules.builtin", "kernel/drivers/md/dm-crypt.ko\n");
    machine.write("/proc/sys/net/ipv4/ip_forward", "0\n");
    machine.write("/proc/sys/net/ipv4/ip_local_port_range", "1024\t2048\n");
    let bridge = "proc/sys/net/bridge";
    machine.program(
        "modprobe",
        &format!("log $1; /bin/mkdir {bridge}; echo 0 >{bridge}/bridge-nf-call-iptables"),
    );
    needs.modules = vec!["br_netfilter".into()];
    needs.settings.modules = vec!["dm_crypt".into()];
    needs.sysctls = env(&[("net.ipv4.ip_forward", "1"), ("net.bridge.bridge-nf-call-iptables", "1")]);
    needs.settings.sysctls = env(&[("net/ipv4/ip_local_port_range", "1024 2048")]);

    assert_eq!(
        machine.faults(&needs).await,
        [("modules", Verdict::Mendable), ("sysctls", Verdict::Mendable)]
    );
    assert_eq!(machine.mends(&needs).await, ["modprobe br_netfilter"]);
    assert_eq!(machine.read("/proc/sys/net/ipv4/ip_forward"), "1\n");
    assert_eq!(machine.read("/proc/sys/net/ipv4/ip_local_port_range"), "1024\t2048\n");
    assert_eq!(machine.read("/etc/modules-load.d/nodeseed.conf"), "br_netfilter\ndm_crypt\n");
    assert_has(
        &machine.read("/etc/sysctl.d/99-zz-nodeseed.conf"),
        "net.ipv4.ip_local_port_range = 1024 2048\n",
    );
    assert!(!machine.host.apply(&needs.files()).await.unwrap());
    machine.converges(&Needs::removal()).await;
    assert!(machine.host.list("/etc/sysctl.d").is_empty());
}

#[tokio::test]
async fn a_container_on_a_kernel_without_modules_passes_by_effect() {
    let (machine, mut needs) = healthy();
    std::fs::remove_file(machine.path(CONTROLLERS)).unwrap();
    machine.write("/proc/cgroups", "#subsys_name hierarchy num_cgroups enabled\nmemory\t4\t67\t1\n");
    machine.write("/proc/filesystems", "\text4\nnodev\toverlay\n");
    machine.write("/proc/sys/net/bridge/bridge-nf-call-iptables", "1\n");
    let root = "1 0 0:1 / / rw - overlay overlay rw,lowerdir=/tmp/l,upperdir=/tmp/u,workdir=/tmp/w";
    machine.write("/proc/self/mountinfo", format!("{root}\n2 1 0:2 / /tmp rw - tmpfs tmpfs rw\n"));
    let mut config = flate2::read::GzEncoder::new(&b"#\nCONFIG_VXLAN=y\n"[..], flate2::Compression::fast());
    std::io::copy(&mut config, &mut std::fs::File::create(machine.path("/proc/config.gz")).unwrap()).unwrap();
    needs.modules = vec!["overlay".into(), "br_netfilter".into(), "vxlan".into()];
    needs.state_dirs = vec!["/var/lib/etcd".into()];
    assert!(machine.mends(&needs).await.is_empty());

    machine.write("/tmp/u/visible", "");
    needs.needs_cgroup_v2 = true;
    assert_eq!(machine.faults(&needs).await, [("storage", Verdict::Broken), ("cgroups", Verdict::Broken)]);
}

#[tokio::test]
async fn everything_that_cannot_be_mended_is_named_at_once_and_can_be_waived() {
    let (machine, mut needs) = healthy();
    machine.write(CONTROLLERS, "cpuset cpu\n");
    machine.write("/sys/fs/selinux/enforce", "1");
    machine.write(
        "/proc/self/mountinfo",
        "1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:2 / /in\\040ram rw - tmpfs none rw",
    );
    machine.link("/var/lib/etcd", "/in ram/etcd");
    machine.write("/proc/sys/net/ipv4/ip_forward", "0\n");
    needs.node_name = "localhost.localdomain".into();
    needs.programs = vec!["iptables".into()];
    needs.state_dirs = vec!["/etc/kubernetes".into(), "/var/lib/etcd".into()];
    needs.selinux_policy = Some("/usr/share/selinux/packages/k3s.pp".into());
    needs.modules = vec!["vxlan".into(), "-r\nx".into()];
    needs.sysctls = env(&[("net.ipv4.ip_forward", "1"), ("net.nonsense", "1"), ("net.//.//.//.script", "1")]);

    let message = machine.stops(&needs).await;
    for part in [
        "localhost.localdomain",
        "missing iptables",
        "storage: /var/lib/etcd would live in RAM",
        "k3s.pp",
        "lacks vxlan",
        "cannot set net.nonsense",
        "the memory cgroup is off",
        "cgroup_enable=memory",
    ] {
        assert_has(&message, part);
    }
    assert_eq!(machine.read("/proc/sys/net/ipv4/ip_forward"), "1\n");
    assert_eq!(machine.read("/etc/modules-load.d/nodeseed.conf"), "vxlan\n");
    assert_has(&machine.read("/script"), "#!/bin/sh");

    needs.settings.ignore_checks = CHECKS.map(String::from).into();
    machine.host.prepare(&needs).await.unwrap();
    assert!(machine.faults(&needs).await.iter().all(|(_, verdict)| *verdict == Verdict::Warning));
}

#[tokio::test]
async fn a_templates_name_only_warns_and_an_agent_may_live_in_ram() {
    let (machine, mut needs) = healthy();
    machine.write("/proc/sys/kernel/hostname", "Ubuntu\n");
    machine.write("/proc/self/mountinfo", "1 0 0:1 / / rw - rootfs none rw");
    (needs.role, needs.state_dirs) = (Role::Agent, vec!["/var/lib/kubelet".into()]);
    assert_eq!(machine.faults(&needs).await, [("hostname", Verdict::Warning)]);
    machine.host.prepare(&needs).await.unwrap();
}

#[tokio::test]
async fn router_advertisements_outlive_forwarding() {
    let (machine, mut needs) = healthy();
    for (interface, accept_ra) in [("all", "1"), ("eth0.7", "1"), ("eth1", "0"), ("cni0", "1")] {
        machine.write(&format!("/proc/sys/net/ipv6/conf/{interface}/accept_ra"), accept_ra);
        machine.write(&format!("/proc/sys/net/ipv6/conf/{interface}/forwarding"), "0");
    }
    needs.sysctls = env(&[("net.ipv6.conf.all.forwarding", "1")]);
    let lines = std::rc::Rc::new(std::cell::RefCell::new(Vec::new()));
    let seen = lines.clone();
    let host = machine.host.with_progress(std::rc::Rc::new(move |line| seen.borrow_mut().push(line)));
    host.prepare(&needs).await.unwrap();
    let set = ["set net.ipv6.conf.eth0/7.accept_ra to 2", "set net.ipv6.conf.all.forwarding to 1"];
    assert_eq!(lines.borrow()[2..], set);
    assert_eq!(
        machine.read("/etc/sysctl.d/99-nodeseed-accept-ra.conf"),
        "net.ipv6.conf.eth0/7.accept_ra = 2\n"
    );
}

fn swapping() -> (Machine, Needs) {
    let (machine, needs) = healthy();
    machine.program("swapoff", "log $1; echo Filename >proc/swaps");
    machine.write("/proc/swaps", SWAPS);
    machine.write(
        "/etc/fstab",
        "/dev/a /swap ext4 rw 0 1\n/swap.img\tnone\tswap\tsw\n/dev/b none swap noauto\n",
    );
    (machine, needs)
}

#[tokio::test]
async fn swap_goes_off_with_all_that_would_bring_it_back() {
    let (machine, needs) = swapping();
    machine.write("/lib/systemd/system/dphys-swapfile.service", "");
    machine.write("/etc/systemd/system/swap.target.wants/swapfile.swap", "");
    machine.write("/dphys-swapfile.service.boot", "enabled\n");
    machine.write("/swapfile.swap.boot", "enabled\n");
    machine.write("/run/systemd/generator/swap.target.wants/dev-zram0.swap", "");
    machine.write("/run/systemd/generator/swap.target.requires/swap.img.swap", "");
    machine.write("/run/systemd/generator/swap.img.swap", "SourcePath=/etc/fstab\n");
    assert_eq!(machine.faults(&needs).await, [("swap", Verdict::Mendable)]);
    let calls = [
        "systemctl daemon-reload",
        "systemctl disable swapfile.swap",
        "systemctl disable dphys-swapfile.service",
        "systemctl mask dev-zram0.swap",
        "swapoff -a",
    ];
    assert_eq!(machine.mends(&needs).await, calls);
    assert_eq!(
        machine.read("/etc/fstab"),
        "/dev/a /swap ext4 rw 0 1\n# turned off by nodeseed: /swap.img\tnone\tswap\tsw\n/dev/b none swap noauto\n"
    );
    machine.program("swapoff", "");
    machine.write("/proc/swaps", SWAPS);
    assert_has(&machine.stops(&needs).await, "/swap.img is still in use");
}

#[tokio::test]
async fn swap_is_left_alone_on_request_and_in_a_container() {
    let (machine, mut needs) = swapping();
    needs.settings.swap = Some(Swap::Keep);
    assert!(machine.mends(&needs).await.is_empty());
    needs.settings.swap = None;
    machine.write("/run/systemd/container", "systemd-nspawn\n");
    assert_eq!(machine.faults(&needs).await, [("swap", Verdict::Warning)]);
    machine.host.prepare(&needs).await.unwrap();
    assert_eq!(machine.read("/proc/swaps"), SWAPS);
}

fn raspberry_pi() -> (Machine, Needs) {
    let (machine, needs) = healthy();
    machine.write(CONTROLLERS, "cpuset cpu io pids\n");
    machine.write("/boot/cmdline.txt", "DO NOT EDIT THIS FILE\n");
    machine.write(CMDLINE, "root=/dev/mmcblk0p2 cgroup_disable=memory rootwait\r\n");
    (machine, needs)
}

#[tokio::test]
async fn a_raspberry_pi_is_rebooted_only_if_allowed_and_then_carries_on() {
    let (machine, mut needs) = raspberry_pi();
    assert_has(&machine.stops(&needs).await, "host.allowReboot");
    assert!(machine.calls().is_empty());
    needs.settings.allow_reboot = Some(true);
    assert_has(&machine.stops(&needs).await, "rebooting");
    assert_eq!(machine.calls(), ["systemctl reboot"]);
    assert_eq!(
        machine.read(CMDLINE),
        "root=/dev/mmcblk0p2 rootwait cgroup_memory=1 cgroup_enable=memory\r\n"
    );
    machine.write(BOOT_ID, "second\n");
    machine.write(CONTROLLERS, "cpuset cpu memory\n");
    assert!(machine.mends(&needs).await.is_empty());
}

#[tokio::test]
async fn a_reboot_that_did_not_help_is_not_repeated() {
    for lost in ["", CMDLINE, "/var/lib/nodeseed"] {
        let (machine, mut needs) = raspberry_pi();
        needs.settings.allow_reboot = Some(true);
        machine.stops(&needs).await;
        machine.write(BOOT_ID, "second\n");
        match lost {
            "" => {}
            CMDLINE => machine.write(CMDLINE, "root=/dev/mmcblk0p2\n"),
            state => std::fs::remove_dir_all(machine.path(state)).unwrap(),
        }
        assert_has(&machine.stops(&needs).await, "the memory cgroup is off");
        assert_eq!(machine.calls(), ["systemctl reboot"], "{lost}");
    }
}

fn with_ports(needs: Needs) -> Needs {
    let (trusted_networks, peers) = (vec!["10.42.0.0/16".parse().unwrap()], networks(&["10.0.1.0/24"]));
    let (tcp_ports, udp_ports, public_ports) = (vec![6443, 10250, 2379], vec![8472], vec![6443]);
    Needs { tcp_ports, udp_ports, public_ports, trusted_networks, peers, ..needs }
}

fn networks(list: &[&str]) -> BTreeSet<ipnet::IpNet> {
    list.iter().map(|network| network.parse().unwrap()).collect()
}

/// A machine with a double of an active ufw, which has these rules.
fn with_ufw(rules: &[&str]) -> (Machine, Needs) {
    let (machine, needs) = healthy();
    machine.write("/etc/ufw/ufw.conf", "# comment\nENABLED=yes\n");
    machine.write("/rules", String::from_iter(rules.iter().map(|rule| format!("ufw {rule}\n"))));
    let script = r#"case $* in
          show*) echo Added user rules; exec /bin/cat rules ;;
          disable) echo ENABLED=no >etc/ufw/ufw.conf ;;
          *delete*) /bin/grep -vxF "$(echo "ufw $*" | /bin/sed 's/delete //')" rules >rest; /bin/mv rest rules ;;
          *) echo "ufw $*" >>rules ;;
        esac; log "$@""#;
    machine.program("ufw", script);
    (machine, with_ports(needs))
}

#[tokio::test]
async fn ufw_is_ignored_disabled_or_opened_to_all_for_the_api_alone() {
    let (machine, mut needs) = with_ufw(&["allow 22/tcp"]);
    needs.settings.firewall = Some(Firewall::Ignore);
    assert!(machine.mends(&needs).await.is_empty());
    needs.settings.firewall = None;
    let opened = [
        "ufw allow 6443/tcp",
        "ufw allow from 10.0.1.0/24 to any port 2379,10250 proto tcp",
        "ufw allow from 10.0.1.0/24 to any port 8472 proto udp",
        "ufw allow from 10.42.0.0/16",
        "ufw route allow from 10.42.0.0/16",
    ];
    assert_eq!(machine.mends(&needs).await, opened);
    machine.host.close_firewall().await.unwrap();
    assert_eq!(
        (machine.read("/rules").as_str(), machine.calls().len()),
        ("ufw allow 22/tcp\n", opened.len())
    );
    needs.settings.firewall = Some(Firewall::Disable);
    assert_eq!(machine.mends(&needs).await, ["ufw disable"]);
}

#[tokio::test]
async fn ufw_follows_the_nodes_and_keeps_the_users_rules() {
    let theirs = [
        "allow 10250/tcp",
        "allow from 192.0.2.9 to any port 8472 proto udp",
        "allow 6443/tcp comment 'api'",
    ];
    let (machine, mut needs) = with_ufw(&theirs);
    machine.write("/etc/default/ufw", "IPV6=no\n");
    assert!(!machine.mends(&needs).await.iter().any(|call| call.contains("6443")));
    needs.peers.extend(networks(&["10.0.1.7/32", "192.0.2.9/32", "2001:db8::9/128"]));
    assert_eq!(machine.mends(&needs).await, ["ufw allow from 192.0.2.9 to any port 2379,10250 proto tcp"]);
    needs.peers = networks(&["10.0.1.0/24"]);
    for known in [PeersKnown::Partly, PeersKnown::Nearly] {
        needs.peers_known = known;
        assert!(machine.mends(&needs).await.is_empty());
    }
    needs.peers_known = PeersKnown::Fully;
    let removed = ["ufw delete allow from 192.0.2.9 to any port 2379,10250 proto tcp"];
    assert_eq!(machine.mends(&needs).await, removed);
}

#[tokio::test]
async fn ports_that_were_open_to_all_are_narrowed_once_every_node_is_let_in() {
    let (machine, mut needs) = with_ufw(&[
        "allow 6443/tcp",
        "allow 10250/tcp",
        "allow 2379/tcp comment 'theirs'",
        "allow 8472/udp",
        "allow from 10.42.0.0/16",
        "route allow from 10.42.0.0/16",
    ]);
    machine.host.prepare(&needs).await.unwrap();
    assert!(!machine.calls().iter().any(|call| call.contains("delete")));
    assert_eq!(machine.faults(&needs).await, [("firewall", Verdict::Warning)]);
    needs.peers.extend(networks(&["192.0.2.9/32"]));
    needs.peers_known = PeersKnown::Nearly;
    let narrowed = [
        "ufw allow from 192.0.2.9 to any port 2379,10250 proto tcp",
        "ufw allow from 192.0.2.9 to any port 8472 proto udp",
        "ufw delete allow 10250/tcp",
        "ufw delete allow 8472/udp",
    ];
    assert_eq!(machine.mends(&needs).await, narrowed);
    // From now on such a rule is the user's.
    machine.write("/rules", machine.read("/rules") + "ufw allow 10250/tcp\n");
    assert!(machine.mends(&needs).await.is_empty());
}

#[tokio::test]
async fn firewalld_is_narrowed_without_a_reload_or_disabled() {
    let (machine, needs) = healthy();
    let mut needs = Needs { tcp_ports: vec![6443, 10250], udp_ports: Vec::new(), ..with_ports(needs) };
    needs.peers_known = PeersKnown::Nearly;
    machine.write("/firewalld.service.state", "active\n");
    machine.write("/firewalld.service.boot", "enabled\n");
    machine.write("/stored", "port=22/tcp\nport=6443/tcp\nport=10250/tcp\nsource=10.42.0.0/16\n");
    machine.write("/running", "port=10250/tcp\n");
    let script = r#"store=running
        for word; do case $word in
          --state) exec /bin/grep -qx active firewalld.service.state ;;
          --permanent) store=stored ;;
          --list-rich-rules) exec /bin/sed -n 's/^rich-rule=//p' $store ;;
          --list-*) word=${word#--list-}; echo $(/bin/sed -n "s/^${word%s}=//p" $store); exit ;;
          --add-*) echo "${word#--add-}" >>$store ;;
          --remove-*) /bin/grep -vxF "${word#--remove-}" $store >rest; /bin/mv rest $store ;;
        esac; done; log "$@""#;
    machine.program("firewall-cmd", script);
    let rule = r#"rule family="ipv4" source address="10.0.1.0/24" port port="10250" protocol="tcp" accept"#;
    let narrowed = [
        &format!("firewall-cmd --permanent --add-rich-rule={rule}"),
        "firewall-cmd --permanent --remove-port=10250/tcp",
        "firewall-cmd --add-port=6443/tcp",
        &format!("firewall-cmd --add-rich-rule={rule}"),
        "firewall-cmd --zone=trusted --add-source=10.42.0.0/16",
        "firewall-cmd --remove-port=10250/tcp",
    ];
    assert_eq!(machine.mends(&needs).await, narrowed);
    needs.settings.firewall = Some(Firewall::Disable);
    assert_eq!(
        machine.mends(&needs).await,
        ["systemctl disable firewalld.service", "systemctl stop firewalld.service"]
    );
}
