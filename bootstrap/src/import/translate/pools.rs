//! Gathers hosts with the same settings into pools.

use super::node::ImportedHost;
use super::{Origin, Setting, Translator};
use ipnet::IpNet;
use nodeseed_core::spec::Role;
use nodeseed_core::spec::pass_through::reaches_k3s_agents;
use serde_json::json;
use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

impl Translator {
    /// Moves to the top level the keys that all servers have alike and that no agent would pick up there.
    pub(super) fn share_server_keys(&mut self, nodes: &mut [ImportedHost]) {
        let servers = nodes.iter().take_while(|node| node.member.role == Role::Server).count();
        let servers = &mut nodes[..servers];
        let values = |node: &ImportedHost, path: &[String]| {
            Vec::from_iter(node.settings.iter().filter(|it| it.path == path).map(|it| it.value.clone()))
        };
        let is_shared = |path: &Vec<String>| {
            matches!(&path[..], [k3s, _, flag] if k3s == "k3s" && !reaches_k3s_agents(flag))
                && servers.iter().all(|node| values(node, path) == values(&servers[0], path))
        };
        let shared: BTreeSet<_> =
            servers[0].settings.iter().map(|it| it.path.clone()).filter(is_shared).collect();
        for node in servers {
            self.settings.extend(node.settings.extract_if(.., |setting| shared.contains(&setting.path)));
        }
        let mut seen = BTreeSet::new();
        self.settings.retain(|setting| seen.insert((setting.patch().to_string(), setting.origin.clone())));
    }

    pub(super) fn pools(&mut self, nodes: Vec<ImportedHost>) {
        let (mut pools, mut places) = (Vec::<(Role, Vec<ImportedHost>)>::new(), HashMap::new());
        for node in nodes {
            let settings: BTreeSet<_> =
                node.settings.iter().map(|setting| setting.patch().to_string()).collect();
            // A CIDR that spans sites would take in the pods' addresses too.
            let site = node.own_address.as_ref().map(|(address, _)| around(*address, 16, 48));
            let role = node.member.role;
            let place = *places.entry((role.name(), settings, site)).or_insert_with(|| {
                pools.push((role, Vec::new()));
                pools.len() - 1
            });
            pools[place].1.push(node);
        }
        for role in [Role::Server, Role::Agent] {
            for (index, (_, nodes)) in pools.iter().filter(|(of, _)| *of == role).enumerate() {
                let name =
                    if index == 0 { role.name().into() } else { format!("{}-{}", role.name(), index + 1) };
                self.pool(name, role, nodes);
            }
        }
    }

    fn pool(&mut self, name: String, role: Role, nodes: &[ImportedHost]) {
        let path = format!("pools.{name}");
        self.settings.push(Setting::new(
            &path,
            json!({"role": role, "count": nodes.len()}),
            &Origin::default(),
        ));
        let addresses: Vec<IpAddr> =
            nodes.iter().filter_map(|node| Some(node.own_address.as_ref()?.0)).collect();
        let (mut seen, network) = (BTreeSet::new(), (!addresses.is_empty()).then(|| covering(&addresses)));
        for node in nodes {
            let address =
                node.own_address.iter().map(|(_, origin)| Setting::new("address", network.clone(), origin));
            for mut setting in node.settings.iter().cloned().chain(address) {
                if seen.insert((setting.patch().to_string(), setting.origin.variable.clone())) {
                    setting.path.splice(..0, ["pools".to_owned(), name.clone()]);
                    self.settings.push(setting);
                }
            }
        }
        nodes.iter().for_each(|node| self.machine(node, &name));
        self.account.report.pools.insert(name, nodes.iter().map(|node| node.member.host.clone()).collect());
    }
}

fn around(address: IpAddr, ipv4_prefix: u8, ipv6_prefix: u8) -> IpNet {
    IpNet::new_assert(address, if address.is_ipv4() { ipv4_prefix } else { ipv6_prefix }).trunc()
}

/// One address as it is. For several, no less than a usual subnet, so that further machines fit.
fn covering(addresses: &[IpAddr]) -> String {
    if let [only] = addresses {
        return only.to_string();
    }
    let mut networks = std::iter::successors(Some(around(addresses[0], 24, 64)), IpNet::supernet);
    let network = networks.find(|network| addresses.iter().all(|address| network.contains(address)));
    network.unwrap_or_default().to_string()
}
