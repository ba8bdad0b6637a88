//! The seed at which a directory last saw its cluster. After cluster.yaml has named another, `apply` goes there.

use crate::documents::read_text;
use crate::host::write_atomically;
use nodeseed_core::model::seed_move::SeedLocation;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::path::Path;

/// Fit for git.
const FILE: &str = "last-seed.json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    #[serde(flatten)]
    location: SeedLocation,
}

/// It is only a hint, so one that cannot be read is none.
pub(super) fn read(dir: &Path) -> Option<SeedLocation> {
    let stored: Stored = serde_json::from_str(&read_text(dir.join(FILE)).ok()?).ok()?;
    (stored.format == FORMAT).then_some(stored.location)
}

pub(super) fn note(dir: &Path, location: SeedLocation) {
    if read(dir).as_ref() != Some(&location) {
        let text = format!("{:#}\n", json!(Stored { format: FORMAT, location }));
        // Looking must work from a directory that cannot be written.
        let _ = write_atomically(&dir.join(FILE), 0o644, text.as_bytes());
    }
}
