//! Values with a syntax of their own. Each is written as a string.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

macro_rules! as_text {
    ($($type:ty),*) => {$(
        impl Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}
as_text!(
    Version,
    Release,
    Endpoint,
    Taint,
    AddressChoice,
    Mode,
    super::AddressRange,
    super::Span,
    super::Place,
    super::Window,
    super::Mac
);

/// `v1.34.3`, or `v1.34.3+k3s1`. Ordered by its numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
    pub k3s: Option<u32>,
}

impl FromStr for Version {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let lower = text.trim().to_ascii_lowercase();
            let bare = lower.strip_prefix('v').unwrap_or(&lower);
            let (numbers, k3s) = match bare.split_once("+k3s") {
                Some((numbers, build)) => (numbers, Some(build.parse().ok()?)),
                None => (bare, None),
            };
            let [major, minor, patch] = numbers.split('.').collect::<Vec<_>>()[..] else { return None };
            Some(Self {
                major: major.parse().ok()?,
                minor: minor.parse().ok()?,
                patch: patch.parse().ok()?,
                k3s,
            })
        };
        parse().ok_or_else(|| "not a full version; write one like v1.34.3 or v1.34.3+k3s1".into())
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}.{}.{}", self.major, self.minor, self.patch)?;
        self.k3s.map_or(Ok(()), |build| write!(f, "+k3s{build}"))
    }
}

/// An exact version, or a k3s channel: `stable`, `latest`, `testing` or `v1.34`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Release {
    Exact(Version),
    Channel(String),
}

impl FromStr for Release {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        let minor =
            lower.trim_start_matches('v').strip_prefix("1.").and_then(|minor| minor.parse::<u32>().ok());
        match (lower.as_str(), minor) {
            ("stable" | "latest" | "testing", _) => Ok(Self::Channel(lower)),
            (_, Some(minor)) => Ok(Self::Channel(format!("v1.{minor}"))),
            _ => text.parse().map(Self::Exact),
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(version) => version.fmt(f),
            Self::Channel(name) => f.write_str(name),
        }
    }
}

/// Where an API server answers. `host` is a name or an address, without brackets.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

pub const DEFAULT_API_PORT: u16 = 6443;

impl FromStr for Endpoint {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let bad = || {
            "not a host with an optional port; write one like 10.0.0.10:6443 or [fd00::10]:6443".to_owned()
        };
        let text = text.to_ascii_lowercase();
        let text = text.trim().trim_start_matches("https://").trim_end_matches('/');
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(Self { host: address.to_string(), port: DEFAULT_API_PORT });
        }
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok().filter(|port| *port > 0).ok_or_else(bad)?),
            None => (text, DEFAULT_API_PORT),
        };
        let host = match url::Host::parse(host).map_err(|_| bad())? {
            url::Host::Domain(name) if is_dns_name(name.trim_end_matches('.')) => name,
            // URLs would read `10.0.5` and `010.0.0.5` as other addresses than were meant.
            url::Host::Ipv4(address) if address.to_string() == host => host.to_owned(),
            url::Host::Ipv6(address) => address.to_string(),
            _ => return Err(bad()),
        };
        Ok(Self { host, port })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

/// `key=value:Effect` or `key:Effect`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: &'static str,
}

impl FromStr for Taint {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let bad = || {
            "not a taint; write key=value:NoSchedule, or end it with PreferNoSchedule or NoExecute".to_owned()
        };
        let (pair, effect) = text.trim().rsplit_once(':').ok_or_else(bad)?;
        let effects = ["NoSchedule", "PreferNoSchedule", "NoExecute"];
        let effect = effects.into_iter().find(|known| known.eq_ignore_ascii_case(effect)).ok_or_else(bad)?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        Ok(Self { key: key.into(), value: value.into(), effect })
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

/// How a node picks the address that its peers use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AddressChoice {
    Address(IpAddr),
    Network(ipnet::IpNet),
    Interface(String),
}

impl FromStr for AddressChoice {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let is_interface = text.len() <= 15
            && text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        let interface = is_interface.then(|| Self::Interface(text.into()));
        (text.parse().ok().map(Self::Address))
            .or_else(|| text.parse().ok().map(Self::Network))
            .or(interface)
            .ok_or_else(|| {
                "not an address, a CIDR or an interface; write 10.0.0.7, 10.0.0.0/24 or eth1".into()
            })
    }
}

impl fmt::Display for AddressChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Network(network) => network.fmt(f),
            Self::Interface(name) => f.write_str(name),
        }
    }
}

/// File permissions, always read as octal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode(pub u32);

impl FromStr for Mode {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let mode = u32::from_str_radix(text.trim_start_matches("0o"), 8).ok().filter(|mode| *mode <= 0o7777);
        mode.map(Self).ok_or_else(|| "not an octal file mode; write one like \"0644\"".into())
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04o}", self.0)
    }
}

/// Text that may be secret: given as it is, or fetched from a variable, a file or a command.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Secret {
    Text(String),
    Env { env: String },
    File { file: PathBuf },
    Exec { exec: Vec<String> },
}

impl Secret {
    /// The text once it is resolved, and a placeholder before.
    pub fn expose(&self) -> &str {
        match self {
            Self::Text(text) => text,
            _ => crate::secret::PLACEHOLDER,
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// Whether the text has the form of a Kubernetes bootstrap token, `abcdef.0123456789abcdef`.
pub fn is_bootstrap_token(text: &str) -> bool {
    let is_part = |part: &str, length| {
        part.len() == length && part.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
    };
    text.split_once('.').is_some_and(|(id, secret)| is_part(id, 6) && is_part(secret, 16))
}

/// In either letter case.
pub(crate) fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        && text.trim_matches('-') == text
}

pub(crate) fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

impl Version {
    /// Stands for whatever a channel names when the node asks.
    pub const OF_A_CHANNEL: Self = Self { major: 1, minor: 36, patch: 5, k3s: Some(1) };
}
