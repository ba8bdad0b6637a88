//! Finds the claims and volumes of the cluster, and the objects whose deletion would take one along.

use super::discovery;
use crate::kube::Api;
use anyhow::Result;
use k8s_openapi::Resource;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::api::{ListParams, ObjectMeta};
use nodeseed_core::spec::manifest::Reference;

pub(crate) const RELEASE_NAME: &str = "meta.helm.sh/release-name";
pub(crate) const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";
/// k3s's and Flux's: when one is deleted, its controller uninstalls the release of that name.
const INSTALLERS: [&str; 2] = ["HelmChart", "HelmRelease"];

pub(crate) struct Volume {
    pub reference: Reference,
    metadata: ObjectMeta,
}

impl Volume {
    /// The name and namespace of the Helm release that made it.
    pub(crate) fn release(&self) -> Option<(&str, &str)> {
        let annotation = |key: &str| self.metadata.annotations.as_ref()?.get(key).map(String::as_str);
        annotation(RELEASE_NAME).zip(annotation(RELEASE_NAMESPACE))
    }
}

#[derive(Default)]
pub(crate) struct Volumes {
    pub all: Vec<Volume>,
    /// Their owners, those owners' owners and so on, and whether each has a namespace.
    owners: Vec<(Reference, bool)>,
}

impl Volumes {
    pub(crate) async fn find(api: &Api) -> Result<Self> {
        let (mut found, mut unvisited) = (Self::default(), Vec::new());
        let everything = ListParams::default();
        let claims = api.all::<PersistentVolumeClaim>().list_metadata(&everything).await?;
        let volumes = api.all::<PersistentVolume>().list_metadata(&everything).await?;
        let claims = claims.into_iter().map(|claim| (PersistentVolumeClaim::KIND, claim.metadata));
        for (kind, metadata) in
            claims.chain(volumes.into_iter().map(|it| (PersistentVolume::KIND, it.metadata)))
        {
            unvisited.extend(owners(&metadata));
            let reference = Reference::new("v1", kind, text(&metadata.namespace), text(&metadata.name));
            found.all.push(Volume { reference, metadata });
        }
        while let Some(owner) = unvisited.pop() {
            if !found.is_owner(&owner)
                && let Some(place) = discovery::locate_in_any_version(api, &owner).await?
                && let Some(live) = place.objects.get(&owner.name).await?
            {
                unvisited.extend(owners(&live.metadata));
                found.owners.push((owner, place.namespaced));
            }
        }
        Ok(found)
    }

    fn is_owner(&self, object: &Reference) -> bool {
        self.owners.iter().any(|(owner, namespaced)| owner.is_same(object, *namespaced))
    }

    /// Whether a claim or a volume would be deleted with it.
    pub(crate) fn depend_on(&self, object: &Reference) -> bool {
        let is_its = |volume: &Volume| volume.release().is_some_and(|(name, _)| name == object.name);
        self.is_owner(object) || (INSTALLERS.contains(&object.kind.as_str()) && self.all.iter().any(is_its))
    }
}

fn text(value: &Option<String>) -> &str {
    value.as_deref().unwrap_or_default()
}

/// A pod's own claim is scratch space, which goes at its every restart.
fn owners(metadata: &ObjectMeta) -> Vec<Reference> {
    let listed = metadata.owner_references.iter().flatten().filter(|owner| owner.kind != "Pod");
    listed
        .map(|owner| Reference::new(&owner.api_version, &owner.kind, text(&metadata.namespace), &owner.name))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn what_owns_or_installed_a_claim_is_depended_on() {
        let metadata = json!({
            "namespace": "shop",
            "annotations": {RELEASE_NAME: "wiki", RELEASE_NAMESPACE: "shop"},
            "ownerReferences": [
                {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db"},
                {"apiVersion": "v1", "kind": "Pod", "name": "scratch"},
            ],
        });
        let metadata: ObjectMeta = serde_json::from_value(metadata).unwrap();
        let volumes = Volumes {
            owners: owners(&metadata).into_iter().map(|owner| (owner, true)).collect(),
            all: vec![Volume {
                reference: Reference::new("v1", "PersistentVolumeClaim", "shop", "d"),
                metadata,
            }],
        };
        for (version, kind, namespace, name, is_needed) in [
            ("apps/v1", "StatefulSet", "shop", "db", true),
            ("apps/v1", "StatefulSet", "other", "db", false),
            ("v1", "Service", "shop", "db", false),
            ("v1", "Pod", "shop", "scratch", false),
            ("helm.cattle.io/v1", "HelmChart", "kube-system", "wiki", true),
            ("helm.cattle.io/v1", "HelmChart", "kube-system", "blog", false),
            ("apps/v1", "Deployment", "shop", "wiki", false),
        ] {
            let object = Reference::new(version, kind, namespace, name);
            assert_eq!(volumes.depend_on(&object), is_needed, "{object} in {namespace}");
        }
    }
}
