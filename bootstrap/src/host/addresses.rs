//! Picks the address that a node's peers use.

use super::Host;
use anyhow::{Context, Result};
use ipnet::IpNet;
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::AddressChoice;
use std::net::{IpAddr, Ipv6Addr};

const CONTAINER_INTERFACES: [&str; 17] = [
    "antrea",
    "cali",
    "cilium",
    "cni",
    "docker",
    "flannel",
    "kube-",
    "lxc",
    "lxdbr",
    "nodelocaldns",
    "ovn",
    "podman",
    "tunl",
    "veth",
    "virbr",
    "vxlan.calico",
    "weave",
];
/// Temporary, duplicate, deprecated and tentative.
const UNSTABLE_IPV6: u32 = 0x01 | 0x08 | 0x20 | 0x40;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Address {
    pub interface: String,
    /// The address, with the length of its network.
    pub net: IpNet,
}

struct DefaultRoute {
    ipv6: bool,
    metric: u32,
    interface: String,
}

impl Host {
    pub(crate) fn has_address(&self, address: IpAddr) -> Result<bool> {
        Ok(assigned_addresses()?.iter().any(|assigned| assigned.net.addr() == address))
    }

    /// Whether the interface that has this address has another of its family.
    pub(crate) fn shares_interface(&self, address: IpAddr) -> Result<bool> {
        let all = assigned_addresses()?;
        let own = all.iter().find(|it| it.net.addr() == address);
        let is_beside = |own: &Address, it: &Address| {
            it != own && it.interface == own.interface && it.is_ipv6() == own.is_ipv6()
        };
        Ok(own.is_some_and(|own| all.iter().any(|it| it.is_routable() && is_beside(own, it))))
    }

    /// The chosen address, then one of the other family on the same interface.
    pub(super) fn addresses(
        &self,
        choice: Option<&AddressChoice>,
        toward: Option<IpAddr>,
    ) -> Result<Vec<Address>> {
        let routes = default_routes(&self.text("/proc/net/route"), &self.text("/proc/net/ipv6_route"));
        let mut all = assigned_addresses()?;
        let unstable = unstable_ipv6(&self.text("/proc/net/if_inet6"));
        all.retain(|address| !unstable.contains(&address.net.addr()));
        // A private network may be reached only by a route, as where each machine has a /32.
        let routed = toward.filter(|_| choice.is_none()).and_then(source_toward).map(AddressChoice::Address);
        let is_usable = |it: &Address| {
            routed == Some(AddressChoice::Address(it.net.addr())) && !is_container_interface(&it.interface)
        };
        let is_off_default =
            |it: &&Address| routes.first().is_none_or(|route| route.interface != it.interface);
        let routed = routed
            .as_ref()
            .filter(|_| all.iter().filter(is_off_default).any(|it| it.is_routable() && is_usable(it)));
        Ok(choose(&all, &routes, choice.or(routed), toward)?)
    }
}

/// Connecting a UDP socket asks the kernel for the route, and sends nothing. A floating address leads to itself.
fn source_toward(peer: IpAddr) -> Option<IpAddr> {
    let socket = std::net::UdpSocket::bind(if peer.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect((peer, 9)).ok()?;
    Some(socket.local_addr().ok()?.ip()).filter(|source| *source != peer)
}

pub(super) fn is_container_interface(name: &str) -> bool {
    let is_docker_bridge =
        name.strip_prefix("br-").is_some_and(|id| id.len() == 12 && hex::decode(id).is_ok());
    is_docker_bridge || CONTAINER_INTERFACES.iter().any(|prefix| name.starts_with(prefix))
}

fn assigned_addresses() -> Result<Vec<Address>> {
    let ip = |socket: SockaddrStorage| {
        let v4 = socket.as_sockaddr_in().map(|socket| IpAddr::from(socket.ip()));
        v4.or_else(|| socket.as_sockaddr_in6().map(|socket| socket.ip().into()))
    };
    let entries = getifaddrs().context("cannot list the network interfaces")?.filter(|entry| {
        entry.flags.contains(InterfaceFlags::IFF_RUNNING)
            && !entry.flags.contains(InterfaceFlags::IFF_LOOPBACK)
    });
    let addresses = entries.filter_map(|entry| {
        let net = IpNet::with_netmask(ip(entry.address?)?, ip(entry.netmask?)?).ok()?;
        // An alias such as eth0:1 is a label, not an interface.
        Some(Address { interface: entry.interface_name.split(':').next()?.into(), net })
    });
    Ok(addresses.collect())
}

fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().map(|line| line.split_whitespace().collect())
}

fn unstable_ipv6(if_inet6: &str) -> Vec<IpAddr> {
    let unstable = |row: Vec<&str>| {
        let [address, _, _, _, flags, _] = row[..] else { return None };
        let address = Ipv6Addr::from(u128::from_str_radix(address, 16).ok()?);
        (u32::from_str_radix(flags, 16).ok()? & UNSTABLE_IPV6 != 0).then_some(address.into())
    };
    rows(if_inet6).filter_map(unstable).collect()
}

/// IPv4 first, each family by metric.
fn default_routes(ipv4: &str, ipv6: &str) -> Vec<DefaultRoute> {
    let route = |ipv6, metric: &str, interface: &str| {
        let metric = u32::from_str_radix(metric, if ipv6 { 16 } else { 10 }).ok()?;
        Some(DefaultRoute { ipv6, metric, interface: interface.into() })
    };
    let ipv4 = rows(ipv4).filter_map(|row| match row[..] {
        [interface, "00000000", _, _, _, _, metric, "00000000", ..] => route(false, metric, interface),
        _ => None,
    });
    let ipv6 = rows(ipv6).filter_map(|row| match row[..] {
        [_, "00", _, _, _, metric, _, _, _, interface] => route(true, metric, interface),
        _ => None,
    });
    let mut routes: Vec<_> = ipv4.chain(ipv6).collect();
    routes.sort_by_key(|route| (route.ipv6, route.metric));
    routes
}

impl Address {
    fn is_ipv6(&self) -> bool {
        self.net.addr().is_ipv6()
    }

    /// As a floating address is, but also a cloud's only one.
    fn is_alone_in_its_network(&self) -> bool {
        self.net.prefix_len() == self.net.max_prefix_len()
    }

    fn is_routable(&self) -> bool {
        match self.net.addr() {
            IpAddr::V4(ip) => !ip.is_loopback() && !ip.is_link_local(),
            IpAddr::V6(ip) => !ip.is_loopback() && !ip.is_unicast_link_local(),
        }
    }
}

fn choose(
    all: &[Address],
    routes: &[DefaultRoute],
    choice: Option<&AddressChoice>,
    toward: Option<IpAddr>,
) -> Result<Vec<Address>, Problem> {
    // Best first. The sort is stable, so an interface's primary address stays ahead of later ones.
    let mut ranked: Vec<_> = all.iter().filter(|address| address.is_routable()).collect();
    ranked.sort_by_key(|it| {
        (is_container_interface(&it.interface), it.is_ipv6(), it.is_alone_in_its_network())
    });
    let first = match choice {
        Some(choice) => by_choice(&ranked, choice)?,
        None => by_route(&ranked, routes, toward)?,
    };
    let other =
        ranked.into_iter().find(|it| it.interface == first.interface && it.is_ipv6() != first.is_ipv6());
    Ok([first].into_iter().chain(other).cloned().collect())
}

fn by_choice<'a>(ranked: &[&'a Address], choice: &AddressChoice) -> Result<&'a Address, Problem> {
    let chosen = ranked.iter().find(|it| match choice {
        AddressChoice::Address(address) => it.net.addr() == *address,
        AddressChoice::Network(network) => network.contains(&it.net.addr()),
        AddressChoice::Interface(name) => it.interface == *name,
    });
    chosen.copied().ok_or_else(|| {
        Problem::new(
            format!("the network is not up yet: no address matches {choice}; there is {}", listing(ranked)),
            "if this lasts, correct the pool's `address` or this machine's network",
        )
    })
}

fn by_route<'a>(
    ranked: &[&'a Address],
    routes: &[DefaultRoute],
    toward: Option<IpAddr>,
) -> Result<&'a Address, Problem> {
    let mut usable: Vec<_> =
        ranked.iter().copied().filter(|it| !is_container_interface(&it.interface)).collect();
    let on_link = toward.and_then(|peer| {
        let around = usable.iter().filter(|it| it.net.contains(&peer) && !it.is_alone_in_its_network());
        around.min_by_key(|it| std::cmp::Reverse(it.net.prefix_len()))
    });
    let by_default = routes.iter().find_map(|route| {
        usable.iter().find(|it| it.interface == route.interface && it.is_ipv6() == route.ipv6)
    });
    if let Some(found) = on_link.or(by_default) {
        return Ok(found);
    }
    if usable.iter().any(|it| !it.is_alone_in_its_network()) {
        usable.retain(|it| !it.is_alone_in_its_network());
    }
    match usable.first() {
        Some(first) if usable.iter().all(|it| it.interface == first.interface) => Ok(first),
        Some(_) => Err(Problem::new(
            format!("there is no default route yet to choose among {}", listing(&usable)),
            "set the pool's `address` to the cluster's network or interface",
        )),
        None => Err(Problem::new(
            "the network is not up yet: no interface has an address",
            "if this lasts, check the link, and DHCP or the static address",
        )),
    }
}

fn listing(addresses: &[&Address]) -> String {
    let each: Vec<_> = addresses.iter().map(|it| format!("{} on {}", it.net, it.interface)).collect();
    if each.is_empty() { "none".into() } else { each.join(", ") }
}

#[cfg(test)]
#[path = "addresses_tests.rs"]
mod tests;
