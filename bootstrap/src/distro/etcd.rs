//! What the embedded etcd has in common on both distributions.

use super::LocalNode;
pub(crate) use crate::datastore::members::CLIENT_PORT as ETCD_CLIENT_PORT;
use crate::datastore::members::Members;
use crate::net::poll;
use anyhow::{Context, Result};
use nodeseed_core::model::records::Ticket;
use nodeseed_core::problem::Problem;
use std::net::SocketAddr;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(180);
pub(crate) const ETCD_PEER_PORT: u16 = 2380;

/// The host of an etcd peer URL.
pub(crate) fn peer_address(url: &str) -> Option<std::net::IpAddr> {
    url::Url::parse(url).ok()?.host_str()?.trim_matches(['[', ']']).parse().ok()
}

/// Gives this server's member its new address, through any etcd that has a quorum. `login` gets the authority, a
/// certificate and its key. A server that is no longer a member is left to find that out.
pub(super) async fn move_member(
    node: &LocalNode,
    ticket: Option<&Ticket>,
    is_own: impl Fn(&str) -> bool,
    login: impl Fn() -> Result<[String; 3]>,
) -> Result<()> {
    let url = |address, port| format!("https://{}", SocketAddr::new(address, port));
    let servers =
        [node.address()].into_iter().chain(ticket.into_iter().flat_map(|ticket| ticket.servers.clone()));
    let endpoints = Vec::from_iter(servers.map(|server| url(server, ETCD_CLIENT_PORT)));
    let peer_url = url(node.address(), ETCD_PEER_PORT);
    let moved = poll("etcd", PATIENCE, async || {
        Members::open(&endpoints, &login()?).await?.set_peer_url(&is_own, &peer_url).await
    });
    moved.await.context(Problem::new(
        "this server's address has changed, and no quorum of etcd can be told",
        "give most servers their earlier addresses back; DHCP reservations keep them",
    ))
}
