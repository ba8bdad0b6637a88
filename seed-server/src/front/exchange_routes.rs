//! The routes of the operator's requests to nodes, and of machines' requests to be admitted.

use super::credentials::{Admitted, Stranger};
use super::refused::Refused;
use super::routes::{App, FRESH_JSON, Poll, Shared, parse, read};
use super::{source_of, stopped};
use crate::hosted::Hosted;
use crate::limits::{ANSWER_BYTES, QUESTION_BYTES};
use crate::log;
use crate::seed::refusal;
use crate::store::{Standing, Write, objection};
use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use nodeseed_protocol::RefusalKind::{Forbidden, Malformed, NotFound};
use nodeseed_protocol::{Caller, Exchanges, Question, Refusal, Reply, Topic};
use serde_json::{Value, json};
use std::sync::Arc;
use tokio::time::timeout;

type Id = Result<Path<(String, String)>, PathRejection>;
type Waiting = Result<Query<Poll>, QueryRejection>;

pub(super) fn router() -> Router<Arc<App>> {
    Router::new()
        .route("/v1/clusters/{root_id}/requests", post(request))
        .route("/v1/clusters/{root_id}/requests/{id}", get(await_answer).post(answer))
        .route("/v1/clusters/{root_id}/admissions", get(list).post(ask))
        .route("/v1/clusters/{root_id}/admissions/{id}", get(await_decision).post(decide))
}

fn allow(admitted: &Admitted, callers: &[Caller]) -> Result<(), Refusal> {
    let is_allowed = callers.contains(&admitted.access.caller);
    if is_allowed { Ok(()) } else { Err(refusal(Forbidden, "this key may not do that")) }
}

/// Of a question or of a node.
fn checked(id: String) -> Result<String, Refusal> {
    let is_id = id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_id { Ok(id) } else { Err(refusal(Malformed, "an id has 32 hex digits")) }
}

fn id_in(path: Id) -> Result<String, Refusal> {
    checked(path.map(|Path((_, id))| id).unwrap_or_default())
}

fn audit(event: &str, admitted: &Admitted, mut entry: Value) {
    let Admitted { access, address, .. } = admitted;
    (entry["cluster"], entry["id"]) = (json!(access.config.name), json!(access.config.id));
    (entry["caller"], entry["address"]) =
        (json!(format!("{:?}", access.caller).to_lowercase()), json!(address));
    log::info(event, entry);
}

async fn request(admitted: Admitted, body: Body) -> Result<Json<Value>, Refused> {
    allow(&admitted, &[Caller::Admin])?;
    let (question, room) = read::<Question>(&admitted, body, QUESTION_BYTES).await?;
    let node = checked(question.node.clone())?;
    let write = Write::Ask { topic: Topic::Requests, question, source: admitted.address.to_string() };
    admitted.access.cluster.exchange(write, room).await?;
    audit("request", &admitted, json!({"node": node}));
    Ok(Json(json!({})))
}

async fn answer(admitted: Admitted, id: Id, body: Body) -> Result<Json<Value>, Refused> {
    allow(&admitted, &[Caller::Server, Caller::Agent])?;
    let (topic, id) = (Topic::Requests, id_in(id)?);
    let (Reply { signed, .. }, room) = read(&admitted, body, ANSWER_BYTES).await?;
    let node = signed.node(&topic.answer_subject(&id));
    admitted
        .access
        .cluster
        .exchange(Write::Answer { topic, id, node, signed, standing: Standing::Answered }, room)
        .await?;
    Ok(Json(json!({})))
}

async fn await_answer(app: Shared, admitted: Admitted, id: Id, poll: Waiting) -> Result<Response, Refused> {
    allow(&admitted, &[Caller::Admin])?;
    let access = admitted.access;
    exchange(&app, &access.cluster, access.config.id.clone(), Topic::Requests, id_in(id)?, poll).await
}

async fn ask(stranger: Stranger, body: Body) -> Result<Json<Value>, Refused> {
    let (topic, question) = (Topic::Admissions, parse::<Question>(body, QUESTION_BYTES).await?);
    let source = source_of(stranger.address).to_string();
    // From memory, so that a flood costs the store nothing.
    let full = objection(&stranger.cluster.views.pending.entries.borrow(), topic, &question.node, &source);
    full.map_or(Ok(()), Err)?;
    let signer = question.signed.node(&topic.question_subject(&stranger.root_id, &question.node));
    if signer.as_ref() != Some(&question.node) {
        return Err(refusal(Malformed, "the question is not signed by the machine that it names").into());
    }
    stranger.cluster.ask_for_admission(Write::Ask { topic, question, source }).await?;
    Ok(Json(json!({})))
}

async fn await_decision(app: Shared, stranger: Stranger, id: Id, poll: Waiting) -> Result<Response, Refused> {
    exchange(&app, &stranger.cluster, stranger.root_id, Topic::Admissions, id_in(id)?, poll).await
}

async fn list(app: Shared, admitted: Admitted) -> Result<Response, Refused> {
    allow(&admitted, &[Caller::Admin, Caller::Server])?;
    let (_room, root_id) =
        (admitted.access.cluster.room_for_listing().await?, admitted.access.config.id.clone());
    let exchanges = app.seed.backend.run(move |store| store.admissions(&root_id)).await?;
    Ok((FRESH_JSON, Json(Exchanges { exchanges })).into_response())
}

async fn decide(admitted: Admitted, id: Id, body: Body) -> Result<Json<Value>, Refused> {
    allow(&admitted, &[Caller::Admin, Caller::Server])?;
    let (id, (Reply { signed, admits }, room)) = (id_in(id)?, read(&admitted, body, QUESTION_BYTES).await?);
    let standing = match (admits, admitted.access.caller) {
        (false, _) => Standing::Answered,
        (true, Caller::Admin) => Standing::Approved,
        (true, _) => Standing::Admitted,
    };
    let entry = json!({"question": id, "outcome": if admits { "admitted" } else { "not admitted" }});
    let write = Write::Answer { topic: Topic::Admissions, id, node: None, signed, standing };
    admitted.access.cluster.exchange(write, room).await?;
    audit("admission", &admitted, entry);
    Ok(Json(json!({})))
}

/// Holds the request while the question has no answer.
async fn exchange(
    app: &App,
    cluster: &Hosted,
    root_id: String,
    topic: Topic,
    id: String,
    poll: Waiting,
) -> Result<Response, Refused> {
    let (pending, (_, wait)) = (&cluster.views.pending, Poll::of(poll)?);
    tokio::select! {
        _ = timeout(wait, pending.await_answer(&id)) => {}
        () = stopped(&app.stopping) => {}
    }
    // What memory can say never reaches the store, since strangers may ask.
    if pending.is_unanswered(&id) {
        return Ok((FRESH_JSON, Json(json!({"answer": null}))).into_response());
    }
    let is_known = pending.entries.borrow().iter().any(|entry| entry.id == id);
    let found = match is_known {
        true => app.seed.backend.run(move |store| store.exchange(&root_id, topic, &id)).await?,
        false => None,
    };
    let found = found.ok_or_else(|| refusal(NotFound, "that question has lapsed, or was never asked"))?;
    Ok((FRESH_JSON, Json(json!({"answer": found.answer}))).into_response())
}
