//! The name servers that pods get. Cluster DNS forwards to them, so one on loopback would be itself.

use super::State;
use crate::host::{Host, Needs};
use anyhow::Result;
use nodeseed_core::problem::Problem;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

const USUAL: &str = "/etc/resolv.conf";
/// Where a resolver on loopback lists the servers that it asks.
const UPSTREAMS: [&str; 4] = [
    "/run/systemd/resolve/resolv.conf",
    "/run/NetworkManager/no-stub-resolv.conf",
    "/run/dnsmasq/resolv.conf",
    "/var/run/dnsmasq/resolv.conf",
];
/// The usual file without its servers on loopback.
const OURS: &str = "/etc/nodeseed/resolv.conf";
/// CoreDNS exits if it has no server to forward to. This address is set aside for examples, and answers nothing.
const NO_SERVER: &str = "nameserver 192.0.2.53\n";

/// Whether the line names a server on loopback. None if it names no server.
fn is_loopback(line: &str) -> Option<bool> {
    let address = line.trim().strip_prefix("nameserver")?.split_whitespace().next()?.split('%').next()?;
    address.parse::<IpAddr>().ok().map(|address| address.is_loopback() || address.is_unspecified())
}

impl Host {
    fn name_servers(&self, file: impl AsRef<Path>) -> Vec<bool> {
        self.text(file.as_ref()).lines().filter_map(is_loopback).collect()
    }

    pub fn pod_resolver(&self) -> PathBuf {
        let is_fit = |file: &&str| !self.name_servers(file).is_empty() && self.suits_pods(file.as_ref());
        let usual = self.name_servers(USUAL);
        let is_unknown = !usual.is_empty()
            && usual.iter().all(|it| *it)
            && !UPSTREAMS.iter().any(|file| self.exists(file));
        [USUAL]
            .into_iter()
            .chain(UPSTREAMS)
            .find(is_fit)
            .unwrap_or(if is_unknown { USUAL } else { OURS })
            .into()
    }

    /// Whether pods start with this file, and cluster DNS does not loop.
    pub(crate) fn suits_pods(&self, file: &Path) -> bool {
        self.exists(file) && !self.name_servers(file).contains(&true)
    }

    pub(crate) fn is_our_resolver(file: &Path) -> bool {
        file == Path::new(OURS)
    }

    fn our_resolver(&self) -> String {
        let usual = self.text(USUAL);
        let kept = String::from_iter(
            usual.lines().filter(|line| is_loopback(line) != Some(true)).map(|line| format!("{line}\n")),
        );
        if self.name_servers(USUAL).contains(&false) { kept } else { kept + NO_SERVER }
    }
}

pub(super) fn state(host: &Host, needs: &Needs) -> State {
    let Some(file) = &needs.resolver else {
        return State::Ok("the distribution chooses the pods' name servers".into());
    };
    let shown = file.display();
    if Host::is_our_resolver(file) && host.text(file) != host.our_resolver().trim() {
        State::Mendable(format!("{USUAL} does not suit pods, so they get {OURS}"))
    } else if !host.exists(file) {
        let cause = format!("{shown} is missing, and no pod starts without it");
        State::Broken(Problem::new(
            cause,
            "remove `resolvConf` from `kubeadm.kubelet`, and each node chooses its own; or restart nodeseed",
        ))
    } else if !host.suits_pods(file) {
        State::Broken(Problem::new(
            format!("{shown} names a server on loopback, so cluster DNS would forward to itself"),
            "list other servers in a file of the pool's `files`, and name it as `resolvConf` in the pool's `kubeadm.kubelet`",
        ))
    } else {
        State::Ok(format!("pods get the name servers of {shown}"))
    }
}

pub(super) fn mend(host: &Host, needs: &Needs) -> Result<()> {
    match needs.resolver.as_deref().filter(|file| Host::is_our_resolver(file)) {
        Some(file) => host.write(file, 0o644, &host.our_resolver()),
        None => Ok(()),
    }
}
