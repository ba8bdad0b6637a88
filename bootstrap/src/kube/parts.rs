//! Bytes that are too many for one Secret, in several numbered ones in `kube-system`.

use super::api::Api;
use super::objects::{labelled, metadata};
use super::secrets;
use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

/// A Secret holds 1 MiB.
pub(crate) const PART_BYTES: usize = 1_000_000;
const OWNER_LABEL: &str = "nodeseed/part-of";
const KEY: &str = "part";

pub(crate) fn names(stem: &str, count: usize) -> impl Iterator<Item = String> {
    (1..=count).map(move |number| format!("{stem}-{number}"))
}

/// `owner` is the Secret that refers to them. Returns how many there are.
pub(crate) async fn put(api: &Api, owner: &str, stem: &str, bytes: &[u8]) -> Result<usize> {
    let count = bytes.len().div_ceil(PART_BYTES);
    for (name, part) in names(stem, count).zip(bytes.chunks(PART_BYTES)) {
        let data = Some([(KEY.into(), ByteString(part.into()))].into());
        let mut secret = Secret { metadata: metadata(&name), data, ..Secret::default() };
        secret.labels_mut().insert(OWNER_LABEL.into(), owner.into());
        secrets::of(api).delete(&name).await?;
        secrets::of(api)
            .write(&secret)
            .await?
            .with_context(|| format!("another writer has made the Secret {name}"))?;
    }
    Ok(count)
}

/// None if one is missing.
pub(crate) async fn get(api: &Api, stem: &str, count: usize) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    for name in names(stem, count) {
        let Some(secret) = secrets::of(api).get(&name).await? else { return Ok(None) };
        bytes.extend_from_slice(secrets::value(&secret, KEY).unwrap_or_default());
    }
    Ok(Some(bytes))
}

pub(crate) async fn list(api: &Api, owner: &str) -> Result<Vec<String>> {
    let listed = secrets::of(api).list_metadata(&labelled(&format!("{OWNER_LABEL}={owner}"))).await?;
    Ok(listed.iter().map(ResourceExt::name_any).collect())
}

pub(crate) async fn delete(api: &Api, names: impl IntoIterator<Item = String>) -> Result<()> {
    for name in names {
        secrets::of(api).delete(&name).await?;
    }
    Ok(())
}
