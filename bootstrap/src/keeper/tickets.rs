//! Keeps the records fresh: the cluster state's spec, a young token, and the servers that live.

use super::context::{INTERVAL, KeeperContext};
use super::{cluster_state, record_cache};
use crate::distro::{self, LocalNode};
use crate::host::Host;
use crate::kube::secrets::{self, Slot};
use crate::kube::{Api, nodes, tokens};
use crate::log::say;
use crate::sealing;
use crate::seed::{Seed, SeedClient};
use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nodeseed_core::model::cluster_state::{ClusterState, parse_spec};
use nodeseed_core::model::node_labels;
use nodeseed_core::model::orders::Orders;
use nodeseed_core::model::records::{Access, OpenedRecords, RecordCache, Ticket};
use nodeseed_core::rules::rollout;
use nodeseed_core::rules::tickets::is_fresh;
use nodeseed_core::spec::Role;
use nodeseed_protocol::{Edition, Keyring, Record, Request, State, View};
use serde_json::json;
use std::net::IpAddr;

pub(crate) async fn servers(node: &LocalNode, api: &Api) -> Result<Vec<IpAddr>> {
    let mut servers = nodes::live_servers(api).await?;
    if let Err(place) = servers.binary_search(&node.address()) {
        servers.insert(place, node.address());
    }
    Ok(servers)
}

/// Mints both roles' tickets.
pub(crate) async fn grant(host: &Host, node: &LocalNode, api: &Api, servers: Vec<IpAddr>) -> Result<Access> {
    let distro = distro::of(&node.spec);
    let cluster = distro.cluster_id(host, node)?;
    let ticket = async |role| -> Result<Ticket> {
        let token = tokens::create(api, distro.token_groups(role)).await?;
        let join_credentials = distro.join_credentials(host, node, role, &token)?;
        Ok(Ticket { cluster: cluster.clone(), servers: servers.clone(), join_credentials })
    };
    let endpoint = node.spec.endpoint.clone().unwrap_or_else(|| node.api_at(node.address()));
    let kubeconfig = distro.credentials(host, node)?.aimed_at(&endpoint).kubeconfig(&node.spec.name);
    Ok(Access { server: ticket(Role::Server).await?, agent: ticket(Role::Agent).await?, kubeconfig })
}

/// Returns the version at which it found the cluster state's Secret, and whether servers are changing.
pub(crate) async fn refresh(
    seed: &SeedClient,
    context: &KeeperContext,
    api: &Api,
    view: Option<&View>,
) -> Result<(Option<String>, bool)> {
    let (own, key) = (&context.opened, &context.opened.keyring()?.server);
    // The lifecycle refills an empty seed. One that holds another cluster is left alone.
    let at_seed = view
        .filter(|view| view.state == State::Established)
        .and_then(|view| OpenedRecords::open(&view.records, key).ok()?)
        .filter(|offered| offered.edition.era == own.edition.era && offered.cluster() == own.cluster())
        .map(|offered| offered.edition);
    let slot = Slot::get(api, cluster_state::SECRET).await?;
    let found = slot.0.metadata.resource_version.clone();
    let first =
        || ClusterState { spec: json!(own.spec), orders: own.orders.clone(), ..ClusterState::default() };
    let mut state = cluster_state::read(&slot, key)?.unwrap_or_else(first);
    // Issuing seals it.
    state.stale |= slot.has_clear();
    if state.earlier.is_some() {
        let servers = nodes::list(api, node_labels::SERVER_LABEL).await?;
        let differ = servers.iter().any(|server| rollout::is_behind(server, &state.orders));
        state.stale |= state.earlier.take_if(|_| !differ).is_some();
    }
    let servers = servers(&context.node, api).await?;
    // Above the seed's too, in case etcd was restored from a snapshot.
    let known = at_seed.unwrap_or_default().max(own.edition);
    let is_fresh = is_fresh(&state, known, &servers, Timestamp::now());
    let records = match if is_fresh { intact_records(context, api, &state).await? } else { None } {
        Some(records) => records,
        None => {
            let latest = known.max(state.edition);
            state.edition = Edition { revision: latest.revision + 1, ..latest };
            state.servers = servers;
            issue(context, api, &mut state, slot).await?
        }
    };
    if at_seed.is_some_and(|edition| edition < state.edition) {
        let opened = OpenedRecords::open(&records, key)?.context("the records hold no spec")?;
        let cluster = opened.cluster().context("the records hold no ticket")?.to_owned();
        seed.act(Request::Refill { cluster, contents: opened.contents()? }).await?;
    }
    Ok((found, state.earlier.is_some()))
}

/// The records that were last issued, unless somebody has deleted or changed a copy of them, or a token in them.
async fn intact_records(
    context: &KeeperContext,
    api: &Api,
    state: &ClusterState,
) -> Result<Option<Vec<Record>>> {
    let (keys, distro, mut records) = (keys(context, state)?, distro::of(&context.node.spec), None);
    for role in [Role::Agent, Role::Server] {
        let Some(cache) = record_cache::get(api, role).await? else { return Ok(None) };
        let opened = OpenedRecords::open(&cache.records, keys.of(role)).ok().flatten();
        let Some(ticket) =
            opened.filter(|opened| opened.edition == state.edition).and_then(|opened| opened.ticket)
        else {
            return Ok(None);
        };
        if let Some(login) = distro.token_login(&ticket)
            && !tokens::is_intact(api, &login.token, distro.token_groups(role)).await?
        {
            return Ok(None);
        }
        records = Some(cache.records);
    }
    Ok(records)
}

fn keys(context: &KeeperContext, state: &ClusterState) -> Result<Keyring> {
    let mut keys = context.opened.keyring()?.clone();
    if let Some(key) = &state.agent_key {
        keys.agent = key.parse().context("the agents' key in kube-system/nodeseed")?;
    }
    Ok(keys)
}

pub(crate) async fn await_change(api: &Api, version: Option<&str>, servers_change: bool) -> Result<()> {
    secrets::of(api)
        .await_change_of(
            cluster_state::SECRET,
            version,
            if servers_change { super::context::BUSY_INTERVAL } else { INTERVAL },
        )
        .await
}

async fn issue(
    context: &KeeperContext,
    api: &Api,
    state: &mut ClusterState,
    slot: Slot,
) -> Result<Vec<Record>> {
    let keys = keys(context, state)?;
    if std::mem::take(&mut state.revokes) {
        tokens::revoke(api).await?;
    }
    let access = grant(&context.host, &context.node, api, state.servers.clone()).await?;
    (state.issued, state.stale) = (Timestamp::now(), false);
    state.orders.servers_differ = state.earlier.is_some();
    let spec = parse_spec(&state.spec)?;
    let (agents_spec, serials) = match &state.earlier {
        Some(earlier) => (parse_spec(&earlier.spec)?, earlier.serials.clone()),
        None => (spec.clone(), state.orders.serials.clone()),
    };
    let Orders { woken, peers, .. } = state.orders.clone();
    let agents_orders = Orders { serials, woken, peers, ..Orders::default() };
    let is_written = slot.with_sealed(&keys.server, state).write(api).await?;
    ensure!(is_written, "the Secret kube-system/nodeseed changed meanwhile");
    let (for_servers, for_agents) = ((&spec, &state.orders), (&agents_spec, &agents_orders));
    let records = sealing::seal_apart(&keys, state.edition, for_servers, for_agents, Some(&access)).records;
    let agents_records = records.iter().filter(|record| record.is_for_agents()).cloned().collect();
    let key = (spec.generations.agent > 0).then(|| keys.agent.expose());
    record_cache::put(api, Role::Agent, &RecordCache { key, records: agents_records }).await?;
    // Last, because it shows that the edition went out whole.
    record_cache::put(api, Role::Server, &RecordCache { key: None, records: records.clone() }).await?;
    say(&format!("keeper: issued tickets, revision {}", state.edition.revision));
    Ok(records)
}
