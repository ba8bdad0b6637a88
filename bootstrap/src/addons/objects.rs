//! Applies and deletes objects of any kind.

use super::report::Pending;
use super::volumes::Volumes;
use crate::kube::{Api, Objects};
use crate::log::say;
use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResource, APIResourceList};
use kube::ResourceExt;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind};
use nodeseed_core::spec::manifest::{Object, Reference};

pub const MANAGER: &str = "nodeseed";
/// helm's own, and honoured for manifests too.
pub const KEEP: (&str, &str) = ("helm.sh/resource-policy", "keep");

/// Where the API serves an object.
pub struct Location {
    pub objects: Objects<DynamicObject>,
    pub namespaced: bool,
}

/// None while the API does not serve its kind.
async fn locate(api: &Api, object: &Reference) -> Result<Option<Location>> {
    let root = format!("/{}/{}", if object.group().is_empty() { "api" } else { "apis" }, object.api_version);
    let served: APIResourceList = api.document(&root).await?.unwrap_or_default();
    let found = served.resources.iter().find(|it| it.kind == object.kind && !it.name.contains('/'));
    Ok(found.map(|&APIResource { ref name, namespaced, .. }| {
        let version = object.api_version.rsplit('/').next().unwrap_or_default();
        let kind = ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(object.group(), version, &object.kind),
            name,
        );
        Location { objects: api.dynamic(&kind, namespaced.then_some(&object.namespace)), namespaced }
    }))
}

pub async fn require(api: &Api, object: &Reference) -> Result<Objects<DynamicObject>> {
    let unserved = || Pending(format!("the API to serve {} in {}", object.kind, object.api_version));
    Ok(locate(api, object).await?.ok_or_else(unserved)?.objects)
}

/// Takes out of `objects` those that went through. Like kubectl it goes on after a refusal, since a later
/// object may be what an earlier one lacks.
pub async fn apply(api: &Api, objects: &mut Vec<Object>) -> Result<()> {
    let mut first_failure = None;
    for object in std::mem::take(objects) {
        let applied = async {
            require(api, &object.reference).await?.apply(&object.reference.name, MANAGER, &object.text).await
        };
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
    let Some(Location { objects, namespaced }) = locate_in_any_version(api, object).await? else {
        return Ok(false);
    };
    let Some(live) = objects.get(&object.name).await? else { return Ok(false) };
    // An object with no fields of its own, such as a ServiceAccount, has no managers at all.
    let is_ours =
        live.managed_fields().is_empty() || manager.is_none_or(|manager| is_managed_by(&live, manager));
    let is_kept = live.annotations().get(KEEP.0).is_some_and(|policy| policy == KEEP.1);
    if !is_ours || is_kept || wanted.iter().any(|it| it.is_same(object, namespaced)) {
        return Ok(false);
    }
    // A Job would otherwise leave its pods behind.
    objects.delete_with(&object.name, &DeleteParams::background()).await?;
    Ok(objects.get(&object.name).await?.is_some())
}

/// An upgrade may have dropped the version in which it was applied.
pub async fn locate_in_any_version(api: &Api, object: &Reference) -> Result<Option<Location>> {
    let found = locate(api, object).await?;
    if found.is_some() || object.group().is_empty() {
        return Ok(found);
    }
    let group: APIGroup = api.document(&format!("/apis/{}", object.group())).await?.unwrap_or_default();
    for api_version in group.versions.into_iter().map(|version| version.group_version) {
        if let Some(found) = locate(api, &Reference { api_version, ..object.clone() }).await? {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

pub fn is_managed_by(object: &impl ResourceExt, manager: &str) -> bool {
    object.managed_fields().iter().any(|entry| entry.manager.as_deref() == Some(manager))
}
