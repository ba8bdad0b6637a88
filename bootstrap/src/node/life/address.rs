//! Notices that a member's address is gone, and has the member take the one that its machine has now.

use super::local::LocalMachine;
use crate::log::say;
use crate::node::driver::machine::WakeUp;
use crate::node::facts::facts;
use anyhow::Result;
use nodeseed_core::model::journal::Journal;
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::rules::address::may_move;
use std::net::IpAddr;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const INTERVAL: Duration = Duration::from_secs(2);

/// An adopted server's configuration is not ours to change.
pub(crate) async fn new_address(
    machine: &LocalMachine,
    opened: &OpenedRecords,
    journal: &Journal,
) -> Option<IpAddr> {
    let lost = machine.address_lost.take();
    let own = journal.identity.as_ref().filter(|_| journal.is_member() && !journal.adopted)?.address;
    if machine.host.has_address(own).unwrap_or(true) {
        return None;
    }
    let setup = machine.setup(opened, journal).ok()?;
    let facts = facts(&machine.host, &setup, None).await.ok()?;
    // With its own gone, a floating address may be all that the machine has.
    let is_floating =
        |address: &IpAddr| setup.spec.endpoint.as_ref().is_some_and(|it| it.host == address.to_string());
    let address = facts.addresses.first().filter(|it| it.is_ipv4() == own.is_ipv4() && !is_floating(it))?;
    let since = lost.unwrap_or_else(Instant::now);
    machine.address_lost.set(Some(since));
    may_move(own, facts.network, since.elapsed()).then(|| {
        say(&format!("this machine's address has changed from {own} to {address}"));
        *address
    })
}

pub(crate) async fn await_move(machine: &LocalMachine, opened: &OpenedRecords, journal: &Journal) -> WakeUp {
    loop {
        if let Some(address) = new_address(machine, opened, journal).await {
            return WakeUp::Moved(address);
        }
        sleep(INTERVAL).await;
    }
}

pub(crate) async fn readdress(
    machine: &LocalMachine,
    opened: &OpenedRecords,
    journal: &Journal,
) -> Result<()> {
    machine.keeper_context.send_replace(None);
    machine.unsettle();
    let (host, node, distro) = machine.ready()?;
    let _task = host.begin(format!("moving to {}", node.address()));
    distro.readdress(&host, &node, &journal.moved_from, opened.ticket.as_ref()).await
}
