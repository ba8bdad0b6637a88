//! What a node learns from, and tells, the machine it runs on.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use yaml_rust2::YamlLoader;

use crate::config::Config;
use crate::token::random_hex;
use crate::{files, log, switches};

pub struct Host {
    /// The name before `with-node-id` adds to it. An etcd member is named after this one.
    pub base_name: String,
    pub node_name: String,
    pub password: String,
    /// Never empty.
    pub addresses: Vec<IpAddr>,
    pub external_addresses: Vec<IpAddr>,
}

impl Host {
    pub fn discover(config: &Config) -> Result<Self> {
        ensure!(!switches::is_on("fault-cgroup"), "failed to find memory cgroup (v2)");
        let hostname = nix::unistd::gethostname()?.to_string_lossy().into_owned();
        let base_name = config.text("node-name").unwrap_or(&hostname).to_lowercase();
        let mut node_name = base_name.clone();
        if config.is_on("with-node-id") {
            node_name += &format!("-{}", files::read_or_create("/etc/rancher/node/id", random_hex(8))?);
        }
        let mut addresses = parse_addresses(config, "node-ip")?;
        if addresses.is_empty() {
            addresses.push(default_address()?);
        }
        Ok(Self {
            base_name,
            node_name,
            password: files::read_or_create("/etc/rancher/node/password", random_hex(32) + "\n")?,
            addresses,
            external_addresses: parse_addresses(config, "node-external-ip")?,
        })
    }

    pub fn check_ip_family(&self, cluster_cidrs: &str) -> Result<()> {
        let first = cluster_cidrs.split(',').next().unwrap_or_default();
        ensure!(
            first.contains(':') == self.addresses[0].is_ipv6() && !switches::is_on("fault-ip-family"),
            "cluster-cidr: [{cluster_cidrs}] and node-ip: {:?}, must share the same IP version (IPv4, IPv6 or dual-stack)",
            self.addresses
        );
        Ok(())
    }
}

pub fn parse_addresses(config: &Config, flag: &str) -> Result<Vec<IpAddr>> {
    let parse =
        |text: &str| text.parse().with_context(|| format!("invalid {flag}: invalid ip format '{text}'"));
    config.split_list(flag).into_iter().map(parse).collect()
}

/// Connecting a UDP socket picks the default route's source address and sends nothing.
fn default_address() -> Result<IpAddr> {
    let source = |(any, beyond): (&str, &str)| {
        let socket = UdpSocket::bind(any).ok()?;
        socket.connect(beyond).ok()?;
        Some(socket.local_addr().ok()?.ip())
    };
    [("0.0.0.0:0", "203.0.113.1:9"), ("[::]:0", "[2001:db8:ffff::1]:9")]
        .into_iter()
        .find_map(source)
        .context("no default routes found in \"/proc/net/route\" or \"/proc/net/ipv6_route\"")
}

/// The first IPv4 address of the interface that has `own`.
pub fn first_address_beside(own: Ipv4Addr) -> Result<Ipv4Addr> {
    let all = nix::ifaddrs::getifaddrs()?
        .filter_map(|it| Some((it.interface_name, it.address?.as_sockaddr_in()?.ip())));
    let all = Vec::from_iter(all);
    let interface = all.iter().find(|(_, address)| *address == own).map(|(name, _)| name);
    Ok(all.iter().find(|(name, _)| Some(name) == interface).map_or(own, |(_, address)| *address))
}

pub async fn wait_for_snapshotter(config: &Config) {
    let usable = || async {
        ensure!(
            config.text("snapshotter").is_some_and(|name| name != "overlayfs")
                || !switches::is_on("fault-snapshotter"),
            "\"overlayfs\" snapshotter cannot be enabled for {:?}, try using \"fuse-overlayfs\" or \"native\"",
            config.data_dir().join("agent/containerd")
        );
        Ok(())
    };
    log::retry("Waiting to retrieve agent configuration; server is not ready", usable).await;
}

/// Turns the mirrors of `registries.yaml` into containerd's files, which shows what was read and when.
pub fn render_registries(config: &Config) -> Result<()> {
    let output = config.data_dir().join("agent/etc/containerd/certs.d");
    let _ = std::fs::remove_dir_all(&output);
    let path = config.text("private-registry").unwrap_or("/etc/rancher/k3s/registries.yaml");
    if !Path::new(path).exists() {
        return Ok(());
    }
    log::info(format!("Using private registry config file at {path}"));
    let documents = YamlLoader::load_from_str(&files::read(path)?).with_context(|| path.to_owned())?;
    for (registry, mirror) in
        documents.first().and_then(|root| root["mirrors"].as_hash()).into_iter().flatten()
    {
        let registry = registry.as_str().filter(|name| *name != "*").unwrap_or("_default");
        let endpoints = mirror["endpoint"].as_vec().into_iter().flatten().filter_map(|url| url.as_str());
        let hosts: String = endpoints.map(|url| format!("[host.{url:?}]\n")).collect();
        files::write(output.join(registry).join("hosts.toml"), hosts)?;
    }
    Ok(())
}

pub async fn announce_ready(message: &str) -> Result<()> {
    switches::hold("hold-ready").await;
    log::info(message);
    if let Ok(socket) = std::env::var("NOTIFY_SOCKET") {
        let address = match socket.strip_prefix('@') {
            Some(name) => SocketAddr::from_abstract_name(name)?,
            None => SocketAddr::from_pathname(&socket)?,
        };
        UnixDatagram::unbound()?.send_to_addr(b"READY=1\n", &address).context("notifying systemd")?;
    }
    Ok(())
}
