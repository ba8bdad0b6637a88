//! The `tls` section. Library errors are not passed on, since they may quote the key.

use super::values::{checked, switch};
use super::{RENDER, read_text};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::{Deserialize, Deserializer};
use std::path::{Path, PathBuf};

type Chain = Vec<CertificateDer<'static>>;

#[derive(Deserialize)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    expecting = "a mapping with `key`, `keyFile` or `atProxy`"
)]
pub struct Tls {
    #[serde(default, deserialize_with = "key")]
    key: Option<PrivateKeyDer<'static>>,
    #[serde(default, deserialize_with = "chain")]
    certificate: Option<Chain>,
    key_file: Option<PathBuf>,
    certificate_file: Option<PathBuf>,
    #[serde(default, deserialize_with = "switch")]
    at_proxy: bool,
}

fn parse_key(text: &str) -> Option<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(text.as_bytes()).ok()
}

fn parse_chain(text: &str) -> Option<Chain> {
    let chain = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Chain, _>>();
    chain.ok().filter(|chain| !chain.is_empty())
}

fn key<'de, D: Deserializer<'de>>(source: D) -> Result<Option<PrivateKeyDer<'static>>, D::Error> {
    checked(source, |text| {
        parse_key(text)
            .map(Some)
            .ok_or(format!("is not a whole PEM private key with its line breaks; {RENDER}"))
    })
}

fn chain<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Chain>, D::Error> {
    checked(source, |text| {
        let mistake = "is not a PEM certificate chain; put the PEM text itself here, or use certificateFile";
        parse_chain(text).map(Some).ok_or(mistake.into())
    })
}

fn inline_or_file<T>(
    name: &str,
    inline: Option<T>,
    file: Option<PathBuf>,
    parse: fn(&str) -> Option<T>,
) -> Result<Option<T>, String> {
    let Some(file) = file else { return Ok(inline) };
    if inline.is_some() {
        return Err(format!("tls.{name}File: there is tls.{name} too; remove one of the two"));
    }
    let text = read_text(&file)
        .map_err(|cause| format!("tls.{name}File: {cause}; name a PEM file that the seed may read"))?;
    parse(&text)
        .map(Some)
        .ok_or(format!("tls.{name}File: holds no PEM {name}; name the right file, unencrypted"))
}

impl Tls {
    /// None when a proxy ends TLS. Files are found from `directory`.
    pub fn server_config(self, directory: &Path) -> Result<Option<ServerConfig>, String> {
        let [key_file, chain_file] =
            [self.key_file, self.certificate_file].map(|file| Some(directory.join(file?)));
        let key = inline_or_file("key", self.key, key_file, parse_key)?;
        let chain = inline_or_file("certificate", self.certificate, chain_file, parse_chain)?;
        let key = match (self.at_proxy, key) {
            (true, None) if chain.is_none() => return Ok(None),
            (true, _) => {
                return Err(
                    "tls.atProxy: the seed then speaks plain HTTP; remove its key and certificate".into()
                );
            }
            (false, None) => return Err(format!("tls.key: is missing; {RENDER}")),
            (false, Some(key)) => key,
        };
        let chain = match chain {
            Some(chain) => chain,
            None => {
                vec![self_signed(&key).or(Err(format!("tls.key: is not a usable PKCS#8 key; {RENDER}")))?]
            }
        };
        let mut config = ServerConfig::builder_with_provider(tls_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .or(Err("tls.certificate: does not go with tls.key; put that key's certificate first"))?;
        // A fleet is far larger than the cache of sessions, so tickets would be work for nothing.
        config.send_tls13_tickets = 0;
        Ok(Some(config))
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but keeps the static build small")]
pub fn tls_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Clients pin the public key, so the name and dates are of no account.
fn self_signed(key: &PrivateKeyDer<'_>) -> Result<CertificateDer<'static>, rcgen::Error> {
    let key = rcgen::KeyPair::try_from(key)?;
    Ok(rcgen::CertificateParams::new(["nodeseed-server".to_owned()])?.self_signed(&key)?.into())
}
