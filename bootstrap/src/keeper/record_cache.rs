//! Keeps a copy of the sealed records in a Secret for each role.

use super::term::Term;
use crate::kube::Api;
use crate::kube::secrets::Slot;
use anyhow::{Result, ensure};
use nodeseed_core::model::records::RecordCache;
use nodeseed_core::spec::Role;
use nodeseed_protocol::Edition;

pub(crate) fn secret(role: Role) -> &'static str {
    match role {
        Role::Server => "nodeseed-servers",
        Role::Agent => "nodeseed-agents",
    }
}

pub(crate) async fn get(api: &Api, role: Role) -> Result<Option<RecordCache>> {
    let cache: Option<RecordCache> = Slot::get(api, secret(role)).await?.read_clear()?;
    cache.iter().filter_map(|cache| cache.key.as_deref()).for_each(nodeseed_core::secret::conceal);
    Ok(cache)
}

pub(super) async fn put(term: &Term<'_>, edition: Edition, role: Role, cache: &RecordCache) -> Result<()> {
    let api = term.api;
    let slot = Slot::get(api, secret(role)).await?;
    // Checked after the version was read, so that a keeper which has been paused writes over no later edition.
    ensure!(
        term.state().await?.edition == edition && slot.with_clear(cache).write(api).await?,
        "another keeper is at work"
    );
    Ok(())
}
