//! Builds every HTTP client, so that none resolves a name through glibc, which crashes a static binary.

mod explain;
pub(crate) mod grpc;
mod poll;
mod resolver;
mod retry;
mod retry_after;
mod trust;

pub use explain::explain;
pub(crate) use explain::timed_out;
pub(crate) use poll::{pause_after, poll};
pub(crate) use resolver::resolve;
pub use retry::Retry;
pub(crate) use retry_after::{date_in, part_of, retry_after};
pub(crate) use trust::provider as tls_provider;
pub use trust::{Trust, spki_sha256};

use anyhow::{Context, Result};
use nodeseed_core::spec::Endpoint;
use rustls::pki_types::ServerName;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const KEEPALIVE: Duration = Duration::from_secs(15);
/// Under the seed's, so that no request sets out on a connection that it is closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(8);
/// etcd's heartbeat, so more than a round trip between servers.
const AT_ONCE: Duration = Duration::from_millis(100);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

/// A client for peers: no proxy, no redirects, and no overall timeout, since requests may long-poll.
/// `identity` is a PEM certificate and its key.
pub fn client(trust: &Trust, identity: Option<&str>) -> Result<reqwest::Client> {
    builder(trust, identity)?.build().context("cannot set up an HTTP client")
}

/// The settings of `client`, to be added to.
pub(crate) fn builder(trust: &Trust, identity: Option<&str>) -> Result<reqwest::ClientBuilder> {
    Ok(reqwest::Client::builder()
        .tls_backend_preconfigured(trust.tls_config(identity)?)
        .dns_resolver(resolver::Resolver)
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .tcp_keepalive(KEEPALIVE)
        .pool_idle_timeout(IDLE_TIMEOUT)
        .user_agent(concat!("nodeseed/", env!("CARGO_PKG_VERSION"))))
}

/// Those of several machines that take a connection at once, as they do.
pub(crate) struct Accepting(JoinSet<Option<IpAddr>>);

pub(crate) fn accepting(addresses: impl Iterator<Item = IpAddr>, port: u16) -> Accepting {
    let connect = |address| async move {
        tokio::time::timeout(AT_ONCE, TcpStream::connect((address, port))).await.ok()?.ok().map(|_| address)
    };
    Accepting(addresses.map(connect).collect())
}

impl Accepting {
    pub(crate) async fn next(&mut self) -> Option<IpAddr> {
        loop {
            if let Ok(Some(address)) = self.0.join_next().await? {
                return Some(address);
            }
        }
    }
}

/// Does anything finish a TLS handshake there? A load balancer with no backend only accepts.
pub async fn completes_tls(endpoint: &Endpoint) -> bool {
    let any_address = async {
        let name = ServerName::try_from(endpoint.host.clone())?;
        let connector = tokio_rustls::TlsConnector::from(Arc::new(trust::accepting_any_key()?));
        let mut handshakes = JoinSet::new();
        for address in resolve(&endpoint.host).await? {
            let (connector, name) = (connector.clone(), name.clone());
            let address = SocketAddr::new(address, endpoint.port);
            handshakes
                .spawn(async move { connector.connect(name, TcpStream::connect(address).await?).await });
        }
        while let Some(handshake) = handshakes.join_next().await {
            if handshake?.is_ok() {
                return Ok(true);
            }
        }
        anyhow::Ok(false)
    };
    matches!(tokio::time::timeout(PROBE_TIMEOUT, any_address).await, Ok(Ok(true)))
}
