//! Which requests for a kubelet's serving certificate are approved. The cluster's authority signs it, and clients
//! trust that authority for the API too. An agent writes its own Node's addresses, so those alone prove nothing.

use crate::model::node::Nodes;
use ipnet::IpNet;
use std::collections::BTreeSet;
use std::net::IpAddr;

pub struct Request {
    /// The node that made it, and that it is for.
    pub node: String,
    /// Its host names, in lower case, and its addresses.
    pub names: BTreeSet<String>,
    /// Those that its Node lists.
    pub listed: BTreeSet<String>,
}

pub struct Cluster<'a> {
    pub nodes: &'a Nodes,
    pub servers: &'a BTreeSet<String>,
    /// The names and addresses in the API's certificate, and those of the servers that the tickets name.
    pub api_names: &'a BTreeSet<String>,
    /// The pods' and the Services'.
    pub networks: &'a [IpNet],
}

/// The reason for a refusal.
pub fn judge(request: &Request, cluster: &Cluster) -> Result<(), String> {
    if let Some(name) = request.names.difference(&request.listed).next() {
        return Err(format!("its Node does not list {name}"));
    }
    if cluster.servers.contains(&request.node) {
        return Ok(());
    }
    let others = cluster.nodes.values().filter(|other| other.name != request.node);
    for other in others.filter(|other| other.is_live() || cluster.servers.contains(&other.name)) {
        let names = [Some(other.name.clone()), other.machine.address.map(|address| address.to_string())];
        if let Some(name) = names.iter().flatten().find(|name| request.names.contains(*name)) {
            return Err(format!("{name} belongs to the node {}", other.name));
        }
    }
    let is_reserved = |name: &&String| {
        let is_covered = |api: &String| {
            api == *name
                || api
                    .strip_prefix("*.")
                    .is_some_and(|domain| name.split_once('.').is_some_and(|(_, rest)| rest == domain))
        };
        let is_inside = match name.parse::<IpAddr>().map(|address| address.to_canonical()) {
            Ok(address) => {
                address.is_loopback() || cluster.networks.iter().any(|network| network.contains(&address))
            }
            Err(_) => {
                ["localhost", "kubernetes", "kubernetes.default"].contains(&name.as_str())
                    || name.split('.').any(|label| ["svc", ""].contains(&label) || label.contains('*'))
            }
        };
        is_inside || cluster.api_names.iter().any(is_covered) || cluster.servers.contains(*name)
    };
    request
        .names
        .iter()
        .find(is_reserved)
        .map_or(Ok(()), |name| Err(format!("{name} is a name of the API or of a Service")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::node::{Machine, Node};

    #[test]
    fn an_agent_gets_no_name_that_clients_take_for_the_api_or_another_node() {
        let node = |name: &str, last: u8, is_silent: bool| {
            let machine = Machine { address: Some([10, 0, 0, last].into()), ..Machine::default() };
            let silent_since = is_silent.then_some(jiff::Timestamp::MIN);
            (name.to_owned(), Node { name: name.into(), machine, silent_since, ..Node::default() }.into())
        };
        let set = |words: &str| BTreeSet::from_iter(words.split(' ').map(String::from));
        let cluster = Cluster {
            nodes: &[node("s1", 1, true), node("a1", 2, false), node("a2", 3, false), node("gone", 4, true)]
                .into(),
            servers: &set("s1 s2"),
            api_names: &set("api.example.net *.k8s.example.net 10.0.0.100"),
            networks: &["10.96.0.0/12".parse().unwrap()],
        };
        let verdict = |node: &str, names: &str, listed: &str| {
            judge(&Request { node: node.into(), names: set(names), listed: set(listed) }, &cluster)
        };
        for names in ["a1 10.0.0.2", "ip-10-0-0-2.ec2.internal 203.0.113.7", "10.0.0.4"] {
            assert_eq!(verdict("a1", names, names), Ok(()));
        }
        assert_eq!(verdict("s1", "10.0.0.100", "10.0.0.100"), Ok(()));
        assert!(verdict("s1", "s1 10.0.0.9", "s1").unwrap_err().contains("does not list 10.0.0.9"));
        let taken = "10.0.0.1 s1 s2 10.0.0.3 a2 api.example.net api.example.net. x.k8s.example.net 10.0.0.100 10.96.0.1 \
                     ::ffff:10.96.0.1 127.0.0.1 localhost kubernetes kubernetes.default.svc.cluster.local hook.ns.svc *.example.net";
        for name in taken.split_whitespace() {
            assert!(verdict("a1", name, name).is_err(), "{name}");
        }
    }
}
