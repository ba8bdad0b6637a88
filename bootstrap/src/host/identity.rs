//! What tells this machine from another that boots a copy of its disk.

use super::Host;
use nodeseed_core::model::step::Step;
use nodeseed_core::spec::Hardware;
use sha2::{Digest, Sha256};
use std::collections::BTreeSet;

const MACHINE_ID: &str = "/etc/machine-id";
/// What boards carry when their maker never set an id; so is any single repeated digit.
const PLACEHOLDER_UUIDS: [&str; 3] = [
    "03000200040005000006000700080009",
    "00020003000400050006000700080009",
    "123456781234567890abcddeefaabbcc",
];
/// The kernel's `addr_assign_type` for an address that it draws anew at each boot.
const RANDOM_ADDRESS: &str = "1";
/// A directory, and how the names begin of what in it belongs to this machine alone.
const TRACES: [(&str, &[&str]); 8] = [
    ("/etc/ssh", &["ssh_host_"]),
    ("/var/lib/dbus", &["machine-id"]),
    ("/var/lib/dhcp", &["dhclient"]),
    ("/var/lib/NetworkManager", &["secret_key", "internal-", "dhclient"]),
    ("/var/lib/systemd", &["random-seed", "credential.secret"]),
    ("/var/lib/cloud", &["instance", "data", "sem"]),
    ("/var/log", &["cloud-init", "containers", "k3s", "kubernetes", "nodeseed", "pods"]),
    ("/var/log/journal", &[""]),
];

impl Host {
    /// A digest of the board's id or else the machine id, then each card's address, with spaces between.
    pub fn fingerprint(&self) -> String {
        let id = self.board_id().unwrap_or_else(|| self.text(MACHINE_ID));
        [hex::encode(Sha256::digest(id))].into_iter().chain(self.cards()).collect::<Vec<_>>().join(" ")
    }

    pub(crate) fn machine_id(&self) -> Option<String> {
        Some(self.text(MACHINE_ID)).filter(|id| id.len() == 32)
    }

    /// A container sees its host's board, and has none of its own.
    pub(crate) fn hardware_id(&self) -> Option<String> {
        self.board_id().filter(|_| !self.is_container())
    }

    fn board_id(&self) -> Option<String> {
        let uuid = self.text("/sys/class/dmi/id/product_uuid").to_lowercase().replace('-', "");
        let is_own = uuid.len() == 32
            && hex::decode(&uuid).is_ok()
            && uuid != uuid[..1].repeat(32)
            && !PLACEHOLDER_UUIDS.contains(&uuid.as_str());
        is_own.then_some(uuid)
    }

    /// The lasting addresses of the network cards. A container's one card has no device.
    pub(crate) fn cards(&self) -> BTreeSet<String> {
        let address = |name: String| {
            let file = |file: &str| format!("/sys/class/net/{name}/{file}");
            let is_card = self.exists(file("device")) || ["eth0", "host0"].contains(&name.as_str());
            let lasts = self.text(file("addr_assign_type")) != RANDOM_ADDRESS;
            // A bond lends its own address to its cards.
            let addresses = ["bonding_slave/perm_hwaddr", "address"].map(|name| self.text(file(name)));
            let is_set = |address: &String| address.contains(|digit| !"0:".contains(digit));
            addresses.into_iter().find(is_set).filter(|_| is_card && lasts)
        };
        self.list("/sys/class/net").into_iter().filter_map(address).collect()
    }

    pub(crate) fn hardware(&self) -> Hardware {
        let serial =
            Some(self.dmi("product_serial")).filter(|serial| !serial.is_empty() && self.owns_hardware());
        Hardware { macs: self.cards(), serial }
    }

    /// Erases the system's own ids, keys and logs, which each copy of the disk then makes anew.
    pub fn anonymity_steps(&self) -> Vec<Step> {
        let mut steps = vec![Step::remove("/etc/hostname")];
        for (directory, beginnings) in TRACES {
            let is_trace = |name: &String| beginnings.iter().any(|beginning| name.starts_with(beginning));
            let traces = self.list(directory).into_iter().filter(is_trace);
            steps.extend(traces.map(|name| Step::remove(format!("{directory}/{name}"))));
        }
        // A missing id has systemd apply its presets. Ignition relies on that; Debian's enable every unit.
        if self.exists("/etc/.ignition-result.json") {
            steps.push(Step::remove(MACHINE_ID));
        } else if self.exists(MACHINE_ID) {
            steps.push(Step::file(MACHINE_ID, 0o444, ""));
        }
        steps
    }
}
