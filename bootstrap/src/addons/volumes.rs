//! Finds the claims and volumes of the cluster, and the objects whose deletion would take one along.

use super::objects;
use crate::kube::{Api, nodes};
use anyhow::Result;
use nodeseed_core::spec::manifest::Reference;
use serde_json::Value;

pub const RELEASE_NAME: &str = "meta.helm.sh/release-name";
pub const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";
/// k3s's and Flux's: when one is deleted, its controller uninstalls the release of that name.
const INSTALLERS: [&str; 2] = ["HelmChart", "HelmRelease"];

pub struct Volume {
    pub reference: Reference,
    metadata: Value,
}

impl Volume {
    /// The name and namespace of the Helm release that made it.
    pub fn release(&self) -> Option<(&str, &str)> {
        let annotation = |key: &str| self.metadata["annotations"][key].as_str();
        annotation(RELEASE_NAME).zip(annotation(RELEASE_NAMESPACE))
    }
}

#[derive(Default)]
pub struct Volumes {
    pub all: Vec<Volume>,
    /// Their owners, those owners' owners and so on, and whether each has a namespace.
    owners: Vec<(Reference, bool)>,
}

impl Volumes {
    pub async fn find(api: &Api) -> Result<Self> {
        let (mut found, mut unvisited) = (Self::default(), Vec::new());
        for kind in ["PersistentVolumeClaim", "PersistentVolume"] {
            let list = api.list_metadata(&format!("/api/v1/{}s", kind.to_lowercase()), &[]).await?;
            for item in nodes::items(&list) {
                let metadata = item["metadata"].clone();
                unvisited.extend(owners(&metadata));
                let reference = Reference::new("v1", kind, text(&metadata["namespace"]), nodes::name(item));
                found.all.push(Volume { reference, metadata });
            }
        }
        while let Some(owner) = unvisited.pop() {
            if !found.is_owner(&owner)
                && let Some(place) = objects::locate_in_any_version(api, &owner).await?
                && let Some(live) = api.get(&place.path).await?
            {
                unvisited.extend(owners(&live["metadata"]));
                found.owners.push((owner, place.namespaced));
            }
        }
        Ok(found)
    }

    fn is_owner(&self, object: &Reference) -> bool {
        self.owners.iter().any(|(owner, namespaced)| owner.is_same(object, *namespaced))
    }

    /// Whether a claim or a volume would be deleted with it.
    pub fn depend_on(&self, object: &Reference) -> bool {
        let is_its = |volume: &Volume| volume.release().is_some_and(|(name, _)| name == object.name);
        self.is_owner(object) || (INSTALLERS.contains(&object.kind.as_str()) && self.all.iter().any(is_its))
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A pod's own claim is scratch space, which goes at its every restart.
fn owners(metadata: &Value) -> Vec<Reference> {
    let listed = metadata["ownerReferences"].as_array().into_iter().flatten();
    let reference = |owner: &Value| {
        let [version, kind, name] = ["apiVersion", "kind", "name"].map(|key| text(&owner[key]));
        Reference::new(version, kind, text(&metadata["namespace"]), name)
    };
    listed.filter(|owner| owner["kind"] != "Pod").map(reference).collect()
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
