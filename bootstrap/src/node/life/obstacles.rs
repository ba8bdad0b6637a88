//! What a joining server sees of etcd: the dead members in its way, and then its own vote.

use crate::distro::etcd::ETCD_PEER_PORT;
use crate::distro::{self, LocalNode};
use crate::host::Host;
use crate::net;
use anyhow::Result;
use nodeseed_core::model::etcd::EtcdMember;
use nodeseed_core::model::records::Ticket;
use nodeseed_core::rules::etcd;
use std::time::Duration;
use tokio::time::sleep;

const POLL: Duration = Duration::from_millis(100);

/// A dead machine takes seconds not to answer, so the first look does not wait for that. Naming a member removes
/// nothing: the keeper must itself have missed it for the whole grace.
pub(crate) async fn find(
    host: &Host,
    node: &LocalNode,
    ticket: &Ticket,
    is_first_look: bool,
) -> Result<Vec<u64>> {
    let distro = distro::of(&node.spec);
    let roster = async || distro.etcd_roster(host, node, Some(ticket)).await;
    let mut listed = roster().await?;
    if is_first_look {
        let mut accepting = net::accepting(listed.iter().filter_map(|member| member.address), ETCD_PEER_PORT);
        while let Some(address) = accepting.next().await {
            listed.iter_mut().for_each(|member| member.reachable |= member.address == Some(address));
        }
        if listed.iter().any(|member| !member.reachable) {
            return Ok(etcd::obstacles(&listed, &node.name)?);
        }
    }
    loop {
        let removal = async {
            loop {
                sleep(POLL).await;
                if let Some(now) = roster().await.ok().filter(|now| now.len() < listed.len()) {
                    return now;
                }
            }
        };
        listed = tokio::select! {
            members = distro.etcd_members(host, node, Some(ticket)) => return Ok(etcd::obstacles(&members?, &node.name)?),
            fewer = removal => fewer,
        };
    }
}

pub(crate) async fn await_vote(host: &Host, node: &LocalNode) {
    let votes = |member: &EtcdMember| member.address == Some(node.address()) && !member.learner;
    loop {
        let began = tokio::time::Instant::now();
        let listed = distro::of(&node.spec).etcd_roster(host, node, None).await;
        if listed.is_ok_and(|members| members.iter().any(votes)) {
            return;
        }
        sleep(net::pause_after(began)).await;
    }
}
