//! A server's effective network settings, and the values that servers must share.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result};
use ipnet::IpNet;

use crate::config::Config;
use crate::node::host::{Host, parse_addresses};

/// Effective values by flag name.
pub type Shared = BTreeMap<String, String>;

const COMPARED_SWITCHES: [&str; 8] = [
    "disable-cloud-controller",
    "disable-helm-controller",
    "disable-network-policy",
    "embedded-registry",
    "flannel-external-ip",
    "flannel-ipv6-masq",
    "secrets-encryption",
    "supervisor-metrics",
];
const COMPARED_WITH_DEFAULTS: [(&str, &str); 4] = [
    ("cluster-domain", "cluster.local"),
    ("egress-selector-mode", "agent"),
    ("flannel-backend", "vxlan"),
    ("secrets-encryption-provider", "aescbc"),
];

pub struct Settings {
    pub port: u16,
    pub bind: Option<IpAddr>,
    /// Where programs on this machine reach the server.
    pub local: IpAddr,
    pub advertised: IpAddr,
    pub sans: Vec<String>,
    /// What k3s compares when a server first joins embedded etcd.
    pub critical: Shared,
}

impl Settings {
    pub fn new(config: &Config, host: &Host) -> Result<Self> {
        let ipv6 = host.addresses[0].is_ipv6();
        let pods = ranges(config, "cluster-cidr", if ipv6 { "fd00:42::/56" } else { "10.42.0.0/16" })?;
        let services = ranges(config, "service-cidr", if ipv6 { "fd00:43::/112" } else { "10.43.0.0/16" })?;
        let mut dns = parse_addresses(config, "cluster-dns")?;
        if dns.is_empty() {
            dns = services.iter().map(|range| nth(range, 10)).collect();
        }

        let mut critical = Shared::new();
        critical.extend(COMPARED_SWITCHES.map(|flag| (flag.into(), config.is_on(flag).to_string())));
        critical.extend(
            COMPARED_WITH_DEFAULTS
                .map(|(flag, default)| (flag.into(), config.text(flag).unwrap_or(default).into())),
        );
        critical.insert("cluster-cidr".into(), joined(&pods));
        critical.insert("service-cidr".into(), joined(&services));
        critical.insert("cluster-dns".into(), joined(&dns));

        let bind = parse_addresses(config, "bind-address")?.pop().filter(|address| !address.is_unspecified());
        let loopback = if services[0].addr().is_ipv6() {
            Ipv6Addr::LOCALHOST.into()
        } else {
            Ipv4Addr::LOCALHOST.into()
        };
        let advertised = parse_addresses(config, "advertise-address")?.pop();
        let advertised = advertised.or(host.external_addresses.first().copied()).unwrap_or(host.addresses[0]);

        let built_in =
            ["127.0.0.1", "::1", "localhost", "kubernetes", "kubernetes.default", "kubernetes.default.svc"];
        let mut sans: Vec<_> =
            built_in.into_iter().chain(config.split_list("tls-san")).map(str::to_owned).collect();
        sans.extend([
            host.base_name.clone(),
            format!("kubernetes.default.svc.{}", critical["cluster-domain"]),
        ]);
        let addresses = host.addresses.iter().chain(&host.external_addresses).chain(&bind).copied();
        sans.extend(addresses.chain([advertised, nth(&services[0], 1)]).map(|address| address.to_string()));

        let port = config.port("https-listen-port", 6443)?;
        Ok(Self { port, bind, local: bind.unwrap_or(loopback), advertised, sans, critical })
    }
}

/// The flags on which two servers differ.
pub fn mismatches<'a>(ours: &'a Shared, theirs: &Shared) -> Vec<&'a str> {
    let differing = ours.iter().filter(|(flag, value)| theirs.get(*flag) != Some(value));
    differing.map(|(flag, _)| flag.as_str()).collect()
}

fn ranges(config: &Config, flag: &str, default: &str) -> Result<Vec<IpNet>> {
    let given = Some(config.split_list(flag)).filter(|given| !given.is_empty()).unwrap_or(vec![default]);
    let parse =
        |text: &str| Ok(text.parse::<IpNet>().with_context(|| format!("invalid {flag} {text}"))?.trunc());
    given.into_iter().map(parse).collect()
}

fn nth(range: &IpNet, index: u32) -> IpAddr {
    match range.network() {
        IpAddr::V4(first) => Ipv4Addr::from(first.to_bits().wrapping_add(index)).into(),
        IpAddr::V6(first) => Ipv6Addr::from(first.to_bits().wrapping_add(index.into())).into(),
    }
}

fn joined(values: &[impl ToString]) -> String {
    values.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(command_line: &str, address: &str) -> Result<Settings> {
        let host = Host {
            base_name: "one".into(),
            node_name: "one".into(),
            password: String::new(),
            addresses: vec![address.parse()?],
            external_addresses: Vec::new(),
        };
        Settings::new(&Config::of(command_line), &host)
    }

    #[test]
    fn effective_values_are_compared() {
        let critical = |line| settings(line, "10.0.0.1").unwrap().critical;
        let spelled_out =
            critical("--cluster-cidr 10.42.0.0/16 --cluster-dns 10.43.0.10 --flannel-backend vxlan");
        assert_eq!(spelled_out, critical(""));
        assert_eq!(
            mismatches(&critical("--service-cidr 10.9.0.0/16"), &spelled_out),
            ["cluster-dns", "service-cidr"]
        );
    }

    #[test]
    fn an_ipv6_node_gets_ipv6_defaults() {
        let settings = settings("", "fd00::1").unwrap();
        assert_eq!(settings.critical["cluster-dns"], "fd00:43::a");
        assert_eq!(settings.local, Ipv6Addr::LOCALHOST);
    }
}
