//! YAML as it was typed: every scalar is still text, and everything knows its line.

use super::{Mistake, json};
use nodeseed_protocol::text;
use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, Span, StrInput};
use std::collections::{HashMap, HashSet};

pub const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 32;
/// These two count what an anchor names once more for the anchor, and once for each alias.
const MAX_VALUES: usize = 50_000;
const MAX_TEXT: usize = 4 << 20;
/// The parser reads all of a `[…]` or `{…}` into memory before it tells us of any value in it.
const MAX_PUNCTUATION: usize = 60_000;
/// YAML that holds YAML is read once for each level.
const MAX_READ: usize = 10 << 20;

/// What several documents have used of the limits that they share.
#[derive(Default)]
pub struct Budget {
    values: usize,
    bytes: usize,
    punctuation: usize,
    read: usize,
    /// Each limit is this many times as high, plus once.
    further_shares: usize,
    /// Whether a document was refused for passing a limit.
    pub is_spent: bool,
}

impl Budget {
    fn limit(&self, usual: usize) -> usize {
        usual * (1 + self.further_shares)
    }
}

#[derive(Clone, Debug)]
pub struct Item {
    /// None for what `--set` put there.
    pub line: Option<usize>,
    /// `binary` for `!!binary`; a tag of the writer's own keeps its `!`.
    pub tag: Option<String>,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub enum Content {
    Scalar(String, ScalarStyle),
    List(Vec<Item>),
    /// Merge keys are applied; repeated keys are kept.
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub line: Option<usize>,
    pub value: Item,
}

impl Item {
    pub fn plain(text: &str, line: Option<usize>) -> Self {
        Self { line, tag: None, content: Content::Scalar(text.into(), ScalarStyle::Plain) }
    }

    pub fn text(&self) -> Option<&str> {
        if let Content::Scalar(text, _) = &self.content { Some(text) } else { None }
    }

    /// The text of a scalar whose type the writer left open.
    pub(crate) fn unquoted(&self) -> Option<&str> {
        let is_plain = matches!(self.content, Content::Scalar(_, ScalarStyle::Plain));
        self.text().filter(|_| is_plain && self.tag.as_deref() != Some("str"))
    }

    pub fn is_null(&self) -> bool {
        self.tag.is_none() && matches!(self.unquoted(), Some("" | "~" | "null" | "Null" | "NULL"))
    }

    pub fn boolean(&self) -> Option<bool> {
        match self.text()?.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => None,
        }
    }

    /// The last value of this key, in any letter case.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Content::Map(entries) = &self.content else { return None };
        entries.iter().rfind(|entry| entry.key.eq_ignore_ascii_case(key)).map(|entry| &entry.value)
    }

    /// No items unless it is a list.
    pub fn items(&self) -> &[Self] {
        if let Content::List(items) = &self.content { items } else { &[] }
    }

    /// Lays `over` on this: maps merge by key, a null removes its key, and anything else replaces.
    pub fn overlay(&mut self, over: Self) {
        match (&mut self.content, over.content) {
            (Content::Map(base), Content::Map(entries)) => {
                // A key that `over` repeats stays repeated, so that it is reported.
                let mut unmatched: HashMap<_, _> =
                    base.iter().enumerate().map(|(at, entry)| (entry.key.clone(), at)).collect();
                let mut removed = HashSet::new();
                for entry in entries {
                    match unmatched.remove(&entry.key) {
                        Some(at) if entry.value.is_null() => _ = removed.insert(at),
                        Some(at) => base[at].value.overlay(entry.value),
                        None => base.push(entry),
                    }
                }
                let mut places = 0..;
                base.retain(|_| places.next().is_some_and(|at| !removed.contains(&at)));
            }
            (_, content) => *self = Self { line: over.line, tag: over.tag, content },
        }
    }

    /// Gives every key and value the line that `renumber` makes of its own.
    pub fn relocate(&mut self, renumber: &impl Fn(usize) -> Option<usize>) {
        self.line = self.line.and_then(renumber);
        match &mut self.content {
            Content::Scalar(..) => {}
            Content::List(items) => items.iter_mut().for_each(|item| item.relocate(renumber)),
            Content::Map(entries) => entries.iter_mut().for_each(|entry| {
                entry.line = entry.line.and_then(renumber);
                entry.value.relocate(renumber);
            }),
        }
    }
}

/// Parses the one document in `bytes`. A file with none is a null.
pub fn parse(file: &str, bytes: &[u8]) -> Result<Item, Mistake> {
    parse_within(file, bytes, &mut Budget::default())
}

/// For `cluster.yaml`, which may hold a whole spec, and which no node reads.
pub fn parse_spec(file: &str, bytes: &[u8]) -> Result<Item, Mistake> {
    parse_within(file, bytes, &mut Budget { further_shares: 15, ..Budget::default() })
}

pub fn parse_within(file: &str, bytes: &[u8], budget: &mut Budget) -> Result<Item, Mistake> {
    budget.read += bytes.len();
    if budget.read > MAX_READ {
        budget.is_spent = true;
        let cause = format!("more than the limit of {} MiB of YAML, with each level counted", MAX_READ >> 20);
        return Err(Mistake::new(file, None, cause, "make it smaller, or wrap it less"));
    }
    let not_text = |line| Mistake::new(file, Some(line), "not UTF-8 text", "save the file as UTF-8");
    let text = text::decode(bytes).map_err(|damage| not_text(damage.line))?;
    // The parser would take a NUL for the end of the file.
    if let Some((before, _)) = text.split_once('\0') {
        return Err(not_text(before.matches('\n').count() + 1));
    }
    if text.contains(['[', '{']) {
        let is_punctuation = |byte: &u8| {
            matches!(
                byte,
                b',' | b':' | b'[' | b']' | b'{' | b'}' | b'"' | b'\'' | b'&' | b'*' | b'!' | b'?' | b'#'
            )
        };
        budget.punctuation += text.bytes().filter(is_punctuation).count() + text.matches("- ").count();
        if budget.punctuation > budget.limit(MAX_PUNCTUATION) {
            budget.is_spent = true;
            let cause = format!(
                "more than the limit of {} of YAML's punctuation marks",
                budget.limit(MAX_PUNCTUATION)
            );
            return Err(Mistake::new(file, None, cause, "make it smaller, or put large files in base64"));
        }
    }
    let text = json::as_yaml(&text).map_or(text, Into::into);
    let parser = Parser::new_from_str(&text);
    Builder { file, text: &text, parser, anchors: HashMap::new(), budget }.document()
}

struct Builder<'a> {
    file: &'a str,
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Item>,
    budget: &'a mut Budget,
}

impl<'a> Builder<'a> {
    fn document(&mut self) -> Result<Item, Mistake> {
        let mut document = Item::plain("", Some(1));
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => return Ok(document),
                (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
                start => match self.node(start, 0)? {
                    node if node.is_null() => {}
                    node if document.is_null() => document = node,
                    node => {
                        let fix = "keep one document in a file: remove the `---` or what follows it";
                        return Err(Mistake::new(self.file, node.line, "a second document", fix));
                    }
                },
            }
        }
    }

    fn next(&mut self) -> Result<(Event<'a>, Span), Mistake> {
        let event = self.parser.next_event().unwrap_or(Ok((Event::StreamEnd, Span::default())));
        event.map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &ScanError) -> Mistake {
        let line = error.marker().line();
        let nth = |line: usize| self.text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
        let refuse = |line, cause, fix| Mistake::new(self.file, Some(line), cause, fix);
        if nth(line).trim_start_matches(' ').starts_with('\t') {
            return refuse(line, "indented with a tab", "indent with spaces");
        }
        if nth(line).starts_with("```") {
            return refuse(line, "a Markdown fence", "remove the lines that start with ```");
        }
        // The parser stumbles over this one only at the next entry.
        let is_entry = |text: &str| !text.trim().is_empty() && !text.trim_start().starts_with('#');
        let earlier = (1..line).zip(self.text.lines()).filter(|(_, text)| is_entry(text)).last();
        let mut suspects = earlier.into_iter().chain([(line, nth(line))]);
        if let Some((line, _)) = suspects.find(|(_, text)| text.contains('\u{a0}')) {
            return refuse(line, "a no-break space", "replace it with an ordinary space");
        }
        let fix = "check the indentation here and just above, and quote text that holds `: ` or starts with \
                   one of { [ * & ! % @";
        Mistake::new(self.file, Some(line), format!("broken YAML: {}", error.info()), fix)
    }

    fn node(&mut self, (event, span): (Event<'a>, Span), depth: usize) -> Result<Item, Mistake> {
        let line = Some(span.start.line());
        self.charge(line, depth, 0)?;
        let (content, anchor, tag) = match event {
            Event::Scalar(text, style, anchor, tag) => (Content::Scalar(text.into(), style), anchor, tag),
            Event::SequenceStart(anchor, tag) => (Content::List(self.children(depth)?), anchor, tag),
            Event::MappingStart(anchor, tag) => {
                let children = self.children(depth)?;
                (Content::Map(self.entries(children)?), anchor, tag)
            }
            Event::Alias(anchor) if self.anchors.contains_key(&anchor) => {
                let node = self.anchors[&anchor].clone();
                self.charge_copy(&node, line, depth)?;
                return Ok(node);
            }
            _ => return Err(Mistake::new(self.file, line, "an alias inside its own anchor", "remove it")),
        };
        let tag = tag.map(|tag| if tag.is_yaml_core_schema() { tag.suffix.clone() } else { "!".into() });
        let node = Item { line, tag, content };
        if anchor != 0 {
            self.charge_copy(&node, line, depth)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Item>, Mistake> {
        let mut children = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, _) => return Ok(children),
                start => children.push(self.node(start, depth + 1)?),
            }
        }
    }

    fn entries(&self, children: Vec<Item>) -> Result<Vec<Entry>, Mistake> {
        let (mut own, mut merged) = (Vec::new(), Vec::new());
        let mut children = children.into_iter();
        while let (Some(key), Some(value)) = (children.next(), children.next()) {
            let refuse = |cause, fix| Mistake::new(self.file, key.line, cause, fix);
            if key.unquoted() != Some("<<") {
                let fix = "quote text that starts with `{`, and fill in any `{{ template }}` first";
                let text = key.text().ok_or_else(|| refuse("a map or a list is used as a key", fix))?;
                own.push(Entry { key: text.into(), line: key.line, value });
                continue;
            }
            for source in if let Content::List(sources) = value.content { sources } else { vec![value] } {
                let Content::Map(entries) = source.content else {
                    return Err(refuse("`<<` merges only maps", "write `<<: *anchor`, naming a map"));
                };
                merged.extend(entries);
            }
        }
        let mut taken: HashSet<String> = own.iter().map(|entry| entry.key.clone()).collect();
        own.extend(merged.into_iter().filter(|entry| taken.insert(entry.key.clone())));
        Ok(own)
    }

    fn charge_copy(&mut self, node: &Item, line: Option<usize>, depth: usize) -> Result<(), Mistake> {
        self.charge(line, depth, node.text().map_or(0, str::len))?;
        match &node.content {
            Content::Scalar(..) => Ok(()),
            Content::List(items) => items.iter().try_for_each(|item| self.charge_copy(item, line, depth + 1)),
            Content::Map(entries) => entries.iter().try_for_each(|entry| {
                self.charge(line, depth, entry.key.len())?;
                self.charge_copy(&entry.value, line, depth + 1)
            }),
        }
    }

    fn charge(&mut self, line: Option<usize>, depth: usize, bytes: usize) -> Result<(), Mistake> {
        self.budget.values += 1;
        self.budget.bytes += bytes;
        let cause = if depth > MAX_DEPTH {
            format!("nested deeper than the limit of {MAX_DEPTH} levels")
        } else if self.budget.values > self.budget.limit(MAX_VALUES) {
            format!(
                "more than the limit of {} keys and values, with aliases expanded",
                self.budget.limit(MAX_VALUES)
            )
        } else if self.budget.bytes > MAX_TEXT {
            format!("aliases expand past the limit of {} MiB", MAX_TEXT >> 20)
        } else {
            return Ok(());
        };
        self.budget.is_spent = true;
        Err(Mistake::new(self.file, line, cause, "make the document smaller"))
    }
}
