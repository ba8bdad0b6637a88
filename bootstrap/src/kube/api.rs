//! One API server.

use super::credentials::Credentials;
use super::objects::Objects;
use super::transport::{Transport, explain, unless};
use crate::net::{self, Trust};
use anyhow::Result;
use k8s_openapi::NamespaceResourceScope;
use kube::Resource;
use kube::api::{ApiResource, DynamicObject};
use nodeseed_core::spec::Endpoint;
use reqwest::StatusCode;
use reqwest::header::{AUTHORIZATION, HeaderValue};
use serde::de::DeserializeOwned;

pub(crate) const SYSTEM: &str = "kube-system";

#[derive(Clone)]
pub struct Api {
    http: reqwest::Client,
    client: kube::Client,
}

impl Api {
    pub fn new(credentials: &Credentials) -> Result<Self> {
        let identity = format!("{}\n{}", credentials.certificate, credentials.key);
        let http = net::client(&Trust::Authority(credentials.authority.clone()), Some(&identity))?;
        Ok(Self::over(http, credentials.server.trim_end_matches('/').into()))
    }

    /// With a bootstrap token in place of a certificate.
    pub(crate) fn with_token(endpoint: &Endpoint, authority: &str, token: &str) -> Result<Self> {
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}"))?;
        bearer.set_sensitive(true);
        let builder = net::builder(&Trust::Authority(authority.into()), None)?;
        let http = builder.default_headers([(AUTHORIZATION, bearer)].into_iter().collect()).build()?;
        Ok(Self::over(http, format!("https://{endpoint}")))
    }

    /// The same login at another server.
    pub fn at(&self, endpoint: &Endpoint) -> Self {
        Self::over(self.http.clone(), format!("https://{endpoint}"))
    }

    pub(super) fn over(http: reqwest::Client, server: String) -> Self {
        Self { http: http.clone(), client: Transport { http, server }.into_client() }
    }

    pub async fn ready(&self) -> Result<()> {
        self.client
            .request_text(http::Request::get("/readyz").body(Vec::new())?)
            .await
            .map(drop)
            .map_err(explain)
    }

    /// What is served at `path` and is no object of a collection, such as a group's versions.
    pub async fn document<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        unless(StatusCode::NOT_FOUND, self.client.request(http::Request::get(path).body(Vec::new())?).await)
    }

    /// The objects of a kind in the whole cluster.
    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Objects<K> {
        Objects(kube::Api::all(self.client.clone()))
    }

    pub(crate) fn within<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        namespace: &str,
    ) -> Objects<K> {
        Objects(kube::Api::namespaced(self.client.clone(), namespace))
    }

    /// For a kind that only the API knows.
    pub(crate) fn dynamic(&self, kind: &ApiResource, namespace: Option<&str>) -> Objects<DynamicObject> {
        Objects(match namespace {
            Some(namespace) => kube::Api::namespaced_with(self.client.clone(), namespace, kind),
            None => kube::Api::all_with(self.client.clone(), kind),
        })
    }
}
