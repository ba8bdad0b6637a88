//! How large a spec may be.

use super::mistake::child_key;
use super::{Mistake, Spec};
use serde_json::{Value, json};

/// Of its JSON, with every reference resolved.
pub const MAX_SPEC: usize = 4 << 20;
const MOST_NAMED: usize = 3;

/// `referred` gives the size of what the value at a key stands for, where that is yet to be fetched.
pub fn check(
    file: &str,
    spec: &Spec,
    referred: impl Fn(&str, &Value) -> Option<usize>,
) -> Result<(), Mistake> {
    let (value, mut texts) = (json!(spec), Vec::new());
    let total = value.to_string().len() + measure(String::new(), &value, &referred, &mut texts);
    if total <= MAX_SPEC {
        return Ok(());
    }
    let of_pools = value["pools"].to_string().len()
        + measure("pools".into(), &value["pools"], &referred, &mut Vec::new());
    let in_pools: usize =
        texts.iter().filter(|(_, key)| key.starts_with("pools.")).map(|(size, _)| size).sum();
    texts.push((
        of_pools.saturating_sub(in_pools),
        format!("the other settings of {} pools", spec.pools.len()),
    ));
    texts.sort_by(|one, other| other.cmp(one));
    let largest = Vec::from_iter(
        texts.iter().take(MOST_NAMED).map(|(size, key)| format!("{key} ({} KiB)", size >> 10)),
    );
    let cause = format!(
        "the spec has {} KiB, and the limit is {} MiB; the largest keys are {}",
        total >> 10,
        MAX_SPEC >> 20,
        largest.join(", ")
    );
    Err(Mistake::new(
        file,
        None,
        cause,
        "put large files into the image, and serve large add-ons for `manifestUrl` or `chartUrl`",
    ))
}

/// Lists the long texts, and returns the size of those that are only referred to.
fn measure(
    key: String,
    value: &Value,
    referred: &impl Fn(&str, &Value) -> Option<usize>,
    texts: &mut Vec<(usize, String)>,
) -> usize {
    if let Some(size) = referred(&key, value) {
        texts.push((size, key));
        return size;
    }
    match value {
        Value::Object(map) => {
            map.iter().map(|(name, value)| measure(child_key(&key, name), value, referred, texts)).sum()
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(at, item)| measure(format!("{key}[{at}]"), item, referred, texts))
            .sum(),
        Value::String(text) => {
            texts.extend((text.len() >= 1 << 10).then_some((text.len(), key)));
            0
        }
        _ => 0,
    }
}
