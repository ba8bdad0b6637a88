//! An API that any of several servers may answer.

use super::api::Api;
use super::credentials::Credentials;
use super::nodes;
use super::transport::{pause_asked_by, status_of};
use anyhow::{Result, anyhow};
use nodeseed_core::model::node::Node;
use nodeseed_core::spec::{DEFAULT_API_PORT, Endpoint, Spec};
use reqwest::StatusCode;

use serde_json::Value;
use std::cell::Cell;
use std::net::IpAddr;

pub struct FailoverApi {
    apis: Vec<Api>,
    last_good: Cell<usize>,
}

/// The spec's endpoint, then each server.
pub(crate) fn endpoints(spec: &Spec, servers: &[IpAddr]) -> Vec<Endpoint> {
    let port = spec.api_port.unwrap_or(DEFAULT_API_PORT);
    let direct = servers.iter().map(|address| Endpoint { host: address.to_string(), port });
    spec.endpoint.iter().cloned().chain(direct).collect()
}

impl FailoverApi {
    pub(crate) fn new(apis: Vec<Api>) -> Self {
        Self { apis, last_good: Cell::new(0) }
    }

    /// The server that the credentials name comes first.
    pub(crate) fn with(credentials: &Credentials, others: &[Endpoint]) -> Result<Self> {
        let first = Api::new(credentials)?;
        let others = others.iter().filter(|other| credentials.server != format!("https://{other}"));
        Ok(Self::new([first.clone()].into_iter().chain(others.map(|other| first.at(other))).collect()))
    }

    pub fn with_token(authority: &str, token: &str, endpoints: &[Endpoint]) -> Result<Self> {
        Ok(Self::new(
            endpoints.iter().map(|at| Api::with_token(at, authority, token)).collect::<Result<_>>()?,
        ))
    }

    pub async fn entry(&self, name: &str) -> Result<Option<Node>> {
        self.call(async |api| nodes::find(api, name).await).await
    }

    /// As `nodes::mark`.
    pub(crate) async fn mark(&self, name: &str, labels: Value, annotations: Value) -> Result<bool> {
        self.call(async |api| nodes::mark(api, name, labels.clone(), annotations.clone()).await).await
    }

    /// Tries each server until one gives an answer. If none does, but one asks for a pause, it tries once more.
    pub(crate) async fn call<T>(&self, request: impl AsyncFn(&Api) -> Result<T>) -> Result<T> {
        let mut errors = Vec::new();
        for is_repeat in [false, true] {
            if is_repeat {
                let Some(pause) = errors.iter().filter_map(pause_asked_by).min() else { break };
                tokio::time::sleep(pause).await;
            }
            let start = self.last_good.get();
            for index in (0..self.apis.len()).map(|step| (start + step) % self.apis.len()) {
                match request(&self.apis[index]).await {
                    Err(error) if !is_an_answer(&error) => errors.push(error),
                    answer => {
                        self.last_good.set(index);
                        return answer;
                    }
                }
            }
        }
        Err(errors.into_iter().next().unwrap_or_else(|| anyhow!("no server of the cluster is known")))
    }
}

/// Every server would refuse the same, unless this one is only busy, or has yet to read who may do what.
fn is_an_answer(error: &anyhow::Error) -> bool {
    let is_one_servers = |status| [StatusCode::TOO_MANY_REQUESTS, StatusCode::FORBIDDEN].contains(&status);
    status_of(error).is_some_and(|status| status.is_client_error() && !is_one_servers(status))
}
