//! Keeps a copy of the sealed records in a Secret for each role, and in parts beside it when they are large.

use super::term::Term;
use crate::kube::secrets::Slot;
use crate::kube::{Api, parts};
use anyhow::{Result, ensure};
use nodeseed_core::model::records::RecordCache;
use nodeseed_core::spec::Role;
use nodeseed_protocol::{Edition, sha256_hex};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// The agents' records hold at most two specs. Their rights must name each part.
const MOST_AGENTS_PARTS: usize = 12;

#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    cache: RecordCache,
    /// In place of the records.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    parts: Option<Parts>,
}

#[derive(Serialize, Deserialize)]
struct Parts {
    count: usize,
    sha256: String,
}

fn secret(role: Role) -> &'static str {
    match role {
        Role::Server => "nodeseed-servers",
        Role::Agent => "nodeseed-agents",
    }
}

pub(super) fn agents_secrets() -> Vec<String> {
    let name = secret(Role::Agent);
    [name.into()].into_iter().chain(parts::names(name, MOST_AGENTS_PARTS)).collect()
}

/// None also while its parts are being replaced.
pub(crate) async fn get(api: &Api, role: Role) -> Result<Option<RecordCache>> {
    let Some(Stored { mut cache, parts }) = Slot::get(api, secret(role)).await?.read_clear()? else {
        return Ok(None);
    };
    cache.key.iter().for_each(|key| nodeseed_core::secret::conceal(key));
    if let Some(Parts { count, sha256 }) = parts {
        let bytes = parts::get(api, secret(role), count).await?.filter(|bytes| sha256_hex(bytes) == sha256);
        let Some(records) = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()) else {
            return Ok(None);
        };
        cache.records = records;
    }
    Ok(Some(cache))
}

pub(super) async fn put(term: &Term<'_>, edition: Edition, role: Role, mut cache: RecordCache) -> Result<()> {
    let (api, name) = (term.api, secret(role));
    let slot = Slot::get(api, name).await?;
    let earlier = slot.read_clear::<Stored>().ok().flatten().and_then(|stored| stored.parts);
    // Checked after the version was read, so that a keeper which has been paused writes over no later edition.
    ensure!(term.state().await?.edition == edition, "another keeper is at work");
    let (records, mut count) = (json!(cache.records).to_string(), 0);
    if records.len() > parts::PART_BYTES {
        count = parts::put(api, name, name, records.as_bytes()).await?;
        cache.records.clear();
    }
    let parts = (count > 0).then(|| Parts { count, sha256: sha256_hex(&records) });
    ensure!(slot.with_clear(&Stored { cache, parts }).write(api).await?, "another keeper is at work");
    parts::delete(api, parts::names(name, earlier.map_or(0, |parts| parts.count)).skip(count)).await
}
