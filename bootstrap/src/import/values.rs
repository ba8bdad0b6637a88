//! Values as Ansible types them, and as the playbooks then take them.

use super::unknown::{Unknown, fingerprint};
use nodeseed_core::spec::Mistake;
use nodeseed_core::spec::tree::{self, Content, Item};
use saphyr_parser::ScalarStyle;
use serde_json::Value;

pub(crate) const VAULT_HEADER: &str = "$ANSIBLE_VAULT";

/// YAML 1.1, except that `1.30` and `0644` stay as they were typed.
pub(crate) fn from_tree(node: &Item) -> Value {
    match (&node.content, node.tag.as_deref()) {
        (Content::List(items), _) => items.iter().map(from_tree).collect(),
        (Content::Map(entries), _) => {
            entries.iter().map(|entry| (entry.key.clone(), from_tree(&entry.value))).collect()
        }
        (Content::Scalar(text, _), Some("!")) if text.trim_start().starts_with(VAULT_HEADER) => {
            Unknown::Encrypted(fingerprint(text)).marker().into()
        }
        // `!unsafe`
        (Content::Scalar(text, _), Some("!")) if is_template(text) => text.replace('{', "{{ '{' }}").into(),
        _ if node.is_null() => Value::Null,
        (Content::Scalar(text, ScalarStyle::Plain), None) => {
            node.boolean().map(Value::from).or_else(|| integer(text)).unwrap_or_else(|| text.as_str().into())
        }
        (Content::Scalar(text, _), _) => text.as_str().into(),
    }
}

pub(crate) fn from_yaml(text: &str) -> Result<Value, Mistake> {
    tree::parse("", text.as_bytes()).map(|node| from_tree(&node))
}

pub(crate) fn integer(text: &str) -> Option<Value> {
    text.parse::<i64>().ok().filter(|number| number.to_string() == text).map(Value::from)
}

pub(crate) fn is_template(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

pub(crate) fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.trim().into(),
        _ => value.to_string(),
    }
}

/// Ansible's `bool` filter.
pub(crate) fn is_true(value: &Value) -> bool {
    ["true", "yes", "on", "1"].contains(&text(value).to_ascii_lowercase().as_str())
}

/// A list, a list that a template or `-e` has made text of, or one item.
pub(crate) fn items(value: &Value) -> Vec<Value> {
    let text = text(value);
    match value {
        Value::Array(items) => items.clone(),
        _ if text.is_empty() => Vec::new(),
        _ => match text.starts_with('[').then(|| from_yaml(&text)) {
            Some(Ok(Value::Array(items))) => items,
            _ => vec![value.clone()],
        },
    }
}

/// The items, split at their commas.
pub(crate) fn words(value: &Value) -> Vec<String> {
    let joined = items(value).iter().map(text).collect::<Vec<_>>().join(",");
    joined.split(',').map(str::trim).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}
