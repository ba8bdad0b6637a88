//! Stores every Secret again, once all servers write with a new key.

use super::term::Term;
use crate::kube::{Api, status_of};
use crate::log::say;
use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::ListParams;
use nodeseed_core::model::cluster_state::ClusterState;
use reqwest::StatusCode;
use serde_json::json;

fn awaiting(state: &ClusterState) -> Option<u32> {
    state
        .orders
        .key_rotation
        .as_ref()
        .filter(|rotation| rotation.awaits_rewrite())
        .map(|rotation| rotation.number)
}

pub(super) async fn rewrite_if_due(term: &Term<'_>) -> Result<()> {
    let Some(number) = awaiting(&*term.state().await?) else { return Ok(()) };
    let count = rewrite(term.api).await?;
    let mut draft = term.draft().await?;
    if awaiting(&draft.state) == Some(number) {
        draft.state.orders.key_rotation.iter_mut().for_each(|rotation| rotation.is_rewritten = true);
        draft.state.stale = true;
        term.store(draft).await?.context("the Secret kube-system/nodeseed changed meanwhile")?;
        say(&format!("keeper: {count} Secrets are stored under the new key"));
    }
    Ok(())
}

/// The API stores an unchanged object again if it was read with another key than the one that writes.
async fn rewrite(api: &Api) -> Result<usize> {
    // All the names first, as a page's token does not outlast a long rewrite.
    let (mut names, mut which) = (Vec::new(), ListParams::default().limit(200));
    loop {
        let page = api.all::<Secret>().list_metadata(&which).await?;
        names.extend(page.iter().map(|secret| (secret.namespace().unwrap_or_default(), secret.name_any())));
        which.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if which.continue_token.is_none() {
            break;
        }
    }
    for (namespace, name) in &names {
        match api.within::<Secret>(namespace).patch(name, &json!({})).await {
            // Somebody else has stored it.
            Err(error) if status_of(&error) == Some(StatusCode::CONFLICT) => {}
            written => {
                written.with_context(|| format!("cannot store the Secret {namespace}/{name} again"))?;
            }
        }
    }
    Ok(names.len())
}
