//! Fits a tree to the schema: the schema, not the look of a scalar, decides its type.

use super::mistake::{Collector, child_key, nearest};
use super::schema::syntax_fault;
use super::tree::{Content, Entry, Item};
use serde_json::{Map, Number, Value};

/// A cause and its fix.
type Refusal = (String, String);

fn refuse<T>(cause: &str, fix: impl Into<String>) -> Result<T, Refusal> {
    Err((cause.into(), fix.into()))
}

/// The typed value, with keys and words in their proper case. What is refused becomes a null, so
/// that the checks of meaning see it as given and say no more about it.
pub(crate) fn fit(report: &mut Collector, key: &str, node: &Item, schema: &Value) -> Value {
    try_fit(report, key, node, schema).unwrap_or_else(|(cause, fix)| {
        report.add(key, cause, fix);
        Value::Null
    })
}

fn try_fit(report: &mut Collector, key: &str, node: &Item, schema: &Value) -> Result<Value, Refusal> {
    // An optional value is `anyOf` itself and null.
    let schema = schema["anyOf"].get(0).unwrap_or(schema);
    if matches!(node.tag.as_deref(), Some("!" | "binary")) {
        return refuse(
            "YAML tags are not supported",
            "write the value itself; quote text that starts with `!`",
        );
    }
    if schema["title"] == "Cni" {
        return cni(report, key, node, schema);
    }
    match (schema["title"].as_str(), &node.content) {
        (Some("Backup"), Content::Map(entries)) => return map(report, key, entries, schema),
        (Some("Backup"), _) => return backup_switch(node),
        (Some("Places"), Content::Scalar(..)) => {
            return Ok(vec![try_fit(report, key, node, &schema["items"])?].into());
        }
        _ => {}
    }
    let is_free = schema.is_boolean();
    match &node.content {
        Content::Map(entries)
            if entries.iter().all(|entry| entry.value.is_null()) && allows(schema, "string") =>
        {
            refuse("braces without quotes make a map", "put text in quotes, like \"{hostname}\"")
        }
        Content::Map(entries) if is_free || allows(schema, "object") => map(report, key, entries, schema),
        Content::List(items) if is_free || allows(schema, "array") => {
            let schema = schema.get("items").unwrap_or(&Value::Bool(true));
            let fit_item = |(index, item): (usize, &Item)| {
                let key = format!("{key}[{index}]");
                report.locate(&key, item.line);
                if item.is_null() && !schema.is_boolean() {
                    report.add(&key, "an empty item", "give it a value or remove it");
                    return Value::Null;
                }
                fit(report, &key, item, schema)
            };
            Ok(items.iter().enumerate().map(fit_item).collect())
        }
        Content::Scalar(text, _) if is_free => pass_through(node, text),
        Content::Scalar(..) if node.is_null() && !allows(schema, "string") && allows(schema, "object") => {
            map(report, key, &[], schema)
        }
        Content::Scalar(text, _) => scalar(node, text, schema),
        _ => Err(expected(schema)),
    }
}

/// `none`, or one pod network: its name alone, or as the key of its settings.
fn cni(report: &mut Collector, key: &str, node: &Item, schema: &Value) -> Result<Value, Refusal> {
    let is_word = |text: &str, word: &str| text.trim().eq_ignore_ascii_case(word);
    let known =
        |text: &str| schema["properties"].as_object()?.keys().find(|name| is_word(text, name)).cloned();
    let unknown = || ("not a pod network".into(), "write flannel, calico, cilium or none".into());
    let (name, settings) = match &node.content {
        Content::Scalar(text, _) if is_word(text, "none") => return Ok("none".into()),
        Content::Scalar(text, _) => (known(text).ok_or_else(unknown)?, Item::plain("", node.line)),
        Content::Map(entries) => match &entries[..] {
            [entry] => (known(&entry.key).ok_or_else(unknown)?, entry.value.clone()),
            [_, _, ..] if entries.iter().all(|entry| known(&entry.key).is_some()) => {
                return refuse("two pod networks", "keep one of them");
            }
            _ => return refuse("not one pod network", "write one like {calico: {ebpf: true}}"),
        },
        Content::List(_) => return Err(unknown()),
    };
    let key = child_key(key, &name);
    report.locate(&key, node.line);
    Ok(serde_json::json!({&name: fit(report, &key, &settings, &schema["properties"][&name])}))
}

fn backup_switch(node: &Item) -> Result<Value, Refusal> {
    match node.boolean() {
        Some(is_on) => Ok(if is_on { Map::new().into() } else { "off".into() }),
        None => refuse("neither `off` nor settings", "write off, or a map like {every: 6h}"),
    }
}

fn allows(schema: &Value, kind: &str) -> bool {
    schema["type"] == kind || list(&schema["type"]).any(|allowed| allowed == kind)
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The words of an enumeration.
fn words(schema: &Value) -> Vec<&str> {
    let own = list(&schema["enum"]).chain(schema.get("const")).filter_map(Value::as_str);
    own.chain(list(&schema["oneOf"]).flat_map(words)).collect()
}

fn expected(schema: &Value) -> Refusal {
    let (what, fix) = match words(schema) {
        words if !words.is_empty() => ("a known value", format!("write {}", words.join(" or "))),
        _ if allows(schema, "array") => ("a list", "write [a, b], or one `- item` on each line".into()),
        _ if allows(schema, "string") => {
            ("text", "write one value, in quotes if it holds `: ` or brackets".into())
        }
        _ if allows(schema, "boolean") => ("true or false", "write one of the two".into()),
        _ if allows(schema, "integer") => {
            ("a whole number in range", format!("write 0 to {}, with no leading zero", maximum(schema)))
        }
        _ => ("a map", "write `key: value` lines, with an ordinary space after each colon".into()),
    };
    (format!("not {what}"), fix)
}

fn maximum(schema: &Value) -> u64 {
    schema["maximum"].as_u64().unwrap_or(u32::MAX.into())
}

fn scalar(node: &Item, text: &str, schema: &Value) -> Result<Value, Refusal> {
    let (words, title) = (words(schema), schema["title"].as_str().unwrap_or_default());
    let value = if !words.is_empty() {
        words.into_iter().find(|word| word.eq_ignore_ascii_case(text.trim())).map(Value::from)
    } else if title == "Command" {
        return command(text);
    } else if allows(schema, "string") {
        if node.is_null() && !text.is_empty() {
            return refuse("null could mean the word or nothing", "put it in quotes, or write \"\"");
        }
        if let Some(fault) = syntax_fault(title, text) {
            let (cause, fix) = fault.split_once("; ").unwrap_or((&fault, "correct it"));
            return refuse(cause, fix);
        }
        Some(text.into())
    } else if allows(schema, "boolean") {
        node.boolean().map(Value::from)
    } else if allows(schema, "integer") {
        let number = text.parse::<u64>().ok();
        number.filter(|number| *number <= maximum(schema) && number.to_string() == text).map(Value::from)
    } else {
        None
    };
    value.ok_or_else(|| expected(schema))
}

fn command(text: &str) -> Result<Value, Refusal> {
    match shlex::split(text) {
        None => refuse("a quote is not closed", "close it, or write the command as a list"),
        Some(words) if words.iter().any(|word| ["|", "||", "&&", ";", "<", ">"].contains(&word.as_str())) => {
            refuse("no shell runs this command", "write [sh, -c, \"the command\"]")
        }
        Some(words) => Ok(words.into()),
    }
}

/// With no schema to ask, a scalar gets a type only if that loses nothing of what was typed.
fn pass_through(node: &Item, text: &str) -> Result<Value, Refusal> {
    if node.unquoted().is_none() {
        return Ok(text.into());
    }
    let prints_back = |number: &Number| {
        number.to_string() == text
            && (!number.is_f64() || number.as_f64().is_some_and(|n| n.to_string() == text))
    };
    match node.boolean() {
        Some(flag) if text.eq_ignore_ascii_case(&flag.to_string()) => Ok(flag.into()),
        Some(flag) => {
            refuse("could be a word or a boolean", format!("write {flag}, or put the word in quotes"))
        }
        None if node.is_null() => Ok(Value::Null),
        None => Ok(text.parse().ok().filter(prints_back).map_or_else(|| text.into(), Value::Number)),
    }
}

fn map(report: &mut Collector, parent: &str, entries: &[Entry], schema: &Value) -> Result<Value, Refusal> {
    let known = schema["properties"].as_object();
    let mut map = Map::new();
    let mut seen = std::collections::HashSet::new();
    // A required key that is only misspelt is one mistake, not two.
    let mut suggested = Vec::new();
    for entry in entries {
        let (name, schema) = match known {
            None => (&entry.key, schema.get("additionalProperties").unwrap_or(&Value::Bool(true))),
            Some(known) => match known.iter().find(|(name, _)| name.eq_ignore_ascii_case(&entry.key)) {
                Some(property) => property,
                None => {
                    suggested.extend(unknown_key(report, parent, entry, known));
                    continue;
                }
            },
        };
        let key = child_key(parent, name);
        report.locate(&key, entry.line);
        if !seen.insert(name) {
            report.add(&key, "this key is given twice", "keep one of the two");
        }
        if known.is_none() || !entry.value.is_null() {
            map.insert(name.clone(), fit(report, &key, &entry.value, schema));
        } else if allows(schema, "array") && allows(schema, "null") {
            let fix = "write [] for none at all, or remove the key for the default";
            report.add(&key, "no value could mean none or the default", fix);
        }
    }
    for name in list(&schema["required"]).filter_map(Value::as_str) {
        if !map.contains_key(name) && !suggested.contains(&name) {
            let words = words(&schema["properties"][name]).join(" or ");
            let value = if words.is_empty() { "..." } else { &words };
            report.add(&child_key(parent, name), "missing", format!("add `{name}: {value}`"));
        }
    }
    for name in suggested {
        map.entry(name).or_insert(Value::Null);
    }
    if schema["title"] == "Secret" && entries.len() > 1 {
        return refuse("more than one source", "keep one of env, file and exec");
    }
    Ok(map.into())
}

/// Reports the key, and returns the one that was probably meant.
fn unknown_key<'a>(
    report: &mut Collector,
    parent: &str,
    entry: &Entry,
    known: &'a Map<String, Value>,
) -> Option<&'a str> {
    let meant = nearest(&entry.key, known.keys().map(String::as_str)).map(|(name, _)| name);
    // In `{token: abc,def}` the tail of a secret is a key with no value.
    let key = child_key(parent, if meant.is_none() && entry.value.is_null() { "…" } else { &entry.key });
    let fix = match meant {
        _ if entry.key.contains('\u{a0}') => "replace its no-break spaces with ordinary ones".into(),
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("the keys here are {}", known.keys().cloned().collect::<Vec<_>>().join(", ")),
    };
    report.locate(&key, entry.line);
    report.add(&key, "unknown key", fix);
    meant
}
