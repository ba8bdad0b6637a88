//! Adds to YAML as text. No line is rewritten but a block's header, so comments stay, and so does every value's type.

use nodeseed_core::spec::tree::{self, Content, Item};
use nodeseed_core::spec::yaml;
use saphyr_parser::ScalarStyle;
use serde_json::{Value, json};

/// `text` with `items` at the end of the list under `keys`. None if that would change anything else.
pub(super) fn with_items(text: &str, keys: &[&str], items: &[Value]) -> Option<String> {
    let text = with_final_newline(text)?;
    let (before, added) = (parse(&text)?, parse(&yaml::write(&json!(items)))?);
    let mut wanted = meaning(&before);
    list_at(&mut wanted, keys)?.extend(added.items().iter().map(meaning));
    inserted(&text, &before, keys, items)
        .filter(|after| parse(after).is_some_and(|after| meaning(&after) == wanted))
}

/// `text` with a further line in the map that has `key` in this line. The caller checks what that comes to.
pub(super) fn with_line_beside(text: &str, line: usize, key: &str, added: &str) -> Option<String> {
    let mut lines: Vec<_> = with_final_newline(text)?.lines().map(String::from).collect();
    let column = lines.get(line.checked_sub(1)?)?.find(key)?;
    lines.insert(line, format!("{:column$}{added}", ""));
    Some(lines.join("\n") + "\n")
}

/// Makes it if it is missing.
pub(super) fn list_at<'a>(document: &'a mut Value, keys: &[&str]) -> Option<&'a mut Vec<Value>> {
    let list = keys.iter().try_fold(document, |parent, key| {
        (parent.is_object() || parent.is_null()).then(|| &mut parent[key])
    })?;
    if list.is_null() {
        *list = json!([]);
    }
    list.as_array_mut()
}

fn parse(text: &str) -> Option<Item> {
    tree::parse("", text.as_bytes()).ok()
}

/// What any reader's result depends on.
fn meaning(item: &Item) -> Value {
    match &item.content {
        _ if item.is_null() => Value::Null,
        Content::Scalar(text, style) => {
            json!([text, *style == ScalarStyle::Plain, item.tag]).to_string().into()
        }
        Content::List(items) => items.iter().map(meaning).collect(),
        Content::Map(entries) => {
            entries.iter().map(|entry| (entry.key.clone(), meaning(&entry.value))).collect()
        }
    }
}

/// A block that the file's end cuts off has no final newline, and its header must then say so.
fn with_final_newline(text: &str) -> Option<String> {
    if text.ends_with('\n') {
        return Some(text.into());
    }
    let mut lines: Vec<_> = text.lines().map(String::from).collect();
    if lines.pop_if(|last| last.trim().is_empty()).is_some() {
        return Some(lines.join("\n") + "\n");
    }
    // The mark shows in the block's text only if the last line belongs to it.
    const MARK: char = '\u{e000}';
    if let Some(line) = block_ending_in(&parse(&format!("{text}{MARK}\n")).or_else(|| parse(text))?, MARK) {
        let header = regex_lite::Regex::new(r"([|>])[+-]?(\d?)[+-]?(\s*|\s+#.*)$").ok()?;
        let line = lines.get_mut(line.checked_sub(1)?)?;
        *line = header.replace(line, "${1}${2}-${3}").into();
    }
    Some(lines.join("\n") + "\n")
}

/// The line of its header.
fn block_ending_in(item: &Item, mark: char) -> Option<usize> {
    match &item.content {
        Content::Scalar(text, ScalarStyle::Literal | ScalarStyle::Folded) => {
            item.line.filter(|_| text.trim_end().ends_with(mark))
        }
        Content::Scalar(..) => None,
        Content::List(items) => block_ending_in(items.last()?, mark),
        Content::Map(entries) => entries.iter().find_map(|entry| block_ending_in(&entry.value, mark)),
    }
}

fn inserted(text: &str, tree: &Item, keys: &[&str], items: &[Value]) -> Option<String> {
    let lines: Vec<_> = text.lines().collect();
    let is_content = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    let indent = |line: &str| line.len() - line.trim_start_matches(' ').len();
    // The lines, and the keys still missing, of the deepest value that is there.
    let (mut node, mut missing, mut start, mut end) = (tree, keys, 0, lines.len());
    while let (Content::Map(entries), [key, rest @ ..]) = (&node.content, missing) {
        let Some(at) = entries.iter().rposition(|entry| entry.key == *key) else { break };
        let next = entries.get(at + 1).and_then(|entry| entry.line).map(|line| line - 1);
        (node, missing, start, end) = (&entries[at].value, rest, entries[at].line?, next.unwrap_or(end));
    }
    let block = lines.get(start..end)?;
    let depth = block.iter().copied().filter(|line| !line.starts_with("---")).find(is_content).map(indent);
    let depth = depth.unwrap_or_else(|| start.checked_sub(1).map_or(0, |key| indent(lines[key]) + 2));
    // A comment at the margin is about what follows.
    let end = start
        + block.iter().rposition(|line| !line.starts_with('#') && *line != "...").map_or(0, |at| at + 1);
    let end = if start == 0 && tree.is_null() { lines.len() } else { end };
    let value = missing.iter().rfold(json!(items), |value, key| json!({*key: value}));
    let pad = |line: &str| if line.is_empty() { "\n".into() } else { format!("{:depth$}{line}\n", "") };
    let added: String = yaml::write(&value).lines().map(pad).collect();
    let joined = |lines: &[&str]| lines.iter().map(|line| format!("{line}\n")).collect::<String>();
    Some(joined(&lines[..end]) + &added + &joined(&lines[end..]))
}
