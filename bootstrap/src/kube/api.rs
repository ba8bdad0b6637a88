//! Requests to an API server.

use super::Credentials;
use crate::net::{self, Trust};
use anyhow::{Result, bail};
use nodeseed_core::spec::Endpoint;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use reqwest::{RequestBuilder, Response, StatusCode};
use serde_json::Value;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(10);
/// A webhook may take 30 s to be given up, and a large CRD as long on a small board.
const APPLY_PATIENCE: Duration = Duration::from_secs(60);
/// Leaves out specs and statuses, which are most of a large cluster's Nodes.
const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

#[derive(Debug, thiserror::Error)]
#[error("the Kubernetes API answered {status} for {path} {message}")]
struct Refused {
    status: StatusCode,
    path: String,
    message: String,
    causes: Vec<String>,
}

/// What the API answered, if it did.
pub fn status_of(error: &anyhow::Error) -> Option<StatusCode> {
    error.downcast_ref::<Refused>().map(|refused| refused.status)
}

/// The details of a refusal, such as the disruption budget that forbids an eviction.
pub fn causes_of(error: &anyhow::Error) -> &[String] {
    error.downcast_ref::<Refused>().map_or(&[], |refused| &refused.causes)
}

#[derive(Clone)]
pub struct Api {
    http: reqwest::Client,
    server: String,
}

impl Api {
    pub fn new(credentials: &Credentials) -> Result<Self> {
        let identity = format!("{}\n{}", credentials.certificate, credentials.key);
        let http = net::client(&Trust::Authority(credentials.authority.clone()), Some(&identity))?;
        Ok(Self { http, server: credentials.server.trim_end_matches('/').into() })
    }

    /// With a bootstrap token in place of a certificate.
    pub fn as_guest(endpoint: &Endpoint, authority: &str, token: &str) -> Result<Self> {
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}"))?;
        bearer.set_sensitive(true);
        let builder = net::builder(&Trust::Authority(authority.into()), None)?;
        let http = builder.default_headers([(AUTHORIZATION, bearer)].into_iter().collect()).build()?;
        Ok(Self { http, server: format!("https://{endpoint}") })
    }

    pub fn at(&self, endpoint: &Endpoint) -> Self {
        Self { server: format!("https://{endpoint}"), ..self.clone() }
    }

    pub async fn ready(&self) -> Result<()> {
        self.send(self.http.get(self.url("/readyz")).timeout(PATIENCE), &[]).await.map(drop)
    }

    pub async fn get(&self, path: &str) -> Result<Option<Value>> {
        self.json(self.http.get(self.url(path)), &[StatusCode::NOT_FOUND]).await
    }

    pub async fn list(&self, path: &str, query: &[(&str, &str)]) -> Result<Value> {
        Ok(self.json(self.http.get(self.url(path)).query(query), &[]).await?.unwrap_or_default())
    }

    pub async fn list_metadata(&self, path: &str, query: &[(&str, &str)]) -> Result<Value> {
        let request = self.http.get(self.url(path)).query(query).header(ACCEPT, METADATA_ONLY);
        Ok(self.json(request, &[]).await?.unwrap_or_default())
    }

    /// Creates the object in `collection`, or replaces the version that it names. None when another writer was first.
    pub async fn write(&self, collection: &str, object: &Value) -> Result<Option<Value>> {
        let metadata = &object["metadata"];
        let request = match (metadata["name"].as_str(), metadata["resourceVersion"].is_string()) {
            (Some(name), true) => self.http.put(self.url(&format!("{collection}/{name}"))),
            _ => self.http.post(self.url(collection)),
        };
        self.json(request.json(object), &[StatusCode::CONFLICT]).await
    }

    /// A JSON merge patch. None when the object is gone.
    pub async fn patch(&self, path: &str, patch: &Value) -> Result<Option<Value>> {
        let request = self.http.patch(self.url(path)).header(CONTENT_TYPE, "application/merge-patch+json");
        self.json(request.body(patch.to_string()), &[StatusCode::NOT_FOUND]).await
    }

    /// A server-side apply of YAML or JSON, which takes over the fields of other managers and bears no unknown one.
    pub async fn apply(&self, path: &str, manager: &str, object: &str) -> Result<()> {
        let query = [("fieldManager", manager), ("force", "true"), ("fieldValidation", "Strict")];
        let request = self.http.patch(self.url(path)).query(&query).timeout(APPLY_PATIENCE);
        let request = request.header(CONTENT_TYPE, "application/apply-patch+yaml").body(object.to_owned());
        self.send(request, &[]).await.map(drop)
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        self.json(self.http.delete(self.url(path)), &[StatusCode::NOT_FOUND]).await.map(drop)
    }

    /// Returns when anything in `list`, which `selector` chose, has changed; or after `at_most`.
    pub async fn await_change(
        &self,
        path: &str,
        selector: &str,
        list: &Value,
        at_most: Duration,
    ) -> Result<()> {
        self.await_event(path, ("labelSelector", selector), list, at_most).await
    }

    /// The same for one object of the collection at `path`.
    pub async fn await_change_of(&self, path: &str, object: &Value, at_most: Duration) -> Result<()> {
        let selector = format!("metadata.name={}", super::nodes::name(object));
        // An old object's own version may be too old to watch from.
        let list = self.list_metadata(path, &[("fieldSelector", &selector)]).await?;
        let version = |object: &Value| object["metadata"]["resourceVersion"].clone();
        if version(&list["items"][0]) != version(object) {
            return Ok(());
        }
        self.await_event(path, ("fieldSelector", &selector), &list, at_most).await
    }

    /// The same for a selector of either kind.
    pub async fn await_event(
        &self,
        path: &str,
        selector: (&str, &str),
        list: &Value,
        at_most: Duration,
    ) -> Result<()> {
        let version = list["metadata"]["resourceVersion"].as_str().unwrap_or_default();
        let query = [("watch", "true"), selector, ("resourceVersion", version)];
        let first_event = async {
            if let Some(mut events) = self.send(self.http.get(self.url(path)).query(&query), &[]).await? {
                events.chunk().await.map_err(|error| self.explain(&error))?;
            }
            Ok(())
        };
        tokio::time::timeout(at_most, first_event).await.unwrap_or(Ok(()))
    }

    fn url(&self, path: &str) -> String {
        format!("{}{path}", self.server)
    }

    fn explain(&self, error: &reqwest::Error) -> nodeseed_core::problem::Problem {
        net::explain("the Kubernetes API", &self.server, error)
    }

    async fn json(&self, request: RequestBuilder, expected: &[StatusCode]) -> Result<Option<Value>> {
        let Some(response) = self.send(request.timeout(PATIENCE), expected).await? else { return Ok(None) };
        Ok(Some(response.json().await.map_err(|error| self.explain(&error))?))
    }

    async fn send(&self, request: RequestBuilder, expected: &[StatusCode]) -> Result<Option<Response>> {
        let response = request.send().await.map_err(|error| self.explain(&error))?;
        let status = response.status();
        if expected.contains(&status) {
            return Ok(None);
        }
        if !status.is_success() {
            let path = response.url().path().to_owned();
            let body: Value = response.json().await.unwrap_or_default();
            let message = |of: &Value| of["message"].as_str().unwrap_or_default().to_owned();
            let causes = body["details"]["causes"].as_array().into_iter().flatten().map(message).collect();
            bail!(Refused { status, path, message: message(&body), causes });
        }
        Ok(Some(response))
    }
}
