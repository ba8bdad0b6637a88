//! The certificate authorities under `DATA/server/tls`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use time::{Duration, OffsetDateTime};

use crate::files;
use crate::kubeconfig::Credential;

const AUTHORITIES: [&str; 5] =
    ["server-ca", "client-ca", "request-header-ca", "etcd/server-ca", "etcd/peer-ca"];

pub const ENCRYPTION: &str = "../cred/encryption-config.json";

/// An EncryptionConfiguration with a new key.
pub fn new_encryption() -> String {
    let key = serde_json::json!({"name": "aescbckey", "secret": BASE64_STANDARD.encode(crate::token::random_bytes::<32>())});
    let providers = serde_json::json!([{"aescbc": {"keys": [key]}}, {"identity": {}}]);
    let resources = serde_json::json!([{"resources": ["secrets"], "providers": providers}]);
    serde_json::json!({"kind": "EncryptionConfiguration", "apiVersion": "apiserver.config.k8s.io/v1", "resources": resources}).to_string()
}

/// The files that all servers of a cluster share, by their path under the directory.
pub type SharedFiles = BTreeMap<String, String>;

pub struct Pki(pub PathBuf);

impl Pki {
    /// Creates whatever shared file is missing.
    pub fn generate(&self) -> Result<()> {
        for name in AUTHORITIES.into_iter().filter(|name| !self.0.join(format!("{name}.crt")).exists()) {
            let common_name =
                format!("k3s-{}@{}", name.replace('/', "-"), jiff::Timestamp::now().as_second());
            let mut params = params(&common_name, None, &[], 3650)?;
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.key_usages.push(KeyUsagePurpose::KeyCertSign);
            let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
            let certificate = params.self_signed(&key)?.pem();
            Credential { certificate, key: key.serialize_pem() }.write(&self.0.join(name))?;
        }
        files::read_or_create(
            self.0.join("service.key"),
            sec1_pem(&KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?),
        )
        .map(drop)
    }

    pub fn export(&self) -> Result<SharedFiles> {
        let encryption = self.0.join(ENCRYPTION).exists().then(|| ENCRYPTION.to_owned());
        shared_names()
            .chain(encryption)
            .map(|name| Ok((name.clone(), files::read(self.0.join(name))?)))
            .collect()
    }

    /// Takes on a cluster's files, unless this machine already has those of another.
    pub fn adopt(&self, shared: &SharedFiles) -> Result<()> {
        for (name, content) in shared {
            let path = self.0.join(name);
            ensure!(
                name == ENCRYPTION || files::read(&path).ok().is_none_or(|local| local == *content),
                "{} newer than datastore and could cause a cluster outage. Remove the file(s) from disk and restart",
                path.display()
            );
        }
        shared.iter().try_for_each(|(name, content)| {
            let mode = if name.ends_with(".crt") { 0o644 } else { 0o600 };
            files::write_with_mode(&self.0.join(name), content.as_bytes(), mode)
        })
    }

    pub fn ca(&self, name: &str) -> Result<String> {
        files::read(self.0.join(format!("{name}.crt")))
    }

    /// A certificate with names serves as well as identifies a client, as etcd's must.
    pub fn issue(
        &self,
        authority: &str,
        user: &str,
        group: Option<&str>,
        sans: &[String],
    ) -> Result<Credential> {
        let authority = Credential::read(&self.0.join(authority))?;
        let issuer = Issuer::from_ca_cert_pem(&authority.certificate, KeyPair::from_pem(&authority.key)?)?;
        let mut params = params(user, group, sans, 365)?;
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        if !sans.is_empty() {
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let certificate = params.signed_by(&key, &issuer)?.pem() + &authority.certificate;
        Ok(Credential { certificate, key: sec1_pem(&key) })
    }

    pub fn issue_kubelet(&self, node: &str) -> Result<Credential> {
        self.issue("client-ca", &format!("system:node:{node}"), Some("system:nodes"), &[])
    }

    /// Writes the credential as `<stem>.crt` and `<stem>.key`, and hands it back.
    pub fn keep(&self, stem: &str, credential: Credential) -> Result<Credential> {
        credential.write(&self.0.join(stem))?;
        Ok(credential)
    }

    /// A daemon's argument that names one of these files.
    pub fn argument(&self, flag: &str, file: &str) -> String {
        format!("--{flag}={}", self.0.join(file).display())
    }
}

fn shared_names() -> impl Iterator<Item = String> {
    let pairs = AUTHORITIES.into_iter().flat_map(|name| [format!("{name}.crt"), format!("{name}.key")]);
    pairs.chain(["service.key".to_owned()])
}

fn params(name: &str, group: Option<&str>, sans: &[String], days: i64) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(sans)?;
    params.distinguished_name = DistinguishedName::new();
    if let Some(group) = group {
        params.distinguished_name.push(DnType::OrganizationName, group);
    }
    params.distinguished_name.push(DnType::CommonName, name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.not_before = OffsetDateTime::now_utc() - Duration::hours(1);
    params.not_after = OffsetDateTime::now_utc() + Duration::days(days);
    Ok(params)
}

/// k3s writes `EC PRIVATE KEY` blocks, which not every reader of a kubeconfig takes, so we do too.
fn sec1_pem(key: &KeyPair) -> String {
    // ring's PKCS #8 for P-256 has a fixed layout.
    let scalar = &key.serialized_der()[36..68];
    let curve_and_point_header = b"\xa0\x0a\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\xa1\x44\x03\x42\x00";
    let der =
        [b"\x30\x77\x02\x01\x01\x04\x20", scalar, curve_and_point_header, key.public_key_raw()].concat();
    let lines: Vec<_> = der.chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk)).collect();
    format!("-----BEGIN EC PRIVATE KEY-----\n{}\n-----END EC PRIVATE KEY-----\n", lines.join("\n"))
}
