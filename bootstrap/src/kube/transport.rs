//! Carries kube's requests over our own HTTP client. Its stock connector resolves names through glibc, which
//! crashes a static binary.

use crate::net;
use anyhow::{Result, anyhow};
use kube::client::Body;
use kube::core::Status;
use nodeseed_core::problem::Problem;
use reqwest::StatusCode;
use std::time::Duration;
use tower::BoxError;

const PATIENCE: Duration = Duration::from_secs(10);

/// In a request's extensions, in place of the usual time limit. None for a watch.
#[derive(Clone, Copy)]
pub(crate) struct Patience(pub Option<Duration>);

#[derive(Debug, thiserror::Error)]
#[error("the Kubernetes API answered {status} for {path} {}", answer.message)]
struct Refused {
    status: StatusCode,
    path: String,
    answer: Status,
    retry_after: Option<Duration>,
}

#[derive(Clone)]
pub(crate) struct Transport {
    pub http: reqwest::Client,
    pub server: String,
}

impl Transport {
    pub(crate) fn into_client(self) -> kube::Client {
        kube::Client::new(tower::service_fn(move |request| self.clone().send(request)), "default")
    }

    async fn send(self, request: http::Request<Body>) -> Result<http::Response<reqwest::Body>, BoxError> {
        let explain = |error| net::explain("the Kubernetes API", &self.server, &error);
        let (head, body) = request.into_parts();
        let request = self.http.request(head.method, format!("{}{}", self.server, head.uri));
        let mut request = request.headers(head.headers).body(body.collect_bytes().await?).build()?;
        let Patience(limit) = head.extensions.get().copied().unwrap_or(Patience(Some(PATIENCE)));
        *request.timeout_mut() = limit;

        let response = self.http.execute(request).await.map_err(explain)?;
        let status = response.status();
        if !status.is_success() {
            let retry_after = net::retry_after(response.headers());
            let answer = response.json().await.unwrap_or_default();
            return Err(Refused { status, path: head.uri.path().into(), answer, retry_after }.into());
        }
        Ok(match limit {
            Some(_) => http::Response::new(response.bytes().await.map_err(explain)?.into()),
            None => response.into(),
        })
    }
}

/// Takes the transport's own errors out of kube's.
pub(crate) fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Service(error) => match error.downcast::<Problem>() {
            Ok(problem) => (*problem).into(),
            Err(error) => {
                error.downcast::<Refused>().map_or_else(anyhow::Error::from_boxed, |it| (*it).into())
            }
        },
        // serde's own message may quote a secret.
        kube::Error::SerdeError(_) => anyhow!("the Kubernetes API gave an answer that nodeseed cannot read"),
        kube::Error::ReadEvents(_) => anyhow!("a watch on the Kubernetes API was cut"),
        other => other.into(),
    }
}

/// None in place of a refusal with the status `expected`.
pub(crate) fn unless<T>(expected: StatusCode, answer: Result<T, kube::Error>) -> Result<Option<T>> {
    match answer.map_err(explain) {
        Err(error) if status_of(&error) == Some(expected) => Ok(None),
        answer => answer.map(Some),
    }
}

/// What the API answered, if it did.
pub(crate) fn status_of(error: &anyhow::Error) -> Option<StatusCode> {
    error.downcast_ref::<Refused>().map(|refused| refused.status)
}

/// How long a busy or restarting API asked to be left alone, within what one request may take.
pub(crate) fn pause_asked_by(error: &anyhow::Error) -> Option<Duration> {
    Some(error.downcast_ref::<Refused>()?.retry_after?.min(PATIENCE))
}

/// What a refusal says of this reason, such as which disruption budget forbids an eviction.
pub(crate) fn cause_of(error: &anyhow::Error, reason: &str) -> Option<String> {
    let details = error.downcast_ref::<Refused>()?.answer.details.as_ref()?;
    Some(details.causes.iter().find(|cause| cause.reason == reason)?.message.clone())
}
