//! Keeps a node's firewall open to just the cluster's nodes, as they come and go.

use super::local::{Held, LocalMachine};
use crate::distro::LocalNode;
use crate::host::{Host, Needs, PeersKnown};
use crate::keeper::peers::{self, Addresses};
use crate::log::say;
use crate::net::{self, Retry};
use crate::node::pool;
use crate::seed::News;
use anyhow::{Result, ensure};
use ipnet::IpNet;
use nodeseed_core::list::comma_separated;
use nodeseed_core::model::etcd::JoinNote;
use nodeseed_core::model::node_labels::FIREWALL;
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_protocol::{Edition, Purpose, RoleKey};
use serde_json::json;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

/// How long a server that has asked to join is let in before the records name it. Also how often a node looks
/// whether a firewall has been turned on.
const GRACE: Duration = Duration::from_secs(600);

/// What outlasts one round.
struct Memory {
    started: Instant,
    /// The seed's records, which the lifecycle does not take while it joins.
    offered: Option<OpenedRecords>,
    /// When each server was last seen in the seed's join slot.
    joiners: BTreeMap<IpAddr, Instant>,
    /// What was last asked of the firewall, when, and whether there was one.
    applied: Option<(Needs, Instant, bool)>,
    /// What the keeper was last told, and under which records.
    announced: Option<(Option<String>, Edition)>,
    addresses: Addresses,
}

/// Never returns.
pub(crate) async fn follow_peers(
    machine: &LocalMachine,
    key: Option<&RoleKey>,
    mut news: Option<watch::Receiver<News>>,
) {
    let (mut helds, mut retry, mut said) = (machine.held.subscribe(), Retry::new(), None);
    let mut memory = Memory::new();
    loop {
        if let Some((key, news)) = key.zip(news.as_mut()) {
            memory.hear(key, &news.borrow_and_update());
        }
        let held = helds.borrow_and_update().clone();
        let result = match &held {
            Some(held) => admit_peers(machine, held, &mut memory).await,
            None => Ok(None),
        };
        let complaint =
            result.as_ref().err().map(|error| format!("cannot keep the firewall current: {error:#}"));
        match &complaint {
            Some(new) if complaint != said => say(new),
            Some(_) => {}
            None => retry.reset(),
        }
        said = complaint;
        let pause = if result.is_ok() { GRACE } else { retry.next_delay() };
        let nodes = result.ok().flatten();
        let (nodes_change, seed_speaks) = (
            async {
                if peers::await_change(&machine.api().ok()?, nodes.as_ref()?).await.is_err() {
                    sleep(Retry::new().next_delay()).await;
                }
                Some(())
            },
            async { news.as_mut()?.changed().await.ok() },
        );
        tokio::select! {
            _ = helds.changed() => {}
            Some(()) = seed_speaks => {}
            Some(()) = nodes_change => {}
            () = sleep(pause) => {}
        }
    }
}

/// Returns the list of Nodes, if it went by one.
async fn admit_peers(
    machine: &LocalMachine,
    held: &Held,
    memory: &mut Memory,
) -> Result<Option<peers::NodeList>> {
    let (host, node, _) = machine.ready()?;
    let own = pool::own_networks(&node, host.subnets(node.address())?);
    let mut needs = Needs { peers: own.clone(), ..pool::needs(&node) };
    if machine.document.seed.is_none() {
        return admit_without_seed(machine, &host, &node, needs, held, memory).await;
    }
    let opened = memory.newest(&held.opened).clone();
    let listed = opened.orders.peers.as_ref();
    let servers = opened.ticket.iter().flat_map(|ticket| ticket.servers.iter().copied());
    memory.joiners.retain(|_, seen| seen.elapsed() < GRACE);
    let others = servers
        .chain(memory.joiners.keys().copied())
        .chain(listed.iter().flat_map(|it| it.addresses.clone()));
    admit(&mut needs, &node, others);
    let is_complete = listed.is_some_and(|listed| listed.suffice_for(&own));
    needs.peers_known = memory.knowledge(&node, is_complete);
    let has_firewall = memory.apply(&host, needs).await?;

    let networks = has_firewall.then(|| comma_separated(&Vec::from_iter(&own)));
    let is_news = match &memory.announced {
        // The Node may have been made afresh since.
        Some((told, edition)) => {
            *told != networks || (has_firewall && !is_complete && *edition != opened.edition)
        }
        None => has_firewall || (listed.is_some() && host.has_had_firewall()),
    };
    if is_news && held.is_member {
        let (label, annotation) =
            (json!({FIREWALL: has_firewall.then_some("true")}), json!({FIREWALL: networks}));
        ensure!(
            machine.failover_api(&opened)?.mark(&node.name, label, annotation).await?,
            "its Node is not registered"
        );
        memory.announced = Some((networks, opened.edition));
    }
    Ok(None)
}

/// A server asks the API where the nodes are. An agent may not, and goes by its settings and its endpoint.
async fn admit_without_seed(
    machine: &LocalMachine,
    host: &Host,
    node: &LocalNode,
    mut needs: Needs,
    held: &Held,
    memory: &mut Memory,
) -> Result<Option<peers::NodeList>> {
    if !host.has_firewall(&needs).await {
        return Ok(None);
    }
    let endpoint = match &node.spec.endpoint {
        Some(endpoint) => net::resolve(&endpoint.host).await?,
        None => Vec::new(),
    };
    let is_own = |address: &IpAddr| needs.peers.iter().any(|network| network.contains(address));
    let is_one_network = endpoint.iter().chain(node.addresses()).all(is_own);
    let mut is_complete = !node.is_server() && (is_one_network || !needs.settings.node_networks.is_empty());
    admit(&mut needs, node, endpoint);
    let mut nodes = None;
    if node.is_server() && held.is_member {
        let (addresses, list) = memory.addresses.gather(host, node, &machine.api()?).await?;
        admit(&mut needs, node, addresses);
        (is_complete, nodes) = (true, Some(list));
    }
    needs.peers_known = memory.knowledge(node, is_complete);
    memory.apply(host, needs).await?;
    Ok(nodes)
}

fn admit(needs: &mut Needs, node: &LocalNode, addresses: impl IntoIterator<Item = IpAddr>) {
    let others = addresses.into_iter().filter(|address| !node.facts.addresses.contains(address));
    needs.peers.extend(others.map(IpNet::from));
}

impl Memory {
    fn new() -> Self {
        let (offered, joiners, applied, announced, addresses) = Default::default();
        Self { started: Instant::now(), offered, joiners, applied, announced, addresses }
    }

    /// A joining server must reach etcd before it has a Node. Only the servers' key can seal its note.
    fn hear(&mut self, key: &RoleKey, news: &News) {
        let Some(Ok(view)) = news else { return };
        let note = view.slot.as_ref().and_then(|holder| holder.open(key, Purpose::Joining));
        if let Some(note) = note.and_then(|note| serde_json::from_slice::<JoinNote>(&note).ok()) {
            self.joiners.insert(note.identity.address, Instant::now());
        }
        if self.offered.as_ref().is_none_or(|offered| offered.records != view.records) {
            self.offered = OpenedRecords::open(&view.records, key).ok().flatten();
        }
    }

    fn newest<'a>(&'a self, held: &'a OpenedRecords) -> &'a OpenedRecords {
        let follows = |offered: &&OpenedRecords| {
            offered.edition.era == held.edition.era
                && offered.edition > held.edition
                && held.cluster().is_none_or(|cluster| offered.cluster() == Some(cluster))
        };
        self.offered.as_ref().filter(follows).unwrap_or(held)
    }

    /// A server that has just started has forgotten who was joining, and must not shut out an etcd member.
    fn knowledge(&self, node: &LocalNode, is_complete: bool) -> PeersKnown {
        match is_complete {
            false => PeersKnown::Partly,
            true if node.is_server() && self.started.elapsed() < GRACE => PeersKnown::Nearly,
            true => PeersKnown::Fully,
        }
    }

    /// Whether there is a firewall.
    async fn apply(&mut self, host: &Host, needs: Needs) -> Result<bool> {
        if let Some((_, _, has_firewall)) =
            self.applied.as_ref().filter(|(last, at, _)| *last == needs && at.elapsed() < GRACE)
        {
            return Ok(*has_firewall);
        }
        let has_firewall = host.has_firewall(&needs).await;
        if has_firewall {
            host.mend_firewall(&needs).await?;
        }
        self.applied = Some((needs, Instant::now(), has_firewall));
        Ok(has_firewall)
    }
}
