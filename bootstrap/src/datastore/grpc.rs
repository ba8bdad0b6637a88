//! Reaches etcd's gRPC API.

use super::connect;
use super::tls::{self, Verify};
use crate::net::grpc::Channel;
use anyhow::{Context, Result};
use rustls::pki_types::ServerName;
use std::sync::Arc;

/// `identity` is a certificate and its key.
pub(super) async fn open(
    endpoint: &str,
    authority: Option<&str>,
    identity: Option<(&str, &str)>,
) -> Result<Channel> {
    let url = url::Url::parse(endpoint)?;
    let host = url.host_str().context("a URL names no host")?.trim_matches(['[', ']']);
    let socket = connect(host, url.port_or_known_default().context("a URL names no port")?).await?;
    let prefix = format!("{}/etcdserverpb", url.origin().ascii_serialization());
    if url.scheme() != "https" {
        return Channel::over(socket, "etcd", prefix).await;
    }
    let mut config = tls::config(Verify::AuthorityAndName, authority, identity)?;
    config.alpn_protocols = vec![b"h2".into()];
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    Channel::over(connector.connect(ServerName::try_from(host.to_owned())?, socket).await?, "etcd", prefix)
        .await
}
