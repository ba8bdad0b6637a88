//! TLS as Go's clients do it, so that what k3s and the API server accept is accepted here.

use anyhow::{Context, Result};
pub(crate) use nodeseed_tls::Verify;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use std::sync::Arc;

/// Those in `pem`, or else the system's.
pub(crate) fn authorities(pem: Option<&str>) -> Vec<CertificateDer<'static>> {
    pem.map_or_else(|| rustls_native_certs::load_native_certs().certs, certificates)
}

fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect()
}

/// `identity` is a PEM certificate and its key.
pub(crate) fn config(
    verify: Verify,
    ca: Option<&str>,
    identity: Option<(&str, &str)>,
) -> Result<ClientConfig> {
    let provider = Arc::new(crate::net::tls_provider());
    let builder = nodeseed_tls::builder(provider.clone(), verify, authorities(ca))?;
    let Some((cert, key)) = identity else { return Ok(builder.with_no_client_auth()) };
    // The parser's own error may quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok().context("the client key is not PEM")?;
    // `with_client_auth_cert` refuses the version 1 certificates that `openssl x509 -req` makes.
    let identity = CertifiedKey::new(certificates(cert), provider.key_provider.load_private_key(key)?);
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))))
}
