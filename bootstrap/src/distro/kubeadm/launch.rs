//! Runs kubeadm over whatever an earlier attempt left, and undoes it.

use super::ticket::JoinCredentials;
use super::{
    ADMIN_CONF, BOOTSTRAP_CONF, CONFIG, DISCOVERY_CONF, ETCD_MANIFEST, KUBELET, KUBELET_CONF, Kubeadm,
    PATCHES, PATIENCE, config, encryption, etcd_data, messages, steps, update,
};
use super::{client_certificate, key_types};
use crate::distro::traits::{Data, Etcd, Service};
use crate::distro::{LocalNode, Setup, kube_vip};
use crate::host::{Failed, Host};
use crate::kube::{Api, nodes};
use crate::net::poll;
use anyhow::{Result, ensure};
use nodeseed_core::model::etcd::EtcdMember;
use nodeseed_core::model::records::Ticket;
use nodeseed_core::model::step::{Command, ServiceState, Step};
use tokio::net::TcpStream;

pub(crate) async fn found(host: &Host, node: &LocalNode) -> Result<()> {
    // An etcd that died in its first moments never elects a leader. Nobody has a way into its data
    // yet, so unless it serves, it starts afresh under the same keys.
    let data = etcd_data(node).join("member");
    let serves = async { Api::new(&Kubeadm.credentials(host, node)?)?.ready().await };
    if super::data::has_etcd(node) && host.exists(&data) && serves.await.is_err() {
        halt(host, node).await?;
        host.apply(&[Step::remove(data)]).await?;
    }
    key_types::make_service_account_key(host, node).await?;
    init(host, node, Some(encryption::for_founder(host)?)).await
}

/// Over whatever data is there.
pub(super) async fn init(host: &Host, node: &LocalNode, encryption_keys: Option<String>) -> Result<()> {
    let mut steps = steps::found(node, &unfit_phases(host, node), encryption_keys)?;
    let final_pod = steps.pop_if(|_| kube_vip::of(node).is_some());
    apply(host, &steps).await.map_err(|error| kube_vip::with_hint(node, error))?;
    confirm(host, node).await?;
    let Some(final_pod) = final_pod else { return Ok(()) };
    // kubeadm has just restarted the kubelet, which may never replace a static pod that changes while it starts.
    let credentials = Kubeadm.credentials(host, node)?;
    kube_vip::await_address(node, &credentials, steps::kubeconfig_during_init(node)).await?;
    host.apply(&[final_pod]).await?;
    kube_vip::await_address(node, &credentials, ADMIN_CONF).await
}

pub(crate) async fn join(host: &Host, node: &LocalNode, ticket: &Ticket) -> Result<()> {
    let join_credentials = JoinCredentials::of(ticket)?;
    let mut skipped = unfit_phases(host, node);
    if host.exists(ETCD_MANIFEST) {
        // This server may vote already, and then the cluster may be waiting for it.
        skipped.push("check-etcd");
        host.apply(&[Step::service(KUBELET, ServiceState::Running)]).await?;
    }
    if host.exists(KUBELET_CONF) {
        // That phase takes this node's own Node for a clash of names.
        skipped.push("kubelet-start");
        host.apply(&[Step::service(KUBELET, ServiceState::Running)]).await?;
    }
    let steps = steps::join(node, &join_credentials, &ticket.servers, &skipped)?;
    if let Err(error) = client_certificate::provide(host, node, ticket).await {
        host.report(format!("leaving it to the kubelet to ask for its certificate: {error:#}"));
    }
    let joining = apply(host, &steps);
    tokio::pin!(joining);
    let mut may_hasten = node.is_server() && !host.exists(KUBELET_CONF);
    tokio::select! {
        joined = &mut joining => joined?,
        () = await_own_api(host, node), if may_hasten => {
            may_hasten = false;
            let (joined, restarted) = tokio::join!(joining, hasten_kubelet(host, node));
            joined.and(restarted)?;
        }
    }
    if host.exists(ETCD_MANIFEST) {
        poll("this server to vote in etcd", PATIENCE, async || {
            ensure!(
                own_member(host, node, None).await?.is_some_and(|member| !member.learner),
                "it is a learner"
            );
            Ok(())
        })
        .await?;
    }
    confirm(host, node).await?;
    if may_hasten {
        hasten_kubelet(host, node).await?;
    }
    host.apply(&[Step::remove(CONFIG), Step::remove(DISCOVERY_CONF)]).await.map(drop)
}

async fn await_own_api(host: &Host, node: &LocalNode) {
    // The port is the cheaper question.
    let is_ready = async || {
        TcpStream::connect((node.address(), node.api_port())).await?;
        Api::new(&Kubeadm.credentials(host, node)?)?.ready().await
    };
    while poll("this server's API", PATIENCE, is_ready).await.is_err() {}
}

/// From 1.33 a server's kubelet asks only its own API, which it must first start. By then it has failed often
/// enough to wait up to half a minute between tries. A restart forgets that, and leaves the pods running.
async fn hasten_kubelet(host: &Host, node: &LocalNode) -> Result<()> {
    let own = async { nodes::find(&Api::new(&Kubeadm.credentials(host, node)?)?, &node.name).await }.await;
    if own.is_ok_and(|own| own.is_none_or(|own| !own.is_ready)) {
        host.apply(&update::restart_kubelet()).await?;
    }
    Ok(())
}

pub(crate) async fn withdraw(host: &Host, node: &LocalNode, ticket: &Ticket) -> Result<bool> {
    if !node.is_server() {
        return Ok(!host.exists(KUBELET_CONF));
    }
    let Some(etcd) = JoinCredentials::of(ticket)?.etcd else {
        return Ok(!host.exists(ETCD_MANIFEST) && !host.exists(KUBELET_CONF));
    };
    match own_member(host, node, Some(ticket)).await? {
        Some(member) if member.learner => {
            etcd.remove(&steps::others(node, &ticket.servers), member.id).await.map(|()| true)
        }
        member => Ok(member.is_none()),
    }
}

pub(crate) async fn halt(host: &Host, setup: &Setup) -> Result<()> {
    host.apply(&[ServiceState::Disabled, ServiceState::Stopped].map(|state| Step::service(KUBELET, state)))
        .await?;
    host.kill_pods().await?;
    kube_vip::release_address(host, setup).await
}

pub(crate) async fn wipe(host: &Host, setup: &Setup) -> Result<()> {
    halt(host, setup).await?;
    // Without admin.conf kubeadm leaves the cluster alone, and does not wait for its API.
    let mut steps: Vec<Step> = Kubeadm.state_paths(setup).into_iter().map(Step::remove).collect();
    if host.which("kubeadm").is_some() {
        let socket = format!("--cri-socket={}", config::cri_socket(setup));
        steps.push(Step::Run(Command::new("kubeadm", &["reset", "phase", "cleanup-node", &socket])));
    }
    steps.extend(
        [CONFIG, DISCOVERY_CONF, PATCHES, config::AUDIT_POLICY, config::OIDC_AUTHORITY, encryption::PATH]
            .map(Step::remove),
    );
    steps.push(steps::hosts_block(String::new()));
    host.apply(&steps).await.map(drop)
}

/// Preflight refuses the files and ports of an earlier attempt; the phases after it take them over.
fn unfit_phases(host: &Host, node: &LocalNode) -> Vec<&'static str> {
    let begun = Kubeadm.state_paths(node).iter().any(|path| host.exists(path));
    if begun { vec!["preflight"] } else { Vec::new() }
}

/// Waits until the node is what kubeadm said it is, and makes that survive a power cut.
async fn confirm(host: &Host, node: &LocalNode) -> Result<()> {
    poll("this node to be registered", PATIENCE, async || {
        let api = Api::new(&Kubeadm.credentials(host, node)?)?;
        if node.is_server() {
            api.ready().await?;
        }
        nodes::get(&api, &node.name).await
    })
    .await?;
    host.apply(&[Step::remove(BOOTSTRAP_CONF)]).await?;
    host.flush(&[
        "/etc/kubernetes",
        "/var/lib/kubelet/pki",
        "/var/lib/kubelet/config.yaml",
        "/var/lib/kubelet/kubeadm-flags.env",
    ])
}

async fn own_member(host: &Host, node: &LocalNode, ticket: Option<&Ticket>) -> Result<Option<EtcdMember>> {
    Ok(Kubeadm
        .etcd_members(host, node, ticket)
        .await?
        .into_iter()
        .find(|member| member.address == Some(node.address())))
}

/// A known failure becomes its cause and remedy, and kubeadm's own words go to the log.
async fn apply(host: &Host, steps: &[Step]) -> Result<()> {
    let Err(error) = host.apply(steps).await else { return Ok(()) };
    let Some(Failed { said, .. }) = error.downcast_ref() else { return Err(error) };
    // kubeadm reports a kubelet that exits as a mere timeout.
    let health = host.service_health(KUBELET).await?;
    let mut known = None;
    if health.has_failed || (health.running && health.restarts >= 2) {
        known = messages::of_kubelet(&host.service_log(KUBELET, 100).await);
    }
    let Some(problem) = known.or_else(|| messages::of_kubeadm(said)) else { return Err(error) };
    host.report(said);
    Err(problem.into())
}
