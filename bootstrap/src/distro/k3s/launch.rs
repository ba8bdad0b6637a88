//! Starts k3s and waits until the node is in its cluster.

use super::tokens::{JoinCredentials, Token};
use super::{K3s, config, etcd, layout, messages};
use crate::distro::LocalNode;
use crate::distro::traits::{Data, Membership};
use crate::host::Host;
use crate::kube::{Api, Credentials, nodes};
use crate::{datastore, net};
use anyhow::{Context, Result, bail, ensure};
use nodeseed_core::list;
use nodeseed_core::model::records::Ticket;
use nodeseed_core::model::step::{ServiceState, Step};
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::datastore::Verdict;
use nodeseed_core::spec::{Secret, Version, yaml};
use std::time::Duration;

/// A small board needs minutes to unpack k3s and import its images.
pub(super) const PATIENCE: Duration = Duration::from_secs(480);
/// Each look costs a process, and can only hasten a failure.
const LOG_EVERY: Duration = Duration::from_secs(1);
const LOG_LINES: usize = 300;

pub(crate) async fn found(host: &Host, node: &LocalNode, datastore: Verdict) -> Result<()> {
    // Turned on in a cluster that has no key, it would have each server make one of its own.
    let encrypts = matches!(datastore, Verdict::Empty | Verdict::Continue { encrypted: true });
    start(host, node, &config::steps(node, None, encrypts)?).await
}

pub(crate) async fn join(host: &Host, node: &LocalNode, ticket: &Ticket) -> Result<()> {
    check_skew(node.version, JoinCredentials::of(ticket)?.version)?;
    if let Some(target) = K3s.external_datastore(host, node)? {
        datastore::expect_cluster(&target).await?;
    }
    let mut ticket = ticket.clone();
    if !node.is_server() || config::has_etcd(node) {
        choose_server(host, node, &mut ticket).await?;
    }
    let mut node = node.clone();
    let must_ask = config::has_etcd(&node)
        && config::joins_by_document(&node)
        && !node.pool.env.contains_key("K3S_AGENT_TOKEN");
    if let Some(server) = node.spec.endpoint.clone().filter(|_| must_ask) {
        node.setup.spec.k3s.agent_token =
            super::agent_password::ask(&server, &ticket).await?.map(Secret::Text);
    }
    let node = &node;
    start(host, node, &K3s.join_steps(node, &ticket)?).await?;
    ensure!(
        !node.is_server() || Token::of_server(host, node)?.ca_hash == ticket.cluster,
        Problem::new(
            "k3s came up in another cluster than the one that this node was to join",
            "check the datastore; if this machine held an earlier cluster, run `nodeseed node reset`"
        )
    );
    Ok(())
}

pub(crate) fn check_skew(own: Version, cluster: Option<Version>) -> Result<()> {
    let Some(cluster) = cluster.filter(|cluster| own.minor > cluster.minor) else { return Ok(()) };
    bail!(Problem::new(
        format!("this node has k3s {own}, too new for a cluster that runs {cluster}"),
        format!(
            "upgrade the servers first, or set `version` to {cluster} and use an image with no newer k3s"
        )
    ))
}

/// Leaves a server that answers at the head of the ticket.
async fn choose_server(host: &Host, node: &LocalNode, ticket: &mut Ticket) -> Result<()> {
    let mut targets = config::join_targets(node, ticket);
    ensure!(!targets.is_empty(), config::no_server());
    // Keeping to the server of an earlier attempt spares k3s a restart.
    let written =
        host.read(layout::CONFIG)?.and_then(|text| yaml::read(text.as_bytes()).ok()).unwrap_or_default();
    targets.sort_by_key(|target| written["server"] != format!("https://{target}"));
    for target in &targets {
        if net::completes_tls(target).await {
            ticket.servers.sort_by_key(|&address| node.api_at(address) != *target);
            return Ok(());
        }
    }
    // The others may be silent for want of this member's vote.
    ensure!(
        host.exists(layout::in_data_dir(node, "server/db/etcd/member/wal")),
        Problem::new(
            format!("no k3s server answers at {}", list::comma_separated(&targets)),
            "check that a server is up, and the load balancer and firewalls on the way"
        )
    );
    Ok(())
}

pub(crate) async fn start(host: &Host, node: &LocalNode, steps: &[Step]) -> Result<()> {
    host.apply(&super::containerd::removal(host, node)?).await?;
    await_start(host, node, steps).await?;
    follow_address(host, node).await
}

pub(crate) async fn follow_address(host: &Host, node: &LocalNode) -> Result<()> {
    if !super::flannel::has_wrong_address(host, node).await? {
        return Ok(());
    }
    let restart = [ServiceState::Stopped, ServiceState::Running]
        .map(|state| Step::service(layout::service(node.role), state));
    await_start(host, node, &restart).await
}

async fn await_start(host: &Host, node: &LocalNode, steps: &[Step]) -> Result<()> {
    let log = async || host.service_log(layout::service(node.role), LOG_LINES).await;
    let before = log().await;
    host.apply(steps).await?;
    let failure = async {
        loop {
            tokio::time::sleep(LOG_EVERY).await;
            if let Some(problem) = messages::verdict(&before, &log().await) {
                return problem;
            }
        }
    };
    let arrival = tokio::select! {
        biased;
        arrival = net::poll("k3s", PATIENCE, async || arrived(host, node).await) => arrival,
        problem = failure => bail!(problem),
    };
    if arrival.is_err() {
        let said = messages::last_word(&log().await).unwrap_or_else(|| "nothing".into());
        return arrival.context(Problem::new(
            format!("k3s did not come up, and last said: {said}"),
            messages::READ_LOG,
        ));
    }
    // k3s does not flush its keys, and a power cut would leave them empty.
    let mut keys: Vec<String> = ["server/tls", "server/cred", "server/token", "server/db/etcd/name"]
        .map(|path| layout::in_data_dir(node, path))
        .into();
    let agent = layout::in_data_dir(node, "agent");
    keys.extend(
        host.list(&agent).iter().filter(|name| name.contains('.')).map(|name| format!("{agent}/{name}")),
    );
    host.flush(&keys.iter().map(String::as_str).chain([layout::NODE_IDENTITY]).collect::<Vec<_>>())
}

async fn arrived(host: &Host, node: &LocalNode) -> Result<()> {
    let api = Api::new(&Credentials::read(host, &layout::kubeconfig(node))?)?;
    if node.is_server() {
        api.ready().await?;
        Token::of_server(host, node)?;
    }
    let own = nodes::get(&api, &node.name).await?;
    // k3s adds the label a little later, and others find the servers by it.
    ensure!(
        !node.is_server() || nodes::entry(&own).labels.is_server,
        "k3s has not marked the Node as a server"
    );
    if config::has_etcd(node) {
        let members = etcd::as_known_here(host, node).await?;
        let votes = members.iter().any(|member| member.node == node.name && !member.learner);
        ensure!(votes, "this server does not vote in etcd");
    }
    Ok(())
}
