//! YAML for and from other programs. The only use of serde_yaml.

use super::tree::{self, Content, Item};
use anyhow::anyhow;
use nodeseed_protocol::text;
use serde_json::Value;

/// Reads YAML that another program wrote, such as a kubeconfig. Errors never quote the text.
pub fn read(bytes: &[u8]) -> anyhow::Result<Value> {
    let text = text::decode(bytes)?;
    let text = super::json::as_yaml(&text).map_or(text, Into::into);
    let refusal = |error: serde_yaml::Error| match error.location() {
        _ if let Some(line) = tree::parse("", text.as_bytes()).ok().as_ref().and_then(repeated_key) => {
            anyhow!("the key in line {line} is given twice")
        }
        Some(place) => anyhow!("broken YAML, at or after line {}", place.line()),
        None => anyhow!("not a single YAML document"),
    };
    // Unlike serde_json's, this `Value` refuses a repeated key.
    let mut value: serde_yaml::Value = serde_yaml::from_str(&text).map_err(refusal)?;
    // One pass leaves a chain of merge keys half done.
    let mut before = serde_yaml::Value::Null;
    while before != value {
        before = value.clone();
        value.apply_merge().map_err(refusal)?;
    }
    Ok(serde_json::to_value(value)?)
}

/// Its line.
fn repeated_key(item: &Item) -> Option<usize> {
    let Content::Map(entries) = &item.content else { return item.items().iter().find_map(repeated_key) };
    let mut seen = std::collections::HashSet::new();
    entries
        .iter()
        .find_map(|entry| if seen.insert(&entry.key) { repeated_key(&entry.value) } else { entry.line })
}

/// Writes YAML in which every string stays a string, for YAML 1.1 readers too.
pub fn write(value: &Value) -> String {
    let mut out = String::new();
    match value {
        Value::String(text) => out = inline(text) + "\n",
        _ => block(&mut out, value, ""),
    }
    out
}

/// Continues the current line with `value`; its further lines start with `indent`.
fn block(out: &mut String, value: &Value, indent: &str) {
    let deeper = format!("{indent}  ");
    match value {
        Value::Object(map) if !map.is_empty() => {
            let mut entries: Vec<_> = map.iter().collect();
            entries.sort_by_key(|(key, _)| !matches!(key.as_str(), "apiVersion" | "kind"));
            for (index, (key, value)) in entries.into_iter().enumerate() {
                *out += if index == 0 { "" } else { indent };
                let key = inline(key);
                // Readers look only 1024 characters ahead for a key's colon.
                *out += &if key.len() > 1000 { format!("? {key}\n{indent}:") } else { format!("{key}:") };
                let is_nested = value.as_object().is_some_and(|map| !map.is_empty())
                    || value.as_array().is_some_and(|items| !items.is_empty());
                *out += &if is_nested { format!("\n{deeper}") } else { " ".into() };
                block(out, value, &deeper);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                *out += if index == 0 { "" } else { indent };
                *out += "- ";
                block(out, item, &deeper);
            }
        }
        Value::String(text) if fits_a_literal_block(text) => {
            *out += if text.ends_with('\n') { "|\n" } else { "|-\n" };
            for line in text.lines() {
                out.extend([if line.is_empty() { "" } else { indent }, line, "\n"]);
            }
        }
        Value::String(text) => *out += &(inline(text) + "\n"),
        Value::Number(number) if number.is_f64() => {
            // YAML 1.1 takes `1e21` for text: a float needs a point.
            let digits = number.as_f64().unwrap_or_default().to_string();
            out.extend([digits.as_str(), if digits.contains('.') { "\n" } else { ".0\n" }]);
        }
        _ => *out += &format!("{value}\n"),
    }
}

fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn fits_a_literal_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.ends_with("\n\n")
        && !text.contains(|c| needs_escape(c) && c != '\n' && c != '\t')
        && !text.lines().any(|line| line.ends_with([' ', '\t']))
}

fn inline(text: &str) -> String {
    const TYPED_WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./+=:@".contains(c))
        && !text.ends_with(':')
        && !TYPED_WORDS.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_plain {
        return text.to_owned();
    }
    let escape = |c| if needs_escape(c) { format!("\\u{:04x}", c as u32) } else { c.to_string() };
    Value::from(text).to_string().chars().map(escape).collect()
}

/// Lays `over` on `base`: maps merge by key, a null removes its key, and anything else replaces.
pub fn merge(base: &mut Value, over: &Value) {
    let (Value::Object(base), Value::Object(over)) = (&mut *base, over) else {
        *base = over.clone();
        return;
    };
    for (key, value) in over {
        if value.is_null() {
            base.remove(key);
        } else {
            merge(base.entry(key).or_insert(Value::Null), value);
        }
    }
}
