//! One JSON client for the Kubernetes API, the supervisor and etcd's gateway.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use reqwest::{Certificate, ClientBuilder, Identity, Method, RequestBuilder, StatusCode};
use serde_json::Value;

use crate::token::Secret;

#[derive(Clone)]
pub struct Client {
    pub http: reqwest::Client,
    pub base: String,
    login: Option<(&'static str, Secret)>,
}

/// An answer that was not a success.
#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    url: String,
    message: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}: {}: {}", self.url, self.status, self.message)
    }
}

impl std::error::Error for Refusal {}

pub fn status_of(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.status.as_u16())
}

/// Turns a refusal with this status into `None`.
pub fn unless<T>(status: u16, outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if status_of(&error) == Some(status) => Ok(None),
        other => other.map(Some),
    }
}

pub fn https(address: IpAddr, port: u16) -> String {
    format!("https://{}", SocketAddr::new(address, port))
}

pub fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

/// The elements of an array that may be absent.
pub fn elements(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

impl Client {
    /// Trusts `ca_pem` alone. `identity` is a certificate and its key in one PEM text.
    pub fn new(base: &str, ca_pem: &str, identity: Option<&str>) -> Result<Self> {
        let mut builder =
            ClientBuilder::new().tls_certs_only(Certificate::from_pem_bundle(ca_pem.as_bytes())?);
        if let Some(pem) = identity {
            builder = builder.identity(Identity::from_pem(pem.as_bytes())?);
        }
        Self::build(base, builder)
    }

    /// For fetching `/cacerts` before there is anything to verify against.
    pub fn unverified(base: &str) -> Result<Self> {
        Self::build(base, ClientBuilder::new().tls_danger_accept_invalid_certs(true))
    }

    fn build(base: &str, builder: ClientBuilder) -> Result<Self> {
        let http = builder.no_proxy().connect_timeout(Duration::from_secs(5)).build()?;
        Ok(Self { http, base: base.trim_end_matches('/').to_owned(), login: None })
    }

    pub fn logged_in(&self, user: &'static str, secret: Secret) -> Self {
        Self { login: Some((user, secret)), ..self.clone() }
    }

    pub fn at(&self, base: &str) -> Self {
        Self { base: base.trim_end_matches('/').to_owned(), ..self.clone() }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request =
            self.http.request(method, format!("{}{path}", self.base)).timeout(Duration::from_secs(6));
        match &self.login {
            Some((user, Secret::Password(password))) => request.basic_auth(user, Some(password)),
            Some((_, Secret::Bootstrap(token))) => request.bearer_auth(token),
            None => request,
        }
    }

    pub async fn text(&self, path: &str) -> Result<String> {
        send(self.request(Method::GET, path)).await
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        send_for_json(self.request(Method::GET, path)).await
    }

    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(path).await?["items"].take())?)
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        send_for_json(self.request(Method::POST, path).json(body)).await
    }

    /// A JSON merge patch, which replaces whole lists.
    pub async fn patch(&self, path: &str, body: &Value) -> Result<Value> {
        self.patch_as("application/merge-patch+json", path, body).await
    }

    /// A strategic merge patch, which leaves other conditions alone.
    pub async fn patch_status(&self, path: &str, status: Value) -> Result<Value> {
        let body = serde_json::json!({"status": status});
        self.patch_as("application/strategic-merge-patch+json", &format!("{path}/status"), &body).await
    }

    async fn patch_as(&self, content_type: &str, path: &str, body: &Value) -> Result<Value> {
        let request = self.request(Method::PATCH, path).header("Content-Type", content_type);
        send_for_json(request.body(body.to_string())).await
    }

    pub async fn delete(&self, path: &str) -> Result<Value> {
        send_for_json(self.request(Method::DELETE, path)).await
    }
}

pub async fn send(request: RequestBuilder) -> Result<String> {
    let response = request.send().await?;
    let (status, url) = (response.status(), response.url().to_string());
    let body = response.text().await?;
    if status.is_success() {
        return Ok(body);
    }
    let parsed: Value = serde_json::from_str(&body).unwrap_or_default();
    let message = parsed["message"].as_str().unwrap_or(&body).chars().take(400).collect();
    Err(Refusal { status, url, message }.into())
}

async fn send_for_json(request: RequestBuilder) -> Result<Value> {
    Ok(serde_json::from_str(&send(request).await?)?)
}
