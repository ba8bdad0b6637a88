//! Applies and deletes objects of any kind.

use super::discovery::{Location, locate_in_any_version, require};
use super::statuses::Pending;
use super::volumes::Volumes;
use crate::kube::Api;
use crate::log::say;
use anyhow::Result;
use kube::ResourceExt;
use kube::api::DeleteParams;
use nodeseed_core::spec::manifest::{Object, Reference};

pub(crate) const MANAGER: &str = "nodeseed";
/// helm's own, and honoured for manifests too.
pub(crate) const KEEP: (&str, &str) = ("helm.sh/resource-policy", "keep");

/// Takes out of `objects` those that went through. Like kubectl it goes on after a refusal, since a later
/// object may be what an earlier one lacks.
pub(crate) async fn apply(api: &Api, objects: &mut Vec<Object>) -> Result<()> {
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
pub(crate) async fn prune(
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

pub(crate) fn is_managed_by(object: &impl ResourceExt, manager: &str) -> bool {
    object.managed_fields().iter().any(|entry| entry.manager.as_deref() == Some(manager))
}
