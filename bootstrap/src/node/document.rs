//! What a node knows of its cluster from its own disk.

use crate::distro;
use crate::documents::ThisMachine;
use crate::host::Host;
use crate::userdata::Sources;
use anyhow::Result;
use nodeseed_core::model::journal::Journal;
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::spec::{NodeDocument, Spec};
use serde_json::json;
use std::path::Path;

/// The records of a document that has no seed.
pub(crate) fn inline_records(document: &NodeDocument) -> Result<Option<OpenedRecords>> {
    if let Some(spec) = &document.cluster {
        return Ok(Some(OpenedRecords::without_seed(spec.clone(), None)));
    }
    let Some(join) = &document.join else { return Ok(None) };
    let spec: Spec = serde_json::from_value(json!({
        "name": "kubernetes",
        "distribution": document.distribution,
        "version": document.version,
        "endpoint": join.endpoint,
        "artifacts": document.artifacts.clone().unwrap_or_default(),
        "registries": document.registries.clone().unwrap_or_default(),
    }))?;
    let ticket = distro::of(&spec).ticket_for(join, document.role)?;
    Ok(Some(OpenedRecords::without_seed(spec, Some(ticket))))
}

/// What the node knows of its cluster without asking anyone. The document's secrets must be resolved.
pub(crate) fn known_records(document: &NodeDocument, journal: &Journal) -> Result<Option<OpenedRecords>> {
    match &document.seed {
        Some(_) if document.public_key().is_some() => Ok(None),
        Some(seed) => OpenedRecords::open(&journal.records, &journal.key_for(&seed.key.expose().parse()?)),
        None => inline_records(document),
    }
}

/// The document that the service has found, or can find without the network.
pub(crate) async fn read_document(path: &Path) -> Result<Option<NodeDocument>> {
    let Some(mut found) = Sources::new(&Host::new(), path).find_at_hand()? else { return Ok(None) };
    found.document.resolve_secrets(&ThisMachine).await?;
    super::admission::take_stored(&Host::new(), &mut found.document, None)?;
    Ok(Some(found.document))
}
