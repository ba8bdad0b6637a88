//! Ignition 2 and 3, and the Butane that it is compiled from.

use super::cloud_config::around;
use super::{Place, Search, Slot, text_of};
use data_url::DataUrl;
use nodeseed_core::spec::Mistake;
use nodeseed_core::spec::tree::Item;
use std::collections::BTreeMap;

pub(super) fn is_ignition(tree: &Item) -> bool {
    has_version(tree) || at(tree, &["storage", "files"]).is_some()
}

fn has_version(tree: &Item) -> bool {
    at(tree, &["ignition", "version"]).is_some() || tree.get("variant").and(tree.get("version")).is_some()
}

fn at<'a>(node: &'a Item, path: &[&str]) -> Option<&'a Item> {
    path.iter().try_fold(node, |node, key| node.get(key))
}

fn list<'a>(node: &'a Item, path: &[&str]) -> &'a [Item] {
    at(node, path).map_or(&[], Item::items)
}

/// Butane writes an empty `replace` or `contents` where there is none.
fn is_given(resource: &&Item) -> bool {
    ["source", "inline", "local"].iter().any(|key| text_of(resource, key).is_some())
}

impl Search {
    pub(super) fn ignition(&mut self, place: &Place, config: &Item) -> Result<(), Mistake> {
        let inner = Place { declared: String::new(), slot: None, ..place.deeper()? };
        if let Some(other) = at(config, &["ignition", "config", "replace"]).filter(is_given) {
            return self.other_config(&inner.named("replacement"), other);
        }
        let mut ours: BTreeMap<Slot, Vec<&Item>> = BTreeMap::new();
        for file in list(config, &["storage", "files"]) {
            let Some(slot) = text_of(file, "path").and_then(Slot::at) else { continue };
            let is_private = text_of(file, "mode").is_some_and(|mode| {
                matches!(mode, "384" | "256") || mode.starts_with('0') && mode.ends_with("00")
            });
            if slot == Slot::File && !is_private {
                let fix = "give it the mode 384, which is 0600";
                let warning =
                    Mistake::new(&place.file, file.line, "other users could read the node's key", fix);
                self.found.warnings.push(warning);
            }
            let resources = ours.entry(slot).or_default();
            // `append` is a flag in version 2, and a list of further contents in version 3.
            if !super::is_on(file, "append") {
                resources.clear();
            }
            resources
                .extend(file.get("contents").into_iter().chain(list(file, &["append"])).filter(is_given));
        }
        if !ours.is_empty() && !has_version(config) {
            self.warn(
                place,
                "Ignition will refuse this",
                "add `ignition.version`; for Butane, `variant` and `version`",
            );
        }
        for (slot, resources) in ours {
            let place = inner.holding(slot.clone());
            let place = match resources[..] {
                [only] if let Some(text) = only.get("inline") => around(place, text, &slot.label()),
                _ => place.named(&slot.label()),
            };
            let pieces = resources.iter().map(|resource| self.resource(&place, resource));
            if let Some(pieces) = pieces.collect::<Result<Option<Vec<_>>, _>>()? {
                self.open(&place, &pieces.concat())?;
            }
        }
        let merged =
            ["merge", "append"].into_iter().flat_map(|key| list(config, &["ignition", "config", key]));
        for (index, other) in merged.enumerate() {
            self.other_config(&inner.clone().named(&format!("merged config {}", index + 1)), other)?;
        }
        Ok(())
    }

    fn other_config(&mut self, place: &Place, resource: &Item) -> Result<(), Mistake> {
        self.resource(place, resource)?.map_or(Ok(()), |bytes| self.open(place, &bytes))
    }

    /// None for what is not in the config itself.
    fn resource(&mut self, place: &Place, resource: &Item) -> Result<Option<Vec<u8>>, Mistake> {
        self.count_part(place)?;
        if let Some(text) = text_of(resource, "inline") {
            return Ok(Some(text.into()));
        }
        let Some(Ok(url)) = text_of(resource, "source").map(DataUrl::process) else {
            self.warn(place, "what is not a data URL is left to Ignition", "validate that file too");
            return Ok(None);
        };
        let bytes = match (url.decode_to_vec(), text_of(resource, "compression").unwrap_or_default()) {
            (Ok((bytes, None)), "") => Some(bytes),
            (Ok((bytes, None)), "gzip") => self.inflate(place, &bytes)?,
            _ => None,
        };
        if bytes.is_none() {
            let fix = "check its base64 and its `compression`, and write any # as %23";
            self.damaged(place, "the data URL cannot be decoded", fix)?;
        }
        Ok(bytes)
    }
}
