//! All that faces the network.

mod backup_routes;
mod credentials;
mod exchange_routes;
mod failures;
mod gate;
mod listener;
mod refused;
mod routes;
mod socket;

pub use listener::{Acceptor, bind, serve};
pub use routes::routers;

use std::net::{IpAddr, Ipv6Addr};
use tokio::sync::watch;

/// Turns true when the server is told to stop.
type Stopping = watch::Receiver<bool>;

async fn stopped(stopping: &Stopping) {
    let _ = stopping.clone().wait_for(|&stop| stop).await;
}

/// What counts as one sender: an IPv4 address, or the /64 that one IPv6 host may have to itself.
fn source_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}
