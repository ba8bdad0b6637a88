//! What the cluster remembers of the changes that `apply` made. Values are kept only as digests.

use crate::spec::Spec;
use nodeseed_protocol::sha256_hex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};

/// Of the commits, the specs, and of each key's values.
const MOST_REMEMBERED: usize = 30;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ChangeHistory {
    /// The random id of the latest change.
    pub latest: Option<String>,
    /// The git commits that have been seen to hold it.
    pub commits: Vec<String>,
    /// Only a spec that has seen the latest change agrees with the cluster on all of these.
    pub telling_keys: BTreeSet<String>,
    former_values: BTreeMap<String, Vec<String>>,
    former_specs: Vec<String>,
}

fn digest(value: &impl Serialize) -> String {
    sha256_hex(json!(value).to_string())[..16].into()
}

/// An older keeper passes a spec on without `fetched`.
fn spec_digest(spec: &Spec) -> String {
    digest(&Spec { fetched: None, ..spec.clone() })
}

fn remember(digests: &mut Vec<String>, digest: String) {
    digests.retain(|earlier| *earlier != digest);
    digests.push(digest);
    digests.drain(..digests.len().saturating_sub(MOST_REMEMBERED));
}

impl ChangeHistory {
    pub fn note_former_value(&mut self, key: &str, value: &impl Serialize) {
        remember(self.former_values.entry(key.into()).or_default(), digest(value));
    }

    pub fn has_changed(&self, key: &str) -> bool {
        self.former_values.contains_key(key)
    }

    pub fn is_former_value(&self, key: &str, value: &impl Serialize) -> bool {
        self.former_values.get(key).is_some_and(|digests| digests.contains(&digest(value)))
    }

    pub fn begin_change(&mut self, id: &str, from: &Spec) {
        (self.latest, self.commits) = (Some(id.into()), Vec::new());
        remember(&mut self.former_specs, spec_digest(from));
    }

    pub fn note_commit(&mut self, commit: &str) {
        remember(&mut self.commits, commit.into());
    }

    /// Whether `spec` is the `current` one, or one that the cluster had before it.
    pub(crate) fn leads_from(&self, spec: &Spec, current: &Spec) -> bool {
        let digest = spec_digest(spec);
        digest == spec_digest(current) || self.former_specs.contains(&digest)
    }
}
