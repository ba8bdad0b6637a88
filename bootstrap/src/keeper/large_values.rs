//! The large specs in the cluster state. Each is sealed into parts of its own, which never change, so the state stays
//! small however often it is written.

use crate::kube::{Api, parts, secrets};
use anyhow::Result;
use nodeseed_protocol::{RoleKey, random_id};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

/// The one that holds the state.
pub(crate) const SECRET: &str = "nodeseed";
const LARGEST_INLINE: usize = 64 << 10;
const REFERENCE: &str = "$parts";

/// What this process read last. A keeper reads the state in every round.
static RECENT: Mutex<LargeValues> = Mutex::new(LargeValues(Vec::new()));

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Reference {
    id: String,
    count: usize,
}

impl Reference {
    fn stem(&self) -> String {
        format!("{SECRET}-spec-{}", self.id)
    }
}

/// Those of one version of the state.
#[derive(Clone, Default)]
pub(super) struct LargeValues(Vec<(Reference, Arc<Value>)>);

fn places(state: &Value) -> Vec<String> {
    let derived = state["derived"].as_object().into_iter().flat_map(Map::keys);
    let specs = ["/spec", "/orders/trial/spec", "/earlier/spec", "/earlier/trial/spec"].map(String::from);
    specs.into_iter().chain(derived.map(|key| format!("/derived/{key}/forAgents"))).collect()
}

impl LargeValues {
    /// Puts each value in the place of its reference. None if a part is missing or damaged.
    pub(super) async fn fetch(api: &Api, key: &RoleKey, state: &mut Value) -> Result<Option<Self>> {
        let (mut known, mut found) =
            (RECENT.lock().unwrap_or_else(PoisonError::into_inner).clone(), Self::default());
        for place in places(state) {
            let Some(place) = state.pointer_mut(&place) else { continue };
            let Ok(reference) = Reference::deserialize(place.get(REFERENCE).unwrap_or(&Value::Null)) else {
                continue;
            };
            let value = match known.0.iter().find(|(known, _)| *known == reference) {
                Some((_, value)) => value.clone(),
                None => {
                    let sealed = parts::get(api, &reference.stem(), reference.count).await?;
                    let plain = sealed.and_then(|sealed| secrets::unpacked(key, &reference.stem(), &sealed));
                    let Some(value) = plain.and_then(|plain| serde_json::from_slice(&plain).ok()) else {
                        return Ok(None);
                    };
                    Arc::new(value)
                }
            };
            *place = Value::clone(&value);
            known.0.push((reference.clone(), value.clone()));
            found.0.push((reference, value));
        }
        *RECENT.lock().unwrap_or_else(PoisonError::into_inner) = found.clone();
        Ok(Some(found))
    }

    /// Puts a reference in the place of each large value, and writes the parts of those that are new.
    pub(super) async fn replace(&self, api: &Api, key: &RoleKey, state: &mut Value) -> Result<Self> {
        let mut next = Self::default();
        for place in places(state) {
            let Some(place) = state.pointer_mut(&place) else { continue };
            let stored = match self.0.iter().chain(&next.0).find(|(_, value)| **value == *place) {
                Some(stored) => stored.clone(),
                None => {
                    let plain = place.to_string();
                    if plain.len() <= LARGEST_INLINE {
                        continue;
                    }
                    let mut reference = Reference { id: random_id(), count: 0 };
                    let sealed = secrets::packed(key, &reference.stem(), plain.as_bytes());
                    reference.count = parts::put(api, SECRET, &reference.stem(), &sealed).await?;
                    (reference, Arc::new(place.take()))
                }
            };
            *place = json!({REFERENCE: stored.0});
            next.0.push(stored);
        }
        Ok(next)
    }

    pub(super) fn part_names(&self) -> BTreeSet<String> {
        let names = |reference: &Reference| Vec::from_iter(parts::names(&reference.stem(), reference.count));
        self.0.iter().flat_map(|(reference, _)| names(reference)).collect()
    }
}
