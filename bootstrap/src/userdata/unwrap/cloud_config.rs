//! cloud-config, and archives of it: our files as cloud-init's `write_files` would leave them, and our own key.

use super::{Place, Search, Slot, from_base64, is_on, starts_with, text_of};
use nodeseed_core::spec::Mistake;
use nodeseed_core::spec::tree::{Content, Item};
use saphyr_parser::ScalarStyle;
use std::borrow::Cow;
use std::collections::BTreeMap;

/// What the parts so far have done with `write_files`. cloud-init keeps only one list, unless told otherwise.
#[derive(Default)]
pub(super) struct Writers {
    /// The merge rule in the headers of the part at hand.
    pub rule: Option<String>,
    /// Each file of ours so far, for a later part to append to.
    files: BTreeMap<Slot, Vec<u8>>,
    has_others: bool,
}

pub(super) fn is_carrier(tree: &Item) -> bool {
    tree.get("write_files").is_some() || tree.get("nodeseed").is_some()
}

impl Search {
    pub(super) fn archive(&mut self, place: &Place, archive: &Item) -> Result<(), Mistake> {
        let inner = place.deeper()?;
        for (index, entry) in archive.items().iter().enumerate() {
            self.count_part(place)?;
            let content = entry.get("content").unwrap_or(entry);
            let Some(text) = content.text() else { continue };
            let declared = text_of(entry, "type").unwrap_or("text/cloud-config").to_lowercase();
            let slot = declared.contains("nodeseed").then_some(Slot::Named);
            let place =
                around(Place { declared, slot, ..inner.clone() }, content, &format!("entry {}", index + 1));
            if entry.get("launch-index").is_some() {
                self.for_one_of_a_batch(&place, text.as_bytes());
                continue;
            }
            self.writers.rule = text_of(entry, "Merge-Type").map(str::to_owned);
            let binary = content
                .tag
                .as_deref()
                .filter(|tag| *tag == "binary")
                .and_then(|_| from_base64(text.as_bytes()));
            self.open(&place, binary.as_deref().unwrap_or(text.as_bytes()))?;
        }
        Ok(())
    }

    pub(super) fn cloud_config(&mut self, place: &Place, bytes: &[u8], config: &Item) -> Result<(), Mistake> {
        let own_key = config.get("nodeseed");
        let entries = config.get("write_files").map_or(&[][..], Item::items);
        let mut ours: BTreeMap<Slot, Vec<&Item>> = BTreeMap::new();
        for entry in entries {
            if let Some(slot) = text_of(entry, "path").and_then(Slot::at) {
                ours.entry(slot).or_default().push(entry);
            }
        }
        if let Some(list) = config.get("write_files") {
            self.note_merge(place, config, list, ours.values().map(Vec::len).sum());
        }
        if ours.is_empty() && own_key.is_none() {
            return Ok(());
        }
        let start = bytes.trim_ascii_start();
        let has_header = starts_with(start, "#cloud-config") || starts_with(start, "## template:");
        if !has_header && place.declared != "text/cloud-config" {
            let fix = "save it as UTF-8 without a byte-order mark, with `#cloud-config` as its first line";
            self.warn_at(
                place,
                Some(place.offset + 1),
                "cloud-init will not take this for a cloud-config",
                fix,
            );
        }
        let inner = place.deeper()?;
        if let Some(document) = own_key {
            let cause = "cloud-init 23.4 and later end \"degraded\" on a key that they do not know";
            self.warn_at(place, document.line, cause, "carry the document in `write_files`");
            let inner = inner.holding(Slot::Named);
            match document.text().filter(|_| !document.is_null()) {
                Some(text) => self.open(&around(inner, document, "nodeseed"), text.as_bytes())?,
                None => self.take(&inner, 0, document.clone())?,
            }
        }
        ours.into_iter().try_for_each(|(slot, entries)| self.written(&inner, slot, &entries))
    }

    /// `entries` all name the file of `slot`.
    fn written(&mut self, place: &Place, slot: Slot, entries: &[&Item]) -> Result<(), Mistake> {
        let first = entries.iter().rposition(|entry| !is_on(entry, "append"));
        let earlier = self.writers.files.remove(&slot).filter(|_| first.is_none());
        if earlier.is_some() && slot == Slot::File {
            self.found.document = None;
        }
        let entries = &entries[first.unwrap_or(0)..];
        let last = entries[entries.len() - 1];
        let is_verbatim = earlier.is_none() && entries.len() == 1 && is_plain(&encoding(last));
        let mut bytes = earlier.unwrap_or_default();
        for entry in entries {
            if entry.get("content").is_none() && entry.get("source").is_some() {
                self.warn_at(
                    place,
                    entry.line,
                    "what `source` names is left to cloud-init",
                    "validate it too",
                );
                return Ok(());
            }
            self.count_part(place)?;
            bytes.extend_from_slice(&self.content(place, entry)?);
        }
        if slot == Slot::File && !is_private(last) {
            self.warn_at(
                place,
                last.line,
                "other users could read the node's key",
                "write `permissions: \"0600\"`",
            );
        }
        if is_on(last, "defer") {
            self.warn_at(place, last.line, "the file is written after nodeseed starts", "remove `defer`");
        }
        let inner = place.holding(slot.clone());
        let inner = match last.get("content").filter(|_| is_verbatim) {
            Some(content) => around(inner, content, &slot.label()),
            None => inner.named(&slot.label()),
        };
        self.open(&inner, &bytes)?;
        self.writers.files.insert(slot, bytes);
        Ok(())
    }

    fn content<'a>(&mut self, place: &Place, entry: &'a Item) -> Result<Cow<'a, [u8]>, Mistake> {
        let refuse = |key: &str, cause: &str, fix: &str| Mistake {
            key: format!("write_files.{key}"),
            ..Mistake::new(&place.file, entry.get(key).unwrap_or(entry).line, cause, fix)
        };
        let content =
            entry.get("content").and_then(|content| Some((content.text()?, content.tag.as_deref())));
        let (text, tag) = content.ok_or_else(|| {
            refuse("content", "missing or not text", "write `content: |` and the document below")
        })?;
        let (is_base64, is_gzip) = match encoding(entry).as_str() {
            plain if is_plain(plain) => (false, false),
            "b64" | "base64" => (true, false),
            "gz" | "gzip" => (false, true),
            "gz+b64" | "gz+base64" | "gzip+b64" | "gzip+base64" => (true, true),
            _ => {
                return Err(refuse(
                    "encoding",
                    "not a known encoding",
                    "write b64, gzip or gz+b64, or remove it",
                ));
            }
        };
        let again = "encode the document again, as `encoding` says";
        let mut bytes = Cow::Borrowed(text.as_bytes());
        for _ in 0..u8::from(tag == Some("binary")) + u8::from(is_base64) {
            bytes = from_base64(&bytes).ok_or_else(|| refuse("content", "not base64", again))?.into();
        }
        if is_gzip {
            let inflated = self.inflate(place, &bytes)?;
            bytes =
                inflated.ok_or_else(|| refuse("content", "cannot be unpacked: damaged gzip", again))?.into();
        }
        Ok(bytes)
    }

    /// `own` of the entries in `list` are ours.
    fn note_merge(&mut self, place: &Place, config: &Item, list: &Item, own: usize) {
        let in_config = config.get("merge_how").or(config.get("merge_type")).map(rule_text);
        let rule = in_config.unwrap_or_default() + "+" + &self.writers.rule.take().unwrap_or_default();
        if replaces_lists(&rule.to_lowercase().replace('-', "_")) {
            let fix = "add `merge_how: \"dict(no_replace,recurse_list)+list(append)\"` to this part";
            if own == 0 && !self.writers.files.is_empty() {
                let cause = "cloud-init lets this `write_files` replace the earlier one, which holds the node document";
                self.warn_at(place, list.line, cause, fix);
            } else if own > 0 && self.writers.has_others {
                let cause =
                    "cloud-init lets this `write_files` replace the earlier one, whose files are then lost";
                self.warn_at(place, list.line, cause, fix);
            }
            self.writers.files.clear();
            self.writers.has_others = false;
        }
        self.writers.has_others |= list.items().len() > own;
    }

    fn warn_at(&mut self, place: &Place, line: Option<usize>, cause: &str, fix: &str) {
        self.found.warnings.push(Mistake::new(&place.file, line, cause, fix));
    }
}

/// The place of a scalar's text. Below a `|`, its lines are still those of the file.
pub(super) fn around(place: Place, scalar: &Item, label: &str) -> Place {
    let is_literal =
        scalar.tag.is_none() && matches!(scalar.content, Content::Scalar(_, ScalarStyle::Literal));
    match scalar.line.filter(|_| is_literal) {
        Some(offset) => Place { offset, ..place },
        None => place.named(label),
    }
}

fn encoding(entry: &Item) -> String {
    text_of(entry, "encoding").unwrap_or_default().trim().to_lowercase()
}

fn is_plain(encoding: &str) -> bool {
    matches!(encoding, "" | "text/plain")
}

fn is_private(entry: &Item) -> bool {
    // cloud-init reads a bare number as decimal, so 384 is right and 600 is not.
    entry.get("permissions").is_some_and(|mode| match &mode.content {
        Content::Scalar(text, ScalarStyle::Plain) if !text.starts_with('0') => text == "384" || text == "256",
        _ => mode.text().is_some_and(|text| text.ends_with("00")),
    })
}

/// A rule in its short form, such as `dict(replace)+list()`.
fn rule_text(rule: &Item) -> String {
    let merger = |merger: &Item| {
        let settings = merger.get("settings").map_or(&[][..], Item::items).iter().filter_map(Item::text);
        format!("{}({})", text_of(merger, "name").unwrap_or_default(), settings.collect::<Vec<_>>().join(","))
    };
    rule.text().map_or_else(|| rule.items().iter().map(merger).collect::<Vec<_>>().join("+"), str::to_owned)
}

/// Whether a part with this rule overwrites the items of an earlier part's lists.
fn replaces_lists(rule: &str) -> bool {
    let has = |merger: &str, wanted: &[&str]| {
        let settings = rule.split('+').find_map(|part| part.trim().strip_prefix(merger));
        settings
            .is_some_and(|text| text.split(['(', ',', ')']).any(|setting| wanted.contains(&setting.trim())))
    };
    let enters_lists = has("dict", &["recurse_list", "recurse_array"]) && rule.contains("list(");
    !rule.contains('(')
        || has("dict", &["replace"])
        || enters_lists && !has("list", &["append", "prepend", "no_replace"])
}
