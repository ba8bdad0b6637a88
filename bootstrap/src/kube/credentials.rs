//! Client certificates, read from and written as kubeconfigs.

use crate::host::Host;
use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{self, AuthInfo, Cluster, Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext};
use nodeseed_core::secret::conceal;
use nodeseed_core::spec::{Endpoint, yaml};
use nodeseed_protocol::text;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Clone, PartialEq)]
pub struct Credentials {
    /// A URL.
    pub server: String,
    /// PEM text, as are the next two.
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

impl Credentials {
    /// Reads a kubeconfig with one cluster and one user, as k3s, kubeadm and the kubelet write them.
    pub fn read(host: &Host, path: &str) -> Result<Self> {
        let text = host.read(path)?.with_context(|| format!("{path} is not there yet"))?;
        // The parser's message may quote a key.
        let config = yaml::read(text.as_bytes()).ok().with_context(|| format!("{path} is not YAML"))?;
        Self::of(&config, |file| host.read(file)).with_context(|| path.to_owned())
    }

    /// `read` gets the files that the kubeconfig names.
    pub fn of(config: &Value, read: impl Fn(&str) -> Result<Option<String>>) -> Result<Self> {
        // serde's own message may quote a key.
        let config = Kubeconfig::deserialize(config).ok().context("it is not a kubeconfig")?;
        let cluster = config.clusters.into_iter().next().and_then(|it| it.cluster).unwrap_or_default();
        let user = config.auth_infos.into_iter().next().and_then(|it| it.auth_info).unwrap_or_default();
        let pem = |key: &str, data: Option<&str>, file: Option<String>| match (data, file) {
            (Some(data), _) => Ok(text::decode(&BASE64_STANDARD.decode(data)?)?.into_owned()),
            (None, Some(file)) => read(&file)?.with_context(|| format!("{file} is not there yet")),
            (None, None) => bail!("it holds no {key}"),
        };
        let credentials = Self {
            server: cluster.server.context("it names no server")?,
            authority: pem(
                "certificate-authority",
                cluster.certificate_authority_data.as_deref(),
                cluster.certificate_authority,
            )?,
            certificate: pem(
                "client-certificate",
                user.client_certificate_data.as_deref(),
                user.client_certificate,
            )?,
            key: pem(
                "client-key",
                user.client_key_data.as_ref().map(ExposeSecret::expose_secret),
                user.client_key,
            )?,
        };
        conceal(&credentials.key);
        Ok(credentials)
    }

    /// The certificate's user, and its end.
    pub fn holder(&self) -> Result<(String, jiff::Timestamp)> {
        let (_, pem) = x509_parser::pem::parse_x509_pem(self.certificate.as_bytes())?;
        let certificate = pem.parse_x509()?;
        let name = certificate.subject().iter_common_name().find_map(|name| name.as_str().ok());
        let end = jiff::Timestamp::from_second(certificate.validity().not_after.timestamp())?;
        Ok((name.unwrap_or_default().into(), end))
    }

    /// The Node that a kubelet's certificate is for.
    pub fn node_name(&self) -> Result<String> {
        Ok(self.holder()?.0.strip_prefix("system:node:").context("the certificate is no node's")?.into())
    }

    pub fn aimed_at(self, endpoint: &Endpoint) -> Self {
        Self { server: format!("https://{endpoint}"), ..self }
    }

    /// A kubeconfig whose cluster, user and context all have this name.
    pub fn kubeconfig(&self, name: &str) -> Value {
        let data = |pem: &str| BASE64_STANDARD.encode(pem);
        let cluster = Cluster {
            server: Some(self.server.clone()),
            certificate_authority_data: Some(data(&self.authority)),
            ..Cluster::default()
        };
        let user = AuthInfo {
            client_certificate_data: Some(data(&self.certificate)),
            client_key_data: Some(data(&self.key).into()),
            ..AuthInfo::default()
        };
        let context = config::Context { cluster: name.into(), user: Some(name.into()), ..Default::default() };
        json!(Kubeconfig {
            api_version: Some("v1".into()),
            kind: Some("Config".into()),
            clusters: vec![NamedCluster { name: name.into(), cluster: Some(cluster), ..Default::default() }],
            auth_infos: vec![NamedAuthInfo {
                name: name.into(),
                auth_info: Some(user),
                ..Default::default()
            }],
            contexts: vec![NamedContext { name: name.into(), context: Some(context), ..Default::default() }],
            current_context: Some(name.into()),
            ..Kubeconfig::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubeconfig_has_the_released_form_and_reads_back() {
        let [server, authority, certificate, key] = ["https://a:6443", "A", "B", "C"].map(String::from);
        let credentials = Credentials { server, authority, certificate, key };
        let released = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "n", "cluster": {"server": "https://a:6443", "certificate-authority-data": "QQ=="}}],
            "users": [{"name": "n", "user": {"client-certificate-data": "Qg==", "client-key-data": "Qw=="}}],
            "contexts": [{"name": "n", "context": {"cluster": "n", "user": "n"}}],
            "current-context": "n",
        });
        assert_eq!(credentials.kubeconfig("n"), released);
        assert!(Credentials::of(&released, |_| Ok(None)).unwrap() == credentials);
    }
}
