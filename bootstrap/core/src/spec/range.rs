//! Addresses for load balancers.

use ipnet::IpNet;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

/// Written as `FIRST-LAST`, a CIDR or one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressRange {
    pub first: IpAddr,
    pub last: IpAddr,
}

impl AddressRange {
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

impl From<IpNet> for AddressRange {
    fn from(network: IpNet) -> Self {
        Self { first: network.network(), last: network.broadcast() }
    }
}

impl From<IpAddr> for AddressRange {
    fn from(address: IpAddr) -> Self {
        Self { first: address, last: address }
    }
}

impl FromStr for AddressRange {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(network) = text.trim().parse::<IpNet>() {
            let has_host_bits = network != network.trunc();
            return match has_host_bits {
                true => Err(format!("has host bits set; write {}, or FIRST-LAST", network.trunc())),
                false => Ok(network.into()),
            };
        }
        // Word processors turn the hyphen into a dash.
        let (first, last) = text.split_once(['-', '–']).unwrap_or((text, text));
        match (first.trim().parse::<IpAddr>(), last.trim().parse::<IpAddr>()) {
            (Ok(first), Ok(last)) if first.is_ipv4() != last.is_ipv4() => {
                Err("mixes IPv4 and IPv6; give each family a range of its own".into())
            }
            (Ok(first), Ok(last)) if first > last => Err(format!("runs backwards; write {last}-{first}")),
            (Ok(first), Ok(last)) => Ok(Self { first, last }),
            _ => Err("not a range of addresses; write one like 10.0.0.80-10.0.0.90 or 10.0.1.0/24".into()),
        }
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last)
    }
}
