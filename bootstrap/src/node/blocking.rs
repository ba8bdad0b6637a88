//! Keeps a server's pods from wherever its user-data can be read, since that holds the servers' key.

use crate::distro::Setup;
use crate::host::routing::{self, Destination};
use crate::host::{Finding, Host, Verdict};
use crate::log::say;
use crate::net;
use crate::userdata::origins::{self, Origin};
use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;
use nodeseed_core::model::step::Step;
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::{HostSettings, UserDataSource};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

const PATH: &str = "/etc/nodeseed/blocked.json";
/// The guard runs it before the runtime and Kubernetes start.
const SCRIPT_PATH: &str = "/etc/nodeseed/block-pods.sh";
const FORMAT: u32 = 1;
/// A name that gives other addresses each time may still be served at the earlier ones.
const MOST_ADDRESSES: usize = 32;
const LOOKUP_PATIENCE: Duration = Duration::from_secs(5);
const NAMES_INTERVAL: Duration = Duration::from_secs(60);

/// What a boot needs to block them again, with no spec and no name server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Blocked {
    format: u32,
    allowed: Vec<UserDataSource>,
    /// Of every boot so far: a machine that now boots from its disk is still served where it was installed from.
    origins: BTreeSet<Origin>,
    /// By name, the newest last.
    addresses: BTreeMap<String, Vec<IpAddr>>,
}

impl Blocked {
    /// With this boot's origins added.
    fn load(host: &Host) -> Result<Self> {
        let mut blocked = match host.read(PATH)? {
            None => Self { format: FORMAT, ..Self::default() },
            Some(text) => serde_json::from_str::<Self>(&text)
                .ok()
                .filter(|it| it.format == FORMAT)
                .ok_or_else(|| {
                    Problem::new(
                        format!("{PATH} is damaged, or a newer nodeseed wrote it"),
                        "install that nodeseed, or remove the file",
                    )
                })?,
        };
        blocked.origins.extend(origins::of_machine(host));
        Ok(blocked)
    }

    fn save(&self, host: &Host) -> Result<()> {
        host.write(PATH, 0o644, &serde_json::to_string(self)?)
    }

    fn in_force(&self) -> impl Iterator<Item = Origin> {
        let all = origins::of_clouds().chain(self.origins.iter().cloned());
        all.filter(|origin| !self.allowed.contains(&origin.source))
    }

    fn names(&self) -> BTreeSet<String> {
        self.in_force().map(|origin| origin.host).filter(|host| host.parse::<IpAddr>().is_err()).collect()
    }

    fn unresolved_names(&self) -> Vec<String> {
        self.names().into_iter().filter(|name| !self.addresses.contains_key(name)).collect()
    }

    fn learn(&mut self, name: String, found: Vec<IpAddr>) {
        let known = self.addresses.entry(name).or_default();
        let new = Vec::from_iter(found.iter().filter(|address| !known.contains(address)));
        known.extend(new);
        let mut surplus = known.len().saturating_sub(MOST_ADDRESSES);
        known.retain(|address| {
            let goes = surplus > 0 && !found.contains(address);
            surplus -= usize::from(goes);
            !goes
        });
    }

    fn destinations(&self, host: &Host) -> BTreeSet<Destination> {
        let has_ipv6 = host.exists("/proc/sys/net/ipv6");
        let of_origin = |origin: Origin| {
            let named = || self.addresses.get(&origin.host).cloned().unwrap_or_default();
            let addresses = origin.host.parse().map_or_else(|_| named(), |address| vec![address]);
            addresses.into_iter().map(move |address: IpAddr| (address.to_canonical(), origin.ports))
        };
        self.in_force().flat_map(of_origin).filter(|(address, _)| address.is_ipv4() || has_ipv6).collect()
    }

    fn enforce(&self, host: &Host) -> Result<()> {
        ensure!(
            geteuid().is_root(),
            Problem::new("this changes the machine, which takes root", "run it with sudo")
        );
        let refused = |error: anyhow::Error| {
            Problem::new(
                format!("cannot keep pods from this server's user-data: {error:#}"),
                "boot a kernel with CONFIG_IP_MULTIPLE_TABLES and CONFIG_IPV6_MULTIPLE_TABLES; or, if the \
                 user-data is not on the network, set `host.podsMayReach: [metadata, bootUrl]`",
            )
        };
        Ok(routing::block(&self.destinations(host)).map(drop).map_err(refused)?)
    }
}

async fn look_up(names: impl IntoIterator<Item = String>) -> Vec<(String, Vec<IpAddr>)> {
    let mut found = Vec::new();
    for name in names {
        if let Ok(Ok(addresses)) = tokio::time::timeout(LOOKUP_PATIENCE, net::resolve(&name)).await {
            found.push((name, addresses));
        }
    }
    found
}

/// Blocks them now, and has the guard do so at every boot.
pub(crate) async fn install(host: &Host, setup: &Setup) -> Result<()> {
    if !setup.is_server() {
        return Ok(());
    }
    let mut blocked = Blocked { allowed: setup.pool.host.pods_may_reach.clone(), ..Blocked::load(host)? };
    for (name, found) in look_up(blocked.unresolved_names()).await {
        blocked.learn(name, found);
    }
    if let Some(problem) = unresolved(&blocked) {
        say(&format!("warning: {problem}"));
    }
    blocked.enforce(host)?;
    blocked.save(host)?;
    let program = std::env::current_exe()?.to_string_lossy().trim_end_matches(" (deleted)").to_owned();
    let program = shlex::try_quote(&program)?;
    // Whoever uninstalls nodeseed keeps a cluster that starts.
    host.write(SCRIPT_PATH, 0o644, &format!("[ ! -x {program} ] || exec {program} node block-pods\n"))
}

/// `node block-pods`: puts the rules back after a boot.
pub(crate) fn restore(host: &Host) -> Result<()> {
    let no_server =
        || Problem::new("nodeseed has not made this machine a server", "there is nothing to put back");
    ensure!(host.exists(SCRIPT_PATH), no_server());
    Blocked::load(host)?.enforce(host)
}

/// Follows names to their new addresses, and puts back rules that were deleted. Never returns.
pub(crate) async fn keep_current(host: &Host) {
    let mut said = None;
    loop {
        tokio::time::sleep(NAMES_INTERVAL).await;
        let complaint = refresh(host).await.err().map(|error| format!("warning: {error:#}"));
        if let Some(new) = complaint.as_ref().filter(|_| complaint != said) {
            say(new);
        }
        said = complaint;
    }
}

async fn refresh(host: &Host) -> Result<()> {
    if !host.exists(SCRIPT_PATH) {
        return Ok(());
    }
    let found = look_up(Blocked::load(host)?.names()).await;
    // The settings may have changed meanwhile.
    let mut blocked = Blocked::load(host)?;
    found.into_iter().for_each(|(name, addresses)| blocked.learn(name, addresses));
    blocked.save(host)?;
    blocked.enforce(host)
}

pub(crate) async fn remove(host: &Host) -> Result<()> {
    host.apply(&[SCRIPT_PATH, PATH].map(Step::remove)).await?;
    routing::block(&BTreeSet::new()).map(drop).context("cannot remove nodeseed's routing rules")
}

fn unresolved(blocked: &Blocked) -> Option<Problem> {
    let name = blocked.unresolved_names().into_iter().next()?;
    Some(Problem::new(
        format!(
            "{name}, where this server's user-data was served, has no known address, so it is not blocked for pods"
        ),
        "make that name resolve here, or stop serving the user-data there",
    ))
}

/// For `node doctor`.
pub(crate) fn finding(host: &Host, settings: &HostSettings) -> Finding {
    let look = || {
        let blocked = Blocked { allowed: settings.pods_may_reach.clone(), ..Blocked::load(host)? };
        let plain = |verdict, cause: &str| (verdict, Problem { cause: cause.into(), fix: None });
        anyhow::Ok(match unresolved(&blocked) {
            _ if !routing::blocks_just(&blocked.destinations(host))? => {
                plain(Verdict::Mendable, "pods could read this server's user-data; will block that")
            }
            Some(problem) => (Verdict::Warning, problem),
            None if blocked.allowed.is_empty() => {
                plain(Verdict::Ok, "pods are kept from this server's user-data")
            }
            None => plain(Verdict::Ok, "pods are kept from it, but for what `host.podsMayReach` names"),
        })
    };
    let (verdict, Problem { cause, fix }) =
        look().unwrap_or_else(|error| (Verdict::Broken, Problem::of(&error)));
    Finding { check: "userdata", verdict, detail: cause, fix }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::routing::Ports;

    #[test]
    fn a_boot_url_stays_blocked_when_it_is_gone_from_the_command_line_and_until_it_is_allowed() {
        let root = tempfile::tempdir().unwrap();
        let host = Host::at(root.path());
        host.write("/proc/cmdline", 0o644, "nodeseed.url=https://boot.test/secret-path").unwrap();
        let mut first = Blocked::load(&host).unwrap();
        assert!(unresolved(&first).is_some());
        first.learn("boot.test".into(), vec![[192, 0, 2, 5].into()]);
        first.save(&host).unwrap();
        assert!(!host.read(PATH).unwrap().unwrap().contains("secret-path"));

        host.write("/proc/cmdline", 0o644, "ro").unwrap();
        let boot = ([192, 0, 2, 5].into(), Ports::Tcp(443));
        let metadata = ([169, 254, 169, 254].into(), Ports::All);
        let blocks = |allowed: &[UserDataSource]| {
            let all =
                Blocked { allowed: allowed.into(), ..Blocked::load(&host).unwrap() }.destinations(&host);
            [boot, metadata].map(|destination| all.contains(&destination))
        };
        assert_eq!(blocks(&[]), [true, true]);
        assert_eq!(blocks(&[UserDataSource::BootUrl]), [false, true]);
        assert_eq!(blocks(&[UserDataSource::Metadata]), [true, false]);
    }

    #[test]
    fn a_name_keeps_its_newest_addresses_and_all_that_it_still_has() {
        let (mut blocked, address) = (Blocked::default(), |last| IpAddr::from([192, 0, 2, last]));
        (1..=100).for_each(|last| blocked.learn("boot.test".into(), vec![address(0), address(last)]));
        let expected = Vec::from_iter([0].into_iter().chain(70..=100).map(address));
        assert_eq!(blocked.addresses["boot.test"], expected);
    }
}
