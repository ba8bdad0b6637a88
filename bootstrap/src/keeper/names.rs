//! Hands a dead agent's name to the machine that asks for it. A server's, or a live node's, is never given.

use super::{Duty, LONGEST_WATCH, departures};
use crate::kube::marks::Entry;
use crate::kube::{Api, nodes};
use crate::node::board::say;
use anyhow::Result;

pub const CLAIMS_NAMESPACE: &str = "nodeseed-names";
/// Each is named as the Node that its maker wants gone, and says nothing else.
pub const CLAIMS: &str = "/apis/coordination.k8s.io/v1/namespaces/nodeseed-names/leases";

pub async fn settle_claims(duty: &Duty, api: &Api) -> Result<()> {
    let claims = api.list_metadata(CLAIMS, &[("limit", "200")]).await?;
    for name in nodes::items(&claims).iter().map(nodes::name) {
        if let Some(holder) = Entry::get(api, name).await?.filter(|node| !node.is_server && !node.is_live()) {
            say(&format!("keeper: {name} is silent, and another machine asks for its name"));
            departures::forget(duty, api, &[holder]).await?;
        }
        api.delete(&format!("{CLAIMS}/{name}")).await?;
    }
    if nodes::items(&claims).is_empty() {
        api.await_change(CLAIMS, "", &claims, LONGEST_WATCH).await?;
    }
    Ok(())
}
