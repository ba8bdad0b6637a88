//! The two kubeconfigs that k3s writes.

use std::os::unix::fs::chown;
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::config::Config;
use crate::{files, switches};

pub const ADMIN: &str = "/etc/rancher/k3s/k3s.yaml";

/// A certificate with its chain, and its key, as PEM.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Credential {
    pub certificate: String,
    pub key: String,
}

impl Credential {
    /// Reads `<stem>.crt` and `<stem>.key`.
    pub fn read(stem: &Path) -> Result<Self> {
        Ok(Self {
            certificate: files::read(stem.with_extension("crt"))?,
            key: files::read(stem.with_extension("key"))?,
        })
    }

    pub fn write(&self, stem: &Path) -> Result<()> {
        files::write(stem.with_extension("key"), &self.key)?;
        files::write_with_mode(&stem.with_extension("crt"), self.certificate.as_bytes(), 0o644)
    }

    pub fn identity(&self) -> String {
        format!("{}{}", self.certificate, self.key)
    }
}

pub fn write_admin(config: &Config, url: &str, ca: &str, admin: &Credential) -> Result<()> {
    let name = config.text("write-kubeconfig-name").unwrap_or("default");
    let embedded =
        [ca, &admin.certificate, &admin.key].map(|pem| format!("-data: {}", BASE64_STANDARD.encode(pem)));
    let text = render(url, [name; 3], embedded);
    files::write(config.data_dir().join("server/cred/admin.kubeconfig"), &text)?;

    let written = config.text("write-kubeconfig-mode").unwrap_or("600");
    let mode = u32::from_str_radix(written, 8).unwrap_or_else(|_| {
        switches::record(&format!("Failed to set the kubeconfig to mode {written}"));
        0o600
    });
    let path = Path::new(config.text("write-kubeconfig").unwrap_or(ADMIN));
    files::write_with_mode(path, text.as_bytes(), mode)?;
    if let Some(group) = config.text("write-kubeconfig-group")
        && let Err(error) = set_group(path, group)
    {
        switches::record(&format!("Failed to set the kubeconfig to group {group}: {error:#}"));
    }
    if path != Path::new(ADMIN) {
        files::link(path, Path::new(ADMIN))?;
    }
    Ok(())
}

fn set_group(path: &Path, group: &str) -> Result<()> {
    let groups = files::read("/etc/group")?;
    let listed =
        groups.lines().find_map(|line| line.strip_prefix(group)?.strip_prefix(':')?.split(':').nth(1));
    Ok(chown(path, None, Some(listed.unwrap_or(group).parse().context("unknown group")?))?)
}

/// Writes the kubelet's credential and the kubeconfig that refers to it by path.
pub fn write_kubelet(data_dir: &Path, url: &str, ca: &str, kubelet: &Credential) -> Result<()> {
    let directory = data_dir.join("agent");
    files::write(directory.join("server-ca.crt"), ca)?;
    kubelet.write(&directory.join("client-kubelet"))?;
    let paths = ["server-ca.crt", "client-kubelet.crt", "client-kubelet.key"]
        .map(|name| format!(": {}", directory.join(name).display()));
    files::write(directory.join("kubelet.kubeconfig"), render(url, ["local", "Default", "user"], paths))
}

fn render(url: &str, [cluster, context, user]: [&str; 3], [ca, certificate, key]: [String; 3]) -> String {
    format!(
        "apiVersion: v1
clusters:
- cluster:
    certificate-authority{ca}
    server: {url}
  name: {cluster}
contexts:
- context:
    cluster: {cluster}
    user: {user}
  name: {context}
current-context: {context}
kind: Config
users:
- name: {user}
  user:
    client-certificate{certificate}
    client-key{key}
"
    )
}
