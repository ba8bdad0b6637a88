//! Client certificates, read from and written as kubeconfigs.

use crate::host::Host;
use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeseed_core::secret::conceal;
use nodeseed_core::spec::{Endpoint, yaml};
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
        let (cluster, user) = (&config["clusters"][0]["cluster"], &config["users"][0]["user"]);
        let pem = |holder: &Value, key: &str| -> Result<String> {
            match (holder[format!("{key}-data")].as_str(), holder[key].as_str()) {
                (Some(data), _) => Ok(String::from_utf8(BASE64_STANDARD.decode(data)?)?),
                (None, Some(file)) => read(file)?.with_context(|| format!("{file} is not there yet")),
                (None, None) => anyhow::bail!("it holds no {key}"),
            }
        };
        let credentials = Self {
            server: cluster["server"].as_str().context("it names no server")?.into(),
            authority: pem(cluster, "certificate-authority")?,
            certificate: pem(user, "client-certificate")?,
            key: pem(user, "client-key")?,
        };
        conceal(&credentials.key);
        Ok(credentials)
    }

    /// The Node that a kubelet's certificate is for.
    pub fn node_name(&self) -> Result<String> {
        let (_, pem) = x509_parser::pem::parse_x509_pem(self.certificate.as_bytes())?;
        let certificate = pem.parse_x509()?;
        let name = certificate.subject().iter_common_name().find_map(|name| name.as_str().ok());
        Ok(name
            .and_then(|name| name.strip_prefix("system:node:"))
            .context("the certificate is no node's")?
            .into())
    }

    pub fn aimed_at(self, endpoint: &Endpoint) -> Self {
        Self { server: format!("https://{endpoint}"), ..self }
    }

    /// A kubeconfig whose cluster, user and context all have this name.
    pub fn kubeconfig(&self, name: &str) -> Value {
        let data = |pem: &str| BASE64_STANDARD.encode(pem);
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": {"server": self.server, "certificate-authority-data": data(&self.authority)}}],
            "users": [{"name": name, "user": {"client-certificate-data": data(&self.certificate), "client-key-data": data(&self.key)}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        })
    }
}
