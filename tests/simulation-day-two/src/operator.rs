//! What operators and machines ask for: changes, trials, removals, departures and renewals.

use crate::turn::BAD;
use crate::world::{World, content};
use nodeseed_core::model::cluster_state::{ClusterState, Derived, spec_key};
use nodeseed_core::model::journal::{Departure, Stage};
use nodeseed_core::rules::change::{self, Effect};
use nodeseed_core::rules::{departures, rollout};
use nodeseed_core::spec::Span;
use nodeseed_protocol::sha256_hex;
use serde_json::{Value, json};
use std::collections::BTreeSet;

impl World {
    pub fn change_state(&mut self, edit: impl FnOnce(&mut ClusterState)) {
        let was_inherited = self.api.state.roster.is_inherited;
        self.api.state.roster.is_inherited |= self.api.has_clear;
        edit(&mut self.api.state);
        (self.api.state.roster.is_inherited, self.api.state_version) =
            (was_inherited, self.api.state_version + 1);
    }

    /// With few contents to choose from, many a change withdraws an earlier one, or touches only one pool.
    pub fn apply_anything(&mut self) {
        let mut pick = |pool| match self.rng.u8(..8) {
            0 => json!(BAD),
            1..4 => self.wanted[pool].clone(),
            number => json!((number % 3).to_string()),
        };
        let contents = ["server", "agent"].map(&mut pick);
        let is_trial = self.rng.u8(..5) == 0 && !self.has_had_released;
        self.apply(contents, is_trial);
    }

    pub fn apply(&mut self, contents: [Value; 2], is_trial: bool) {
        self.note(format!("the operator: applies {}, on trial: {is_trial}", json!(contents)));
        self.count("event: apply");
        let (mut spec, mut effects) = (self.api.state.spec.clone(), Vec::new());
        // Only a newer nodeseed knows this key.
        spec["later"] = json!(self.now);
        for (pool, after) in ["server", "agent"].into_iter().zip(contents).skip(is_trial.into()) {
            let [before, digest] =
                [&content(self.api.state.spec_of(pool), pool), &after].map(|it| sha256_hex(it.to_string()));
            effects.push(Effect { pool: pool.into(), is_server: pool == "server", before, after: digest });
            spec["pools"][pool]["env"]["CONTENT"] = after.clone();
            self.wanted.insert(pool, after);
        }
        let trial = BTreeSet::from_iter(is_trial.then(|| "agent".into()));
        self.change_state(|state| {
            state.derived.insert(spec_key(&spec), Derived { for_agents: spec.clone(), requires: Vec::new() });
            change::record(state, spec, &effects, &trial);
            let in_use = BTreeSet::from_iter(state.specs().map(spec_key));
            state.derived.retain(|key, _| in_use.contains(key));
        });
    }

    pub fn resume(&mut self) {
        let nodes = self.api.nodes().clone();
        if !self.api.has_clear {
            self.note("the operator: resumes");
            self.change_state(|state| drop(rollout::resume(&mut state.roster, &nodes)));
        }
    }

    pub fn remove(&mut self, index: usize) {
        let terms = departures::terms(self.rng.bool().then_some(Span::Seconds(30)), false, Span::Seconds(60));
        let name = self.machines[index].name;
        if !self.api.has_clear && self.api.state.roster.nodes.contains_key(name) {
            self.note(format!("the operator: removes {name}"));
            self.machines[index].permits.leave = true;
            self.change_state(|state| {
                state.roster.nodes.get_mut(name).into_iter().for_each(|entry| departures::order(entry, terms))
            });
        }
    }

    pub fn ask_to_leave(&mut self, index: usize) {
        let machine = &self.machines[index];
        if machine.journal.stage == (Stage::Member { settled: true })
            && !machine.is_released
            && machine.off_until <= self.now
        {
            self.enter(
                index,
                Stage::Leaving(Departure {
                    deadline: Span::Never,
                    returns: false,
                    patience: Some(Span::Seconds(60)),
                    is_ordered: false,
                }),
            );
        }
    }
}
