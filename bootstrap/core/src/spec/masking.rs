//! A spec with digests in place of its secrets, by which someone who has no key can tell what a change would do.
//! The salt is in the cluster directory, whose holder knows what is written there. What comes by reference has no
//! digest, since a password could be guessed from it.

use super::Spec;
use crate::secret::scrub;
use nodeseed_protocol::sha256_hex;
use serde_json::{Value, json};
use std::collections::HashMap;

/// Longer text is masked too, to keep the whole small.
const LONGEST_SHOWN: usize = 4 << 10;

fn mask(salt: &str, value: &Value) -> String {
    format!("<secret {}>", &sha256_hex(json!([salt, value]).to_string())[..16])
}

fn scalars(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(scalars).collect(),
        Value::Object(map) => map.values_mut().flat_map(scalars).collect(),
        scalar => vec![scalar],
    }
}

/// Tokens are derived from the root key, and never change.
pub fn without_tokens(spec: &Spec) -> Spec {
    let mut spec = spec.clone();
    (spec.k3s.token, spec.k3s.agent_token) = (None, None);
    spec
}

/// `spec` has its secrets resolved.
pub fn masked(spec: &Spec, salt: &str) -> Value {
    let mut clear = Spec { fetched: Some(spec.fetched_keys()), ..without_tokens(spec) };
    spec.conceal_secrets();
    clear.drop_references();
    let mut hidden = clear.clone();
    hidden.hide_secrets();
    let (mut masked, mut hidden) = (json!(clear), json!(hidden));
    for (value, hidden) in scalars(&mut masked).into_iter().zip(scalars(&mut hidden)) {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        if value != hidden || text.len() > LONGEST_SHOWN || scrub(&text) != text {
            *value = mask(salt, value).into();
        }
    }
    masked
}

/// Fills in the values that `known` has too.
pub fn unmasked(mut masked: Value, known: &Spec, salt: &str) -> Value {
    let mut known = json!(known);
    let known: HashMap<String, &mut Value> =
        scalars(&mut known).into_iter().map(|it| (mask(salt, it), it)).collect();
    for value in scalars(&mut masked) {
        if let Some(clear) = value.as_str().and_then(|text| known.get(text)) {
            *value = Value::clone(clear);
        }
    }
    masked
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(password: &str, fetched: &[&str]) -> Spec {
        serde_json::from_value(json!({
            "name": "c", "distribution": "k3s", "version": "stable", "fetched": fetched,
            "k3s": {"token": "derived-token", "config": {"etcd-s3-secret-key": "passed-through"}},
            "registries": {"configs": {"r": {"password": password}}},
            "pools": {"server": {"files": [{"path": "/a", "content": "x"}], "labels": {"tier": "gold"}}},
        }))
        .unwrap()
    }

    #[test]
    fn no_secret_shows_and_only_who_knows_them_gets_the_spec_back() {
        let (ours, masked) = (without_tokens(&spec("hunter22", &[])), masked(&spec("hunter22", &[]), "salt"));
        let text = masked.to_string();
        assert!(
            ["hunter22", "passed-through", "derived-token", "\"x\""].iter().all(|it| !text.contains(it)),
            "{text}"
        );
        assert!(text.contains("gold"));
        assert_eq!(unmasked(masked.clone(), &ours, "salt"), json!(ours));
        assert_eq!(unmasked(masked.clone(), &ours, "other"), masked);
        let other = without_tokens(&spec("hunter23", &[]));
        assert!(unmasked(masked, &other, "salt")["registries"].to_string().contains("<secret "));
    }

    #[test]
    fn what_came_by_reference_leaves_nothing_to_guess_from() {
        let of = |password| masked(&spec(password, &["registries.configs.r.password"]), "salt");
        assert_eq!(of("hunter22"), of("hunter23"));
    }
}
