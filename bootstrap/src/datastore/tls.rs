//! TLS as Go's clients do it, so that what k3s and the API server accept is accepted here.

use anyhow::{Context, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use std::sync::Arc;

/// What is checked of the server's certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verify {
    Nothing,
    Authority,
    AuthorityAndName,
}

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
    let (trusted, mut roots) = (authorities(ca), RootCertStore::empty());
    roots.add_parsable_certificates(trusted.clone());
    let verifier =
        Verifier { verify, trusted, roots, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let Some((cert, key)) = identity else { return Ok(builder.with_no_client_auth()) };
    // The parser's own error may quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok().context("the client key is not PEM")?;
    // `with_client_auth_cert` refuses the version 1 certificates that `openssl x509 -req` makes.
    let identity = CertifiedKey::new(certificates(cert), provider.key_provider.load_private_key(key)?);
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))))
}

#[derive(Debug)]
struct Verifier {
    verify: Verify,
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        // A self-signed certificate may be its own authority, which rustls alone does not allow.
        if self.verify != Verify::Nothing && !self.trusted.contains(certificate) {
            let (parsed, all) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, all)?;
        }
        if self.verify == Verify::AuthorityAndName {
            verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    /// By the key alone, so that a version 1 certificate will do.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let (_, parsed) =
            x509_parser::parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(
            message,
            &parsed.public_key().raw.into(),
            signature,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
