//! From bytes in any wrapping to the documents of ours in them. It touches nothing else, so it can be fuzzed alone.

mod cloud_config;
mod ignition;
mod mime;

use base64::prelude::{BASE64_STANDARD, Engine};
use nodeseed_core::spec::tree::{self, Budget, Item};
use nodeseed_core::spec::{MAX_USER_DATA, Mistake, NODE_DOCUMENT_PATH, json};
use nodeseed_protocol::text;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

pub(crate) use mime::is_mime;

pub const MAX_LEVELS: usize = 8;
const MAX_PARTS: usize = 1000;
pub(crate) const DROP_IN_DIRECTORY: &str = "/etc/nodeseed/config.d";
pub(crate) const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// A document of ours, or a drop-in, not yet judged.
pub struct Piece {
    /// What to call it in a mistake.
    pub file: String,
    pub tree: Item,
    /// Whether its wrapping says that it is for a node.
    pub carried: bool,
}

#[derive(Default)]
pub struct Unwrapped {
    pub document: Option<Piece>,
    /// By file name.
    pub drop_ins: BTreeMap<String, Piece>,
    /// Faults of the wrapping that do not stop us, but would trouble cloud-init or Ignition.
    pub warnings: Vec<Mistake>,
}

/// Other people's parts are passed over, broken or not. What is broken counts as ours if it mentions us.
pub fn unwrap(file: &str, bytes: &[u8]) -> Result<Unwrapped, Mistake> {
    let mut search = Search::default();
    let place = Place { file: file.into(), ..Place::default() };
    search.resize(&place, 0, bytes.len())?;
    search.open(&place, bytes)?;
    match search.doubt {
        Some(doubt) if search.found.document.is_none() => Err(doubt),
        _ => Ok(search.found),
    }
}

pub(crate) fn is_drop_in(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    !name.starts_with('.') && (name.ends_with(".yaml") || name.ends_with(".yml"))
}

/// Where some bytes lie, and what their wrapping says of them.
#[derive(Clone, Default)]
struct Place {
    file: String,
    /// The lines of `file` above them.
    offset: usize,
    level: usize,
    /// A MIME type in lower case, or nothing.
    declared: String,
    slot: Option<Slot>,
}

/// A place that only we have a use for.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Slot {
    /// A key or a MIME type of our own.
    Named,
    File,
    DropIn(String),
}

impl Slot {
    fn at(path: &str) -> Option<Self> {
        let path = Path::new("/").join(path);
        let name = path.file_name()?.to_str()?;
        let is_beside = path.parent() == Some(Path::new(DROP_IN_DIRECTORY)) && is_drop_in(name);
        let drop_in = is_beside.then(|| Self::DropIn(name.into()));
        drop_in.or((path == Path::new(NODE_DOCUMENT_PATH)).then_some(Self::File))
    }

    fn label(&self) -> String {
        match self {
            Self::Named => "nodeseed".into(),
            Self::File => NODE_DOCUMENT_PATH.into(),
            Self::DropIn(name) => format!("{DROP_IN_DIRECTORY}/{name}"),
        }
    }
}

impl Place {
    fn mistake(&self, cause: impl Into<String>, fix: impl Into<String>) -> Mistake {
        Mistake::new(&self.file, None, cause, fix)
    }

    /// The place of what this one wraps.
    fn deeper(&self) -> Result<Self, Mistake> {
        if self.level == MAX_LEVELS {
            let cause = format!("wrapped deeper than the limit of {MAX_LEVELS} levels");
            return Err(self.mistake(cause, "take off a layer of gzip, base64 or MIME"));
        }
        Ok(Self { level: self.level + 1, ..self.clone() })
    }

    /// For bytes whose lines are not those of the file.
    fn named(self, label: &str) -> Self {
        Self { file: format!("{} ({label})", self.file), offset: 0, ..self }
    }

    fn holding(&self, slot: Slot) -> Self {
        Self { slot: Some(slot), declared: String::new(), ..self.clone() }
    }
}

#[derive(Default)]
struct Search {
    found: Unwrapped,
    /// Where the document was. On a node the file wins, so here too.
    slot: Option<Slot>,
    /// What could not be opened, and is to blame if no document turns up.
    doubt: Option<Mistake>,
    /// The size of the whole, as far as it has been unpacked.
    size: usize,
    parts: usize,
    budget: Budget,
    writers: cloud_config::Writers,
}

impl Search {
    fn open(&mut self, place: &Place, bytes: &[u8]) -> Result<(), Mistake> {
        // A node reads a drop-in as it stands.
        if let Some(Slot::DropIn(_)) = place.slot {
            let tree = self.parse(place, bytes)?;
            return self.take(place, bytes.len(), tree);
        }
        if bytes.starts_with(&GZIP_MAGIC) {
            let inner = place.deeper()?;
            return match self.inflate(place, bytes)? {
                Some(inflated) => self.open(&inner, &inflated),
                None => {
                    self.damaged(place, "cannot be unpacked: damaged gzip", "compress it again with gzip")
                }
            };
        }
        let text = as_utf8(bytes);
        let start = text.trim_ascii_start();
        if is_mime(start) {
            return self.mime(place, start);
        }
        let is_cloud_config =
            starts_with(start, "#cloud-config") && !starts_with(start, "#cloud-config-jsonp");
        if place.slot.is_none() && !is_cloud_config && is_for_others(start, &place.declared) {
            if starts_with(start, "#include") {
                self.warn(place, "what `#include` names is left to cloud-init", "validate those files too");
            }
            return Ok(());
        }
        if let Some(decoded) = from_base64(start).filter(|decoded| !decoded.is_empty()) {
            self.resize(place, bytes.len(), decoded.len())?;
            return self.open(&place.deeper()?, &decoded);
        }
        // YAML bears more than Ignition does.
        if start.starts_with(b"{") && mentions_us(start) && text::lossy(start).contains("\"ignition\"") {
            json::check(&place.file, &text::lossy(&text))?;
        }
        let tree = match self.parse(place, &text) {
            Ok(tree) => tree,
            Err(mistake) => {
                let is_ours = !self.budget.is_spent && mentions_us(&text);
                let is_certain = is_ours && (is_cloud_config || place.declared == "text/cloud-config");
                if self.budget.is_spent || place.slot.is_some() || is_certain {
                    return Err(mistake);
                }
                self.doubt = self.doubt.take().or(is_ours.then_some(mistake));
                return Ok(());
            }
        };
        if starts_with(start, "#cloud-config-archive") || place.declared == "text/cloud-config-archive" {
            self.archive(place, &tree)
        } else if tree
            .items()
            .iter()
            .any(|entry| text_of(entry, "content").is_some_and(|text| mentions_us(text.as_bytes())))
        {
            self.warn(
                place,
                "cloud-init will not take this for an archive",
                "make `#cloud-config-archive` its first line",
            );
            self.archive(place, &tree)
        } else if cloud_config::is_carrier(&tree) {
            self.cloud_config(place, bytes, &tree)
        } else if ignition::is_ignition(&tree) {
            self.ignition(place, &tree)
        } else if place.slot.is_some()
            || looks_like_ours(&tree, is_cloud_config || !place.declared.is_empty())
        {
            self.take(place, bytes.len(), tree)
        } else {
            Ok(())
        }
    }

    fn parse(&mut self, place: &Place, text: &[u8]) -> Result<Item, Mistake> {
        let mut tree = tree::parse_within(&place.file, text, &mut self.budget)
            .map_err(|mistake| Mistake { line: mistake.line.map(|line| line + place.offset), ..mistake })?;
        tree.relocate(&|line| Some(line + place.offset));
        Ok(tree)
    }

    fn take(&mut self, place: &Place, size: usize, tree: Item) -> Result<(), Mistake> {
        if size > tree::MAX_BYTES {
            return Err(place.mistake("a document larger than the limit of 1 MiB", "make it smaller"));
        }
        let piece = Piece { file: place.file.clone(), tree, carried: place.slot.is_some() };
        if let Some(Slot::DropIn(name)) = &place.slot {
            self.found.drop_ins.insert(name.clone(), piece);
            return Ok(());
        }
        let wins = place.slot == Some(Slot::File) || self.slot != Some(Slot::File);
        if let Some(earlier) = &self.found.document {
            let (used, unused) = if wins { (&piece, earlier) } else { (earlier, &piece) };
            let cause = format!("this document is passed over for the one in {}", used.file);
            self.found.warnings.push(Mistake::new(&unused.file, unused.tree.line, cause, "keep one of them"));
        }
        if wins {
            (self.found.document, self.slot) = (Some(piece), place.slot.clone());
        }
        Ok(())
    }

    /// None if it is damaged.
    fn inflate(&mut self, place: &Place, packed: &[u8]) -> Result<Option<Vec<u8>>, Mistake> {
        let room = MAX_USER_DATA - self.size.saturating_sub(packed.len());
        let mut bytes = Vec::new();
        let outcome = flate2::read::MultiGzDecoder::new(packed).take(room as u64 + 1).read_to_end(&mut bytes);
        self.resize(place, packed.len(), bytes.len())?;
        Ok(outcome.ok().map(|_| bytes))
    }

    fn resize(&mut self, place: &Place, before: usize, after: usize) -> Result<(), Mistake> {
        self.size = self.size.saturating_sub(before) + after;
        if self.size > MAX_USER_DATA {
            let fix = "move large files out of the user-data, into the image or onto a server";
            return Err(place.mistake("larger than the limit of 4 MiB once unpacked", fix));
        }
        Ok(())
    }

    fn count_part(&mut self, place: &Place) -> Result<(), Mistake> {
        self.parts += 1;
        if self.parts > MAX_PARTS {
            return Err(
                place.mistake(format!("more than the limit of {MAX_PARTS} parts"), "join some of them")
            );
        }
        Ok(())
    }

    /// For what cannot be opened, so that nobody can tell whose it is.
    fn damaged(&mut self, place: &Place, cause: &str, fix: &str) -> Result<(), Mistake> {
        if place.slot.is_some() {
            return Err(place.mistake(cause, fix));
        }
        self.doubt.get_or_insert_with(|| place.mistake(cause, fix));
        Ok(())
    }

    /// Only cloud-init knows which machine of a batch this is, so such a part is never taken for this one's.
    fn for_one_of_a_batch(&mut self, place: &Place, bytes: &[u8]) {
        let fix = "remove the launch index, and give each role user-data of its own";
        let doubt = place.mistake("a part with a launch index is left to cloud-init", fix);
        self.doubt = self.doubt.take().or(mentions_us(bytes).then_some(doubt));
    }

    fn warn(&mut self, place: &Place, cause: &str, fix: &str) {
        self.found.warnings.push(place.mistake(cause, fix));
    }
}

/// Text becomes plain UTF-8. Other bytes stay, since MIME may hold binary parts.
fn as_utf8(bytes: &[u8]) -> Cow<'_, [u8]> {
    match text::decode(bytes) {
        Ok(Cow::Borrowed(text)) => text.as_bytes().into(),
        Ok(Cow::Owned(text)) => text.into_bytes().into(),
        Err(_) => bytes.into(),
    }
}

fn starts_with(bytes: &[u8], marker: &str) -> bool {
    bytes.get(..marker.len()).is_some_and(|start| start.eq_ignore_ascii_case(marker.as_bytes()))
}

fn is_for_others(start: &[u8], declared: &str) -> bool {
    const MARKERS: [&str; 5] = ["#!", "#include", "#cloud-boothook", "#part-handler", "#cloud-config-jsonp"];
    const TYPES: [&str; 5] = ["shellscript", "include", "boothook", "part-handler", "jsonp"];
    let below_template =
        starts_with(start, "## template:").then(|| start.splitn(2, |byte| *byte == b'\n').nth(1));
    let start = below_template.flatten().unwrap_or(start);
    MARKERS.iter().any(|marker| starts_with(start, marker))
        || TYPES.iter().any(|name| declared.contains(name))
}

fn from_base64(text: &[u8]) -> Option<Vec<u8>> {
    let fits =
        |byte: &u8| byte.is_ascii_alphanumeric() || byte.is_ascii_whitespace() || b"+/=".contains(byte);
    let mut digits = text.iter().all(fits).then(|| text.to_vec())?;
    digits.retain(|byte| !byte.is_ascii_whitespace());
    BASE64_STANDARD.decode(digits).ok()
}

fn mentions_us(bytes: &[u8]) -> bool {
    let text = text::lossy(bytes).replace('\0', "").to_ascii_lowercase();
    text.contains("nodeseed") || text.contains("nsk1-")
}

/// Among other people's parts a document has to name us. Alone it need not, so that the omission is reported.
fn looks_like_ours(tree: &Item, among_others: bool) -> bool {
    let has = |key| tree.get(key).is_some();
    let version = tree.get("apiVersion").and_then(Item::text).unwrap_or_default();
    let has_our_keys =
        has("role") && ["kind", "seed", "cluster", "join"].into_iter().any(has) || has("distribution");
    version.to_lowercase().contains("nodeseed") || has_our_keys && !among_others
}

/// The text of a key that is there and not null.
fn text_of<'a>(node: &'a Item, key: &str) -> Option<&'a str> {
    node.get(key).filter(|value| !value.is_null()).and_then(Item::text)
}

fn is_on(node: &Item, key: &str) -> bool {
    node.get(key).and_then(Item::boolean) == Some(true)
}
