//! Remembers each name that an agent has had a certificate for, so that no server ever takes it.

use super::term::Term;
use crate::distro::{self, LocalNode};
use crate::kube::{Api, metadata};
use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use nodeseed_core::model::roster::Roster;
use nodeseed_core::rules::names::{Owner, next_owner};
use nodeseed_protocol::sha256_hex;
use std::collections::BTreeSet;

pub(crate) const NAMESPACE: &str = "nodeseed-names";
const AGENT: &str = "agent";

/// False if a node of that role may not have the name. The names are spread over 256 ConfigMaps, by their digests.
pub(crate) async fn take(api: &Api, name: &str, is_server: bool) -> Result<bool> {
    let (maps, digest) = (api.within::<ConfigMap>(NAMESPACE), sha256_hex(name));
    let (map_name, key) = (format!("owners-v1-{}", &digest[..2]), &digest[2..18]);
    loop {
        let mut map = maps
            .get(&map_name)
            .await?
            .unwrap_or_else(|| ConfigMap { metadata: metadata(&map_name), ..ConfigMap::default() });
        let owners = map.data.get_or_insert_default();
        let owner = owners.get(key).map(|text| text.parse().map_or(Owner::Agent, Owner::Server));
        let text = match next_owner(owner, is_server, Timestamp::now()) {
            None => return Ok(false),
            next if next == owner => return Ok(true),
            Some(Owner::Agent) => AGENT.into(),
            Some(Owner::Server(since)) => format!("{since:.0}"),
        };
        owners.insert(key.into(), text);
        if maps.write(&map).await?.is_some() {
            return Ok(true);
        }
    }
}

/// The names that agents have got without this keeper: before it, or from k3s.
#[derive(Default)]
pub(super) struct AgentNames {
    /// At the last look. A server that has just joined, or just gone, looks like an agent for a moment.
    suspected: BTreeSet<String>,
    noted: BTreeSet<String>,
}

impl AgentNames {
    pub(super) async fn note(&mut self, term: &Term<'_>, node: &LocalNode) -> Result<()> {
        let given = distro::of(&node.spec).names_given(term.api).await?;
        let earlier = std::mem::replace(&mut self.suspected, agents(&term.state().await?.roster, given));
        self.noted.retain(|name| self.suspected.contains(name));
        for name in &(&earlier & &self.suspected) - &self.noted {
            if take(term.api, &name, false).await? {
                self.noted.insert(name);
            }
        }
        Ok(())
    }
}

fn agents(roster: &Roster, given: impl IntoIterator<Item = String>) -> BTreeSet<String> {
    let settled =
        roster.nodes.iter().filter(|(_, entry)| entry.report.is_some()).map(|(name, _)| name.clone());
    settled.chain(given).filter(|name| !roster.is_server(name)).collect()
}
