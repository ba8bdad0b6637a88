//! A refusal as HTTP.

use crate::limits::{HEAD_BYTES, HEAD_TIME};
use crate::metrics::METRICS;
use crate::seed::refusal;
use axum::Json;
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use nodeseed_protocol::Refusal;
use nodeseed_protocol::RefusalKind::{
    ClaimLost, Forbidden, Malformed, NotFound, NotOpen, OtherCluster, OtherStore, Outdated, SlotTaken,
    TooLarge, TooMany, Unauthorized, Unavailable, Unknown,
};
use serde_json::json;

pub struct Refused {
    refusal: Refusal,
    status: StatusCode,
    retry_after_seconds: Option<u64>,
}

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        let (status, retry_after_seconds) = match refusal.kind {
            Malformed => (StatusCode::BAD_REQUEST, None),
            Unauthorized => (StatusCode::UNAUTHORIZED, None),
            Forbidden => (StatusCode::FORBIDDEN, None),
            NotFound => (StatusCode::NOT_FOUND, None),
            OtherStore | NotOpen | ClaimLost | Outdated | OtherCluster | SlotTaken => {
                (StatusCode::CONFLICT, None)
            }
            TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, None),
            TooMany => (StatusCode::TOO_MANY_REQUESTS, Some(5)),
            Unavailable | Unknown => (StatusCode::SERVICE_UNAVAILABLE, Some(1)),
        };
        Self { refusal, status, retry_after_seconds }
    }
}

impl Refused {
    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    /// For a refusal that asks for a pause at all.
    pub fn retry_after(self, seconds: u64) -> Self {
        Self { retry_after_seconds: self.retry_after_seconds.and(Some(seconds)), ..self }
    }

    pub fn large_head() -> Self {
        Self::from(refusal(TooLarge, format!("the request's head must be at most {HEAD_BYTES} bytes")))
            .with_status(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE)
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let kind = self.refusal.kind;
        METRICS.refusals.get_or_create(&[("kind", json!(kind).as_str().unwrap_or_default().into())]).inc();
        let challenge = (kind == Unauthorized).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        let close = matches!(kind, Unauthorized | TooMany | TooLarge).then_some([(CONNECTION, "close")]);
        let pause = self.retry_after_seconds.map(|seconds| [(RETRY_AFTER, seconds.to_string())]);
        (self.status, challenge, close, pause, Json(self.refusal)).into_response()
    }
}

/// A whole response, for a head that never came.
pub fn too_slow() -> String {
    let body =
        json!(refusal(Unavailable, format!("a request's head must come within {HEAD_TIME:?}"))).to_string();
    let head = "HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-type: application/json";
    format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}
