//! When the keeper issues new records, and from which state of the cluster.

use super::clauses::Clause;
use crate::model::cluster_state::{ClusterState, Derived, parse_spec, spec_key};
use crate::model::orders::{Orders, Trial};
use crate::model::restore::RestoreOrder;
use crate::spec::Spec;
use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use nodeseed_protocol::Edition;
use serde_json::{Value, json};
use std::collections::BTreeSet;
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
        clear.orders.serials.iter().any(|(pool, serial)| *serial > sealed.orders.serial_without_trial(pool));
    let is_known = sealed.history.leads_from(&parse_spec(&clear.spec)?, &parse_spec(&sealed.spec)?);
    let (mut kept, other) = if is_known && !has_later_turns {
        (sealed, clear)
    } else {
        let ClusterState { history, rest, roster, derived, .. } = sealed.clone();
        let Orders { seed, holders, key_rotation, .. } = sealed.orders.clone();
        let orders = Orders { seed, holders, key_rotation, ..clear.orders };
        (ClusterState { history, rest, roster, derived, orders, ..clear }, sealed)
    };
    kept.edition = kept.edition.max(other.edition);
    kept.wake(&other.orders.woken);
    Ok(kept)
}

/// What each role's records say.
pub struct Publication {
    pub servers: (Value, Orders),
    pub agents: (Value, Orders),
    pub requires: BTreeSet<String>,
}

/// Passes on whatever the state holds, understood or not. `derive` stands in where no operator has done that.
pub fn publication(state: &ClusterState, derive: impl Fn(&Spec) -> Derived) -> Result<Publication> {
    let derived =
        |spec: &Value| match state.derived.get(&spec_key(spec)).filter(|_| Clause::UnknownKeysPassOn.holds())
        {
            Some(derived) => Ok::<_, anyhow::Error>(derived.clone()),
            None => Ok(derive(&parse_spec(spec)?)),
        };
    let for_agents = |spec: &Value| {
        let mut part = derived(spec)?.for_agents;
        if let Some(generations) = state.spec.get("generations") {
            part["generations"] = generations.clone();
        }
        Ok::<_, anyhow::Error>(part)
    };
    let orders = Orders { servers_differ: state.earlier.is_some(), are_signed: true, ..state.orders.clone() };
    let (spec, serials, trial) = match &state.earlier {
        Some(earlier) => (&earlier.spec, earlier.serials.clone(), earlier.trial.clone()),
        None => (&state.spec, orders.serials.clone(), orders.trial.clone()),
    };
    let trial = trial.map(|trial| for_agents(&trial.spec).map(|spec| Trial { spec, ..trial })).transpose()?;
    let Orders { woken, all_woken, peers, are_signed, restore, restored_in, seed, .. } = orders.clone();
    let restore = restore.map(|order| RestoreOrder { cluster: order.cluster, ..RestoreOrder::default() });
    let agents_orders = Orders {
        serials,
        trial,
        woken,
        all_woken,
        peers,
        are_signed,
        restore,
        restored_in,
        seed,
        ..Orders::default()
    };
    let requires = state.specs().map(|spec| Ok(derived(spec)?.requires)).collect::<Result<Vec<_>>>()?;
    let own =
        if Clause::UnknownKeysPassOn.holds() { state.spec.clone() } else { json!(parse_spec(&state.spec)?) };
    Ok(Publication {
        servers: (own, orders),
        agents: (for_agents(spec)?, agents_orders),
        requires: requires.into_iter().flatten().collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keeper_passes_on_what_it_does_not_understand_and_gives_agents_only_their_part() {
        let spec = json!({"name": "c", "distribution": "k3s", "version": "stable", "later": "for servers"});
        let derived = Derived { for_agents: json!({"later": "for agents"}), requires: vec!["later".into()] };
        let mut state =
            ClusterState { derived: [(spec_key(&spec), derived)].into(), spec, ..ClusterState::default() };
        state.spec["generations"] = json!({"agent": 2});
        let Publication { servers, agents, requires } = publication(&state, |_| Derived::default()).unwrap();
        assert_eq!((servers.0, Vec::from_iter(requires)), (state.spec, vec!["later".to_owned()]));
        assert_eq!(agents.0, json!({"later": "for agents", "generations": {"agent": 2}}));
    }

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
