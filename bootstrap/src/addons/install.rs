//! Takes one add-on through its stages, and then follows its health.

use super::addon::{Addon, Manifest, Need, Source, Stage};
use super::awaiting::{self, LOOK_AGAIN};
use super::edit;
use super::objects::{self, MANAGER};
use super::reconciliation::Reconciliation;
use super::record::Record;
use super::supply::fetch;
use crate::kube::metadata;
use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Namespace;
use nodeseed_core::model::addon_status::State;
use nodeseed_core::spec::manifest::{self, Object};
use std::collections::BTreeMap;
use tokio::time::sleep;

/// For each stage by its index, the objects that are yet to be applied.
type Unapplied = BTreeMap<usize, Vec<Object>>;

pub(crate) async fn tend(shared: &Reconciliation<'_>, position: usize, addon: &Addon) {
    loop {
        let mut unapplied = Unapplied::new();
        shared.persist(&addon.name, async || converge(shared, position, addon, &mut unapplied).await).await;
        shared.statuses.state(&addon.name, State::Ready);
        sleep(LOOK_AGAIN).await;
    }
}

async fn converge(
    shared: &Reconciliation<'_>,
    position: usize,
    addon: &Addon,
    unapplied: &mut Unapplied,
) -> Result<()> {
    let (name, mut record) = (&addon.name, Record::of(shared.api, &addon.name).await?);
    if record.digest != addon.digest() {
        unapplied.clear();
        for (index, stage) in addon.stages.iter().enumerate() {
            if let Stage::Apply(manifest) = stage {
                unapplied.insert(index, read(shared, manifest).await?);
            }
        }
        let objects = unapplied.values().flatten().map(|object| object.reference.clone());
        record.replace_objects(addon.digest(), objects.collect());
        (record.edition, record.position, record.stays) = (shared.edition.get(), position, addon.stays);
        record.write(shared.api).await?;
    }
    shared
        .progress
        .send_modify(|progress| drop(progress.claims.insert(name.clone(), record.objects.clone())));
    if record.done < addon.stages.len() {
        shared.await_others(name, addon.after.iter(), State::Applying).await;
        shared.settle_release(&mut record, addon.chart().map(|chart| &chart.namespace)).await?;
    }
    for (index, stage) in addon.stages.iter().enumerate().skip(record.done) {
        match stage {
            Stage::Namespace(name) => {
                shared
                    .api
                    .all()
                    .write(&Namespace { metadata: metadata(name), ..Namespace::default() })
                    .await?;
            }
            Stage::Apply(manifest) => {
                let objects = match unapplied.remove(&index) {
                    Some(objects) => objects,
                    None => read(shared, manifest).await?,
                };
                objects::apply(shared.api, unapplied.entry(index).or_insert(objects)).await?;
            }
            Stage::Install(chart) => {
                if let Source::Download(supply) = &chart.source {
                    fetch(shared.host, shared.node, supply).await?;
                }
                record.released = shared.release(name, &chart.namespace).install(chart).await?;
            }
            Stage::Prune if record.stale.is_empty() => {}
            Stage::Prune => {
                objects::prune(shared.api, &record.stale, &shared.claims(name).await, Some(MANAGER)).await?;
                record.stale.clear();
            }
            Stage::Await(need) => awaiting::await_need(shared, &record, need).await?,
        }
        record.done = index + 1;
        record.write(shared.api).await?;
        if matches!(addon.stages.get(record.done), Some(Stage::Apply(_) | Stage::Install(_))) {
            shared.statuses.state(name, State::Applying);
        }
    }
    shared.finish(name);
    // From here on only the status follows its health: a node that is down holds up no later add-on.
    for stage in &addon.stages {
        match stage {
            Stage::Await(need) if *need != Need::NoOtherNetwork => {
                awaiting::await_need(shared, &record, need).await?
            }
            _ => {}
        }
    }
    Ok(())
}

/// Namespaces and CRDs come first, and the rest as written.
async fn read(
    shared: &Reconciliation<'_>,
    Manifest { sources, namespace, edits }: &Manifest,
) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for source in sources {
        let (text, origin) = match source {
            Source::Inline(text) => (text.clone(), "its manifest"),
            Source::Download(supply) => {
                fetch(shared.host, shared.node, supply).await?;
                (shared.host.read(supply.stored())?.context("the download is gone")?, supply.file.as_str())
            }
        };
        // On another thread, so that the keeper's lease is renewed meanwhile.
        let namespace = namespace.clone();
        let read = tokio::task::spawn_blocking(move || manifest::read(&text, &namespace)).await?;
        objects.extend(read.with_context(|| format!("cannot read {origin}"))?);
    }
    edits.iter().try_for_each(|edit| edit::edit(&mut objects, edit)).context("this version does not fit")?;
    objects.sort_by_key(|object| !object.reference.holds_others());
    Ok(objects)
}
