//! The lab's network: a bridge with the lab's host on it, and no way out.

use std::fmt::Write;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::Run;
use crate::command::clean;

/// The lab's host, where the test, the seed and the operator's commands run.
pub const HOST: Ipv4Addr = ipv4(1);
pub const HOST_V6: Ipv6Addr = ipv6(1);
/// The name of [`HOST`], on the nodes and on itself.
pub const HOST_NAME: &str = "host.lab.test";
pub(crate) const HOSTS: &str = "127.0.0.1 localhost\n::1 localhost\n10.77.0.1 host.lab.test\n";
/// The last part of the nodes' addresses.
pub(crate) const NUMBERS: RangeInclusive<u8> = 11..=30;

/// How a node is connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    /// `eth0` in 10.77.0.0/24. Pods are in 10.244.0.0/16.
    Ipv4,
    /// `eth0` in fd77::/64. Pods are in fd44::/56.
    Ipv6Only,
    DualStack,
    /// As `Ipv4`, but the default route is on `eth1`, in 192.168.N.0/24, where no other node can reach it.
    SecondInterface,
}

pub(crate) const fn ipv4(number: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, 0, number)
}

pub(crate) const fn ipv6(number: u8) -> Ipv6Addr {
    Ipv6Addr::new(0xfd77, 0, 0, 0, 0, 0, 0, number as u16)
}

fn pod_subnet(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => format!("10.244.{}.0/24", address.octets()[3]),
        IpAddr::V6(address) => format!("fd44:0:0:{:x}::/64", address.segments()[7]),
    }
}

impl Network {
    pub(crate) fn addresses(self, number: u8) -> Vec<IpAddr> {
        match self {
            Self::Ipv4 | Self::SecondInterface => vec![ipv4(number).into()],
            Self::Ipv6Only => vec![ipv6(number).into()],
            Self::DualStack => vec![ipv4(number).into(), ipv6(number).into()],
        }
    }

    /// The node's CNI configuration: its own subnet on a bridge, which the other nodes have a route to.
    pub(crate) fn cni(self, number: u8) -> Value {
        let addresses = self.addresses(number).into_iter();
        let ranges: Vec<_> = addresses.map(|address| json!([{"subnet": pod_subnet(address)}])).collect();
        json!({"cniVersion": "0.4.0", "name": "lab", "plugins": [{
            "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
            "ipam": {"type": "host-local", "ranges": ranges},
        }]})
    }

    /// Creates the network namespace `node{number}`.
    pub(crate) fn plug(self, number: u8) -> Result<()> {
        let namespace = format!("node{number}");
        let mut outside = format!(
            "netns add {namespace}
             link add {namespace} type veth peer name eth0 address 02:77:00:00:00:{number:02x} netns {namespace}
             link set {namespace} master lab up\n"
        );
        let mut inside = String::from("link set lo up\nlink set eth0 up\n");
        for (address, gateway) in self.addresses(number).into_iter().zip(self.addresses(1)) {
            writeln!(
                inside,
                "address add {address}{} dev eth0",
                if address.is_ipv4() { "/24" } else { "/64 nodad" }
            )?;
            writeln!(inside, "route add default via {gateway}")?;
        }
        for peer in NUMBERS.filter(|peer| *peer != number).flat_map(|peer| self.addresses(peer)) {
            writeln!(inside, "route add {} via {peer}", pod_subnet(peer))?;
        }
        if self == Self::SecondInterface {
            writeln!(outside, "link add uplink{number} type veth peer name eth1 netns {namespace}")?;
            writeln!(
                outside,
                "address add 192.168.{number}.1/24 dev uplink{number}\nlink set uplink{number} up"
            )?;
            writeln!(inside, "address add 192.168.{number}.2/24 dev eth1\nlink set eth1 up")?;
            writeln!(inside, "route replace default via 192.168.{number}.1")?;
        }
        ip(&[], &outside)?;
        // A new namespace copies this from the host, and turning it on is the product's job.
        clean("ip").args(["netns", "exec", &namespace, "sysctl", "net.ipv4.ip_forward=0"]).run()?;
        ip(&["-netns", &namespace], &inside)
    }

    pub(crate) fn unplug(self, number: u8) -> Result<()> {
        if self == Self::SecondInterface {
            ip(&[], &format!("link delete uplink{number}"))?;
        }
        ip(&[], &format!("link delete node{number}\nnetns delete node{number}"))
    }
}

pub(crate) fn create() -> Result<()> {
    // The host plays a router with nowhere to send anything, so that a stray connection fails at once.
    for (setting, value) in
        [("ipv4/ip_forward", "1"), ("ipv4/icmp_ratelimit", "0"), ("ipv6/conf/all/forwarding", "1")]
    {
        fs::write(format!("/proc/sys/net/{setting}"), value)
            .with_context(|| format!("cannot set {setting}"))?;
    }
    let commands = format!(
        "link set lo up
         link add lab address 02:77:00:00:00:01 type bridge mcast_snooping 0
         address add {HOST}/24 dev lab
         address add {HOST_V6}/64 dev lab nodad
         link set lab up
         rule add iif lab unreachable"
    );
    ip(&[], &commands)?;
    heal()
}

/// As a new DHCP lease would. Pods on other nodes no longer reach this node's.
pub(crate) fn readdress(number: u8, from: u8, to: u8) -> Result<()> {
    let (from, to) = (ipv4(from), ipv4(to));
    let commands = format!(
        "address delete {from}/24 dev eth0\naddress add {to}/24 dev eth0\nroute replace default via {HOST}"
    );
    ip(&["-netns", &format!("node{number}")], &commands)
}

/// Silently drops all traffic between two nodes.
pub(crate) fn separate(one: u8, other: u8) -> Result<()> {
    nft(&format!(
        "add rule bridge lab forward iifname node{one} oifname node{other} drop
         add rule bridge lab forward iifname node{other} oifname node{one} drop"
    ))
}

pub(crate) fn separate_from_host(number: u8) -> Result<()> {
    nft(&format!(
        "add rule bridge lab input iifname node{number} drop
         add rule bridge lab output oifname node{number} drop"
    ))
}

pub(crate) fn heal() -> Result<()> {
    let chains = ["input", "forward", "output"]
        .map(|hook| format!("add chain bridge lab {hook} {{ type filter hook {hook} priority 0; }}\n"));
    nft(&format!("add table bridge lab\n{}flush table bridge lab", chains.concat()))
}

fn ip(options: &[&str], commands: &str) -> Result<()> {
    clean("ip").args(options).args(["-batch", "-"]).feed(format!("{}\n", commands.trim()))?.run().map(drop)
}

fn nft(commands: &str) -> Result<()> {
    clean("nft").arg(commands).run().map(drop)
}
