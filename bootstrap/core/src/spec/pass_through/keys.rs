//! Fits a pass-through to the keys and types that its reader takes.

use super::arguments;
use crate::spec::mistake::{Collector, child_key, nearest};
use crate::spec::{Release, Role};
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::iter::Peekable;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

/// The minor versions that the tables describe. Any other may have keys that they lack.
const KNOWN: RangeInclusive<u32> = 23..=36;
/// The last in which kubeadm's own sections are known to be complete.
const LAST_COMPLETE: u32 = 34;

type Keys = BTreeMap<&'static str, Key>;

static KUBEADM: LazyLock<Keys> = LazyLock::new(|| table(include_str!("kubeadm.keys")));
static K3S: LazyLock<Keys> = LazyLock::new(|| table(include_str!("k3s.keys")));

struct Key {
    /// Such as `["list", "text"]`. After the last, or with none, comes a map of `keys`.
    kind: Vec<&'static str>,
    keys: Keys,
    minors: RangeInclusive<u32>,
    role: Option<Role>,
}

fn table(text: &'static str) -> Keys {
    keys(&mut text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).peekable(), 0)
}

fn keys(lines: &mut Peekable<impl Iterator<Item = &'static str>>, indent: usize) -> Keys {
    let mut found = Keys::new();
    while let Some(line) = lines.next_if(|line| line.len() - line.trim_start().len() == indent) {
        let mut kind = Vec::from_iter(line.split_whitespace());
        let name = kind.remove(0);
        let role = [Role::Server, Role::Agent]
            .into_iter()
            .find(|role| kind.pop_if(|word| *word == role.name()).is_some());
        let range = kind.pop_if(|word| word.contains("..")).and_then(|word| word.split_once(".."));
        let (first, last) = range.unwrap_or_default();
        let minors = first.parse().unwrap_or(0)..=last.trim_start_matches('=').parse().unwrap_or(u32::MAX);
        found.insert(name, Key { kind, keys: keys(lines, indent + 2), minors, role });
    }
    found
}

/// Whether `validate` has judged every key for this minor version.
pub fn is_known_release(minor: u32) -> bool {
    (*KNOWN.start()..=LAST_COMPLETE).contains(&minor)
}

#[derive(Clone, Copy)]
pub struct K3sFlag {
    /// None if both roles take it.
    pub role: Option<Role>,
    pub is_list: bool,
}

/// k3s reads `key+` as "add to `key`".
pub fn k3s_flag(key: &str) -> Option<K3sFlag> {
    K3S.get(key.trim_end_matches('+')).map(|key| K3sFlag { role: key.role, is_list: key.kind[0] == "list" })
}

/// Whether an agent gets this key from the top level. It exits on one that it does not know, and its way into the
/// cluster comes from its ticket.
pub fn reaches_k3s_agents(key: &str) -> bool {
    let is_way_in = ["config", "server", "token", "token-file"].contains(&key.trim_end_matches('+'));
    !is_way_in && k3s_flag(key).is_some_and(|flag| flag.role != Some(Role::Server))
}

/// Fits the `k3s` and `kubeadm` of `holder`, which is at `place`. Keys get their proper case, and values their type.
pub(crate) fn fit(report: &mut Collector, place: &str, holder: &mut Value, release: Option<&Release>) {
    let minor = match release {
        Some(Release::Exact(version)) => Some(version.minor),
        Some(Release::Channel(name)) => name.strip_prefix("v1.").and_then(|minor| minor.parse().ok()),
        None => None,
    };
    let mut fitter = Fitter { report, minor, is_k3s: true, is_complete: minor.is_some() };
    if let Some(Value::Object(config)) = holder.pointer_mut("/k3s/config") {
        fitter.map(&child_key(&child_key(place, "k3s"), "config"), config, &K3S);
    }
    fitter.is_k3s = false;
    for (name, section) in KUBEADM.iter() {
        fitter.is_complete =
            minor.is_some_and(|minor| minor <= LAST_COMPLETE || ["kubelet", "proxy"].contains(name));
        if let Some(Value::Object(map)) = holder.pointer_mut(&format!("/kubeadm/{name}")) {
            fitter.map(&child_key(&child_key(place, "kubeadm"), name), map, &section.keys);
        }
    }
}

struct Fitter<'a> {
    report: &'a mut Collector,
    /// Unknown for a channel that moves.
    minor: Option<u32>,
    /// k3s makes a flag of each value, so the type that it has in YAML does not matter.
    is_k3s: bool,
    /// Whether a key that the table lacks is certain not to exist.
    is_complete: bool,
}

impl Fitter<'_> {
    fn map(&mut self, parent: &str, map: &mut Map<String, Value>, keys: &Keys) {
        for (typed, mut value) in std::mem::take(map) {
            let place = child_key(parent, &typed);
            let bare = if self.is_k3s { typed.trim_end_matches('+') } else { &typed };
            let found = keys.iter().find(|(name, _)| name.eq_ignore_ascii_case(bare));
            let name = found.map_or(typed.clone(), |(name, _)| format!("{name}{}", &typed[bare.len()..]));
            match (found, self.minor) {
                (None, _) => self.unknown(&place, bare, keys),
                (Some((_, key)), Some(minor)) if minor < *key.minors.start() => self.report.add(
                    &place,
                    format!("Kubernetes 1.{minor} does not have this key"),
                    format!("remove it, or use v1.{} or later", key.minors.start()),
                ),
                (Some((_, key)), Some(minor)) if minor > *key.minors.end() => {
                    let cause = format!("Kubernetes has not had this key since 1.{}", key.minors.end());
                    self.report.add(&place, cause, "remove it");
                }
                (Some((_, key)), _) => self.value(&place, &mut value, &key.kind, &key.keys),
            }
            if map.insert(name, value).is_some() {
                self.report.add(&place, "this key is given twice", "keep one of the two");
            }
        }
    }

    /// The release's own program judges a key that may be newer than our tables.
    fn unknown(&mut self, place: &str, typed: &str, keys: &Keys) {
        let meant = nearest(typed, keys.keys().copied());
        let fix = match meant {
            _ if self.minor.is_some_and(|minor| !KNOWN.contains(&minor)) => return,
            Some((name, likeness)) if self.is_complete || likeness > 0.85 => {
                format!("did you mean `{name}`?")
            }
            None if self.is_complete => "remove it, or look it up in the reference of your release".into(),
            _ => return,
        };
        self.report.add(place, "unknown key", fix);
    }

    fn value(&mut self, place: &str, value: &mut Value, kind: &[&str], keys: &Keys) {
        match (kind, &mut *value) {
            (_, Value::Null) | (["any"], _) => {}
            // Another check says more of this.
            (_, Value::Object(_)) if self.is_k3s => {}
            (["arguments"], given) if arguments(given).is_some() => {}
            (["arguments"], _) => self.report.add(
                place,
                "not a program's flags",
                "write a map like {profiling: false}, or a list like [--profiling=false]",
            ),
            ([], Value::Object(map)) => self.map(place, map, keys),
            (["map", inner @ ..], Value::Object(map)) => {
                map.iter_mut()
                    .for_each(|(name, value)| self.value(&child_key(place, name), value, inner, keys));
            }
            (["list", inner @ ..], Value::Array(items)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    let place = format!("{place}[{index}]");
                    if item.is_null() {
                        self.report.add(&place, "an empty item", "give it a value or remove it");
                    }
                    self.value(&place, item, inner, keys);
                }
            }
            (["list", inner @ ..], _) if self.is_k3s => self.value(place, value, inner, keys),
            (["list", ..], _) => {
                self.report.add(place, "not a list", "write [a, b], or one `- item` on each line")
            }
            ([] | ["map", ..], _) => self.report.add(place, "not a map", "write `key: value` lines"),
            ([kind, ..], _) => match scalar(kind, value) {
                Ok(_) if self.is_k3s => {}
                Ok(typed) => *value = typed,
                Err((cause, fix)) => self.report.add(place, cause, fix),
            },
        }
    }
}

fn scalar(kind: &str, value: &Value) -> Result<Value, (&'static str, &'static str)> {
    let text = match value {
        Value::Array(_) | Value::Object(_) => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    };
    let text = text.as_deref();
    let number = |text: &str| text.parse::<f64>().ok().filter(|number| number.is_finite());
    let (typed, fault) = match kind {
        "bool" => (
            text.and_then(|text| text.to_lowercase().parse::<bool>().ok()).map(Value::from),
            ("not true or false", "write one of the two"),
        ),
        "int" => (
            text.and_then(|text| text.parse::<i64>().ok()).map(Value::from),
            ("not a whole number", "write digits alone"),
        ),
        "number" if value.is_number() => return Ok(value.clone()),
        "number" => (text.and_then(number).map(Value::from), ("not a number", "write one like 0.9")),
        "duration" => (
            text.filter(|text| is_duration(text)).map(Value::from),
            ("not a duration", "write one with its unit, like 90s or 1h30m"),
        ),
        "quantity" => {
            const UNITS: [&str; 12] = ["", "m", "k", "M", "G", "T", "P", "Ki", "Mi", "Gi", "Ti", "Pi"];
            let is_one =
                |text: &&str| UNITS.iter().any(|unit| text.strip_suffix(unit).and_then(number).is_some());
            (text.filter(is_one).map(Value::from), ("not a quantity", "write one like 512Mi"))
        }
        _ => (text.map(Value::from), ("not text", "write one value, in quotes if it holds `: ` or brackets")),
    };
    typed.ok_or(fault)
}

/// As Go reads one.
fn is_duration(text: &str) -> bool {
    let (text, is_digit) = (text.strip_prefix('-').unwrap_or(text), |c: char| c.is_ascii_digit() || c == '.');
    let mut units = text.split(is_digit).filter(|unit| !unit.is_empty());
    let mut numbers = text.split(|c| !is_digit(c)).filter(|number| !number.is_empty());
    text == "0"
        || text.starts_with(is_digit)
            && !text.ends_with(is_digit)
            && units.all(|unit| ["ns", "us", "µs", "ms", "s", "m", "h"].contains(&unit))
            && numbers.all(|number| number.parse::<f64>().is_ok())
}
