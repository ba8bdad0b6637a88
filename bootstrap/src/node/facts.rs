//! What the machine and its cloud say of it.

use crate::cloud::{Cloud, Instance};
use crate::distro::Setup;
use crate::host::Host;
use crate::log::say;
use crate::net;
use anyhow::Result;
use nodeseed_core::model::facts::Facts;
use nodeseed_core::model::journal::Identity;
use nodeseed_core::spec::AddressChoice;

/// The facts of the interface that this node's peers use.
pub(crate) async fn facts(host: &Host, setup: &Setup, identity: Option<&Identity>) -> Result<Facts> {
    let choice =
        identity.map(|identity| AddressChoice::Address(identity.address)).or(setup.pool.address.clone());
    let peers = setup.spec.endpoint.iter().map(|endpoint| &endpoint.host).chain(&setup.seed_host);
    let mut toward = None;
    for peer in peers.filter(|_| choice.is_none()) {
        toward = toward.or(net::resolve(peer).await.ok().and_then(|addresses| addresses.first().copied()));
    }
    host.facts(choice.as_ref(), toward)
}

/// What the cloud says of this machine. Unless the pool has its placeholders, a node does without.
pub(crate) async fn instance(host: &Host, setup: &Setup, running: bool) -> Result<Instance> {
    if let Some(kept) = Instance::kept(host) {
        return Ok(kept);
    }
    let is_needed = Instance::is_needed_by(&setup.pool);
    let Some(cloud) = Cloud::detect(host).filter(|_| is_needed || !running) else {
        return Ok(Instance::default());
    };
    let mut retry = net::Retry::new();
    let mut answer = cloud.instance().await;
    for _ in 0..2 {
        if answer.is_err() {
            tokio::time::sleep(retry.next_delay()).await;
            answer = cloud.instance().await;
        }
    }
    answer.or_else(|error| {
        if is_needed {
            return Err(error);
        }
        say(&format!("going on without topology labels: {error:#}"));
        Ok(Instance::default())
    })
}
