//! k3s's tokens, and the tickets that carry them.

use super::{data, layout};
use crate::distro::{Encryption, LocalNode, Setup};
use crate::host::Host;
use anyhow::{Context, Result, bail, ensure};
use nodeseed_core::model::records::Ticket;
use nodeseed_core::problem::Problem;
use nodeseed_core::secret::conceal;
use nodeseed_core::spec::{Join, Role, Secret, Version};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) const SERVER_CA: &str = "server/tls/server-ca.crt";

/// `K10<CA hash>::<login>`, the only form with which k3s checks whom it is talking to.
pub(crate) struct Token {
    pub ca_hash: String,
    /// `user:password`, or a bootstrap token.
    login: String,
}

impl Token {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (ca_hash, login) = text.trim().strip_prefix("K10")?.split_once("::")?;
        let token = Self { ca_hash: ca_hash.to_ascii_lowercase(), login: login.into() };
        conceal(token.password().unwrap_or(login));
        let has_login = token.password().map_or(is_bootstrap(login), |password| !password.is_empty());
        (is_digest(ca_hash) && has_login).then_some(token)
    }

    /// k3s writes this file at each start, and not atomically.
    pub(crate) fn of_server(host: &Host, setup: &Setup) -> Result<Self> {
        let path = layout::in_data_dir(setup, "server/token");
        let whole = host.read(&path)?.filter(|text| text.ends_with('\n'));
        whole.and_then(|text| Self::parse(&text)).with_context(|| format!("{path} holds no token yet"))
    }

    pub(crate) fn password(&self) -> Option<&str> {
        self.login.split_once(':').map(|(_, password)| password)
    }

    fn expose(&self) -> String {
        format!("K10{}::{}", self.ca_hash, self.login)
    }
}

fn is_digest(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_bootstrap(text: &str) -> bool {
    let is_part = |part: &str, length| {
        part.len() == length && part.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
    };
    text.split_once('.').is_some_and(|(id, secret)| is_part(id, 6) && is_part(secret, 16))
}

/// What a server is configured with, in the bare form that a founder needs. An agent has neither.
pub(crate) struct Passwords {
    pub server: Option<String>,
    pub agent: Option<String>,
}

impl Passwords {
    pub(crate) fn of(setup: &Setup) -> Result<Self> {
        let bare = |key, given: &Option<Secret>| {
            let given = given.as_ref().filter(|_| setup.is_server());
            given.map(|secret| bare_password(key, secret.expose().trim())).transpose()
        };
        let k3s = &setup.spec.k3s;
        Ok(Self { server: bare("k3s.token", &k3s.token)?, agent: bare("k3s.agentToken", &k3s.agent_token)? })
    }
}

fn bare_password(key: &str, text: &str) -> Result<String> {
    let password = Token::parse(text).and_then(|token| token.password().map(str::to_owned));
    let password = password.unwrap_or_else(|| text.into());
    ensure!(
        !password.is_empty() && !password.starts_with("K10") && !is_bootstrap(&password),
        Problem::new(
            format!("`{key}` is empty, a bootstrap token or a damaged K10 token"),
            "give a plain password, or leave it out"
        )
    );
    Ok(password)
}

/// The opaque part of a ticket.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct JoinCredentials {
    pub token: String,
    /// What the server that made the ticket runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
    /// A node asks about its name, and a server about etcd, before k3s has fetched it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authority: Option<String>,
    /// A bootstrap token, for that first question.
    #[serde(rename = "guest", skip_serializing_if = "Option::is_none")]
    pub login_token: Option<String>,
    #[serde(default, skip_serializing_if = "Encryption::is_off")]
    pub encryption: Encryption,
}

impl JoinCredentials {
    pub(crate) fn of(ticket: &Ticket) -> Result<Self> {
        // serde's own message may quote the token.
        let join_credentials =
            Self::deserialize(&ticket.join_credentials).ok().context("the ticket is not one for k3s")?;
        // Parsing conceals its password.
        Token::parse(&join_credentials.token);
        join_credentials.login_token.as_deref().inspect(|token| conceal(token));
        Ok(join_credentials)
    }
}

pub(crate) fn join_credentials(
    host: &Host,
    node: &LocalNode,
    role: Role,
    bootstrap_token: &str,
) -> Result<Value> {
    let own = Token::of_server(host, node)?;
    let token = match role {
        Role::Server => own,
        Role::Agent => Token { login: bootstrap_token.into(), ..own },
    };
    let (authority, login_token) =
        (host.read(layout::in_data_dir(node, SERVER_CA))?, Some(bootstrap_token.into()));
    let encryption = data::encryption_of_this_server(host, node);
    Ok(json!(JoinCredentials {
        token: token.expose(),
        version: Some(node.version),
        authority,
        login_token,
        encryption
    }))
}

pub(crate) fn placeholder_join_credentials() -> Value {
    json!(JoinCredentials {
        token: "<token>".into(),
        encryption: Encryption::Default,
        ..JoinCredentials::default()
    })
}

pub(crate) fn ticket_for(join: &Join, role: Role) -> Result<Ticket> {
    let pinned = join.ca_hash.as_ref().map(|hash| hash.trim().to_ascii_lowercase().replace("sha256:", ""));
    let Secret::Text(text) = &join.token else {
        return Ok(Ticket {
            cluster: pinned.unwrap_or_default(),
            servers: Vec::new(),
            join_credentials: placeholder_join_credentials(),
        });
    };
    let text = text.trim();
    let whole_token = "use the whole token, from `k3s token create` or /var/lib/rancher/k3s/server/token";
    let token = match (Token::parse(text), pinned) {
        (Some(token), Some(hash)) if token.ca_hash != hash => {
            bail!(Problem::new("`join.caHash` is not the hash inside `join.token`", "leave `caHash` out"))
        }
        (Some(token), _) => token,
        (None, Some(ca_hash)) if is_digest(&ca_hash) && !text.is_empty() && !text.starts_with("K10") => {
            let user = if role == Role::Server { "server" } else { "node" };
            Token { ca_hash, login: if is_bootstrap(text) { text.into() } else { format!("{user}:{text}") } }
        }
        _ => bail!(Problem::new(
            "`join.token` is not a K10 token, nor a password beside `caHash`",
            whole_token
        )),
    };
    ensure!(
        role == Role::Agent || token.password().is_some(),
        Problem::new(
            "`join.token` is a bootstrap token, which admits only agents",
            "use /var/lib/rancher/k3s/server/token from one of the servers"
        )
    );
    let join_credentials = json!(JoinCredentials { token: token.expose(), ..JoinCredentials::default() });
    Ok(Ticket { cluster: token.ca_hash, servers: Vec::new(), join_credentials })
}
