//! Adds our part to user-data that is the user's own, and changes nothing else in it.

use super::payload::Additions;
use crate::userdata::unwrap::{self, GZIP_MAGIC};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeseed_core::spec::tree::{self, Content, Item};
use nodeseed_core::spec::{MAX_USER_DATA, Mistake, yaml};
use nodeseed_protocol::{sha256_hex, text};
use serde_json::{Value, json};
use std::io::Read;
use std::path::Path;

/// cloud-init reads the rule from the later part alone, so ours goes last.
const APPENDING: &str = "Merge-Type: dict(no_replace,recurse_list)+list(append)";

/// The user's file.
pub(crate) struct Own {
    file: String,
    pub text: String,
}

impl Own {
    pub(crate) fn read(path: &Path) -> Result<Self, Mistake> {
        let file = path.display().to_string();
        let mut bytes = crate::userdata::read(path, &file)?;
        if unwrap::unwrap(&file, &bytes)?.document.is_some() {
            return Err(Mistake::new(
                &file,
                None,
                "holds a node document already",
                "give a file with only your own part",
            ));
        }
        if bytes.starts_with(&GZIP_MAGIC) {
            let packed = std::mem::take(&mut bytes);
            let read = flate2::read::MultiGzDecoder::new(&packed[..])
                .take(MAX_USER_DATA as u64)
                .read_to_end(&mut bytes);
            read.map_err(|error| Mistake::new(&file, None, error.to_string(), "give it without gzip"))?;
        }
        let Some(text) = text::decode(&bytes).ok().filter(|text| !text.contains('\0')) else {
            return Err(Mistake::new(&file, None, "not UTF-8 text", "save the file as UTF-8"));
        };
        // A script with CRLF does not start.
        Ok(Self { text: text.trim_start_matches(['\r', '\n']).replace("\r\n", "\n"), file })
    }

    pub(super) fn of(file: &str, text: &str) -> Self {
        Self { file: file.into(), text: text.into() }
    }

    pub(super) fn refuse(&self, cause: &str, fix: &str) -> Mistake {
        Mistake::new(&self.file, None, cause, fix)
    }

    fn tree(&self, text: &str) -> Result<Item, Mistake> {
        tree::parse(&self.file, text.as_bytes())
    }

    pub(super) fn is_cloud_config(&self) -> bool {
        self.text.lines().next().is_some_and(|header| header.trim().eq_ignore_ascii_case("#cloud-config"))
    }

    pub(super) fn with_cloud_config(&self, additions: &Additions) -> Result<String, Mistake> {
        if !self.is_cloud_config() {
            return Err(
                self.refuse("its first line is not `#cloud-config`", "add that line, or use --format mime")
            );
        }
        self.with_yaml(additions)
    }

    pub(super) fn with_butane(&self, additions: &Additions) -> Result<String, Mistake> {
        let tree = self.tree(&self.text)?;
        if tree.get("variant").and(tree.get("version")).is_none() {
            return Err(self.refuse("not Butane", "give a file with `variant` and `version`"));
        }
        self.with_yaml(&self.without_clashes(&tree, additions)?)
    }

    pub(super) fn with_ignition(&self, additions: &Additions) -> Result<String, Mistake> {
        let not_ignition =
            || self.refuse("not an Ignition config of version 3", "give one, or use --format butane");
        let mut config: Value = serde_json::from_str(&self.text).map_err(|_| not_ignition())?;
        match config["ignition"]["version"].as_str() {
            // SHA-256 came with 3.1, which reads every config of 3.0.
            Some("3.0.0") => config["ignition"]["version"] = json!("3.1.0"),
            Some(version) if version.starts_with("3.") => {}
            _ => return Err(not_ignition()),
        }
        for (keys, items) in self.without_clashes(&self.tree(&self.text)?, additions)? {
            let list = keys.iter().try_fold(&mut config, |parent, key| {
                (parent.is_object() || parent.is_null()).then(|| &mut parent[key])
            });
            match list.ok_or_else(not_ignition)? {
                Value::Array(own) => own.extend(items),
                list @ Value::Null => *list = items.into(),
                _ => return Err(not_ignition()),
            }
        }
        Ok(format!("{config:#}\n"))
    }

    /// Ignition refuses a path or a unit that is named twice.
    fn without_clashes(&self, tree: &Item, additions: &Additions) -> Result<Additions, Mistake> {
        if descend(tree, &["ignition", "config", "replace", "source"]).is_some_and(|source| !source.is_null())
        {
            return Err(self.refuse(
                "`ignition.config.replace` would discard our part",
                "merge into the config that it names",
            ));
        }
        let mut kept = Additions::new();
        for (keys, items) in additions {
            let own = descend(tree, keys).map_or(&[][..], Item::items);
            let name =
                |item: &Value| item["path"].as_str().or(item["name"].as_str()).unwrap_or_default().to_owned();
            let taken = |item: &&Value| {
                own.iter()
                    .any(|own| own.get("path").or(own.get("name")).and_then(Item::text) == Some(&name(item)))
            };
            if let Some(item) = items.iter().filter(taken).find(|item| item.get("contents").is_some()) {
                return Err(
                    self.refuse(&format!("has {} already", name(item)), "remove it, or leave out --download")
                );
            }
            kept.push((keys, items.iter().filter(|item| !taken(item)).cloned().collect()));
        }
        kept.retain(|(_, items)| !items.is_empty());
        Ok(kept)
    }

    /// Lines are put in, and none is rewritten: comments stay, and so does the type of every value.
    fn with_yaml(&self, additions: &Additions) -> Result<String, Mistake> {
        additions.iter().try_fold(self.text.clone(), |text, (keys, items)| {
            let count = |tree: &Item| descend(tree, keys).map_or(0, |list| list.items().len());
            let before = self.tree(&text)?;
            let has_grown = |text: &String| {
                self.tree(text).is_ok_and(|after| count(&after) == count(&before) + items.len())
            };
            inserted(&text, &before, keys, items).filter(has_grown).ok_or_else(|| {
                let cause = format!("`{}` is written in a way that cannot be added to", keys.join("."));
                self.refuse(
                    &cause,
                    "write it as a list with one `- ` item to a line; or, for cloud-init, use --format mime",
                )
            })
        })
    }

    /// The user's part, if there is one, and then `ours`.
    pub(super) fn multipart(own: Option<&Self>, ours: &str) -> Result<String, Mistake> {
        let ours = part("text/cloud-config", &format!("{APPENDING}\n"), ours);
        let own = own.map(|own| match &own.text {
            text if unwrap::is_mime(text.as_bytes()) => Ok(text.clone()),
            // cloud-init tells the type of a text/plain part from its first line.
            text if ["#!", "#cloud-", "#include", "#part-handler", "## template:"]
                .iter()
                .any(|mark| text.to_lowercase().starts_with(mark)) =>
            {
                Ok(part("text/plain", "", text))
            }
            _ => Err(own.refuse(
                "cloud-init would pass it over",
                "start it with `#cloud-config` or `#!`, or give MIME",
            )),
        });
        let parts: Vec<_> = own.transpose()?.into_iter().chain([ours]).collect();
        let boundary = format!("=={}==", &sha256_hex(parts.concat())[..24]);
        let parts: String = parts.iter().map(|part| format!("--{boundary}\n{part}\n")).collect();
        Ok(format!(
            "Content-Type: multipart/mixed; boundary=\"{boundary}\"\nMIME-Version: 1.0\n\n{parts}--{boundary}--\n"
        ))
    }
}

/// cloud-init garbles what is not ASCII, unless it is in base64.
fn part(kind: &str, headers: &str, text: &str) -> String {
    let head = format!("Content-Type: {kind}; charset=\"utf-8\"\n{headers}");
    if text.is_ascii() {
        return format!("{head}\n{text}");
    }
    let lines: Vec<_> = text.as_bytes().chunks(57).map(|line| BASE64_STANDARD.encode(line)).collect();
    format!("{head}Content-Transfer-Encoding: base64\n\n{}\n", lines.join("\n"))
}

fn descend<'a>(tree: &'a Item, keys: &[&str]) -> Option<&'a Item> {
    keys.iter().try_fold(tree, |node, key| node.get(key))
}

/// `text` with `items` at the end of the list under `keys`, which is made if it is missing.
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
