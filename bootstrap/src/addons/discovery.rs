//! Asks the API where it serves a kind.

use super::statuses::Pending;
use crate::kube::{Api, Objects};
use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResource, APIResourceList};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use nodeseed_core::spec::manifest::Reference;

/// Where the API serves an object.
pub(crate) struct Location {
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

pub(crate) async fn require(api: &Api, object: &Reference) -> Result<Objects<DynamicObject>> {
    let unserved = || Pending(format!("the API to serve {} in {}", object.kind, object.api_version));
    Ok(locate(api, object).await?.ok_or_else(unserved)?.objects)
}

/// An upgrade may have dropped the version in which it was applied.
pub(crate) async fn locate_in_any_version(api: &Api, object: &Reference) -> Result<Option<Location>> {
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
