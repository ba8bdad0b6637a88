//! The routes of backups, for the admin and servers.

use super::credentials::Admitted;
use super::refused::Refused;
use super::routes::{App, Shared};
use crate::log;
use crate::seed::refusal;
use axum::Json;
use axum::body::{Body, HttpBody};
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use nodeseed_protocol::RefusalKind::{Forbidden, Malformed};
use nodeseed_protocol::{Backups, Caller};
use serde_json::{Value, json};
use std::sync::Arc;
use tokio_util::io::ReaderStream;

const CHUNK: usize = 64 << 10;

type Name = Result<Path<(String, String)>, PathRejection>;

pub(super) fn router() -> axum::Router<Arc<App>> {
    axum::Router::new()
        .route("/v1/clusters/{root_id}/backups", get(list))
        .route("/v1/clusters/{root_id}/backups/{name}", get(read).put(write).delete(delete))
}

fn root_id(admitted: &Admitted) -> Result<&str, Refused> {
    match admitted.access.caller {
        Caller::Agent => Err(refusal(Forbidden, "this key may not touch backups").into()),
        _ => Ok(&admitted.access.config.id),
    }
}

fn name_in(path: Name) -> Result<String, Refused> {
    path.map(|Path((_, name))| name).or(Err(refusal(Malformed, "that is not a backup's name").into()))
}

fn audit(action: &str, admitted: &Admitted, name: &str) -> Json<Value> {
    let Admitted { access, address, .. } = admitted;
    let caller = format!("{:?}", access.caller).to_lowercase();
    let (cluster, id) = (&access.config.name, &access.config.id);
    log::info(
        "backup",
        json!({"action": action, "cluster": cluster, "id": id, "caller": caller, "address": address, "name": name}),
    );
    Json(json!({}))
}

async fn list(app: Shared, admitted: Admitted) -> Result<Json<Backups>, Refused> {
    Ok(Json(Backups { names: app.backups.names(root_id(&admitted)?).await? }))
}

async fn read(app: Shared, admitted: Admitted, name: Name) -> Result<Response, Refused> {
    let file = app.backups.open(root_id(&admitted)?, &name_in(name)?).await?;
    let body = Body::from_stream(ReaderStream::with_capacity(file, CHUNK));
    Ok(([(CONTENT_TYPE, "application/octet-stream")], body).into_response())
}

async fn write(app: Shared, admitted: Admitted, name: Name, body: Body) -> Result<Json<Value>, Refused> {
    let (root_id, name) = (root_id(&admitted)?, name_in(name)?);
    let length =
        body.size_hint().exact().ok_or_else(|| refusal(Malformed, "a backup needs a Content-Length"))?;
    app.backups.put(root_id, &name, length, body).await?;
    Ok(audit("put", &admitted, &name))
}

async fn delete(app: Shared, admitted: Admitted, name: Name) -> Result<Json<Value>, Refused> {
    let (root_id, name) = (root_id(&admitted)?, name_in(name)?);
    app.backups.delete(root_id, &name).await?;
    Ok(audit("delete", &admitted, &name))
}
