//! The end of `apply`: it waits until the cluster is well.

use super::commentary::Commentary;
use super::rollout::{REFRESH, await_keeper};
use crate::addons;
use crate::addons::record::Record;
use crate::operator::admin::Admin;
use crate::operator::change::Change;
use crate::operator::overview::shortfall::{not_ready, summary};
use crate::operator::remote::Remote;
use anyhow::Result;
use nodeseed_core::model::cluster_state::ClusterState;
use nodeseed_core::model::node::Nodes;
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::Cni;
use std::collections::BTreeSet;
use std::time::Instant;

/// With no `seed`, it goes by Kubernetes alone.
pub(super) async fn await_health(
    admin: &Admin,
    seed: Option<&Remote>,
    change: &Change<'_>,
    addons: &addons::Change,
    commentary: &Commentary,
) -> Result<()> {
    loop {
        await_keeper(admin, change, commentary).await?;
        let asked = Instant::now();
        let (records, (state, nodes)) = (admin.insist(Record::all).await?, admin.state_and_nodes().await?);
        let (mut faults, shown) = match seed {
            Some(remote) => faults_at_seed(remote, &state, &nodes).await,
            None => Default::default(),
        };
        let unready = nodes
            .values()
            .filter(|node| node.is_live() && !node.is_ready && change.to.cni != Some(Cni::None));
        faults.extend(unready.map(|node| not_ready(&node.name)));
        if faults.is_empty() {
            let unfinished = addons.unfinished(&records, &Vec::from_iter(shown.iter().map(String::as_str)));
            faults.extend(unfinished.iter().map(|name| format!("add-on {name} is changing")));
        }
        if faults.is_empty() {
            return Ok(());
        }
        commentary.say("health", format!("not done yet: {}", summary(&faults)))?;
        commentary
            .awaited
            .replace(format!("the cluster has the spec, but is not well: {}", summary(&faults)));
        tokio::time::sleep(REFRESH.max(4 * asked.elapsed())).await;
    }
}

/// And the add-ons that the seed shows.
async fn faults_at_seed(remote: &Remote, state: &ClusterState, nodes: &Nodes) -> (Vec<String>, Vec<String>) {
    let mut overview = match remote.overview().await {
        Ok(overview) if overview.cluster.is_some() => overview,
        Ok(_) => return (vec!["the servers have yet to fill the seed".into()], Vec::new()),
        Err(error) => return (vec![Problem::of(&error).cause], Vec::new()),
    };
    // Kubernetes misses a node sooner than the seed does, and knows better whether it is Ready.
    let silent =
        BTreeSet::from_iter(nodes.values().filter(|node| !node.is_live()).flat_map(|node| &node.labels.id));
    overview.nodes.retain(|seen| !silent.contains(&seen.status.id));
    overview.nodes.iter_mut().for_each(|seen| seen.status.ready = None);
    let heard = BTreeSet::from_iter(overview.nodes.iter().map(|seen| &seen.status.id));
    let expected = state
        .roster
        .nodes
        .iter()
        .filter(|(name, it)| state.orders.seed.is_some() && it.signs && it.is_live(name, nodes));
    let missing = expected.filter(|(_, entry)| entry.id.as_ref().is_some_and(|id| !heard.contains(id)));
    let faults = overview
        .unwell()
        .into_iter()
        .chain(missing.map(|(name, _)| format!("{name} has not reached this seed")));
    (faults.collect(), overview.addons.iter().map(|addon| addon.name.clone()).collect())
}
