//! The pod and service networks.

use super::LocalNode;
use ipnet::IpNet;

/// The spec's networks, or else the default of the node's family. `ipv6` has that family's, for pods and services.
pub(crate) fn in_force(node: &LocalNode, ipv6: [&str; 2]) -> (Vec<IpNet>, Vec<IpNet>) {
    let given = node.spec.pod_cidrs.iter().chain(&node.spec.service_cidrs).map(|network| network.addr());
    let mut families: Vec<usize> = Vec::new();
    for family in given.map(|address| usize::from(address.is_ipv6())) {
        if !families.contains(&family) {
            families.push(family);
        }
    }
    if families.is_empty() {
        families.push(usize::from(node.address().is_ipv6()));
    }
    let ipv4 = node.spec.distribution.default_ipv4_networks();
    let choose = |given: &[IpNet], kind: usize| match given {
        [] => families
            .iter()
            .filter_map(|&family| [Some(ipv4[kind]), ipv6[kind].parse().ok()][family])
            .collect(),
        given => given.to_vec(),
    };
    (choose(&node.spec.pod_cidrs, 0), choose(&node.spec.service_cidrs, 1))
}

/// Of a list such as "10.42.0.0/16,fd00:42::/56".
pub(crate) fn parse_networks(list: &str) -> Vec<IpNet> {
    list.split(',').filter_map(|part| part.trim().parse().ok()).collect()
}
