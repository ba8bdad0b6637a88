//! How a server's certificate is judged.

use anyhow::{Context, Result, ensure};
use nodeseed_tls::Verify;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ClientConfig, WantsClientCert};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ConfigBuilder, DigitallySignedStruct, OtherError, RootCertStore, SignatureScheme,
    WantsVerifier,
};
use sha2::{Digest, Sha256};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trust {
    /// Each is `sha256:` and the hex digest of a public key. Names and dates are not looked at.
    Pins(Vec<String>),
    /// PEM certificates.
    Authority(String),
    System,
    /// As containerd judges a registry: by the system's authorities, and by these PEM certificates.
    Registry {
        more: Option<String>,
        verifies: bool,
    },
}

#[derive(Debug, thiserror::Error)]
#[error("its key is {presented}, but the pin is {}", expected.join(" or "))]
pub(super) struct PinMismatch {
    presented: String,
    expected: Vec<String>,
}

/// The hex SHA-256 of the first certificate's public key: a pin, and kubeadm's CA hash.
pub fn spki_sha256(certificate_pem: &str) -> Result<String> {
    key_digest(&CertificateDer::from_pem_slice(certificate_pem.as_bytes()).context("not a PEM certificate")?)
}

fn key_digest(certificate: &CertificateDer) -> Result<String> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).context("not an X.509 certificate")?;
    Ok(hex::encode(Sha256::digest(parsed.public_key().raw)))
}

impl Trust {
    pub fn tls_config(&self, identity: Option<&str>) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        let builder = match self {
            Self::Pins(pins) => by_key(Some(pins.clone()))?,
            Self::Authority(pem) => {
                roots.add_parsable_certificates(certificates(pem).context("bad certificate authority")?);
                base()?.with_root_certificates(roots)
            }
            Self::Registry { more, verifies } => {
                let mut trusted = rustls_native_certs::load_native_certs().certs;
                trusted.extend(
                    more.as_deref()
                        .map(certificates)
                        .transpose()
                        .context("bad certificate authority")?
                        .unwrap_or_default(),
                );
                let verify = if *verifies { Verify::AuthorityAndName } else { Verify::Nothing };
                nodeseed_tls::builder(Arc::new(provider()), verify, trusted)?
            }
            Self::System => {
                // An image with no bundle can still speak plain HTTP.
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                base()?.with_root_certificates(roots)
            }
        };
        let Some(pem) = identity else { return Ok(builder.with_no_client_auth()) };
        // The parser's own error may quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok().context("the client key is not PEM")?;
        let chain = certificates(pem).context("bad client certificate")?;
        builder.with_client_auth_cert(chain, key).context("the client certificate and key cannot be used")
    }
}

pub(super) fn accepting_any_key() -> Result<ClientConfig> {
    Ok(by_key(None)?.with_no_client_auth())
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
    ensure!(!found.is_empty(), "it holds no PEM certificate");
    Ok(found)
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds statically with no CMake")]
pub(crate) fn provider() -> rustls::crypto::CryptoProvider {
    ring::default_provider()
}

fn base() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>> {
    Ok(ClientConfig::builder_with_provider(Arc::new(provider())).with_safe_default_protocol_versions()?)
}

fn by_key(pins: Option<Vec<String>>) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let algorithms = provider().signature_verification_algorithms;
    Ok(base()?.dangerous().with_custom_certificate_verifier(Arc::new(KeyVerifier { pins, algorithms })))
}

#[derive(Debug)]
struct KeyVerifier {
    /// `None` accepts any key, for a handshake that carries no data.
    pins: Option<Vec<String>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for KeyVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _intermediates: &[CertificateDer],
        _name: &ServerName,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let digest = key_digest(certificate).map_err(|_| CertificateError::BadEncoding)?;
        let presented = format!("sha256:{digest}");
        match &self.pins {
            Some(pins) if !pins.iter().any(|pin| pin.eq_ignore_ascii_case(&presented)) => {
                let mismatch = PinMismatch { presented, expected: pins.clone() };
                Err(CertificateError::Other(OtherError(Arc::new(mismatch))).into())
            }
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
