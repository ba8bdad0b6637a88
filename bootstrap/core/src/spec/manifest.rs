//! Reads Kubernetes objects from YAML.

use super::yaml;
use crate::secret::conceal;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::fmt;

const CRD: &str = "CustomResourceDefinition";
/// Generous, since brackets in text count too.
const DEEPEST: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reference {
    pub api_version: String,
    pub kind: String,
    /// Means nothing for a kind that has none, which only the API can tell.
    pub namespace: String,
    pub name: String,
}

#[derive(Clone)]
pub struct Object {
    pub reference: Reference,
    pub value: Value,
    /// What the API gets: the text as written, so that `0644` and `yes` mean what they do to kubectl.
    pub text: String,
}

impl Reference {
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub fn is_crd(&self) -> bool {
        (self.group(), self.kind.as_str()) == ("apiextensions.k8s.io", CRD)
    }

    /// Other objects live in it, and would be deleted with it.
    pub fn holds_others(&self) -> bool {
        self.is_crd() || (self.group(), self.kind.as_str()) == ("", "Namespace")
    }

    /// What a user has stored would be lost with it.
    pub fn is_never_pruned(&self) -> bool {
        self.holds_others()
            || matches!(
                (self.group(), self.kind.as_str()),
                ("", "PersistentVolumeClaim" | "PersistentVolume")
                    | ("snapshot.storage.k8s.io", "VolumeSnapshot" | "VolumeSnapshotContent")
            )
    }

    /// One object is served in every version of its group.
    pub fn is_same(&self, other: &Self, namespaced: bool) -> bool {
        (self.group(), &self.kind, &self.name) == (other.group(), &other.kind, &other.name)
            && (!namespaced || self.namespace == other.namespace)
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// Fit to be one segment of a path, which is all that some kinds ask.
pub(crate) fn is_name(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && !text.contains(|c: char| "/%?#\\".contains(c) || c.is_control())
}

pub(crate) fn is_api_version(text: &str) -> bool {
    text.split('/').count() <= 2 && text.split('/').all(is_name)
}

/// The objects in a stream of YAML documents. Errors never quote the text.
pub fn read(text: &str, namespace: &str) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for (line, text) in documents(text) {
        let read = || -> Result<Vec<Object>> {
            let value = parse(&text)?;
            let is_list = value["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
            match value["items"].as_array().filter(|_| is_list) {
                Some(items) => {
                    items.iter().map(|item| object(item.to_string(), item.clone(), namespace)).collect()
                }
                None if value.is_null() => Ok(Vec::new()),
                None => Ok(vec![object(text.clone(), value, namespace)?]),
            }
        };
        objects.extend(read().with_context(|| format!("the document at its line {line}"))?);
    }
    Ok(objects)
}

/// One document. The parser's time grows with the square of the brackets' depth, so that is looked at first.
pub(crate) fn parse(text: &str) -> Result<Value> {
    let depth = text.bytes().try_fold(0, |depth: usize, byte| match byte {
        b'[' | b'{' => (depth < DEEPEST).then_some(depth + 1),
        b']' | b'}' => Some(depth.saturating_sub(1)),
        _ => Some(depth),
    });
    ensure!(depth.is_some(), "its brackets nest deeper than the limit of {DEEPEST}");
    yaml::read(text.as_bytes())
}

/// Each with its first line. kubectl splits them so too.
fn documents(text: &str) -> Vec<(usize, String)> {
    let mut documents = vec![(1, String::new())];
    for (index, line) in text.split_inclusive('\n').enumerate() {
        let rest = line.strip_prefix("---").map(str::trim);
        match documents
            .last_mut()
            .filter(|_| !rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('#')))
        {
            Some((_, document)) => document.push_str(line),
            None => documents.push((index + 2, String::new())),
        }
    }
    documents
}

fn object(text: String, value: Value, namespace: &str) -> Result<Object> {
    if value["kind"] == "Secret" {
        conceal_values(&value["data"]);
        conceal_values(&value["stringData"]);
    }
    let part = |key: &str, found: Option<&str>, fits: fn(&str) -> bool| {
        let found = found.with_context(|| format!("it has no {key}"))?;
        ensure!(fits(found), "its {key} is malformed");
        Ok(found.to_owned())
    };
    let metadata = &value["metadata"];
    let own_namespace = metadata["namespace"].as_str().filter(|name| !name.is_empty());
    let reference = Reference {
        api_version: part("apiVersion", value["apiVersion"].as_str(), is_api_version)?,
        kind: part("kind", value["kind"].as_str(), is_name)?,
        namespace: part("metadata.namespace", own_namespace.or(Some(namespace)), is_name)?,
        name: part("metadata.name", metadata["name"].as_str(), is_name)?,
    };
    Ok(Object { reference, value, text })
}

/// The API and helm quote values in their refusals.
pub(crate) fn conceal_values(value: &Value) {
    match value {
        Value::Object(map) => map.values().for_each(conceal_values),
        Value::Array(items) => items.iter().for_each(conceal_values),
        Value::String(text) => conceal(text),
        other => conceal(&other.to_string()),
    }
}
