//! Judges a server's certificate as Go's and PostgreSQL's clients do. They accept some that rustls alone refuses.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use std::sync::Arc;
use x509_parser::certificate::X509Certificate;
use x509_parser::x509::X509Version;

/// What is checked of the server's certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verify {
    Nothing,
    Authority,
    AuthorityAndName,
    /// As libpq does: in a certificate with no alternative names, the common name counts.
    AuthorityAndAnyName,
}

pub fn builder(
    provider: Arc<CryptoProvider>,
    verify: Verify,
    trusted: Vec<CertificateDer<'static>>,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.clone());
    let verifier =
        Verifier { verify, trusted, roots, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)))
}

#[derive(Debug)]
struct Verifier {
    verify: Verify,
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

fn parse<'a>(certificate: &'a CertificateDer) -> Result<X509Certificate<'a>, CertificateError> {
    Ok(x509_parser::parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?.1)
}

impl Verifier {
    fn check_authority(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let parsed = parse(certificate)?;
        let is_issuer = |issuer: X509Certificate| {
            issuer.subject() == parsed.issuer() && parsed.verify_signature(Some(issuer.public_key())).is_ok()
        };
        // A self-signed certificate may be its own authority, and `openssl x509 -req` makes those of version 1.
        let is_accepted = self.trusted.contains(certificate)
            || parsed.version() == X509Version::V1 && self.trusted.iter().flat_map(parse).any(is_issuer);
        if !is_accepted {
            let parsed = ParsedCertificate::try_from(certificate)?;
            return verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            );
        }
        let [from, until] =
            [parsed.validity().not_before, parsed.validity().not_after].map(|time| time.timestamp());
        match now.as_secs().cast_signed() {
            now if now < from => Err(CertificateError::NotValidYet.into()),
            now if now > until => Err(CertificateError::Expired.into()),
            _ => Ok(()),
        }
    }

    fn check_name(&self, certificate: &CertificateDer, name: &ServerName) -> Result<(), rustls::Error> {
        let parsed = parse(certificate)?;
        if self.verify == Verify::AuthorityAndName || !matches!(parsed.subject_alternative_name(), Ok(None)) {
            return verify_server_name(&ParsedCertificate::try_from(certificate)?, name);
        }
        let name = name.to_str().to_lowercase();
        let wildcard = name.split_once('.').map(|(_, domain)| format!("*.{domain}"));
        let common =
            parsed.subject().iter_common_name().next().and_then(|it| it.as_str().ok()).map(str::to_lowercase);
        let fits = common.is_some_and(|common| common == name || Some(common) == wildcard);
        if fits { Ok(()) } else { Err(CertificateError::NotValidForName.into()) }
    }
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
        if self.verify != Verify::Nothing {
            self.check_authority(certificate, intermediates, now)?;
        }
        if matches!(self.verify, Verify::AuthorityAndName | Verify::AuthorityAndAnyName) {
            self.check_name(certificate, name)?;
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
        let parsed = parse(certificate)?;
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
