//! Where the seed is, once that is no longer what nodes' documents say.

use crate::spec::SeedAccess;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// All that it takes to reach a seed, but a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SeedLocation {
    pub url: String,
    pub fallback_urls: Vec<String>,
    /// With none, its certificate is checked the usual way.
    pub pins: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SeedMove {
    pub to: SeedLocation,
    /// Every URL that the seed has had.
    pub former: BTreeSet<String>,
}

fn plain(url: &str) -> String {
    url.trim_end_matches('/').to_lowercase()
}

impl SeedMove {
    pub fn new(earlier: Option<&Self>, from: &str, to: SeedLocation) -> Self {
        let before = earlier.iter().flat_map(|earlier| earlier.former.iter().cloned());
        Self { former: before.chain([from, &to.url].map(plain)).collect(), to }
    }
}

impl SeedLocation {
    /// A document with a URL that the cluster has never had is either its owner's choice, or newer than the records.
    pub fn in_force(document: &SeedAccess, moved: Option<&SeedMove>) -> Self {
        let SeedAccess { url, fallback_urls, pins, .. } = document.clone();
        let moved = moved.filter(|moved| moved.former.contains(&plain(&url)));
        moved.map_or(Self { url, fallback_urls, pins }, |moved| moved.to.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::Secret;

    #[test]
    fn a_node_follows_every_move_unless_its_document_names_a_seed_of_its_own() {
        let at = |url: &str| SeedLocation { url: url.into(), fallback_urls: Vec::new(), pins: Vec::new() };
        let first = SeedMove::new(None, "https://a/", at("https://b"));
        let second = SeedMove::new(Some(&first), "https://b", at("https://c"));
        for (given, moved, found) in [
            ("https://a", None, "https://a"),
            ("https://a", Some(&first), "https://b"),
            ("https://A/", Some(&second), "https://c"),
            ("https://c", Some(&first), "https://c"),
            ("https://inside", Some(&second), "https://inside"),
        ] {
            let key = Secret::Text(String::new());
            let document = SeedAccess { url: given.into(), fallback_urls: Vec::new(), pins: Vec::new(), key };
            assert_eq!(SeedLocation::in_force(&document, moved).url, found);
        }
    }
}
