//! Keeps the records fresh: the ledger's spec, a young token, and the servers that live.

use super::context::{Duty, ROUND};
use super::{ledger, parcel};
use crate::distro::{self, Node};
use crate::host::Host;
use crate::kube::secrets::{self, Slot};
use crate::kube::{Api, nodes, tokens};
use crate::log::say;
use crate::sealing;
use crate::seed::{Seed, SeedClient};
use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nodeseed_core::model::ledger::{Ledger, parse_spec};
use nodeseed_core::model::marks;
use nodeseed_core::model::orders::Orders;
use nodeseed_core::model::records::{Access, Brief, Parcel, Ticket};
use nodeseed_core::rules::rollout;
use nodeseed_core::rules::tickets::is_fresh;
use nodeseed_core::spec::Role;
use nodeseed_protocol::{Edition, Record, Request, State, View};
use serde_json::json;
use std::net::IpAddr;

pub async fn servers(node: &Node, api: &Api) -> Result<Vec<IpAddr>> {
    let mut servers = nodes::live_servers(api).await?;
    if let Err(place) = servers.binary_search(&node.address()) {
        servers.insert(place, node.address());
    }
    Ok(servers)
}

/// Mints both roles' ways in.
pub async fn grant(host: &Host, node: &Node, api: &Api, servers: Vec<IpAddr>) -> Result<Access> {
    let distro = distro::of(&node.spec);
    let cluster = distro.cluster_id(host, node)?;
    let ticket = async |role| -> Result<Ticket> {
        let token = tokens::create(api, distro.token_groups(role)).await?;
        let way_in = distro.way_in(host, node, role, &token)?;
        Ok(Ticket { cluster: cluster.clone(), servers: servers.clone(), way_in })
    };
    let endpoint = node.spec.endpoint.clone().unwrap_or_else(|| node.api_at(node.address()));
    let kubeconfig = distro.credentials(host, node)?.aimed_at(&endpoint).kubeconfig(&node.spec.name);
    Ok(Access { server: ticket(Role::Server).await?, agent: ticket(Role::Agent).await?, kubeconfig })
}

/// Returns the version at which it found the ledger's Secret, and whether servers are changing.
pub async fn refresh(
    seed: &SeedClient,
    duty: &Duty,
    api: &Api,
    view: Option<&View>,
) -> Result<(Option<String>, bool)> {
    let (own, key) = (&duty.brief, &duty.brief.keyring()?.server);
    // The lifecycle refills an empty seed. One that holds another cluster is left alone.
    let at_seed = view
        .filter(|view| view.state == State::Established)
        .and_then(|view| Brief::open(&view.records, key).ok()?)
        .filter(|offered| offered.edition.era == own.edition.era && offered.cluster() == own.cluster())
        .map(|offered| offered.edition);
    let slot = Slot::get(api, ledger::SECRET).await?;
    let found = slot.0.metadata.resource_version.clone();
    let first = || Ledger { spec: json!(own.spec), orders: own.orders.clone(), ..Ledger::default() };
    let mut ledger = ledger::read(&slot, key)?.unwrap_or_else(first);
    // Issuing seals it.
    ledger.stale |= slot.has_clear();
    if ledger.earlier.is_some() {
        let servers = nodes::list(api, marks::SERVER_LABEL).await?;
        let differ = servers.iter().any(|server| rollout::is_behind(server, &ledger.orders));
        ledger.stale |= ledger.earlier.take_if(|_| !differ).is_some();
    }
    let servers = servers(&duty.node, api).await?;
    // Above the seed's too, in case etcd was restored from a snapshot.
    let known = at_seed.unwrap_or_default().max(own.edition);
    let is_whole =
        |parcel: &Parcel| parcel.records.first().is_some_and(|record| record.edition == ledger.edition);
    let records = match parcel::get(api, Role::Server).await?.filter(is_whole) {
        Some(parcel) if is_fresh(&ledger, known, &servers, Timestamp::now()) => parcel.records,
        _ => {
            let latest = known.max(ledger.edition);
            ledger.edition = Edition { revision: latest.revision + 1, ..latest };
            ledger.servers = servers;
            issue(duty, api, &mut ledger, slot).await?
        }
    };
    if at_seed.is_some_and(|edition| edition < ledger.edition) {
        let brief = Brief::open(&records, key)?.context("the records hold no spec")?;
        let cluster = brief.cluster().context("the records hold no ticket")?.to_owned();
        seed.act(Request::Refill { cluster, contents: brief.contents()? }).await?;
    }
    Ok((found, ledger.earlier.is_some()))
}

pub async fn await_change(api: &Api, version: Option<&str>, servers_change: bool) -> Result<()> {
    secrets::of(api)
        .await_change_of(ledger::SECRET, version, if servers_change { super::context::BRISK } else { ROUND })
        .await
}

async fn issue(duty: &Duty, api: &Api, ledger: &mut Ledger, slot: Slot) -> Result<Vec<Record>> {
    let mut keys = duty.brief.keyring()?.clone();
    if let Some(key) = &ledger.agent_key {
        keys.agent = key.parse().context("the agents' key in kube-system/nodeseed")?;
    }
    if std::mem::take(&mut ledger.revokes) {
        tokens::revoke(api).await?;
    }
    let access = grant(&duty.host, &duty.node, api, ledger.servers.clone()).await?;
    (ledger.issued, ledger.stale) = (Timestamp::now(), false);
    ledger.orders.servers_differ = ledger.earlier.is_some();
    let spec = parse_spec(&ledger.spec)?;
    let (agents_spec, serials) = match &ledger.earlier {
        Some(earlier) => (parse_spec(&earlier.spec)?, earlier.serials.clone()),
        None => (spec.clone(), ledger.orders.serials.clone()),
    };
    let Orders { summoned, peers, .. } = ledger.orders.clone();
    let agents_orders = Orders { serials, summoned, peers, ..Orders::default() };
    let is_written = slot.with_sealed(&keys.server, ledger).write(api).await?;
    ensure!(is_written, "the Secret kube-system/nodeseed changed meanwhile");
    let (for_servers, for_agents) = ((&spec, &ledger.orders), (&agents_spec, &agents_orders));
    let records = sealing::seal_apart(&keys, ledger.edition, for_servers, for_agents, Some(&access)).records;
    let agents_records = records.iter().filter(|record| record.is_for_agents()).cloned().collect();
    let key = (spec.generations.agent > 0).then(|| keys.agent.expose());
    parcel::put(api, Role::Agent, &Parcel { key, records: agents_records }).await?;
    // Last, because it shows that the edition went out whole.
    parcel::put(api, Role::Server, &Parcel { key: None, records: records.clone() }).await?;
    say(&format!("keeper: issued tickets, revision {}", ledger.edition.revision));
    Ok(records)
}
