//! Adds our part to user-data that is the user's own, and changes nothing else in it.

use super::payload::Additions;
use super::{cloud_init, insertion};
use crate::userdata::unwrap::{self, GZIP_MAGIC};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeseed_core::spec::tree::{self, Item};
use nodeseed_core::spec::{MAX_USER_DATA, Mistake, json};
use nodeseed_protocol::{sha256_hex, text};
use serde_json::{Value, json};
use std::io::Read;
use std::path::Path;

/// cloud-init reads the rule from the later part alone, so ours goes last.
const APPENDING: &str = "Merge-Type: dict(no_replace,recurse_list)+list(append)";
const UNITS: &[&str] = &["systemd", "units"];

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
        cloud_init::check_config(&self.file, &self.text, additions)?;
        self.with_yaml(&self.text, additions)
    }

    pub(super) fn with_butane(&self, additions: &Additions) -> Result<String, Mistake> {
        let tree = self.tree(&self.text)?;
        if tree.get("variant").and(tree.get("version")).is_none() {
            return Err(self.refuse("not Butane", "give a file with `variant` and `version`"));
        }
        let (kept, mut text) = (self.without_clashes(&tree, additions)?, self.text.clone());
        let said = |key| tree.get(key).and_then(Item::text);
        // SHA-256 came with 1.1.0, which reads every config of 1.0.0.
        if (said("variant"), said("version")) == (Some("fcos"), Some("1.0.0"))
            && json!(kept).to_string().contains("sha256-")
        {
            let line = tree.get("version").and_then(|version| version.line);
            let raised = |(number, text): (usize, &str)| {
                if Some(number) == line { text.replacen("1.0.0", "1.1.0", 1) } else { text.into() }
            };
            text = (1..).zip(text.split_inclusive('\n')).map(raised).collect();
        }
        self.with_yaml(&self.with_unit_enabled(text, our_unit(additions))?, &kept)
    }

    /// For a unit to which the user has given drop-ins.
    fn with_unit_enabled(&self, text: String, name: &str) -> Result<String, Mistake> {
        let tree = self.tree(&text)?;
        let Some((_, unit)) = own_unit(&tree, name).filter(|(_, unit)| flag(unit, "enabled").is_none())
        else {
            return Ok(text);
        };
        let is_enabled = |text: &String| {
            self.tree(text).is_ok_and(|tree| {
                own_unit(&tree, name).is_some_and(|(_, unit)| flag(unit, "enabled") == Some(true))
            })
        };
        let line = unit.get("name").and_then(|name| name.line).filter(|_| unit.get("enabled").is_none());
        let enabled = line.and_then(|line| insertion::with_line_beside(&text, line, "name", "enabled: true"));
        enabled
            .filter(is_enabled)
            .ok_or_else(|| self.refuse(&format!("{name} is not enabled"), "give it `enabled: true`"))
    }

    pub(super) fn with_ignition(&self, additions: &Additions) -> Result<String, Mistake> {
        let not_ignition =
            || self.refuse("not an Ignition config of version 3", "give one, or use --format butane");
        if self.text.trim_start().starts_with('{') {
            json::check(&self.file, &self.text)?;
        }
        let mut config: Value = serde_json::from_str(&self.text).map_err(|_| not_ignition())?;
        match config["ignition"]["version"].as_str() {
            // SHA-256 came with 3.1, which reads every config of 3.0.
            Some("3.0.0") => config["ignition"]["version"] = json!("3.1.0"),
            Some(version) if version.starts_with("3.") => {}
            _ => return Err(not_ignition()),
        }
        let tree = self.tree(&self.text)?;
        for (keys, items) in self.without_clashes(&tree, additions)? {
            insertion::list_at(&mut config, keys).ok_or_else(not_ignition)?.extend(items);
        }
        if let Some((at, _)) = own_unit(&tree, our_unit(additions)) {
            let unit =
                insertion::list_at(&mut config, UNITS).and_then(|units| units.get_mut(at)?.as_object_mut());
            unit.ok_or_else(not_ignition)?.insert("enabled".into(), true.into());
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
        if let Some((_, unit)) = own_unit(tree, our_unit(additions))
            && (flag(unit, "enabled") == Some(false) || flag(unit, "mask") == Some(true))
        {
            return Err(self.refuse(
                &format!("{} would never start", our_unit(additions)),
                "remove its `enabled` and `mask`",
            ));
        }
        let mut kept = Additions::new();
        for (keys, items) in additions {
            let lists = [keys, &["storage", "links"][..], &["storage", "directories"]];
            let own =
                Vec::from_iter(lists.iter().filter_map(|keys| descend(tree, keys)).flat_map(Item::items));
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

    fn with_yaml(&self, text: &str, additions: &Additions) -> Result<String, Mistake> {
        additions.iter().try_fold(text.to_owned(), |text, (keys, items)| {
            insertion::with_items(&text, keys, items).ok_or_else(|| {
                let cause = format!("`{}` is written in a way that cannot be added to", keys.join("."));
                self.refuse(
                    &cause,
                    "write it as a list with one `- ` item to a line; or, for cloud-init, use --format mime",
                )
            })
        })
    }

    /// The user's part, if there is one, and then `ours`.
    pub(super) fn multipart(
        own: Option<&Self>,
        additions: &Additions,
        ours: &str,
    ) -> Result<String, Mistake> {
        own.iter().try_for_each(|own| cloud_init::check_part(&own.file, &own.text, additions))?;
        let ours = part("text/cloud-config", &format!("{APPENDING}\n"), ours);
        let own = own.map(|own| match &own.text {
            text if unwrap::is_mime(text.as_bytes()) => Ok(text.clone()),
            text if cloud_init::has_mark(text) => Ok(part("text/plain", "", text)),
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

fn own_unit<'a>(tree: &'a Item, name: &str) -> Option<(usize, &'a Item)> {
    let units = descend(tree, UNITS).map_or(&[][..], Item::items);
    units.iter().enumerate().find(|(_, unit)| unit.get("name").and_then(Item::text) == Some(name))
}

fn flag(unit: &Item, key: &str) -> Option<bool> {
    unit.get(key).and_then(Item::boolean)
}

fn our_unit(additions: &Additions) -> &str {
    let mut units = additions.iter().filter(|(keys, _)| *keys == UNITS).flat_map(|(_, units)| units);
    units.find_map(|unit| unit["name"].as_str()).unwrap_or_default()
}
