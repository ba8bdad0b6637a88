//! The `tls` section. Library errors are not passed on, since they may quote the key.

use super::RENDER;
use super::values::checked;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::{Deserialize, Deserializer};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping with `key`")]
pub struct Tls {
    #[serde(deserialize_with = "key")]
    key: PrivateKeyDer<'static>,
    #[serde(default, deserialize_with = "chain")]
    certificate: Vec<CertificateDer<'static>>,
}

fn key<'de, D: Deserializer<'de>>(source: D) -> Result<PrivateKeyDer<'static>, D::Error> {
    checked(source, |text| {
        PrivateKeyDer::from_pem_slice(text.as_bytes())
            .or(Err(format!("is not a whole PEM private key with its line breaks; {RENDER}")))
    })
}

fn chain<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<CertificateDer<'static>>, D::Error> {
    checked(source, |text| {
        let chain = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>();
        let mistake = "is not a PEM certificate chain; put the PEM text itself here, after `certificate: |`";
        chain.ok().filter(|chain| !chain.is_empty()).ok_or(mistake.into())
    })
}

impl Tls {
    pub fn server_config(mut self) -> Result<ServerConfig, String> {
        if self.certificate.is_empty() {
            let signed =
                self_signed(&self.key).or(Err(format!("tls.key: is not a usable PKCS#8 key; {RENDER}")));
            self.certificate.push(signed?);
        }
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but keeps the static build small"
        )]
        let provider = rustls::crypto::ring::default_provider();
        ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(self.certificate, self.key))
            .or(Err("tls.certificate: does not go with tls.key; put that key's certificate first".into()))
    }
}

/// Clients pin the public key, so the name and dates are of no account.
fn self_signed(key: &PrivateKeyDer<'_>) -> Result<CertificateDer<'static>, rcgen::Error> {
    let key = rcgen::KeyPair::try_from(key)?;
    Ok(rcgen::CertificateParams::new(["nodeseed-server".to_owned()])?.self_signed(&key)?.into())
}
