//! Why a member leaves, and how: it asks the keeper, which drains it and takes it out.

use super::local::LocalMachine;
use super::reporting;
use crate::cloud::Cloud;
use crate::distro::LocalNode;
use crate::keeper::cluster_state;
use crate::kube::failover::FailoverApi;
use crate::kube::status_of;
use crate::log::say;
use crate::node::driver::machine::WakeUp;
use anyhow::Result;
use nodeseed_core::model::journal::{Departure, Journal};
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::model::reports::Terms;
use nodeseed_core::rules::departures;
use nodeseed_core::rules::member::Task;
use nodeseed_core::spec::{LeaveOn, Span};
use reqwest::StatusCode;
use std::time::Duration;
use tokio::time::sleep;

const POLL: Duration = Duration::from_millis(250);

pub(crate) async fn await_reason_to_leave(machine: &LocalMachine, opened: &OpenedRecords) -> WakeUp {
    let Some((_, node, _)) = machine.ready().ok().filter(|_| !opened.records.is_empty()) else {
        return std::future::pending().await;
    };
    let usual = node.pool.drain_deadline();
    let cloud = node.pool.leaves_on(LeaveOn::Notice).then(|| Cloud::detect(&machine.host)).flatten();
    let (deadline, returns) = tokio::select! {
        request = machine.control_socket.await_request() => match cloud.as_ref().filter(|_| request.returns) {
            // GCP powers a machine off in the moment of its notice.
            Some(cloud) if let Ok(Some(notice)) = cloud.termination_notice().await => (Some(notice.deadline.min(usual)), true),
            _ => (request.deadline, request.returns),
        },
        deadline = await_notice(cloud.as_ref()) => (Some(deadline.min(usual)), true),
    };
    let Terms { deadline, patience } = departures::terms(deadline, returns, usual);
    WakeUp::Leave(Departure { deadline, returns, patience, is_ordered: false })
}

/// Returns the time that is left for a drain.
async fn await_notice(cloud: Option<&Cloud>) -> Span {
    let Some(cloud) = cloud else { return std::future::pending().await };
    let mut is_failing = false;
    loop {
        sleep(cloud.notice_interval()).await;
        let answer = cloud.termination_notice().await;
        match &answer {
            Ok(Some(notice)) => {
                say(&format!("leaving: {}", notice.reason));
                return notice.deadline;
            }
            Err(error) if !is_failing => {
                say(&format!("warning: a termination notice would be missed: {error:#}"))
            }
            _ => {}
        }
        is_failing = answer.is_err();
    }
}

/// A server goes on standing for keeper: if all of them leave, one must refuse.
pub(crate) async fn depart(
    machine: &LocalMachine,
    opened: &OpenedRecords,
    journal: &Journal,
) -> Result<bool> {
    machine.offer_to_keep(opened, journal)?;
    machine.unsettle();
    machine.reporter.update(|status| status.ready = Some(false));
    let ((_, node, _), failover) = (machine.ready()?, machine.failover_api(opened)?);
    let reason = loop {
        let member = reporting::member(machine, &node, opened, journal)?;
        let own = match reporting::find_node(machine, &failover, &node.name).await {
            // k3s stops honouring a certificate when its Node goes.
            Err(error) if status_of(&error) == Some(StatusCode::UNAUTHORIZED) => None,
            found => found?.filter(|found| member.owns(found)),
        };
        match own.as_ref().map(|own| (member.task(own), own)) {
            Some((Task::Report, own)) => reporting::report(machine, &failover, &member, own).await?,
            Some((Task::Stay(reason), _)) => break reason,
            Some((Task::Skip(_), _)) => {
                break "its journal is older than what the keeper knows; ask again".into();
            }
            Some(_) => {}
            None => match is_to_go(machine, opened, &node, &failover).await? {
                None => return Ok(true),
                Some(true) => {}
                Some(false) => break "its Node went before the keeper had heard of this; ask again".into(),
            },
        }
        sleep(POLL).await;
    };
    say(&format!("staying: {reason}"));
    machine.control_socket.refuse(&reason).await;
    Ok(false)
}

/// Whether the keeper means to take this server out of etcd. None once it is out. Its vote may be needed until then.
async fn is_to_go(
    machine: &LocalMachine,
    opened: &OpenedRecords,
    node: &LocalNode,
    failover: &FailoverApi,
) -> Result<Option<bool>> {
    let ((host, _, distro), key) = (machine.ready()?, machine.key()?);
    if !node.is_server() || !node.spec.has_embedded_etcd() {
        return Ok(None);
    }
    let roster = failover.call(async |api| cluster_state::get(api, key).await).await?.roster;
    let members = distro.etcd_roster(&host, node, opened.ticket.as_ref()).await?;
    let is_member = members.iter().any(|member| member.address == Some(node.address()));
    Ok(is_member.then(|| departures::is_under_way(&roster, &node.name)))
}
