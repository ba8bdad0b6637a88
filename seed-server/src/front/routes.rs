//! The HTTP routes, as openapi.yaml describes them. Each checks the bearer before it reads a body.

use super::credentials::Admitted;
use super::failures::Failures;
use super::refused::Refused;
use super::{Stopping, stopped};
use crate::backend::Condition;
use crate::backups::Backups;
use crate::config::Fixed;
use crate::hosted::Room;
use crate::limits::{ACTION_BYTES, BODY_TIME, RETURNS_PER_SECOND, STATUS_BYTES};
use crate::metrics::{self, Counted, METRICS};
use crate::seed::{Access, Seed, refusal};
use axum::body::{Body, HttpBody};
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderName, RETRY_AFTER};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::TryStreamExt;
use nodeseed_protocol::RefusalKind::{Forbidden, Malformed, NotFound, TooLarge, Unavailable};
use nodeseed_protocol::{Accepted, Caller, Inbox, LONGEST_WAIT_SECONDS, Refusal};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use tokio::time::timeout;

pub(super) const FRESH_JSON: [(HeaderName, &str); 2] =
    [(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")];
/// Room for a status comes only as others go silent.
const FULL_RETRY_SECONDS: u64 = 60;

pub(super) struct App {
    pub seed: Arc<Seed>,
    pub backups: Backups,
    pub failures: Failures,
    pub behind_proxy: bool,
    pub stopping: Stopping,
    sent_away: AtomicU64,
}

pub(super) type Shared = State<Arc<App>>;

/// For `listen`, and for `monitorListen`.
pub fn routers(seed: Arc<Seed>, fixed: &Fixed, stopping: Stopping) -> [Router; 2] {
    let (failures, sent_away) = Default::default();
    let app = Arc::new(App {
        seed,
        backups: Backups::new(fixed.backups.clone()),
        failures,
        behind_proxy: fixed.behind_proxy,
        stopping,
        sent_away,
    });
    let health = Router::new()
        .route("/healthz", get(async || Json(json!({"status": "ok"}))))
        .route("/readyz", get(ready));
    let monitor = health
        .clone()
        .route("/metrics", get(async || ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], METRICS.text())));
    let main = (if fixed.monitor_listen.is_some() { health } else { monitor.clone() })
        .route("/v1/clusters/{root_id}", get(view))
        .route("/v1/clusters/{root_id}/actions", post(act))
        .route("/v1/clusters/{root_id}/nodes", get(nodes).post(hear))
        .merge(super::backup_routes::router())
        .merge(super::exchange_routes::router());
    [main, monitor].map(|router| {
        router
            .fallback(async || Refused::from(refusal(NotFound, "there is no such route")))
            .method_not_allowed_fallback(async || {
                Refused::from(refusal(NotFound, "the route does not take this method"))
                    .with_status(StatusCode::METHOD_NOT_ALLOWED)
            })
            .with_state(app.clone())
    })
}

/// Anyone may ask, so the cause is left to the log.
async fn ready(State(app): Shared) -> Result<Json<Value>, Refused> {
    let why_not = match *app.seed.backend.condition.borrow() {
        _ if *app.stopping.borrow() => "the seed is stopping",
        Condition::ReadOnly(_) => "the seed cannot write to its store",
        Condition::CutOff(_) => "the seed cannot reach its store",
        Condition::Well => return Ok(Json(json!({"status": "ok"}))),
    };
    Err(refusal(Unavailable, why_not).into())
}

#[derive(Deserialize)]
pub(super) struct Poll {
    seen: Option<String>,
    wait: Option<u64>,
    /// Whose inbox comes with the view.
    node: Option<String>,
    /// The tag that this inbox had.
    #[serde(default)]
    heard: String,
}

impl Poll {
    /// With how long it may be held.
    pub(super) fn of(query: Result<Query<Self>, QueryRejection>) -> Result<(Self, Duration), Refused> {
        let Query(poll) = query.or(Err(refusal(Malformed, "the query is not seen=TAG&wait=SECONDS")))?;
        let wait = Duration::from_secs(poll.wait.unwrap_or(u64::MAX).min(LONGEST_WAIT_SECONDS));
        Ok((poll, wait))
    }
}

async fn view(
    State(app): Shared,
    admitted: Admitted,
    poll: Result<Query<Poll>, QueryRejection>,
) -> Result<Response, Refused> {
    let ((poll, wait), access) = (Poll::of(poll)?, &admitted.access);
    let mail = async {
        match &poll.node {
            Some(node) => access.cluster.views.pending.await_inbox(access.caller, node, &poll.heard).await,
            None => std::future::pending().await,
        }
    };
    let mut page = admitted.access.cluster.views.subscribe(admitted.access.caller);
    let mut come_back = None;
    if Some(&page.borrow_and_update().tag) == poll.seen.as_ref() {
        let (_waiting, mut condition) =
            (Counted::new(&METRICS.waiters), app.seed.backend.condition.subscribe());
        tokio::select! {
            _ = timeout(wait, page.changed()) => {}
            () = mail => {}
            _ = condition.wait_for(|condition| condition.allows_serving().is_err()) => {}
            () = stopped(&app.stopping) => {
                let seconds = app.sent_away.fetch_add(1, Ordering::Relaxed) / RETURNS_PER_SECOND;
                come_back = Some([(RETRY_AFTER, seconds.to_string())]);
            }
        }
        condition.borrow().allows_serving()?;
    }
    let inbox = inbox(&app, access, poll.node.clone()).await?;
    // In this order: records that came with a new key must not go to the old one.
    let mut json = page.borrow().json.clone();
    admitted.check_again(&app)?;
    if let Some(inbox) = inbox {
        json = [format!(r#"{{"inbox":{},"#, json!(inbox)).as_bytes(), &json[1..]].concat().into();
    }
    Ok((FRESH_JSON, come_back, json).into_response())
}

/// None if it is empty, so that all such waiters share one page.
async fn inbox(app: &App, access: &Access, node: Option<String>) -> Result<Option<Inbox>, Refused> {
    let (pending, root_id) = (&access.cluster.views.pending, access.config.id.clone());
    let Some(node) = node else { return Ok(None) };
    let (tag, mut requests) = (pending.inbox_tag(access.caller, &node), Vec::new());
    if pending.has_requests(&node) {
        let waiting = app.seed.backend.run(move |store| store.requests_for(&root_id, &node)).await?;
        requests.extend(waiting.into_iter().map(|exchange| exchange.question));
    }
    Ok((!tag.is_empty()).then_some(Inbox { tag, requests }))
}

async fn act(State(app): Shared, admitted: Admitted, body: Body) -> Result<Json<Accepted>, Refused> {
    // The rules say the same, but only after a place in the servers' lane.
    if admitted.access.caller == Caller::Agent {
        return Err(refusal(Forbidden, "this key may not do that").into());
    }
    let (request, room) = read(&admitted, body, ACTION_BYTES).await?;
    Ok(Json(app.seed.act(admitted.access, admitted.address, request, room).await?))
}

async fn hear(State(app): Shared, admitted: Admitted, body: Body) -> Result<Json<Value>, Refused> {
    let (status, room) = read(&admitted, body, STATUS_BYTES).await?;
    match app.seed.hear(admitted.access, status, room).await {
        Ok(()) => Ok(Json(json!({}))),
        Err(refusal) if refusal.kind == Unavailable => Err(refusal.into()),
        Err(refusal) => Err(Refused::from(refusal).retry_after(FULL_RETRY_SECONDS)),
    }
}

async fn nodes(State(app): Shared, admitted: Admitted) -> Result<Response, Refused> {
    Ok((FRESH_JSON, Body::from_stream(app.seed.nodes(admitted.access).await?)).into_response())
}

pub(super) async fn read<T: DeserializeOwned>(
    admitted: &Admitted,
    body: Body,
    limit: usize,
) -> Result<(T, Room), Refused> {
    let room = admitted.access.cluster.room_for_body(admitted.access.caller, length(&body, limit)?).await?;
    Ok((parse(body, limit).await?, room))
}

fn too_large(limit: usize) -> Refusal {
    refusal(TooLarge, format!("the body must come whole, in at most {limit} bytes"))
}

fn length(body: &Body, limit: usize) -> Result<usize, Refusal> {
    let length = body.size_hint().exact().unwrap_or(limit as u64);
    if length > limit as u64 { Err(too_large(limit)) } else { Ok(length as usize) }
}

pub(super) async fn parse<T: DeserializeOwned>(body: Body, limit: usize) -> Result<T, Refused> {
    length(&body, limit)?;
    let too_large = || too_large(limit);
    let too_slow = |_| {
        Refused::from(refusal(Unavailable, format!("the body must come within {BODY_TIME:?}")))
            .with_status(StatusCode::REQUEST_TIMEOUT)
    };
    // Gathered into one buffer: a body in many small pieces would otherwise keep each one's alive.
    let gather = body.into_data_stream().map_err(|_| too_large()).try_fold(Vec::new(), |mut bytes, piece| {
        bytes.extend_from_slice(&piece);
        std::future::ready(if bytes.len() > limit { Err(too_large()) } else { Ok(bytes) })
    });
    let bytes = timeout(BODY_TIME, gather).await.map_err(too_slow)??;
    let garbled = |error: serde_json::Error| {
        refusal(Malformed, format!("the body is not understood: {:.200}", error.to_string()))
    };
    Ok(serde_json::from_slice(&bytes).map_err(garbled)?)
}
