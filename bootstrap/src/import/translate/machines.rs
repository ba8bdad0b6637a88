//! Lists the hosts whose MAC address or serial number the inventory has.

use super::node::ImportedHost;
use super::{Given, Translator};
use nodeseed_core::model::node::is_name;
use serde_json::json;
use std::net::IpAddr;

/// Neither playbook has such variables. These are what inventories for PXE and wake-on-LAN call them.
const MAC: [&str; 4] = ["mac", "mac_address", "macaddress", "mac_addr"];
const SERIAL: [&str; 2] = ["serial", "serial_number"];

impl Translator {
    pub(super) fn machine(&mut self, node: &ImportedHost, pool: &str) {
        let host = &node.member.host;
        let (mac, serial) = (self.first_of(host, &MAC), self.first_of(host, &SERIAL));
        let Some(given) = mac.as_ref().or(serial.as_ref()) else { return };
        serial.iter().filter(|_| mac.is_some()).for_each(|serial| self.account.implied(&serial.origin));
        let mut entry = json!({if mac.is_some() { "mac" } else { "serial" }: given.text()});
        let name = host.to_lowercase();
        if is_name(&name)
            && host.parse::<IpAddr>().is_err()
            && node.settings.iter().all(|it| it.path != ["name"])
        {
            entry["name"] = name.into();
        }
        entry["pool"] = pool.into();
        let reached_at = self.first_of(host, &["ansible_host"]).map_or(host.clone(), |given| given.text());
        // Where a node has an interface of its own, Ansible's address may be on another.
        let reached_at = reached_at
            .parse::<IpAddr>()
            .ok()
            .filter(|_| node.settings.iter().all(|it| it.path != ["address"]));
        if let Some(address) = node.own_address.as_ref().map(|(address, _)| *address).or(reached_at) {
            entry["address"] = json!(address);
        }
        self.set("machines", [entry], given);
    }

    fn first_of(&mut self, host: &str, names: &[&str]) -> Option<Given> {
        names.iter().find_map(|name| self.if_possible(host, name))
    }
}
