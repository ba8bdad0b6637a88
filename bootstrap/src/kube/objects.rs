//! The objects of one kind. That one is missing, or that another writer was first, is an answer and no error.

use super::transport::{Patience, explain, unless};
use anyhow::Result;
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::Resource;
use kube::api::{
    DeleteParams, ListParams, ObjectList, ObjectMeta, PartialObjectMeta, Patch, PatchParams, PostParams,
    Preconditions, WatchEvent, WatchParams,
};
use kube::core::Request;
use reqwest::StatusCode;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use std::fmt::Debug;
use std::time::Duration;
use tokio::time::timeout;

/// A webhook may take 30 s to be given up, and a large CRD as long on a small board.
const APPLY_PATIENCE: Duration = Duration::from_secs(60);

pub struct Objects<K>(pub(super) kube::Api<K>);

pub(crate) fn metadata(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() }
}

pub(crate) fn metadata_in(namespace: &str, name: &str) -> ObjectMeta {
    ObjectMeta { namespace: Some(namespace.into()), ..metadata(name) }
}

pub(crate) fn labelled(selector: &str) -> ListParams {
    ListParams::default().labels(selector)
}

pub(crate) fn with_field(path: &str, value: &str) -> ListParams {
    ListParams::default().fields(&format!("{path}={value}"))
}

impl<K: Resource + Clone + Debug + DeserializeOwned> Objects<K> {
    pub async fn get(&self, name: &str) -> Result<Option<K>> {
        unless(StatusCode::NOT_FOUND, self.0.get(name).await)
    }

    pub async fn list(&self, which: &ListParams) -> Result<ObjectList<K>> {
        self.0.list(which).await.map_err(explain)
    }

    /// Leaves out specs and statuses, which are most of a large cluster's Nodes.
    pub(crate) async fn list_metadata(&self, which: &ListParams) -> Result<ObjectList<PartialObjectMeta<K>>> {
        self.0.list_metadata(which).await.map_err(explain)
    }

    /// Creates the object, or replaces the version that it names. None when another writer was first.
    pub async fn write(&self, object: &K) -> Result<Option<K>>
    where
        K: Serialize,
    {
        let written = match object.meta() {
            ObjectMeta { name: Some(name), resource_version: Some(_), .. } => {
                self.0.replace(name, &PostParams::default(), object).await
            }
            _ => self.0.create(&PostParams::default(), object).await,
        };
        unless(StatusCode::CONFLICT, written)
    }

    /// A JSON merge patch, which keeps the fields that are newer than our types. False when the object is gone.
    pub(crate) async fn patch(&self, name: &str, patch: &Value) -> Result<bool> {
        self.send_unless_gone(self.request().patch(name, &PatchParams::default(), &Patch::Merge(patch))?)
            .await
    }

    pub(crate) async fn patch_subresource(
        &self,
        name: &str,
        subresource: &str,
        patch: &Value,
    ) -> Result<bool> {
        self.send_unless_gone(self.request().patch_subresource(
            subresource,
            name,
            &PatchParams::default(),
            &Patch::Merge(patch),
        )?)
        .await
    }

    /// A server-side apply of YAML or JSON, which takes over the fields of other managers and bears no unknown one.
    pub async fn apply(&self, name: &str, manager: &str, text: &str) -> Result<()> {
        let how = PatchParams::apply(manager).force().validation_strict();
        let mut request = self.request().patch(name, &how, &Patch::Apply(()))?.map(|_| text.into());
        request.extensions_mut().insert(Patience(Some(APPLY_PATIENCE)));
        self.client().request_text(request).await.map(drop).map_err(explain)
    }

    pub(crate) async fn delete(&self, name: &str) -> Result<()> {
        self.delete_with(name, &DeleteParams::default()).await
    }

    pub(crate) async fn delete_with(&self, name: &str, how: &DeleteParams) -> Result<()> {
        self.send_unless_gone(self.request().delete(name, how)?).await.map(drop)
    }

    /// False when the object is gone already.
    pub(crate) async fn delete_if(&self, name: &str, seen: Preconditions) -> Result<bool> {
        self.send_unless_gone(self.request().delete(name, &DeleteParams::default().preconditions(seen))?)
            .await
    }

    /// Returns when anything that `which` selects has changed since it was `listed`; or after `at_most`.
    pub(crate) async fn await_change(
        &self,
        which: &ListParams,
        listed: &ListMeta,
        at_most: Duration,
    ) -> Result<()> {
        let (label_selector, field_selector) = (which.label_selector.clone(), which.field_selector.clone());
        let how = WatchParams { label_selector, field_selector, bookmarks: false, ..WatchParams::default() };
        let mut request =
            self.request().watch(&how, listed.resource_version.as_deref().unwrap_or_default())?;
        request.extensions_mut().insert(Patience(None));
        let first_event = async {
            let events = self.client().request_events::<IgnoredAny>(request).await?;
            std::pin::pin!(events).next().await.transpose().map(drop)
        };
        timeout(at_most, first_event).await.unwrap_or(Ok(())).map_err(explain)
    }

    /// Tells of each change after `version`, which it moves on, and whether that is a deletion. Returns when the
    /// watch has ended, and fails if it cannot go on from there.
    pub(crate) async fn follow(&self, version: &mut String, mut tell: impl FnMut(K, bool)) -> Result<()> {
        let mut request = self.request().watch(&WatchParams::default(), version)?;
        request.extensions_mut().insert(Patience(None));
        let events = self.client().request_events::<K>(request).await.map_err(explain)?;
        let mut events = std::pin::pin!(events);
        while let Some(event) = events.next().await {
            let (object, is_deleted) = match event.map_err(explain)? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, false),
                WatchEvent::Deleted(object) => (object, true),
                WatchEvent::Bookmark(bookmark) => {
                    *version = bookmark.metadata.resource_version;
                    continue;
                }
                WatchEvent::Error(status) => anyhow::bail!("the API ended a watch: {}", status.message),
            };
            *version = object.meta().resource_version.clone().unwrap_or_default();
            tell(object, is_deleted);
        }
        Ok(())
    }

    /// As `await_change`, for one object, which was at `version` or did not exist.
    pub(crate) async fn await_change_of(
        &self,
        name: &str,
        version: Option<&str>,
        at_most: Duration,
    ) -> Result<()> {
        let which = with_field("metadata.name", name);
        // An old object's own version may be too old to watch from.
        let list = self.list_metadata(&which).await?;
        if list.items.first().and_then(|object| object.metadata.resource_version.as_deref()) != version {
            return Ok(());
        }
        self.await_change(&which, &list.metadata, at_most).await
    }

    /// The same for an object that was written just now, so that a watch can begin at its version.
    pub(crate) async fn await_change_since(&self, seen: &K, at_most: Duration) -> Result<()> {
        let ObjectMeta { name, resource_version, .. } = seen.meta().clone();
        let which = with_field("metadata.name", &name.unwrap_or_default());
        self.await_change(&which, &ListMeta { resource_version, ..ListMeta::default() }, at_most).await
    }

    fn request(&self) -> Request {
        Request::new(self.0.resource_url())
    }

    fn client(&self) -> kube::Client {
        self.0.clone().into_client()
    }

    async fn send_unless_gone(&self, request: http::Request<Vec<u8>>) -> Result<bool> {
        Ok(unless(StatusCode::NOT_FOUND, self.client().request_text(request).await)?.is_some())
    }
}

impl Objects<Pod> {
    /// Spares a later pod of the same name.
    pub(crate) async fn evict(&self, name: &str, uid: Option<String>) -> Result<()> {
        let how = DeleteParams::default().preconditions(Preconditions { uid, resource_version: None });
        let body = serde_json::json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": how});
        let request = self.request().create_subresource(
            "eviction",
            name,
            &PostParams::default(),
            body.to_string().into(),
        )?;
        unless(StatusCode::CONFLICT, self.client().request_text(request).await).map(drop)
    }
}
