//! Keeps the tickets fresh: a young token, and the servers that live.

use super::Duty;
use crate::config::{Role, Spec};
use crate::distro::{self, Node};
use crate::host::Host;
use crate::kube::tokens::{self, SYSTEM_SECRETS};
use crate::kube::{Api, nodes};
use crate::node::board::say;
use crate::records::{self, Access, Brief, Ticket};
use crate::seed::{Seed, SeedClient};
use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use nodeseed_protocol::{Edition, Request, State, View};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::net::IpAddr;

const SECRET: &str = "nodeseed";
const KEY: &str = "cluster.json";
const FORMAT: u32 = 1;

/// The truth about the cluster, in the Secret `kube-system/nodeseed`. The seed is only its cache.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ledger {
    format: u32,
    /// Kept as JSON, so that an older keeper drops nothing that a newer one wrote.
    spec: Value,
    edition: Edition,
    issued: Timestamp,
    servers: Vec<IpAddr>,
}

impl Ledger {
    fn read(secret: &Value) -> Result<Self> {
        let bytes = BASE64_STANDARD.decode(secret["data"][KEY].as_str().unwrap_or_default())?;
        let ledger = serde_json::from_slice::<Self>(&bytes).ok().filter(|ledger| ledger.format == FORMAT);
        ledger.context("the Secret kube-system/nodeseed is damaged, or was written by a newer nodeseed")
    }

    /// A clock that has jumped back makes a ticket stale too.
    fn is_fresh(&self, at_seed: Edition, servers: &[IpAddr], now: Timestamp) -> bool {
        let young = now.duration_since(self.issued).abs() < tokens::LIFETIME / 4;
        young && self.edition == at_seed && self.servers == servers
    }
}

pub async fn servers(node: &Node, api: &Api) -> Result<Vec<IpAddr>> {
    let mut servers = nodes::live_servers(api).await?;
    if let Err(place) = servers.binary_search(&node.address()) {
        servers.insert(place, node.address());
    }
    Ok(servers)
}

/// Mints a token, and both roles' ways in with it.
pub async fn grant(host: &Host, node: &Node, api: &Api, servers: Vec<IpAddr>) -> Result<Access> {
    let distro = distro::of(&node.spec);
    let token = tokens::create(api, distro.token_group()).await?;
    let cluster = distro.cluster_id(host, node)?;
    let ticket = |role| -> Result<Ticket> {
        Ok(Ticket {
            cluster: cluster.clone(),
            servers: servers.clone(),
            way_in: distro.way_in(host, node, role, &token)?,
        })
    };
    let endpoint = node.spec.endpoint.clone().unwrap_or_else(|| node.api_at(node.address()));
    let kubeconfig = distro.credentials(host, node)?.aimed_at(&endpoint).kubeconfig(&node.spec.name);
    Ok(Access { server: ticket(Role::Server)?, agent: ticket(Role::Agent)?, kubeconfig })
}

pub async fn refresh(seed: &SeedClient, duty: &Duty, api: &Api, view: &View) -> Result<()> {
    let (own, keys) = (&duty.brief, duty.brief.keyring()?);
    // The lifecycle refills an empty seed at once, with what it holds; this follows that.
    let Some(offered) =
        Brief::open(&view.records, &keys.server)?.filter(|_| view.state == State::Established)
    else {
        return Ok(());
    };
    if offered.edition.era < own.edition.era {
        return Ok(());
    }
    ensure!(offered.cluster() == own.cluster(), "the seed holds another cluster");
    let stored = api.get(&format!("{SYSTEM_SECRETS}/{SECRET}")).await?;
    let earlier = stored.as_ref().map(Ledger::read).transpose()?;
    let servers = servers(&duty.node, api).await?;
    if earlier.as_ref().is_some_and(|ledger| ledger.is_fresh(offered.edition, &servers, Timestamp::now())) {
        return Ok(());
    }
    // Above the seed's too, in case etcd was restored from a snapshot.
    let latest =
        earlier.as_ref().map_or(own.edition, |ledger| ledger.edition).max(offered.edition).max(own.edition);
    let edition = Edition { revision: latest.revision + 1, ..latest };
    let spec = earlier.map_or_else(|| json!(own.spec), |ledger| ledger.spec);
    let parsed: Spec = serde_json::from_value(spec.clone())
        .ok()
        .context("the spec in kube-system/nodeseed is unreadable")?;
    let access = grant(&duty.host, &duty.node, api, servers.clone()).await?;
    let ledger = Ledger { format: FORMAT, spec, edition, issued: Timestamp::now(), servers };
    let mut secret =
        stored.unwrap_or_else(|| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET}}));
    secret["data"][KEY] = json!(BASE64_STANDARD.encode(serde_json::to_vec(&ledger)?));
    api.write(SYSTEM_SECRETS, &secret).await?.context("another keeper allotted this revision")?;
    let contents = records::seal(keys, edition, &parsed, Some(&access));
    seed.act(Request::Refill { cluster: access.server.cluster, contents }).await?;
    say(&format!("keeper: issued tickets, revision {}", edition.revision));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use jiff::SignedDuration;

    #[test]
    fn tickets_are_renewed_long_before_their_token_lapses_and_whenever_they_are_wrong() {
        let (edition, issued) =
            (Edition { era: 1, revision: 4 }, Timestamp::from_second(1_800_000_000).unwrap());
        let servers = vec![IpAddr::from([10, 0, 0, 1])];
        let ledger = Ledger { format: FORMAT, spec: Value::Null, edition, issued, servers: servers.clone() };
        let after = |minutes| issued + SignedDuration::from_mins(minutes);
        assert!(ledger.is_fresh(edition, &servers, after(29)));
        assert!(!ledger.is_fresh(edition, &servers, after(31)));
        assert!(!ledger.is_fresh(edition, &servers, after(-31)));
        assert!(!ledger.is_fresh(edition, &[], after(1)));
        assert!(!ledger.is_fresh(Edition { revision: 3, ..edition }, &servers, after(1)));
    }
}
