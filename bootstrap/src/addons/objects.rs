//! Applies and deletes objects of any kind.

use super::report::Pending;
use super::volumes::Volumes;
use crate::kube::Api;
use crate::log::say;
use anyhow::{Context, Result};
use nodeseed_core::spec::manifest::{Object, Reference};
use serde_json::Value;

pub const MANAGER: &str = "nodeseed";
/// helm's own, and honoured for manifests too.
pub const KEEP: (&str, &str) = ("helm.sh/resource-policy", "keep");

/// Where the API serves an object.
pub struct Location {
    pub collection: String,
    pub path: String,
    pub namespaced: bool,
}

/// None while the API does not serve its kind.
pub async fn locate(api: &Api, object: &Reference) -> Result<Option<Location>> {
    let root = format!("/{}/{}", if object.group().is_empty() { "api" } else { "apis" }, object.api_version);
    let served = api.get(&root).await?.unwrap_or_default();
    let found = served["resources"].as_array().into_iter().flatten().find_map(|resource| {
        let plural = resource["name"]
            .as_str()
            .filter(|name| resource["kind"] == object.kind && !name.contains('/'))?;
        let namespaced = resource["namespaced"] == true;
        let scope = if namespaced { format!("/namespaces/{}", object.namespace) } else { String::new() };
        let collection = format!("{root}{scope}/{plural}");
        Some(Location { path: format!("{collection}/{}", object.name), collection, namespaced })
    });
    Ok(found)
}

pub async fn require(api: &Api, object: &Reference) -> Result<Location> {
    let unserved = || Pending(format!("the API to serve {} in {}", object.kind, object.api_version));
    Ok(locate(api, object).await?.ok_or_else(unserved)?)
}

/// Takes out of `objects` those that went through. Like kubectl it goes on after a refusal, since a later
/// object may be what an earlier one lacks.
pub async fn apply(api: &Api, objects: &mut Vec<Object>) -> Result<()> {
    let mut first_failure = None;
    for object in std::mem::take(objects) {
        let applied =
            async { api.apply(&require(api, &object.reference).await?.path, MANAGER, &object.text).await };
        if let Err(error) = applied.await {
            first_failure.get_or_insert(explain(error, &object.reference, "apply"));
            objects.push(object);
        }
    }
    first_failure.map_or(Ok(()), Err)
}

fn explain(error: anyhow::Error, object: &Reference, verb: &str) -> anyhow::Error {
    match error.to_string().split_once("failed calling webhook ") {
        Some((_, how)) => Pending(format!("a webhook to admit {object}: {how}")).into(),
        None if error.is::<Pending>() => error,
        None => error.context(format!("cannot {verb} {object}")),
    }
}

/// Deletes `stale`, last first, but nothing that is `wanted`, that holds data or other objects, or that `manager`
/// never applied. Returns one that is still on its way out, if any is.
pub async fn prune(
    api: &Api,
    stale: &[Reference],
    wanted: &[Reference],
    manager: Option<&str>,
) -> Result<Option<Reference>> {
    let (mut first_failure, mut leaving) = (None, None);
    let volumes = Volumes::find(api).await?;
    for object in stale.iter().rev().filter(|object| !object.is_never_pruned()) {
        if volumes.depend_on(object) {
            say(&format!("{object} stays, since a volume claim would be deleted with it"));
            continue;
        }
        match prune_one(api, object, wanted, manager).await {
            Ok(false) => {}
            Ok(true) => leaving = Some(object.clone()),
            Err(error) => drop(first_failure.get_or_insert(explain(error, object, "delete"))),
        }
    }
    first_failure.map_or(Ok(leaving), Err)
}

async fn prune_one(
    api: &Api,
    object: &Reference,
    wanted: &[Reference],
    manager: Option<&str>,
) -> Result<bool> {
    let Some(Location { path, namespaced, .. }) = locate_in_any_version(api, object).await? else {
        return Ok(false);
    };
    let Some(live) = api.get(&path).await? else { return Ok(false) };
    let metadata = &live["metadata"];
    // An object with no fields of its own, such as a ServiceAccount, has no managers at all.
    let managers = metadata["managedFields"].as_array().map_or(&[][..], Vec::as_slice);
    let applied_by = |entry: &Value| manager.is_none_or(|manager| entry["manager"] == manager);
    let is_ours = managers.is_empty() || managers.iter().any(applied_by);
    if !is_ours
        || metadata["annotations"][KEEP.0] == KEEP.1
        || wanted.iter().any(|it| it.is_same(object, namespaced))
    {
        return Ok(false);
    }
    // A Job would otherwise leave its pods behind.
    api.delete(&format!("{path}?propagationPolicy=Background")).await?;
    Ok(api.get(&path).await?.is_some())
}

/// An upgrade may have dropped the version in which it was applied.
pub async fn locate_in_any_version(api: &Api, object: &Reference) -> Result<Option<Location>> {
    let found = locate(api, object).await?;
    if found.is_some() || object.group().is_empty() {
        return Ok(found);
    }
    let group = api.get(&format!("/apis/{}", object.group())).await?.unwrap_or_default();
    for version in group["versions"].as_array().into_iter().flatten() {
        let api_version = version["groupVersion"].as_str().context("the API names no version")?.into();
        if let Some(found) = locate(api, &Reference { api_version, ..object.clone() }).await? {
            return Ok(Some(found));
        }
    }
    Ok(None)
}
