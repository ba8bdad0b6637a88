//! When the keeper issues new records, and from which state of the cluster.

use crate::model::cluster_state::{ClusterState, parse_spec};
use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use nodeseed_protocol::Edition;
use std::net::IpAddr;

pub const TOKEN_LIFETIME: SignedDuration = SignedDuration::from_hours(2);

/// A clock that has jumped back makes a ticket stale too.
pub fn is_fresh(state: &ClusterState, known: Edition, servers: &[IpAddr], now: Timestamp) -> bool {
    let young = now.duration_since(state.issued).abs() < TOKEN_LIFETIME / 4;
    young && !state.stale && state.edition >= known && state.servers == servers
}

/// A keeper that knows only format 1 leaves the sealed cluster state alone, and begins one in clear from the
/// records that it holds. That one counts only if an operator has changed it since.
pub fn reconcile(sealed: ClusterState, clear: ClusterState) -> Result<ClusterState> {
    let has_later_turns =
        clear.orders.serials.iter().any(|(pool, serial)| *serial > sealed.orders.serial(pool));
    let is_known = sealed.history.leads_from(&parse_spec(&clear.spec)?, &parse_spec(&sealed.spec)?);
    let (mut kept, other) = if is_known && !has_later_turns {
        (sealed, clear)
    } else {
        (ClusterState { history: sealed.history.clone(), rest: sealed.rest.clone(), ..clear }, sealed)
    };
    kept.edition = kept.edition.max(other.edition);
    kept.note_woken(&other.orders.woken);
    Ok(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tickets_are_renewed_long_before_their_token_lapses_and_whenever_they_are_wrong() {
        let (edition, issued) =
            (Edition { era: 1, revision: 4 }, Timestamp::from_second(1_800_000_000).unwrap());
        let servers = vec![IpAddr::from([10, 0, 0, 1])];
        let state = ClusterState { edition, issued, servers: servers.clone(), ..ClusterState::default() };
        let after = |minutes| issued + SignedDuration::from_mins(minutes);
        assert!(is_fresh(&state, edition, &servers, after(29)));
        assert!(!is_fresh(&state, edition, &servers, after(31)));
        assert!(!is_fresh(&state, edition, &servers, after(-31)));
        assert!(!is_fresh(&state, edition, &[], after(1)));
        assert!(!is_fresh(&state, Edition { revision: 5, ..edition }, &servers, after(1)));
        assert!(!is_fresh(&ClusterState { stale: true, ..state }, edition, &servers, after(1)));
    }
}
