//! Signs clients' certificates with the cluster's authority.

use crate::host::Host;
use crate::net::tls_provider;
use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use nodeseed_core::secret::conceal;
use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, Issuer, KeyUsagePurpose,
    PublicKeyData, SignatureAlgorithm, SigningKey,
};
use rustls::SignatureScheme;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::Signer;
use std::time::Duration;

/// For an API server whose clock is behind.
const BACKDATED: SignedDuration = SignedDuration::from_hours(1);
const ALGORITHMS: [(SignatureScheme, &SignatureAlgorithm); 3] = [
    (SignatureScheme::RSA_PKCS1_SHA256, &rcgen::PKCS_RSA_SHA256),
    (SignatureScheme::ECDSA_NISTP256_SHA256, &rcgen::PKCS_ECDSA_P256_SHA256),
    (SignatureScheme::ECDSA_NISTP384_SHA384, &rcgen::PKCS_ECDSA_P384_SHA384),
];

pub(crate) struct Authority {
    issuer: Issuer<'static, Key>,
    /// Goes with each certificate, in case the authority is an intermediate one.
    chain: String,
}

/// rcgen reads only PKCS #8, and Kubernetes writes the older forms, which rustls reads.
struct Key {
    signer: Box<dyn Signer>,
    algorithm: &'static SignatureAlgorithm,
    public: Vec<u8>,
}

impl PublicKeyData for Key {
    fn der_bytes(&self) -> &[u8] {
        &self.public
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.algorithm
    }
}

impl SigningKey for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.signer.sign(message).or(Err(rcgen::Error::RemoteKeyError))
    }
}

impl Authority {
    pub(crate) fn read(host: &Host, [certificate, key]: &[String; 2]) -> Result<Self> {
        let read = |path: &str| host.read(path)?.with_context(|| format!("{path} is missing"));
        Self::of(read(certificate)?, &read(key)?).with_context(|| key.clone())
    }

    pub(crate) fn of(chain: String, pem: &str) -> Result<Self> {
        conceal(pem);
        let unfit = || "the authority's key is not an RSA or ECDSA key";
        let der = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok().with_context(unfit)?;
        let loaded = tls_provider().key_provider.load_private_key(der).with_context(unfit)?;
        let mut fitting =
            ALGORITHMS.iter().filter_map(|(scheme, it)| Some((loaded.choose_scheme(&[*scheme])?, *it)));
        let (signer, algorithm) = fitting.next().with_context(unfit)?;
        let (_, first) = x509_parser::pem::parse_x509_pem(chain.as_bytes())?;
        let public = first.parse_x509()?.public_key().subject_public_key.data.to_vec();
        Ok(Self {
            issuer: Issuer::from_ca_cert_der(&first.contents.into(), Key { signer, algorithm, public })?,
            chain,
        })
    }

    /// As PEM. It names no group.
    pub(crate) fn sign(&self, user: &str, key: &impl PublicKeyData, until: Timestamp) -> Result<String> {
        let mut subject = DistinguishedName::new();
        subject.push(DnType::CommonName, user);
        self.sign_for(subject, key, until)
    }

    pub(super) fn sign_for(
        &self,
        subject: DistinguishedName,
        key: &impl PublicKeyData,
        until: Timestamp,
    ) -> Result<String> {
        let time = |time: Timestamp| {
            rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(time.as_second().unsigned_abs())
        };
        let mut params = CertificateParams::default();
        params.distinguished_name = subject;
        (params.not_before, params.not_after) = (time(Timestamp::now() - BACKDATED), time(until));
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(key, &self.issuer)?.pem() + &self.chain)
    }
}
