//! The supervisor's routes. Whatever they do not cover goes to the API server.

use std::fmt;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use hyper::body::{Bytes, Incoming};
use hyper::http::request::Parts;
use hyper::{Request, Response};
use reqwest::Body;
use serde_json::{Value, json};

use super::auth::Peer;
use super::{Server, Stage, node_password, record};
use crate::client::elements;
use crate::config::Role;
use crate::{files, token};

#[derive(Debug)]
struct Denial(u16, &'static str);

impl fmt::Display for Denial {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.1)
    }
}

/// An error that is answered with its own status rather than with 500.
pub fn deny(status: u16, message: &'static str) -> anyhow::Error {
    anyhow::Error::msg(Denial(status, message))
}

impl Server {
    pub(super) async fn answer(&self, request: Request<Incoming>, peer: &Peer) -> Response<Body> {
        self.route(request, peer).await.unwrap_or_else(|error| {
            let code = error.downcast_ref::<Denial>().map_or(500, |denial| denial.0);
            let status = json!({
                "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
                "message": format!("{error:#}"), "code": code,
            });
            respond(code, "application/json", status.to_string())
        })
    }

    async fn route(&self, request: Request<Incoming>, peer: &Peer) -> Result<Response<Body>> {
        self.reached(Stage::Supervisor, "starting")?;
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let text = |body: String| Ok(respond(200, "text/plain", body));
        let json = |body: Value| Ok(respond(200, "application/json", body.to_string()));
        match head.uri.path() {
            "/ping" => text("pong".into()),
            "/cacerts" => text(self.pki.ca("server-ca")?),
            "/db/info" => json(self.member_list(&head, peer).await?),
            "/v1-k3s/readyz" => {
                self.require(Role::Agent, &head.headers, peer).await?;
                self.reached(Stage::Api, "runtime core not ready")?;
                text("ok".into())
            }
            "/v1-k3s/server-bootstrap"
            | "/v1-k3s/token"
            | "/v1-k3s/encrypt/config"
            | "/v1-k3s/double/learner" => {
                self.require(Role::Server, &head.headers, peer).await?;
                json(self.answer_server(head.uri.path(), &body).await?)
            }
            path if path.starts_with("/v1-k3s/") => {
                self.require(Role::Agent, &head.headers, peer).await?;
                json(self.answer_agent(&head, peer).await?)
            }
            path if path.starts_with("/static/") && !path.contains("..") => {
                let content = std::fs::read(self.data_dir.join("server").join(&path[1..]));
                Ok(respond(200, "application/octet-stream", content.map_err(|_| deny(404, "not found"))?))
            }
            _ => {
                self.reached(Stage::Api, "apiserver not ready")?;
                let answer = self.api.forward(head, body, peer.user.as_ref()).await;
                answer.map_err(|_| deny(503, "apiserver not ready"))
            }
        }
    }

    async fn member_list(&self, head: &Parts, peer: &Peer) -> Result<Value> {
        self.require_embedded_etcd()?;
        if !peer.is_local {
            self.require(Role::Server, &head.headers, peer).await?;
        }
        let members = tokio::time::timeout(std::time::Duration::from_secs(2), self.etcd.members()).await;
        Ok(
            json!({"members": members.unwrap_or_else(|late| Err(late.into())).context("failed to get etcd MemberList")?}),
        )
    }

    async fn answer_server(&self, path: &str, body: &Bytes) -> Result<Value> {
        let request: Value = serde_json::from_slice(body).unwrap_or_default();
        if path == "/v1-k3s/token" {
            return self.rotate_token(request["newToken"].as_str().unwrap_or_default()).await;
        } else if path == "/v1-k3s/encrypt/config" {
            return self.change_keys(request["stage"].as_str().unwrap_or_default()).await.map(|()| json!({}));
        }
        self.require_embedded_etcd()?;
        if path == "/v1-k3s/server-bootstrap" {
            let (mut shared, passwords) = (json!(self.pki.export()?), self.passwords());
            let users = format!(
                "{},node,node,k3s:agent\n{},server,server,k3s:server\n",
                passwords.node(),
                passwords.server
            );
            shared["PasswdFile"] = json!({"Content": BASE64_STANDARD.encode(users)});
            return Ok(shared);
        }
        self.etcd
            .call("cluster/member/add", json!({"peerURLs": [request["peerURL"]], "isLearner": true}))
            .await
    }

    async fn rotate_token(&self, new: &str) -> Result<Value> {
        let new = token::server_password(new)?;
        record::rotate(&self.etcd, &self.passwords().server, &new).await?;
        self.passwords.lock().unwrap().server = new;
        self.passwords()
            .write_token_files(&self.data_dir, &files::read(self.pki.0.join("server-ca.crt"))?)?;
        Ok(json!({}))
    }

    async fn answer_agent(&self, head: &Parts, peer: &Peer) -> Result<Value> {
        if head.uri.path() == "/v1-k3s/config" {
            return Ok(json!(self.settings.critical));
        }
        self.reached(Stage::Api, "runtime core not ready")?;
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
        match (head.uri.path(), peer.node_name()) {
            ("/v1-k3s/apiservers", _) => self.api_addresses().await,
            ("/v1-k3s/client-kubelet.crt", certified) => {
                let claim = header("k3s-node-name").zip(header("k3s-node-password"));
                let (node, password) = claim.ok_or_else(|| deny(400, "node name or password not set"))?;
                if certified.is_some_and(|name| name != node) {
                    return Err(deny(400, "header node name does not match auth node name"));
                }
                if !node_password::claim(&self.api.admin, node, password).await? {
                    return Err(deny(403, "unable to verify password for node: hash does not match"));
                }
                Ok(json!(self.pki.issue_kubelet(node)?))
            }
            ("/v1-k3s/double/registered", Some(node)) => {
                node_password::tie_to_node(&self.api.admin, node).await?;
                Ok(json!({}))
            }
            _ => Err(deny(404, "not found")),
        }
    }

    async fn api_addresses(&self) -> Result<Value> {
        let endpoints = self.api.admin.get("/api/v1/namespaces/default/endpoints/kubernetes").await?;
        let addresses = elements(&endpoints["subsets"][0]["addresses"]).iter();
        let addresses = addresses.filter_map(|address| address["ip"].as_str()?.parse().ok());
        Ok(addresses.map(|ip| SocketAddr::new(ip, self.settings.port).to_string()).collect())
    }

    fn reached(&self, stage: Stage, otherwise: &'static str) -> Result<()> {
        if *self.stage.lock().unwrap() >= stage { Ok(()) } else { Err(deny(503, otherwise)) }
    }

    fn require_embedded_etcd(&self) -> Result<()> {
        if self.datastore.is_embedded_etcd() { Ok(()) } else { Err(deny(400, "etcd disabled")) }
    }
}

fn respond(status: u16, content_type: &str, body: impl Into<Body>) -> Response<Body> {
    let response = Response::builder().status(status).header("Content-Type", content_type);
    response.body(body.into()).expect("the status and the header are constants")
}
