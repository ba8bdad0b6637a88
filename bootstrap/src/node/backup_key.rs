//! The key of a server's backups: the servers' own, or on a standalone server one for that purpose.

use crate::host::Host;
use anyhow::Result;
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::secret::conceal;
use nodeseed_protocol::{RoleKey, RootKey, random_bytes};
use sha2::{Digest, Sha256};

pub(crate) const PATH: &str = "/var/lib/nodeseed/backup.key";

pub(crate) fn from_text(text: &str) -> RoleKey {
    conceal(text.trim());
    RootKey::from_bytes(Sha256::digest(text.trim()).into()).keyring(0, 0).server
}

pub(crate) fn of(host: &Host, opened: &OpenedRecords) -> Result<RoleKey> {
    if let Some(keys) = &opened.keys {
        return Ok(keys.server.clone());
    }
    let given = opened.spec.backup_settings().key.map(|key| key.expose().to_owned());
    if let Some(text) = given.or(host.read(PATH)?) {
        return Ok(from_text(&text));
    }
    let text = format!("{}\n", hex::encode(random_bytes::<32>()));
    host.write(PATH, 0o600, &text)?;
    Ok(from_text(&text))
}
