//! Which server takes the next step with a new key for Secrets. Any two servers are at most one stage apart, so each
//! reads what the others write, and the earlier keys go only once every Secret has been stored again.

use super::clauses::Clause;
use crate::model::cluster_state::ClusterState;
use crate::model::key_rotation::{KeyRotation, KeyStage};
use crate::model::reports::Job;
use crate::model::roster::{Entry, Roster};

fn keys(entry: &Entry) -> Option<&[String]> {
    entry.report.as_ref()?.keys.as_deref()
}

/// The operator's order. One that is not done goes on instead. Fails with a server that could take no part.
pub fn begin(state: &mut ClusterState, key: String) -> Result<(), String> {
    let earlier = state.orders.key_rotation.clone();
    if earlier.as_ref().is_some_and(|earlier| !earlier.is_done()) {
        return Ok(());
    }
    let KeyRotation { number, mut retired, .. } = earlier.unwrap_or_default();
    for (name, entry) in state.roster.servers() {
        let known = keys(entry).filter(|_| entry.signs && entry.pool().is_some());
        retired.extend(known.ok_or(name)?.iter().cloned());
    }
    state.orders.key_rotation =
        Some(KeyRotation { number: number + 1, key, retired, ..KeyRotation::default() });
    state.stale = true;
    Ok(())
}

fn stages<'a>(rotation: &'a KeyRotation, roster: &'a Roster) -> impl Iterator<Item = Option<KeyStage>> {
    roster.servers().map(|(_, entry)| keys(entry).map(|keys| rotation.stage_of(keys)))
}

/// A server that has not told its keys holds the others back, and undoes nothing.
pub(super) fn advance(state: &mut ClusterState) {
    let Some(rotation) = &mut state.orders.key_rotation else { return };
    let Some(reached) = stages(rotation, &state.roster).map(|stage| stage.unwrap_or(rotation.reached)).min()
    else {
        return;
    };
    // Tickets hold the keys for servers that join.
    state.stale |= reached != rotation.reached;
    rotation.reached = reached;
    rotation.is_rewritten &= reached >= KeyStage::Writes;
}

pub(super) fn job(state: &ClusterState, entry: &Entry) -> Option<Job> {
    let rotation = state.orders.key_rotation.as_ref().filter(|it| !it.is_done() && !state.stale)?;
    entry.pool().filter(|_| entry.is_server && entry.signs)?;
    let stage = match keys(entry).map(|keys| rotation.stage_of(keys)) {
        None => rotation.reached.max(KeyStage::Reads),
        Some(own)
            if stages(rotation, &state.roster).any(|other| other < Some(own))
                && Clause::KeysKeepStep.holds() =>
        {
            return None;
        }
        Some(KeyStage::Missing) => KeyStage::Reads,
        Some(KeyStage::Reads) => KeyStage::Writes,
        Some(KeyStage::Writes) if rotation.is_rewritten => KeyStage::Alone,
        Some(KeyStage::Writes | KeyStage::Alone) => return None,
    };
    Some(Job::Keys(rotation.number, stage))
}
