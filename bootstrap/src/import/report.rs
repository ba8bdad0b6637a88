//! What became of each variable and host. It names variables and flags, and quotes no value.

use super::inventory::Variables;
use super::playbook;
use super::unknown::Unknown;
use nodeseed_core::spec::Mistake;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

const NO_KEY: &str = "needs no key";

/// Where a setting comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Origin {
    pub variable: String,
    /// A flag or key within the variable.
    pub part: Option<String>,
    pub file: String,
    pub line: Option<usize>,
}

impl Origin {
    /// A slip can make a secret part of a name, so it is cut where it stops looking like one.
    pub(crate) fn part(&self, part: &str) -> Self {
        let part = if Unknown::within(part).is_some() { "..." } else { part };
        let name = part.chars().take_while(|c| c.is_ascii_alphanumeric() || "-_.".contains(*c)).take(80);
        Self { part: Some(name.collect()), ..self.clone() }
    }

    pub(crate) fn mistake(&self, cause: impl Into<String>, fix: impl Into<String>) -> Mistake {
        Mistake { key: self.to_string(), ..Mistake::new(&self.file, self.line, cause, fix) }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.variable)?;
        self.part.iter().try_for_each(|part| write!(f, " ({part})"))
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Left {
    #[serde(flatten)]
    origin: Origin,
    reason: String,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ImportReport {
    /// The hosts of each pool.
    pub(super) pools: BTreeMap<String, Vec<String>>,
    /// For each variable, the keys that it went into, or another way in which it counts.
    carried: BTreeMap<String, BTreeSet<String>>,
    not_carried: BTreeSet<Left>,
    notes: Vec<String>,
    /// The spec relies on what the old cluster has, so it can continue that cluster but not found another.
    pub needs_adoption: bool,
}

/// The report while it is being gathered.
#[derive(Default)]
pub(crate) struct Account {
    pub report: ImportReport,
    variables: Variables,
    /// The variables that each variable's templates read.
    reads: BTreeMap<String, BTreeSet<String>>,
}

impl Account {
    pub(crate) fn new(variables: Variables) -> Self {
        Self { variables, ..Self::default() }
    }

    pub(crate) fn carry(&mut self, variable: &str, to: impl Into<String>) {
        self.report.carried.entry(variable.into()).or_default().insert(to.into());
    }

    /// For what needs no key in `cluster.yaml`.
    pub(crate) fn implied(&mut self, origin: &Origin) {
        self.carry(&origin.variable, NO_KEY);
    }

    pub(crate) fn leave(&mut self, origin: &Origin, reason: impl Into<String>) {
        self.report.not_carried.insert(Left { origin: origin.clone(), reason: reason.into() });
    }

    pub(crate) fn note(&mut self, note: String) {
        if !self.report.notes.contains(&note) {
            self.report.notes.push(note);
        }
    }

    pub(crate) fn read(&mut self, reader: &str, reads: &BTreeSet<String>) {
        self.reads.entry(reader.into()).or_default().extend(reads.iter().cloned());
    }

    /// Lists every variable that is not yet accounted for.
    pub(crate) fn close(mut self) -> ImportReport {
        let mut reads = std::mem::take(&mut self.reads);
        reads.retain(|reader, _| self.report.carried.contains_key(reader));
        let left =
            BTreeSet::from_iter(self.report.not_carried.iter().map(|left| left.origin.variable.clone()));
        for (reader, reads) in &reads {
            let has_key = self.report.carried[reader].iter().any(|key| key != NO_KEY);
            for name in reads.iter().filter(|_| !left.contains(reader)) {
                self.carry(name, if has_key { format!("read by {reader}") } else { NO_KEY.into() });
            }
        }
        // It may have gone into the very part that was left out.
        for (reader, name) in
            reads.iter().flat_map(|(reader, reads)| reads.iter().map(move |name| (reader, name)))
        {
            if let Some(variable) =
                self.variables.get(name).filter(|_| !self.report.carried.contains_key(name))
            {
                let origin = Origin {
                    variable: name.clone(),
                    part: None,
                    file: variable.file.clone(),
                    line: variable.line,
                };
                self.leave(
                    &origin,
                    format!("read only by {reader}, which is not carried over whole; check the result"),
                );
            }
        }
        let (mut report, variables) = (self.report, self.variables);
        let keys = BTreeSet::from_iter(report.carried.values().flatten().cloned());
        report.carried.retain(|name, _| variables.contains_key(name));
        let listed: BTreeSet<_> =
            report.not_carried.iter().map(|left| left.origin.variable.clone()).collect();
        for (name, variable) in variables {
            if !report.carried.contains_key(&name) && !listed.contains(&name) {
                let reason = playbook::why_unused(&name, &keys).into();
                let origin = Origin { variable: name, part: None, file: variable.file, line: variable.line };
                report.not_carried.insert(Left { origin, reason });
            }
        }
        report
    }
}

impl ImportReport {
    pub(crate) fn as_comments(&self) -> String {
        self.to_string().lines().map(|line| format!("# {line}").trim_end().to_owned() + "\n").collect()
    }
}

impl fmt::Display for ImportReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut by_reason: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for Left { origin, reason } in &self.not_carried {
            let names = by_reason.entry(reason).or_default();
            names.push(origin.to_string());
            names.dedup();
        }
        let mut left: Vec<_> =
            by_reason.iter().map(|(reason, names)| format!("{}: {reason}", names.join(", "))).collect();
        left.sort();
        let hosts = self.pools.iter().map(|(pool, hosts)| format!("{pool}.user-data: {}", hosts.join(", ")));
        let carried = |has_key: bool| {
            let names =
                self.carried.iter().filter(|(_, keys)| keys.iter().any(|key| key != NO_KEY) == has_key);
            let names = Vec::from_iter(names.map(|(name, _)| name.as_str()));
            Vec::from_iter((!names.is_empty()).then(|| names.join(", ")))
        };
        let sections = [
            ("Carried over", carried(true)),
            ("Needs no key, as nodeseed does the same", carried(false)),
            ("Not carried over", left),
            ("Notes", self.notes.clone()),
            ("Hosts", hosts.collect()),
        ];
        for (heading, entries) in sections.iter().filter(|(_, entries)| !entries.is_empty()) {
            writeln!(f, "{heading}:")?;
            entries.iter().try_for_each(|entry| writeln!(f, "{}", wrapped(entry)))?;
        }
        Ok(())
    }
}

/// Also drops what could end a YAML comment or drive a terminal.
fn wrapped(entry: &str) -> String {
    const WIDTH: usize = 100;
    let is_gap =
        |c: char| c.is_whitespace() || c.is_control() || matches!(c, '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    let (mut text, mut column) = (String::from(" "), 1);
    for word in entry.split(is_gap).filter(|word| !word.is_empty()) {
        if column > 1 && column + word.len() >= WIDTH {
            text += "\n     ";
            column = 5;
        }
        text.extend([" ", word]);
        column += 1 + word.len();
    }
    text
}
