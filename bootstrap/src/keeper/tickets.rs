//! Keeps the records fresh: the cluster state's spec, a young token, and the servers that live.

use super::access;
use super::context::KeeperContext;
use super::record_cache;
use super::term::{Draft, Term};
use crate::distro::{self, LocalNode};
use crate::host::Host;
use crate::kube::{Api, nodes, tokens};
use crate::log::say;
use crate::sealing;
use crate::seed::{Seed, SeedClient};
use anyhow::{Context, Result};
use jiff::Timestamp;
use nodeseed_core::model::access::Holders;
use nodeseed_core::model::cluster_state::{ClusterState, parse_spec};
use nodeseed_core::model::node::Nodes;
use nodeseed_core::model::records::{Access, OpenedRecords, RecordCache, Ticket};
use nodeseed_core::rules::keeper::live_servers;
use nodeseed_core::rules::tickets::{is_fresh, publication};
use nodeseed_core::spec::Role;
use nodeseed_protocol::{Edition, Keyring, Record, Request, State, View};
use std::collections::BTreeSet;
use std::net::IpAddr;

fn with_own(node: &LocalNode, servers: Vec<IpAddr>) -> Vec<IpAddr> {
    BTreeSet::from_iter(servers.into_iter().chain([node.address()])).into_iter().collect()
}

/// For a cluster that has had no keeper yet.
pub(crate) async fn first_servers(node: &LocalNode, api: &Api) -> Result<Vec<IpAddr>> {
    Ok(with_own(node, nodes::live_servers(api).await?))
}

/// Mints both roles' tickets and the operator's kubeconfig, to follow the records `held`.
pub(crate) async fn grant(
    host: &Host,
    node: &LocalNode,
    api: &Api,
    servers: Vec<IpAddr>,
    holders: &Holders,
    held: &OpenedRecords,
) -> Result<Access> {
    let distro = distro::of(&node.spec);
    let cluster = distro.cluster_id(host, node)?;
    let ticket = async |role| -> Result<Ticket> {
        let token = tokens::create(api, distro.token_groups(role)).await?;
        let join_credentials = distro.join_credentials(host, node, role, &token)?;
        Ok(Ticket { cluster: cluster.clone(), servers: servers.clone(), join_credentials })
    };
    let kubeconfig = access::operators_kubeconfig(host, node, holders, held)?;
    access::bind(api, holders).await?;
    Ok(Access { server: ticket(Role::Server).await?, agent: ticket(Role::Agent).await?, kubeconfig })
}

/// Returns the version at which it found the cluster state's Secret.
pub(super) async fn refresh(
    seed: &SeedClient,
    context: &KeeperContext,
    term: &Term<'_>,
    nodes: &Nodes,
    view: Option<&View>,
) -> Result<Option<String>> {
    let (own, key) = (&context.opened, &term.key);
    // The lifecycle refills an empty seed. One that holds another cluster is left alone.
    let at_seed = view
        .filter(|view| view.state == State::Established)
        .and_then(|view| OpenedRecords::open(&view.records, key).ok()?)
        .filter(|offered| offered.edition.era == own.edition.era && offered.cluster() == own.cluster())
        .map(|offered| offered.edition);
    let locked = term.lock().await?;
    let (found, state) = (locked.version(), &locked.state);
    // Until the first round there may be no roster.
    if state.roster.nodes.is_empty() || state.roster.is_inherited {
        return Ok(found);
    }
    let servers = with_own(&context.node, live_servers(&state.roster, nodes));
    // Above the seed's too, in case etcd was restored from a snapshot.
    let known = at_seed.unwrap_or_default().max(own.edition);
    let is_fresh = is_fresh(state, known, &servers, Timestamp::now());
    let (edition, records) =
        match if is_fresh { intact_records(context, term.api, state).await? } else { None } {
            Some(records) => {
                let edition = state.edition;
                drop(locked);
                (edition, records)
            }
            None => {
                let latest = known.max(state.edition);
                let edition = Edition { revision: latest.revision + 1, ..latest };
                let mut draft = locked.into_draft();
                (draft.state.edition, draft.state.servers) = (edition, servers);
                (edition, issue(context, term, draft).await?)
            }
        };
    if at_seed.is_some_and(|at_seed| at_seed < edition) {
        let opened = OpenedRecords::open(&records, key)?.context("the records hold no spec")?;
        let cluster = opened.cluster().context("the records hold no ticket")?.to_owned();
        seed.act(Request::Refill { cluster, contents: opened.contents()? }).await?;
    }
    Ok(found)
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

async fn issue(context: &KeeperContext, term: &Term<'_>, mut draft: Draft<'_>) -> Result<Vec<Record>> {
    let (api, state) = (term.api, &mut draft.state);
    let keys = keys(context, state)?;
    if std::mem::take(&mut state.revokes) {
        tokens::revoke(api).await?;
    }
    access::sign_for_holders(&context.host, &context.node, state)?;
    let access = grant(
        &context.host,
        &context.node,
        api,
        state.servers.clone(),
        &state.orders.holders,
        &context.opened,
    )
    .await?;
    (state.issued, state.stale) = (Timestamp::now(), false);
    let (spec, publication, edition) =
        (parse_spec(&state.spec)?, publication(state, sealing::derive)?, state.edition);
    term.store(draft).await?.context("the Secret kube-system/nodeseed changed meanwhile")?;
    let records = sealing::seal_publication(&keys, edition, &spec, publication, Some(&access)).records;
    let agents_records = records.iter().filter(|record| record.is_for_agents()).cloned().collect();
    let key = (spec.generations.agent > 0).then(|| keys.agent.expose());
    record_cache::put(term, edition, Role::Agent, RecordCache { key, records: agents_records }).await?;
    // Last, because it shows that the edition went out whole.
    record_cache::put(term, edition, Role::Server, RecordCache { key: None, records: records.clone() })
        .await?;
    say(&format!("keeper: issued tickets, revision {}", edition.revision));
    Ok(records)
}
