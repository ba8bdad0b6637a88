//! What is wrong in a document, and where. No mistake quotes a value: any of them may be a secret.

use crate::problem::BadInput;
use serde::Serialize;
use std::collections::HashMap;
use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Mistake {
    pub file: String,
    pub line: Option<usize>,
    /// Such as `pools.agent.taints[0]`; empty when the file as a whole is at fault.
    pub key: String,
    pub cause: String,
    pub fix: String,
}

impl Mistake {
    pub fn new(file: &str, line: Option<usize>, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { file: file.into(), line, key: String::new(), cause: cause.into(), fix: fix.into() }
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let separator = if self.key.is_empty() { "" } else { ": " };
        write!(f, "{}{line}: {}{separator}{}\nfix: {}", self.file, self.key, self.cause, self.fix)
    }
}

/// At least one mistake, in the order of the file. As an `anyhow::Error` it is `BadInput`.
#[derive(Debug)]
pub struct Mistakes(pub Vec<Mistake>);

impl From<Mistake> for Mistakes {
    fn from(mistake: Mistake) -> Self {
        Self(vec![mistake])
    }
}

impl From<Mistakes> for anyhow::Error {
    fn from(Mistakes(all): Mistakes) -> Self {
        let heading = (all.len() > 1).then(|| format!("{} mistakes", all.len()));
        let parts: Vec<_> = heading.into_iter().chain(all.iter().map(Mistake::to_string)).collect();
        BadInput(parts.join("\n\n")).into()
    }
}

/// Collects the mistakes of one document, and knows the line of each key.
pub(crate) struct Collector {
    file: String,
    lines: HashMap<String, Option<usize>>,
    found: Vec<Mistake>,
}

impl Collector {
    pub(crate) fn new(file: &str) -> Self {
        Self { file: file.into(), lines: HashMap::new(), found: Vec::new() }
    }

    /// A key without a line came from `--set`.
    pub(crate) fn locate(&mut self, key: &str, line: Option<usize>) {
        self.lines.insert(key.into(), line);
    }

    /// For a key that has no line of its own, since it got its value from `other`.
    pub(crate) fn locate_at(&mut self, key: &str, other: &str) {
        if let Some(line) = self.lines.get(other).copied() {
            self.lines.entry(key.into()).or_insert(line);
        }
    }

    /// A key that is missing is reported on the line of its nearest parent.
    pub(crate) fn add(&mut self, key: &str, cause: impl Into<String>, fix: impl Into<String>) {
        let parents = key.rmatch_indices(['.', '[']).map(|(end, _)| &key[..end]);
        let line = [key].into_iter().chain(parents).chain([""]).find_map(|key| self.lines.get(key));
        let line = line.copied().flatten();
        let file = if line.is_some() { &self.file } else { "--set" };
        self.found.push(Mistake { key: key.into(), ..Mistake::new(file, line, cause, fix) });
    }

    pub(crate) fn finish(mut self) -> Result<(), Mistakes> {
        self.found.sort_by_key(|mistake| mistake.line);
        if self.found.is_empty() { Ok(()) } else { Err(Mistakes(self.found)) }
    }
}

/// The key `name` under `parent`, as `--set` takes it. A slip such as `TOKEN=abc` or `token:abc`
/// makes a value part of a key, so the name is cut where it stops looking like one.
pub(crate) fn child_key(parent: &str, name: &str) -> String {
    let end = name.find(|c: char| !c.is_ascii_alphanumeric() && !"-_./+*".contains(c)).unwrap_or(name.len());
    let has_port = name[end..].strip_prefix(':').is_some_and(|port| port.parse::<u16>().is_ok());
    let end = if name.starts_with("nsk1-") { "nsk1-".len() } else { end.min(100) };
    let name = if end == name.len() || has_port { name.to_owned() } else { format!("{}…", &name[..end]) };
    match (parent, name.contains('.')) {
        (_, true) => format!("{parent}[\"{name}\"]"),
        ("", false) => name,
        _ => format!("{parent}.{name}"),
    }
}

/// The name that was probably meant, and how alike the two are, up to 1.
pub(crate) fn nearest<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Option<(&'a str, f64)> {
    let bare =
        |name: &str| name.to_lowercase().chars().filter(|c| c.is_alphanumeric()).take(40).collect::<String>();
    let typed = bare(typed);
    let likeness = names.map(|name| (name, strsim::normalized_damerau_levenshtein(&typed, &bare(name))));
    likeness.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|(_, score)| *score >= 0.6)
}
