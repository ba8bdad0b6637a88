//! Name lookup. Both files are read every time: early in boot they are still being written.

use hickory_resolver::TokioResolver;
use hickory_resolver::config::{LookupIpStrategy, ResolveHosts};
use nodeseed_protocol::text;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

#[derive(Debug, thiserror::Error)]
#[error("the name {name} does not resolve: {reason}")]
pub(crate) struct Unresolved {
    name: String,
    reason: String,
}

/// The addresses of a host, which may be an address itself.
pub(crate) async fn resolve(name: &str) -> Result<Vec<IpAddr>, Unresolved> {
    if let Ok(address) = name.trim_matches(['[', ']']).parse() {
        return Ok(vec![address]);
    }
    let hosts = std::fs::read("/etc/hosts").unwrap_or_default();
    let listed = listed_addresses(&text::lossy(&hosts), name);
    if !listed.is_empty() {
        return Ok(listed);
    }
    if name.eq_ignore_ascii_case("localhost") {
        return Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
    }
    ask_name_servers(name).await.map_err(|reason| Unresolved { name: name.into(), reason })
}

async fn ask_name_servers(name: &str) -> Result<Vec<IpAddr>, String> {
    let mut builder = TokioResolver::builder_tokio().map_err(|error| format!("/etc/resolv.conf: {error}"))?;
    builder.options_mut().use_hosts_file = ResolveHosts::Never;
    builder.options_mut().ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
    let resolver = builder.build().map_err(|error| error.to_string())?;
    match resolver.lookup_ip(name).await {
        Ok(found) => Ok(found.iter().collect()),
        Err(error) if error.is_no_records_found() => Err("the name server does not know it".into()),
        Err(error) => Err(format!("no name server answered ({error})")),
    }
}

/// In the file's order, which says what server a node tries first.
fn listed_addresses(hosts: &str, name: &str) -> Vec<IpAddr> {
    let name = name.trim_end_matches('.');
    let address_on = |line: &str| {
        let mut words = line.split('#').next()?.split_whitespace();
        let address = words.next()?.parse().ok()?;
        words.any(|alias| alias.trim_end_matches('.').eq_ignore_ascii_case(name)).then_some(address)
    };
    hosts.lines().filter_map(address_on).collect()
}

pub(super) struct Resolver;

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let addresses = resolve(name.as_str()).await?;
            Ok(Box::new(addresses.into_iter().map(|address| SocketAddr::new(address, 0))) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_file_gives_every_address_in_its_order() {
        let hosts = "10.0.0.9 api\r\n# 10.0.0.8 api\nfd00::1\tother API\n10.0.0.7 api2 # api\n10.0.0.1 api\n";
        let found: Vec<_> = listed_addresses(hosts, "api.").iter().map(IpAddr::to_string).collect();
        assert_eq!(found, ["10.0.0.9", "fd00::1", "10.0.0.1"]);
    }
}
