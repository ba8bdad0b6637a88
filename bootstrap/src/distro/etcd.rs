//! What the embedded etcd has in common on both distributions.

pub(crate) const ETCD_PEER_PORT: u16 = 2380;

/// The host of an etcd peer URL.
pub(crate) fn peer_address(url: &str) -> Option<std::net::IpAddr> {
    url::Url::parse(url).ok()?.host_str()?.trim_matches(['[', ']']).parse().ok()
}
