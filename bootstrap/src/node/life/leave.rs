//! Why a member leaves, and how: it asks the keeper, which drains it and takes it out.

use super::local::LocalMachine;
use crate::cloud::Cloud;
use crate::distro::LocalNode;
use crate::kube::failover::FailoverApi;
use crate::kube::{nodes, status_of};
use crate::log::say;
use crate::node::driver::machine::WakeUp;
use anyhow::Result;
use nodeseed_core::model::journal::Departure;
use nodeseed_core::model::node_labels;
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::rules::departures;
use nodeseed_core::spec::{LeaveOn, Span};
use reqwest::StatusCode;
use serde_json::json;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const POLL: Duration = Duration::from_millis(250);
/// AWS advises this; its notice comes two minutes ahead, and the others' half a minute.
const NOTICE_EVERY: Duration = Duration::from_secs(5);
/// Leaves time to get out of etcd within AWS's notice. With a shorter one, set `drainDeadline`.
const NOTICE_DEADLINE: Span = Span::Seconds(90);
const KEEPERS_TIME: Duration = Duration::from_secs(15);

pub(crate) async fn await_reason_to_leave(machine: &LocalMachine, opened: &OpenedRecords) -> WakeUp {
    let Some((_, node, _)) = machine.ready().ok().filter(|_| !opened.records.is_empty()) else {
        return std::future::pending().await;
    };
    let usual = node.pool.drain_deadline();
    let notice = async {
        let Some(cloud) =
            node.pool.leaves_on(LeaveOn::Notice).then(|| Cloud::detect(&machine.host)).flatten()
        else {
            return std::future::pending().await;
        };
        loop {
            sleep(NOTICE_EVERY).await;
            if let Ok(Some(notice)) = cloud.termination_notice().await {
                say(&format!("leaving: {notice}"));
                return;
            }
        }
    };
    WakeUp::Leave(tokio::select! {
        request = machine.control_socket.await_request() => {
            let (deadline, patience) = departures::terms(request.deadline, request.returns, usual);
            machine.patience.set(patience);
            Departure { deadline, returns: request.returns }
        }
        () = notice => Departure { deadline: NOTICE_DEADLINE.min(usual), returns: true },
    })
}

pub(crate) async fn depart(
    machine: &LocalMachine,
    opened: &OpenedRecords,
    departure: Departure,
) -> Result<bool> {
    machine.keeper_context.send_replace(None);
    machine.check.unsettle();
    machine.reporter.update(|status| status.ready = Some(false));
    let (_, node, _) = machine.ready()?;
    let failover = machine.failover_api(opened)?;
    let own = async || match failover.entry(&node.name).await {
        // k3s stops honouring a certificate when its Node goes.
        Err(error) if status_of(&error) == Some(StatusCode::UNAUTHORIZED) => Ok(None),
        found => Ok::<_, anyhow::Error>(found?.filter(|own| own.id.as_ref().is_none_or(|id| *id == node.id))),
    };
    if own().await?.is_some() {
        let labels = json!({node_labels::LEAVING: departure.deadline, node_labels::AGREES: "true"});
        let mut terms = json!({node_labels::REFUSAL: null});
        if machine.control_socket.has_asker() {
            terms[node_labels::PATIENCE] = json!(machine.patience.get());
        }
        failover.mark(&node.name, labels, terms).await?;
    }
    while let Some(own) = own().await? {
        if own.leaving.is_none() {
            let reason = own.refusal.unwrap_or_else(|| "its Node was told to stay".into());
            say(&format!("staying: {reason}"));
            machine.control_socket.refuse(&reason).await;
            return Ok(false);
        }
        if node.is_server() {
            refuse_if_last(&failover, &node).await?;
        }
        sleep(POLL).await;
    }
    leave_etcd(machine, opened, &node, &failover).await.map(|()| true)
}

/// Its vote may be needed for its own removal, so it runs on until then.
async fn leave_etcd(
    machine: &LocalMachine,
    opened: &OpenedRecords,
    node: &LocalNode,
    failover: &FailoverApi,
) -> Result<()> {
    let (host, _, distro) = machine.ready()?;
    let since = Instant::now();
    while node.is_server() && node.spec.has_embedded_etcd() {
        let members = distro.etcd_members(&host, node, opened.ticket.as_ref()).await?;
        let Some(own) = members.iter().find(|member| member.address == Some(node.address())) else {
            break;
        };
        // The keeper died between the Node and the member.
        if since.elapsed() > KEEPERS_TIME {
            failover.call(async |api| distro.remove_member(&host, node, api, own).await).await?;
        }
        sleep(POLL).await;
    }
    Ok(())
}

/// With every server leaving there is no keeper to say no.
async fn refuse_if_last(failover: &FailoverApi, node: &LocalNode) -> Result<()> {
    failover
        .call(async |api| {
            let servers = nodes::list(api, node_labels::SERVER_LABEL).await?;
            if !departures::would_a_server_stay(&servers) {
                nodes::refuse_leave(api, &node.name, "no other server would stay").await?;
            }
            Ok(())
        })
        .await
}
