//! Who may use the supervisor's routes, and the passwords behind that.

use std::path::Path;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::HeaderMap;
use serde_json::json;

use super::Server;
use super::routes::deny;
use crate::client::{elements, unless};
use crate::config::Role;
use crate::files;
use crate::node::NODES;
use crate::token::{self, Secret};

pub struct User {
    pub name: String,
    pub groups: Vec<String>,
}

/// What the connection says about a client.
pub struct Peer {
    pub is_local: bool,
    pub sent_certificate: bool,
    /// Set if the certificate is one of this cluster's.
    pub user: Option<User>,
}

impl Peer {
    pub fn node_name(&self) -> Option<&str> {
        self.user.as_ref()?.name.strip_prefix("system:node:")
    }
}

#[derive(Clone)]
pub struct Passwords {
    pub server: String,
    pub agent: Option<String>,
}

impl Passwords {
    /// The password of the user `node`.
    pub fn node(&self) -> &str {
        self.agent.as_ref().unwrap_or(&self.server)
    }

    pub fn write_token_files(&self, data_dir: &Path, ca: &str) -> Result<()> {
        let [server, node, agent] =
            ["token", "node-token", "agent-token"].map(|name| data_dir.join("server").join(name));
        files::write(&server, token::pinned(ca, &format!("server:{}\n", self.server)))?;
        files::link(&server, &node)?;
        match self.agent.as_ref().filter(|password| **password != self.server) {
            Some(password) => files::write(agent, token::pinned(ca, &format!("node:{password}\n"))),
            None => files::link(&server, &agent),
        }
    }
}

impl Server {
    /// Fails with 401 for bad credentials, and with 403 for none or for those of another role.
    pub(super) async fn require(&self, role: Role, headers: &HeaderMap, peer: &Peer) -> Result<()> {
        let authorization =
            headers.get("authorization").and_then(|value| value.to_str().ok()?.split_once(' '));
        let found = match (authorization, peer.node_name()) {
            (Some(("Basic", encoded)), _) => Some(self.role_of_password(encoded)?),
            (Some(("Bearer", token)), _) => self.role_of_bearer(token).await?,
            (_, Some(node)) => {
                let found = unless(404, self.api.admin.get(&format!("{NODES}/{node}")).await)?;
                found.ok_or_else(|| deny(401, "unable to verify node identity"))?;
                Some(Role::Agent)
            }
            _ if peer.sent_certificate && peer.user.is_none() => return Err(deny(401, "not authorized")),
            _ => None,
        };
        if found == Some(role) { Ok(()) } else { Err(deny(403, "forbidden")) }
    }

    fn role_of_password(&self, encoded: &str) -> Result<Role> {
        let decoded = BASE64_STANDARD.decode(encoded).unwrap_or_default();
        let passwords = self.passwords();
        match String::from_utf8_lossy(&decoded).split_once(':') {
            Some(("server", password)) if password == passwords.server => Ok(Role::Server),
            Some(("node", password)) if password == passwords.node() => Ok(Role::Agent),
            _ => Err(deny(401, "not authorized")),
        }
    }

    /// The real API server judges a bootstrap token.
    async fn role_of_bearer(&self, token: &str) -> Result<Option<Role>> {
        let caller = self.api.anonymous.logged_in("", Secret::Bootstrap(token.to_owned()));
        let review = caller.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", &json!({})).await;
        let review = review.map_err(|_| deny(401, "not authorized"))?;
        let groups = elements(&review["status"]["userInfo"]["groups"]);
        Ok(groups.iter().any(|group| group == token::AGENT_GROUP).then_some(Role::Agent))
    }
}
