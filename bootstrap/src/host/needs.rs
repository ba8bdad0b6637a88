//! What a distribution and a pool ask of a machine.

use ipnet::IpNet;
use nodeseed_core::model::step::Step;
use nodeseed_core::spec::{HostSettings, Role};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

const MODULES_FILE: &str = "/etc/modules-load.d/nodeseed.conf";
/// Sorts after `99-sysctl.conf`, where hardened images turn forwarding off.
const SYSCTLS_FILE: &str = "/etc/sysctl.d/99-zz-nodeseed.conf";
pub(super) const ACCEPT_RA_FILE: &str = "/etc/sysctl.d/99-nodeseed-accept-ra.conf";

#[derive(Clone, Debug, PartialEq)]
pub struct Needs {
    /// Its modules and sysctls are laid over the two fields below.
    pub settings: HostSettings,
    pub role: Role,
    pub modules: Vec<String>,
    pub sysctls: BTreeMap<String, String>,
    /// What other nodes must reach.
    pub tcp_ports: Vec<u16>,
    pub udp_ports: Vec<u16>,
    /// The TCP ports that anyone may reach.
    pub public_ports: Vec<u16>,
    /// Where the other nodes are: networks, and single addresses.
    pub peers: BTreeSet<IpNet>,
    pub peers_known: PeersKnown,
    /// The pod and service networks, which a firewall must let through.
    pub trusted_networks: Vec<IpNet>,
    /// On a server, these must survive a reboot.
    pub state_dirs: Vec<PathBuf>,
    pub programs: Vec<String>,
    /// Empty: the host name.
    pub node_name: String,
    pub needs_cgroup_v2: bool,
    /// A file that must exist where SELinux is enforcing.
    pub selinux_policy: Option<PathBuf>,
    /// The `resolv.conf` that the kubelet will give pods, unless the distribution sees to that.
    pub resolver: Option<PathBuf>,
    /// What the seed's clock says now.
    pub seeds_time: Option<jiff::Timestamp>,
}

/// How far a firewall may rely on `Needs::peers`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PeersKnown {
    /// Rules are only added.
    Partly,
    /// But for a server that has just joined. Ports that are open to all are narrowed.
    Nearly,
    /// Rules that are no longer needed go too.
    Fully,
}

impl Needs {
    /// Nothing beyond what every node needs.
    pub fn new(role: Role) -> Self {
        Self {
            settings: HostSettings::default(),
            role,
            modules: Vec::new(),
            sysctls: BTreeMap::new(),
            tcp_ports: Vec::new(),
            udp_ports: Vec::new(),
            public_ports: Vec::new(),
            peers: BTreeSet::new(),
            peers_known: PeersKnown::Partly,
            trusted_networks: Vec::new(),
            state_dirs: Vec::new(),
            programs: Vec::new(),
            node_name: String::new(),
            needs_cgroup_v2: false,
            selinux_policy: None,
            resolver: None,
            seeds_time: None,
        }
    }

    /// The files that bring modules and sysctls back at boot.
    pub fn files(&self) -> Vec<Step> {
        let files = [self.modules_file(), self.sysctls_file()];
        files.into_iter().filter(|step| matches!(step, Step::File { .. })).collect()
    }

    /// Removes every file that `Host::prepare` may have added.
    pub fn removal() -> Vec<Step> {
        [MODULES_FILE, SYSCTLS_FILE, ACCEPT_RA_FILE].map(Step::remove).into()
    }

    pub(super) fn all_modules(&self) -> BTreeSet<&str> {
        self.modules.iter().chain(&self.settings.modules).map(String::as_str).collect()
    }

    pub(super) fn all_sysctls(&self) -> BTreeMap<String, String> {
        let all = self.sysctls.iter().chain(&self.settings.sysctls);
        all.map(|(key, value)| (dotted(key), single_spaced(value))).collect()
    }

    pub(super) fn modules_file(&self) -> Step {
        let names = self.all_modules().into_iter().filter(|name| is_plain_name(name));
        boot_file(MODULES_FILE, names.map(|name| format!("{name}\n")).collect())
    }

    pub(super) fn sysctls_file(&self) -> Step {
        sysctls_file(SYSCTLS_FILE, &self.all_sysctls())
    }

    pub(super) fn waives(&self, check: &str) -> bool {
        self.settings.ignore_checks.iter().any(|name| name.eq_ignore_ascii_case(check))
    }
}

pub(super) fn sysctls_file(path: &str, sysctls: &BTreeMap<String, String>) -> Step {
    let named = sysctls.iter().filter(|(key, _)| is_plain_name(key));
    boot_file(path, named.map(|(key, value)| format!("{key} = {value}\n")).collect())
}

fn boot_file(path: &str, lines: String) -> Step {
    if lines.is_empty() { Step::remove(path) } else { Step::file(path, 0o644, lines) }
}

/// Cannot be taken for an option, a second line, or a way out of /proc/sys.
pub(super) fn is_plain_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
        && !name.contains("//")
}

pub(super) fn single_spaced(value: &str) -> String {
    value.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A key may be written with slashes, as its path is.
fn dotted(key: &str) -> String {
    if key.chars().find(|c| "./".contains(*c)) == Some('/') { swap_separators(key) } else { key.into() }
}

/// Between `net.ipv6.conf.eth0/7.mtu` and `net/ipv6/conf/eth0.7/mtu`, either way.
pub(super) fn swap_separators(key: &str) -> String {
    key.split('.').map(|part| part.replace('/', ".")).collect::<Vec<_>>().join("/")
}
