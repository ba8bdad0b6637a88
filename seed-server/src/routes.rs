//! The HTTP routes. Each checks the bearer before it reads a body.

use crate::limits::{ACTION_BYTES, BODY_TIME, STATUS_BYTES};
use crate::seed::{Access, Seed, refusal};
use crate::{Stopping, stopped};
use axum::body::{Body, HttpBody};
use axum::extract::rejection::QueryRejection;
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{StatusCode, request::Parts};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use nodeseed_protocol::RefusalKind::{
    ClaimLost, Forbidden, Malformed, NotFound, NotOpen, OtherCluster, OtherStore, Outdated, SlotTaken,
    TooLarge, TooMany, Unauthorized, Unavailable, Unknown,
};
use nodeseed_protocol::{Accepted, LONGEST_WAIT_SECONDS, Nodes, Refusal};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::timeout;

struct App {
    seed: Seed,
    stopping: Stopping,
}

type Shared = State<Arc<App>>;

pub fn router(seed: Seed, stopping: Stopping) -> Router {
    Router::new()
        .route("/healthz", get(async || Json(json!({"status": "ok"}))))
        .route("/v1/clusters/{root_id}", get(view))
        .route("/v1/clusters/{root_id}/actions", post(act))
        .route("/v1/clusters/{root_id}/nodes", get(nodes).post(hear))
        .fallback(async || Refused(refusal(NotFound, "there is no such route")))
        .method_not_allowed_fallback(async || {
            (StatusCode::METHOD_NOT_ALLOWED, Json(refusal(NotFound, "the route does not take this method")))
        })
        .with_state(Arc::new(App { seed, stopping }))
}

#[derive(Deserialize)]
struct Poll {
    seen: Option<String>,
    wait: Option<u64>,
}

async fn view(
    State(app): Shared,
    credentials: Credentials,
    poll: Result<Query<Poll>, QueryRejection>,
) -> Result<Response, Refused> {
    let Access { cluster, caller } = credentials.check(&app)?;
    let Query(poll) = poll.or(Err(refusal(Malformed, "the query is not seen=TAG&wait=SECONDS")))?;
    let wait = Duration::from_secs(poll.wait.unwrap_or(u64::MAX).min(LONGEST_WAIT_SECONDS));
    let mut page = cluster.board.subscribe(caller);
    tokio::select! {
        _ = timeout(wait, page.wait_for(|page| Some(&page.tag) != poll.seen.as_ref())) => {}
        () = stopped(&app.stopping) => {}
    }
    let json = page.borrow().json.clone();
    // The agents' key may have been replaced during the wait.
    credentials.check(&app)?;
    Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
}

async fn act(State(app): Shared, credentials: Credentials, body: Body) -> Result<Json<Accepted>, Refused> {
    let access = credentials.check(&app)?;
    Ok(Json(app.seed.act(access, read(body, ACTION_BYTES).await?).await?))
}

async fn hear(State(app): Shared, credentials: Credentials, body: Body) -> Result<Json<Value>, Refused> {
    let access = credentials.check(&app)?;
    app.seed.hear(access, read(body, STATUS_BYTES).await?).await?;
    Ok(Json(json!({})))
}

async fn nodes(State(app): Shared, credentials: Credentials) -> Result<Json<Nodes>, Refused> {
    Ok(Json(app.seed.nodes(credentials.check(&app)?).await?))
}

async fn read<T: DeserializeOwned>(body: Body, limit: usize) -> Result<T, Refusal> {
    let too_large = || refusal(TooLarge, format!("the body must come whole, in at most {limit} bytes"));
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let bytes = timeout(BODY_TIME, axum::body::to_bytes(body, limit))
        .await
        .map_err(|_| refusal(Unavailable, "the body came too slowly"))?
        .map_err(|_| too_large())?;
    serde_json::from_slice(&bytes).map_err(|error| {
        refusal(Malformed, format!("the body is not understood: {:.200}", error.to_string()))
    })
}

/// Who a request says it is from.
struct Credentials {
    root_id: String,
    bearer: Option<String>,
}

impl Credentials {
    fn check(&self, app: &App) -> Result<Access, Refusal> {
        app.seed.authenticate(&self.root_id, self.bearer.as_deref())
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Credentials {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Self::Rejection> {
        let root_id = Path::from_request_parts(parts, state).await.map(|Path(id)| id).unwrap_or_default();
        let bearer = parts.headers.get(AUTHORIZATION).and_then(|header| {
            let (scheme, bearer) = header.to_str().ok()?.split_once(' ')?;
            scheme.eq_ignore_ascii_case("Bearer").then(|| bearer.trim().to_owned())
        });
        Ok(Self { root_id, bearer })
    }
}

struct Refused(Refusal);

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let status = match self.0.kind {
            Malformed => StatusCode::BAD_REQUEST,
            Unauthorized => StatusCode::UNAUTHORIZED,
            Forbidden => StatusCode::FORBIDDEN,
            NotFound => StatusCode::NOT_FOUND,
            OtherStore | NotOpen | ClaimLost | Outdated | OtherCluster | SlotTaken => StatusCode::CONFLICT,
            TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            TooMany => StatusCode::TOO_MANY_REQUESTS,
            Unavailable | Unknown => StatusCode::SERVICE_UNAVAILABLE,
        };
        let challenge = (self.0.kind == Unauthorized).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (status, challenge, Json(self.0)).into_response()
    }
}
