//! `--set KEY=VALUE`: changes the tree before anything judges it.

use super::Mistake;
use super::tree::{self, Content, Entry, Item};

const MAX_STEPS: usize = 32;

enum Step {
    Key(String),
    Index(usize),
}

/// `schema` tells our own keys, which match in any letter case, from names that the user chose.
pub(crate) fn apply(
    root: &mut Item,
    assignment: &str,
    mut schema: &serde_json::Value,
) -> Result<(), Mistake> {
    let malformed = || {
        let fix = r#"write it like pools.agent.count=3 or 'pools.agent.labels["example.com/rack"]=r4'"#;
        Mistake::new("--set", None, "not KEY=VALUE", fix)
    };
    let (key, value) = assignment.split_once('=').ok_or_else(malformed)?;
    let mut node = root;
    for step in steps(key.trim()).ok_or_else(malformed)? {
        let is_ours = schema.get("properties").is_some();
        schema = match &step {
            Step::Key(name) => (schema["properties"].as_object().into_iter().flatten())
                .find(|(known, _)| known.eq_ignore_ascii_case(name))
                .map_or(&schema["additionalProperties"], |(_, schema)| schema),
            Step::Index(_) => &schema["items"],
        };
        node = descend(node, step, is_ours).ok_or_else(|| {
            let fix = "name an item that exists or the next one, or set the whole list: KEY=[a, b]";
            Mistake { key: key.into(), ..Mistake::new("--set", None, "no such place in the list", fix) }
        })?;
    }
    *node = parse_value(value);
    Ok(())
}

fn steps(mut key: &str) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    while !key.is_empty() {
        let (step, rest) = if let Some(quoted) = key.strip_prefix("[\"") {
            quoted.split_once("\"]").map(|(name, rest)| (Step::Key(name.into()), rest))?
        } else if let Some(bracketed) = key.strip_prefix('[') {
            let (index, rest) = bracketed.split_once(']')?;
            (Step::Index(index.parse().ok()?), rest)
        } else {
            let (name, rest) = key.split_at(key.find(['.', '[']).unwrap_or(key.len()));
            (!name.is_empty()).then(|| (Step::Key(name.into()), rest))?
        };
        steps.push(step);
        key = rest.strip_prefix('.').unwrap_or(rest);
    }
    (1..=MAX_STEPS).contains(&steps.len()).then_some(steps)
}

fn descend(node: &mut Item, step: Step, any_case: bool) -> Option<&mut Item> {
    if node.text().is_some() {
        let is_key = matches!(step, Step::Key(_));
        node.content = if is_key { Content::Map(Vec::new()) } else { Content::List(Vec::new()) };
    }
    match (&mut node.content, step) {
        (Content::Map(entries), Step::Key(key)) => {
            let matches =
                |entry: &Entry| entry.key == key || (any_case && entry.key.eq_ignore_ascii_case(&key));
            let index = entries.iter().position(matches).unwrap_or(entries.len());
            if index == entries.len() {
                entries.push(Entry { key, line: None, value: Item::plain("", None) });
            }
            let entry = &mut entries[index];
            entry.line = None;
            Some(&mut entry.value)
        }
        (Content::List(items), Step::Index(index)) => {
            if index == items.len() {
                items.push(Item::plain("", None));
            }
            items.get_mut(index)
        }
        _ => None,
    }
}

/// A list, a map or quoted text is YAML. Anything else, `{ip}` and `[fd00::1]:6443` too, is as typed.
fn parse_value(text: &str) -> Item {
    let is_map = text.starts_with('{') && (text.contains(": ") || text == "{}");
    let parsed = (is_map || text.starts_with(['[', '"', '\''])).then(|| tree::parse("", text.as_bytes()));
    let mut node = parsed.and_then(Result::ok).unwrap_or_else(|| Item::plain(text, None));
    node.relocate(&|_| None);
    node
}
