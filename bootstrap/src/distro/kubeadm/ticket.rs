//! kubeadm's part of a ticket.

use super::etcd::EtcdClient;
use super::{PKI, encryption};
use crate::distro::Encryption;
use crate::host::Host;
use anyhow::{Context, Result};
use nodeseed_core::model::records::Ticket;
use nodeseed_core::model::step::Step;
use nodeseed_core::secret::{PLACEHOLDER, TOKEN_PLACEHOLDER, conceal};
use nodeseed_core::spec::Role;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What every server shares. They travel in the ticket, where nothing lapses after two hours.
const SHARED: [&str; 6] =
    ["ca.crt", "ca.key", "front-proxy-ca.crt", "front-proxy-ca.key", "sa.key", "sa.pub"];
const SHARED_BY_ETCD: [&str; 2] = ["etcd/ca.crt", "etcd/ca.key"];

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct JoinCredentials {
    pub token: String,
    pub discovery: Discovery,
    #[serde(default)]
    pki: BTreeMap<String, String>,
    /// Lets a server look at the membership before it joins.
    pub etcd: Option<EtcdClient>,
    pub certificate_key: Option<String>,
    #[serde(default, skip_serializing_if = "Encryption::is_off")]
    encryption: Encryption,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Discovery {
    Authority(String),
    Hash(String),
}

pub(super) fn shared_names(has_etcd: bool, encrypts: bool) -> impl Iterator<Item = &'static str> {
    SHARED
        .into_iter()
        .chain(SHARED_BY_ETCD.into_iter().filter(move |_| has_etcd))
        .chain(encrypts.then_some(encryption::FILE))
}

pub(super) fn key_file(name: &str, text: &str) -> Step {
    let path = format!("{PKI}/{name}");
    conceal_file(name, text);
    if is_secret(name) { Step::private_file(path, text) } else { Step::file(path, 0o644, text) }
}

fn is_secret(name: &str) -> bool {
    name.ends_with(".key") || name == encryption::FILE
}

pub(crate) fn read_pki(host: &Host, name: &str) -> Result<String> {
    let text = host.read(format!("{PKI}/{name}"))?.with_context(|| format!("{PKI}/{name} is missing"))?;
    conceal_file(name, &text);
    Ok(text)
}

fn conceal_file(name: &str, text: &str) {
    match name {
        encryption::FILE => encryption::conceal_keys(text),
        _ if is_secret(name) => conceal(text),
        _ => {}
    }
}

impl JoinCredentials {
    pub(crate) fn new(token: &str, discovery: Discovery) -> Self {
        Self {
            token: token.into(),
            discovery,
            pki: BTreeMap::new(),
            etcd: None,
            certificate_key: None,
            encryption: Encryption::Off,
        }
    }

    pub(crate) fn placeholder(role: Role) -> Self {
        let pki = SHARED
            .iter()
            .chain([&encryption::FILE])
            .filter(|_| role == Role::Server)
            .map(|&name| (name.into(), PLACEHOLDER.into()))
            .collect();
        Self { pki, ..Self::new(TOKEN_PLACEHOLDER, Discovery::Authority("<certificate>".into())) }
    }

    pub(crate) fn gather(host: &Host, role: Role, token: &str, embedded_etcd: bool) -> Result<Self> {
        let mut join_credentials = Self::new(token, Discovery::Authority(read_pki(host, "ca.crt")?));
        if role == Role::Server {
            join_credentials.encryption = encryption::of_this_server(host)?;
            for name in shared_names(embedded_etcd, join_credentials.encryption == Encryption::Default) {
                join_credentials.pki.insert(name.into(), read_pki(host, name)?);
            }
            join_credentials.etcd = embedded_etcd.then(|| EtcdClient::of_this_server(host)).transpose()?;
        }
        Ok(join_credentials)
    }

    pub(crate) fn of(ticket: &Ticket) -> Result<Self> {
        let join_credentials: Self = serde_json::from_value(ticket.join_credentials.clone())
            .ok()
            .context("the ticket is not kubeadm's")?;
        join_credentials
            .token
            .split('.')
            .skip(1)
            .chain(join_credentials.certificate_key.as_deref())
            .for_each(conceal);
        join_credentials.shared_files().for_each(|(name, text)| conceal_file(name, text));
        Ok(join_credentials)
    }

    /// Only the names that we know, whatever the ticket holds.
    pub(crate) fn shared_files(&self) -> impl Iterator<Item = (&'static str, &str)> {
        shared_names(true, true).filter_map(|name| Some((name, self.pki.get(name)?.as_str())))
    }
}
