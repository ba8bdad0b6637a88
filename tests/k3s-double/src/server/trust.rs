//! How a server gets its cluster's CA keys, and is held to that cluster's token and settings.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::auth::Passwords;
use super::etcd::Etcd;
use super::pki::{ENCRYPTION, Pki, new_encryption};
use super::record::{self, Record};
use super::settings::{Settings, mismatches};
use crate::client::Client;
use crate::config::Config;
use crate::token::{self, Secret, Token};
use crate::{access, files, log, switches};

pub fn saved_password(data_dir: &Path) -> Option<String> {
    token::server_password(files::read(data_dir.join("server/token")).ok()?.trim()).ok()
}

/// Takes the keys from the server at `url`, and returns a client that is logged in there.
pub async fn join(
    url: &str,
    token: &str,
    passwords: &Passwords,
    settings: &Settings,
    pki: &Pki,
) -> Result<Client> {
    let ca = access::verified_ca(url, &Token::parse(token)?).await.context("failed to validate token")?;
    let client = Client::new(url, &ca, None)?;
    let as_node = client.logged_in("node", Secret::Password(passwords.node().to_owned()));
    match as_node.get("/v1-k3s/config").await {
        Ok(theirs) => {
            let flags = mismatches(&settings.critical, &serde_json::from_value(theirs)?);
            for flag in &flags {
                log::warning(format!("critical configuration mismatched: {flag}"));
            }
            ensure!(flags.is_empty(), "critical configuration value mismatch between servers");
        }
        Err(error) => log::warning(format!("Skipping cluster configuration validation: {error:#}")),
    }
    let as_server = client.logged_in("server", Secret::Password(passwords.server.clone()));
    let mut shared =
        as_server.get("/v1-k3s/server-bootstrap").await.context("failed to bootstrap cluster data")?;
    // k3s writes its own passwords over these.
    shared.as_object_mut().and_then(|files| files.remove("PasswdFile"));
    pki.adopt(&serde_json::from_value(shared)?)?;
    Ok(as_server)
}

/// Writes the bootstrap record if this server is the first, and otherwise falls in with it.
pub async fn reconcile(
    etcd: &Etcd,
    config: &Config,
    passwords: &Passwords,
    settings: &Settings,
    pki: &Pki,
) -> Result<()> {
    let mut ours = settings.critical.clone();
    ours.extend([
        ("agent-token".into(), passwords.agent.clone().unwrap_or_default()),
        ("disable-kube-proxy".into(), config.is_on("disable-kube-proxy").to_string()),
        ("disable: servicelb".into(), config.split_list("disable").contains(&"servicelb").to_string()),
    ]);
    if record::load(etcd, &passwords.server).await?.is_none() {
        // Keys made here reach the disk only through the record, so losing a race leaves nothing behind.
        let scratch = tempfile::tempdir()?;
        let source =
            Pki(if pki.ca("server-ca").is_ok() { pki.0.clone() } else { scratch.path().join("tls") });
        source.generate()?;
        let mut files = source.export()?;
        if config.is_on("secrets-encryption") {
            files.entry(ENCRYPTION.into()).or_insert_with(new_encryption);
        }
        record::create(etcd, &passwords.server, &Record { files, settings: ours.clone() }).await?;
    }
    let record = record::load(etcd, &passwords.server).await?.context("the bootstrap data has vanished")?;
    for flag in mismatches(&ours, &record.settings) {
        switches::record(&format!("unchecked mismatch with the first server: {flag}"));
    }
    pki.adopt(&record.files)
}
