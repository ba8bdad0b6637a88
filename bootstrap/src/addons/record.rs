//! What has been applied, kept in the cluster so that any keeper can go on from it.

use crate::kube::{Api, labelled, metadata, secrets};
use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::manifest::Reference;
use nodeseed_protocol::Edition;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
const LABEL: &str = "nodeseed/addon";
const KEY: &str = "addon.json";

/// The Secret `kube-system/nodeseed-addon-NAME`. A Secret, because the digest covers passwords.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    format: u32,
    pub name: String,
    /// Of the spec that it comes from. A keeper with an older one leaves the add-ons alone.
    pub edition: Edition,
    /// Of the stages; empty once its removal has begun.
    pub digest: String,
    /// How many of them are done.
    pub done: usize,
    /// In the list. Later add-ons are removed first.
    pub position: usize,
    pub stays: bool,
    /// Written before any is applied, so that none is ever forgotten.
    pub objects: Vec<Reference>,
    /// Yet to be pruned.
    pub stale: Vec<Reference>,
    /// The namespace of its Helm release, which has the add-on's name.
    pub release: Option<String>,
    /// What helm made.
    pub released: Vec<Reference>,
    #[serde(skip)]
    resource_version: Option<String>,
}

fn secret_name(addon: &str) -> String {
    format!("nodeseed-addon-{addon}")
}

impl Record {
    pub async fn all(api: &Api) -> Result<Vec<Self>> {
        secrets::of(api).list(&labelled(LABEL)).await?.iter().map(Self::read).collect()
    }

    /// A blank one if there is none.
    pub async fn of(api: &Api, name: &str) -> Result<Self> {
        match secrets::of(api).get(&secret_name(name)).await? {
            Some(secret) => Self::read(&secret),
            None => Ok(Self { format: FORMAT, name: name.into(), ..Self::default() }),
        }
    }

    pub fn read(secret: &Secret) -> Result<Self> {
        let bytes = secrets::value(secret, KEY).unwrap_or_default();
        let record = serde_json::from_slice::<Self>(bytes).ok().filter(|record| record.format == FORMAT);
        let record = record.ok_or_else(|| {
            let name = secret.name_any();
            Problem::new(
                format!("the Secret kube-system/{name} is damaged, or was written by a newer nodeseed"),
                "upgrade nodeseed on this server; or delete the Secret, after which nothing that it lists is pruned",
            )
        })?;
        Ok(Self { resource_version: secret.resource_version(), ..record })
    }

    pub async fn write(&mut self, api: &Api) -> Result<()> {
        let metadata = ObjectMeta {
            labels: Some([(LABEL.into(), self.name.clone())].into()),
            resource_version: self.resource_version.clone(),
            ..metadata(&secret_name(&self.name))
        };
        let data = Some([(KEY.into(), ByteString(serde_json::to_vec(self)?))].into());
        let secret = Secret { metadata, data, ..Secret::default() };
        let written = secrets::of(api).write(&secret).await?.context("another keeper changed its record")?;
        self.resource_version = written.resource_version();
        Ok(())
    }

    pub(crate) async fn delete(&self, api: &Api) -> Result<()> {
        secrets::of(api).delete(&secret_name(&self.name)).await
    }

    /// Begins anew with these objects. Those that it had, and has no longer, become stale.
    pub(crate) fn replace_objects(&mut self, digest: String, objects: Vec<Reference>) {
        self.stale.append(&mut self.objects);
        self.stale.retain(|old| !old.is_never_pruned() && !objects.iter().any(|new| new.is_same(old, true)));
        (self.digest, self.done, self.objects) = (digest, 0, objects);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claims_and_volumes_never_become_stale() {
        let kinds = ["PersistentVolumeClaim", "PersistentVolume", "Namespace", "ConfigMap"];
        let objects = kinds.map(|kind| Reference::new("v1", kind, "shop", "data"));
        let mut record = Record { objects: objects.to_vec(), ..Record::default() };
        record.replace_objects(String::new(), Vec::new());
        assert_eq!(record.stale, objects[3..]);
    }
}
