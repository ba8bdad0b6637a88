//! How ufw and firewalld spell, list and change rules. A rule is the text that its tool lists.

use super::rules::Change;
use crate::host::Host;
use anyhow::Result;
use ipnet::IpNet;
use nodeseed_core::model::step::{Command, Step};
use std::collections::BTreeSet;

/// firewalld's stored and running rules are changed apart: a reload would drop those of the pod network.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum RuleSet {
    Ufw,
    FirewalldStored,
    FirewalldRunning,
}

#[derive(Clone, Copy)]
pub(super) enum Protocol {
    Tcp,
    Udp,
}

/// Each kind of firewalld's rules, and the zone that it goes into if not the default one.
const FIREWALLD_KINDS: [(&str, &[&str]); 3] =
    [("port", &[]), ("rich-rule", &[]), ("source", &["--zone=trusted"])];
const MOST_PORTS_IN_UFW: usize = 15;

impl Protocol {
    fn name(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
        }
    }
}

impl RuleSet {
    pub(crate) const ALL: [Self; 3] = [Self::Ufw, Self::FirewalldStored, Self::FirewalldRunning];

    pub(crate) async fn active(host: &Host) -> Vec<Self> {
        // Its file is asked, since ufw itself is slow and fails where it is installed but cannot work.
        let has_ufw = host.which("ufw").is_some() && says(host, "/etc/ufw/ufw.conf", "enabled=yes");
        let has_firewalld = host.call("firewall-cmd", &["--state"]).await.is_ok();
        Self::ALL.into_iter().filter(|set| if *set == Self::Ufw { has_ufw } else { has_firewalld }).collect()
    }

    /// A ufw that is told to leave IPv6 out refuses its addresses.
    pub(crate) fn takes(self, host: &Host, rule: &str) -> bool {
        !(self == Self::Ufw && rule.contains(':') && says(host, "/etc/default/ufw", "ipv6=no"))
    }

    pub(crate) fn to_all(self, protocol: Protocol, port: u16) -> String {
        format!("{}{port}/{}", if self == Self::Ufw { "allow " } else { "port=" }, protocol.name())
    }

    pub(crate) fn to_source(self, source: IpNet, protocol: Protocol, ports: &BTreeSet<u16>) -> Vec<String> {
        let family = if source.addr().is_ipv4() { "ipv4" } else { "ipv6" };
        let (source, protocol) = (spelt(source), protocol.name());
        let ports = Vec::from_iter(ports.iter().map(u16::to_string));
        if self == Self::Ufw {
            let rule = |ports: &[String]| {
                format!("allow from {source} to any port {} proto {protocol}", ports.join(","))
            };
            return ports.chunks(MOST_PORTS_IN_UFW).map(rule).collect();
        }
        let from = format!(r#"rich-rule=rule family="{family}" source address="{source}""#);
        ports
            .iter()
            .map(|port| format!(r#"{from} port port="{port}" protocol="{protocol}" accept"#))
            .collect()
    }

    pub(crate) fn trusting(self, network: IpNet) -> Vec<String> {
        let network = spelt(network);
        match self {
            Self::Ufw => vec![format!("allow from {network}"), format!("route allow from {network}")],
            _ => vec![format!("source={network}")],
        }
    }

    /// A ufw rule keeps its comment. One that has any is the user's, and so is never removed.
    pub(crate) async fn present(self, host: &Host) -> Result<BTreeSet<String>> {
        if self == Self::Ufw {
            let added = host.call("ufw", &["show", "added"]).await?;
            return Ok(added.lines().filter_map(|line| Some(line.strip_prefix("ufw ")?.into())).collect());
        }
        let mut rules = BTreeSet::new();
        for (kind, zone) in FIREWALLD_KINDS {
            let listed = host
                .call("firewall-cmd", &[self.store(), zone, &[&format!("--list-{kind}s")]].concat())
                .await?;
            let items = listed.split(|c: char| c == '\n' || (c == ' ' && kind != "rich-rule"));
            rules.extend(items.map(|item| format!("{kind}={}", item.trim())));
        }
        Ok(rules)
    }

    /// Adds before it removes, so that no node is shut out in between.
    pub(crate) fn steps(self, change: &Change) -> Vec<Step> {
        let commands = [("add", &change.add), ("remove", &change.remove)].into_iter();
        commands.flat_map(|(verb, rules)| self.commands(verb, rules)).map(Step::Run).collect()
    }

    fn commands(self, verb: &str, rules: &[String]) -> Vec<Command> {
        if self == Self::Ufw {
            let command = |rule: &String| {
                let mut words = Vec::from_iter(rule.split(' '));
                if verb == "remove" {
                    words.insert(usize::from(words[0] == "route"), "delete");
                }
                Command::new("ufw", &words)
            };
            return rules.iter().map(command).collect();
        }
        let command = |(kind, zone): (&str, &[&str])| {
            let of_kind = rules.iter().filter(|rule| rule.starts_with(kind));
            let options = Vec::from_iter(of_kind.map(|rule| format!("--{verb}-{rule}")));
            let options = Vec::from_iter(options.iter().map(String::as_str));
            (!options.is_empty())
                .then(|| Command::new("firewall-cmd", &[self.store(), zone, &options].concat()))
        };
        FIREWALLD_KINDS.into_iter().filter_map(command).collect()
    }

    fn store(self) -> &'static [&'static str] {
        if self == Self::FirewalldStored { &["--permanent"] } else { &[] }
    }
}

fn says(host: &Host, file: &str, setting: &str) -> bool {
    host.text(file).to_lowercase().replace(['"', '\''], "").lines().any(|line| line.trim() == setting)
}

/// As ufw lists it.
fn spelt(network: IpNet) -> String {
    match network.prefix_len() {
        length if length == network.max_prefix_len() => network.addr().to_string(),
        _ => network.trunc().to_string(),
    }
}
