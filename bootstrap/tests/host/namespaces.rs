//! Real mounts and interfaces, in namespaces that end with the test.

use crate::files::block;
use crate::machine::{Machine, assert_has, skipped};
use nodeseed::host::Host;
use nodeseed::host::routing::{self, Ports};
use nodeseed_core::model::step::Step;
use std::process::Command;

const INSIDE: &str = "NODESEED_TEST_IN_NAMESPACES";

/// False in the outer process, once the same test has passed in the inner one.
fn is_in_own_namespaces() -> bool {
    if std::env::var_os(INSIDE).is_some() {
        return true;
    }
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "--net"]).env(INSIDE, "1");
        command
    };
    if !unshare().args(["ip", "link"]).output().is_ok_and(|output| output.status.success()) {
        skipped("it needs unshare, ip and user namespaces");
        return false;
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let output = unshare().arg(std::env::current_exe().unwrap()).args(["--exact", &name]).output().unwrap();
    assert_has(&String::from_utf8_lossy(&output.stdout), "test result: ok. 1 passed");
    false
}

fn shell(machine: &Machine, script: &str) {
    assert!(
        Command::new("sh").args(["-ec", script]).current_dir(machine.path("/")).status().unwrap().success()
    );
}

#[tokio::test]
async fn removal_detaches_volumes_and_empties_a_disk() {
    if !is_in_own_namespaces() {
        return;
    }
    let machine = Machine::new();
    shell(
        &machine,
        "mkdir -p volume 'kubelet/pod 1' disk etcd; echo state >disk/wal; echo precious >file; : >kubelet/file
         mount -t tmpfs --make-shared none volume; mkdir volume/sub; mount -t tmpfs none volume/sub
         echo precious >volume/sub/data
         mount --rbind volume 'kubelet/pod 1'; mount --bind file kubelet/file; mount --bind file kubelet/file
         mount --bind disk etcd",
    );
    machine.converges(&[Step::remove("/kubelet"), Step::remove("/etcd")]).await;
    assert_eq!(["/volume/sub/data", "/file"].map(|path| machine.read(path)), ["precious\n"; 2]);
    assert!(!machine.host.exists("/kubelet") && machine.host.list("/disk").is_empty());
    shell(&machine, "umount etcd volume/sub volume");
}

#[tokio::test]
async fn a_block_works_in_a_mounted_file() {
    if !is_in_own_namespaces() {
        return;
    }
    let machine = Machine::new();
    shell(&machine, "mkdir etc; echo theirs >outside; : >etc/hosts; mount --bind outside etc/hosts");
    machine.converges(&[block("/etc/hosts", "a long line")]).await;
    machine.converges(&[block("/etc/hosts", "short")]).await;
    assert_eq!(machine.read("/outside"), "theirs\n# BEGIN nodeseed\nshort\n# END nodeseed\n");
    shell(&machine, "umount etc/hosts");
}

#[test]
fn programs_go_to_opt_where_usr_is_read_only() {
    if !is_in_own_namespaces() {
        return;
    }
    let machine = Machine::new();
    assert_eq!(machine.host.bin_dir().to_str(), Some("/usr/local/bin"));
    shell(&machine, "mkdir usr; mount -t tmpfs -o ro none usr");
    assert_eq!(machine.host.bin_dir().to_str(), Some("/opt/bin"));
    shell(&machine, "umount usr");
}

#[tokio::test]
async fn facts_and_lookups_follow_the_network_as_it_comes_up() {
    if !is_in_own_namespaces() {
        return;
    }
    let (machine, host) = (Machine::new(), Host::new());
    assert_has(&host.facts(None, None).unwrap_err().to_string(), "the network is not up yet");

    shell(
        &machine,
        ": >hosts; : >resolv; mount --bind hosts /etc/hosts; mount --bind resolv /etc/resolv.conf",
    );
    let client = nodeseed::net::client(&nodeseed::net::Trust::System, None).unwrap();
    let why = async || {
        let error = client.get("http://seed.test").send().await.unwrap_err();
        nodeseed::net::explain("the seed", "http://seed.test", &error).cause
    };
    assert_has(&why().await, "the name seed.test does not resolve: /etc/resolv.conf");
    machine.write("/hosts", "192.0.2.9 seed.test\n");
    assert_has(&why().await, "no network or no route");

    shell(
        &machine,
        "ip link add wan type veth peer name lan; ip link set wan up; ip link set lan up
         ip address add 192.0.2.5/24 dev wan; ip route add default via 192.0.2.1
         ip address add 10.7.0.100/32 dev lan; ip address add 10.7.0.5/24 dev lan label lan:1
         until [ $(ip link | grep -c 'state UP') = 2 ]; do sleep 0.05; done",
    );
    assert_eq!(host.facts(None, None).unwrap().interface, "wan");
    let facts = host.facts(None, "10.7.0.100".parse().ok()).unwrap();
    assert_eq!(
        format!("{} {:?} {}", facts.interface, facts.addresses, facts.network),
        "lan [10.7.0.5] 10.7.0.0/24"
    );
    shell(&machine, "umount /etc/hosts /etc/resolv.conf");
}

#[test]
fn a_private_address_with_no_subnet_is_found_by_its_route() {
    if !is_in_own_namespaces() {
        return;
    }
    shell(
        &Machine::new(),
        "ip link add wan type veth peer name lan; ip link set wan up; ip link set lan up
         ip address add 192.0.2.5/24 dev wan; ip route add default via 192.0.2.1
         ip address add 10.0.0.3/32 dev lan; ip route add 10.0.0.0/16 via 10.0.0.1 dev lan onlink
         until [ $(ip link | grep -c 'state UP') = 2 ]; do sleep 0.05; done",
    );
    let toward = |seed: &str| Host::new().facts(None, seed.parse().ok()).unwrap().addresses[0].to_string();
    assert_eq!([toward("10.0.0.2"), toward("198.51.100.7")], ["10.0.0.3", "192.0.2.5"]);
}

#[test]
fn forwarded_traffic_is_blocked_and_the_hosts_own_and_dns_are_not() {
    if !is_in_own_namespaces() {
        return;
    }
    shell(
        &Machine::new(),
        "ip link add wan type veth peer name pods; ip link set lo up; ip link set wan up; ip link set pods up
         ip address add 192.0.2.5/24 dev wan; ip address add 2001:db8::5/64 dev wan nodad
         ip address add 10.42.0.1/24 dev pods; ip address add fd42::1/64 dev pods nodad
         echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
         ip rule add priority 106 to 192.0.2.99 prohibit",
    );
    let ip = |words: &str| Command::new("ip").args(words.split(' ')).output().unwrap();
    let before = ip("rule").stdout;
    // The kernel is only asked what it would do with a packet.
    let passes = |address: &str, protocol: &str, port: u16| {
        let question = format!("route get {address} ipproto {protocol} dport {port}");
        assert!(ip(&question).status.success(), "the host is blocked: {question}");
        let pod = if address.contains(':') { "fd42::9" } else { "10.42.0.9" };
        ip(&format!("{question} from {pod} iif pods")).status.success()
    };
    for (service, boot) in [("192.0.2.254", "192.0.2.7"), ("2001:db8::254", "2001:db8::7")] {
        let block = |list: &[(&str, Ports)]| {
            routing::block(&list.iter().map(|(address, ports)| (address.parse().unwrap(), *ports)).collect())
                .unwrap()
        };
        let all = [(service, Ports::All), (boot, Ports::Tcp(8080)), (boot, Ports::Udp(69))];
        assert!(passes(service, "tcp", 80) && block(&all) && !block(&all));
        assert!(!passes(service, "tcp", 80) && !passes(service, "tcp", 65535));
        assert!(passes(service, "tcp", 53) && passes(service, "udp", 53));
        assert!(!passes(boot, "tcp", 8080) && !passes(boot, "udp", 69) && passes(boot, "tcp", 80));

        assert!(block(&[(boot, Ports::All), (boot, Ports::Tcp(8080))]) && block(&[(boot, Ports::Tcp(8080))]));
        assert!(passes(service, "tcp", 80) && passes(boot, "tcp", 80) && !passes(boot, "tcp", 8080));
        assert!(block(&[]) && passes(boot, "tcp", 8080));
        assert_eq!(ip("rule").stdout, before);
    }
}
