//! What `apply` stores: the spec, and for each pool a serial that names what it is to run.

use super::clauses::Clause;
use crate::model::cluster_state::{ClusterState, Earlier};
use crate::model::orders::Trial;
use serde_json::Value;
use std::collections::BTreeSet;

const MOST_FORMER: usize = 8;

/// Digests of all that a pool's nodes would do to their machines.
pub struct Effect {
    pub pool: String,
    pub is_server: bool,
    pub before: String,
    pub after: String,
}

/// Makes `spec` that of the `trial`'s pools, or without any, the cluster's. `effects` has each pool that gets it.
pub fn record(state: &mut ClusterState, spec: Value, effects: &[Effect], trial: &BTreeSet<String>) {
    let serials =
        Vec::from_iter(effects.iter().map(|effect| (effect.pool.clone(), next_serial(state, effect))));
    let touches_servers = effects
        .iter()
        .zip(&serials)
        .any(|(effect, (pool, serial))| effect.is_server && state.orders.serial(pool) != *serial);
    if touches_servers && state.earlier.is_none() {
        let (serials, trial) = (state.orders.serials.clone(), state.orders.trial.clone());
        state.earlier = Some(Earlier { spec: state.spec.clone(), serials, trial });
    }
    if trial.is_empty() {
        (state.spec, state.orders.trial) = (spec, None);
        state.orders.serials.extend(serials);
        state.orders.serials.retain(|_, serial| *serial != 0);
    } else {
        state.orders.trial = Some(Trial { serials: serials.into_iter().collect(), spec });
    }
    state.stale = true;
}

fn next_serial(state: &mut ClusterState, effect: &Effect) -> u64 {
    let current = state.orders.serial(&effect.pool);
    if effect.before == effect.after && Clause::OnlyEffectsRestart.holds() {
        return current;
    }
    let former = state.former_serials.entry(effect.pool.clone()).or_default();
    // Nodes that never changed need no turn to go back. A keeper of the first release takes only a higher serial.
    let may_go_back =
        Clause::Withdrawal.holds() && !state.roster.is_inherited && effect.before != effect.after;
    let known =
        former.iter().rfind(|(_, digest)| *digest == effect.after && may_go_back).map(|(serial, _)| *serial);
    former.retain(|(serial, _)| *serial != current && Some(*serial) != known);
    former.push((current, effect.before.clone()));
    let highest = former.iter().map(|(serial, _)| *serial).max().unwrap_or(current);
    former.drain(..former.len().saturating_sub(MOST_FORMER));
    // After etcd is restored, a mere count would give another change the serial of one that nodes already run.
    let step = effect.after.get(..8).and_then(|digits| u64::from_str_radix(digits, 16).ok());
    known.unwrap_or(highest + 1 + step.filter(|_| Clause::SerialsNameContent.holds()).unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn apply(state: &mut ClusterState, content: &str, trial: &[&str]) -> [u64; 2] {
        let effect = |pool: &str| Effect {
            pool: pool.into(),
            is_server: pool == "server",
            before: state.spec_of(pool).as_str().unwrap().repeat(8),
            after: content.repeat(8),
        };
        let effects = Vec::from_iter(
            if trial.is_empty() { &["server", "agent"] } else { trial }.iter().map(|pool| effect(pool)),
        );
        record(state, json!(content), &effects, &trial.iter().map(|&pool| pool.into()).collect());
        ["server", "agent"].map(|pool| state.orders.serial(pool))
    }

    fn founded() -> ClusterState {
        ClusterState { spec: json!("a"), ..ClusterState::default() }
    }

    #[test]
    fn a_serial_names_its_content_also_after_a_restore_and_a_withdrawal() {
        let mut state = founded();
        let changed = apply(&mut state, "b", &[]);
        assert!(
            changed[0] > 0
                && changed != apply(&mut founded(), "c", &[])
                && changed == apply(&mut state, "b", &[])
        );
        assert_eq!((apply(&mut state, "a", &[]), apply(&mut state, "b", &[])), ([0, 0], changed));
        state.roster.is_inherited = true;
        assert!(apply(&mut state, "a", &[])[0] > changed[0]);
    }

    #[test]
    fn a_trial_reaches_one_pool_which_does_not_change_again_when_the_others_follow() {
        let mut state = founded();
        let [server, agent] = apply(&mut state, "b", &["agent"]);
        assert!(server == 0 && agent > 0 && state.spec == "a" && state.earlier.is_none());
        assert_eq!(apply(&mut state.clone(), "a", &[]), [0, 0]);
        assert_eq!(apply(&mut state, "b", &[])[1], agent);
        assert!(
            state.orders.trial.is_none() && state.earlier.unwrap().trial.unwrap().serials["agent"] == agent
        );
    }
}
