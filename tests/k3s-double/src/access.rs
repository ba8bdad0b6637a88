//! How a joining node comes to trust a server, before it sends any credential.

use anyhow::{Context, Result, ensure};

use crate::client::Client;
use crate::token::{Token, sha256_hex};

/// Returns the CA bundle of the server at `url`.
pub async fn verified_ca(url: &str, token: &Token) -> Result<String> {
    ensure!(url.starts_with("https://"), "only https:// URLs are supported, invalid scheme: {url}");
    let ca = Client::unverified(url)?.text("/cacerts").await.context("failed to get CA certs")?;
    Client::new(url, &ca, None)?.text("/cacerts").await.context("CA cert validation failed")?;
    match &token.ca_hash {
        Some(pinned) => {
            let found = sha256_hex(&ca);
            ensure!(
                *pinned == found,
                "token CA hash does not match the Cluster CA certificate hash: {pinned} != {found}"
            );
        }
        None => crate::log::warning(
            "Cluster CA certificate is not trusted by the host CA bundle, but the token does not include a CA hash.",
        ),
    }
    Ok(ca)
}
