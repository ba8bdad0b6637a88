//! Which root key a cluster directory belongs to, so that it never takes another cluster's.

use super::directory::{ROOT_KEY_FILE, ROOT_KEY_VARIABLE};
use crate::documents;
use crate::host::write_atomically;
use nodeseed_core::spec::Mistake;
use nodeseed_protocol::text;
use serde::{Deserialize, Serialize};
use std::path::Path;

pub(crate) const IDENTITY_FILE: &str = "identity.json";
const FORMAT: u32 = 1;

/// Fit for git: the id is what names the cluster at the seed.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Identity {
    format: u32,
    pub key_id: String,
    pub name: String,
    directory: String,
}

impl Identity {
    pub(crate) fn new(dir: &Path, name: &str, key_id: String) -> Self {
        let dir = dir.canonicalize().unwrap_or_else(|_| dir.into());
        let directory = dir.file_name().unwrap_or_default().to_string_lossy().into();
        Self { format: FORMAT, key_id, name: name.into(), directory }
    }

    pub(crate) fn read(dir: &Path) -> Result<Option<Self>, Mistake> {
        let path = dir.join(IDENTITY_FILE);
        if !path.exists() {
            return Ok(None);
        }
        let read = serde_json::from_str::<Self>(&text::lossy(&documents::read_file(&path)?));
        let fix = "restore it from version control, or use the nodeseed that wrote it";
        let unreadable =
            || Mistake::new(&path.display().to_string(), None, "damaged or of a newer format", fix);
        read.ok().filter(|identity| identity.format == FORMAT).map(Some).ok_or_else(unreadable)
    }

    pub(crate) fn write(&self, dir: &Path) -> anyhow::Result<()> {
        write_atomically(
            &dir.join(IDENTITY_FILE),
            0o644,
            format!("{:#}\n", serde_json::json!(self)).as_bytes(),
        )
    }

    /// A cluster may be renamed, and its directory may be cloned or moved. Both at once make a copy.
    pub(crate) fn admit(&self, found: &Self, dir: &Path) -> Result<(), Mistake> {
        let refuse = |cause: String, fix: String| {
            Err(Mistake::new(&dir.join(IDENTITY_FILE).display().to_string(), None, cause, fix))
        };
        if self.key_id != found.key_id {
            let source = if dir.join(ROOT_KEY_FILE).exists() { ROOT_KEY_FILE } else { ROOT_KEY_VARIABLE };
            return refuse(
                format!("{source} holds another cluster's key"),
                format!("put the root key of {} there", self.name),
            );
        }
        if self.name != found.name && self.directory != found.directory {
            return refuse(
                format!("this is a copy of {}, so {} would share its keys", self.name, found.name),
                format!(
                    "make a directory with `nodeseed init`, and copy only cluster.yaml into it; \
                     or, if it is the same cluster under a new name, delete {IDENTITY_FILE}"
                ),
            );
        }
        Ok(())
    }
}
