//! The agents' password of a cluster that a server joins by a `join` document. Without it, that server would take
//! the servers' password for theirs too, and refuse every agent.

use super::tokens::{JoinCredentials, Token};
use crate::net::{self, Trust};
use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeseed_core::model::records::Ticket;
use nodeseed_core::secret::conceal;
use nodeseed_core::spec::Endpoint;
use nodeseed_protocol::{sha256_hex, text};
use serde_json::Value;
use std::time::Duration;

const ANSWER: Duration = Duration::from_secs(20);

/// None where the cluster does not tell. k3s then says what is wrong with the token or the datastore.
pub(super) async fn ask(server: &Endpoint, ticket: &Ticket) -> Result<Option<String>> {
    let token = Token::parse(&JoinCredentials::of(ticket)?.token).context("the token is damaged")?;
    let url = format!("https://{server}");
    let explain = |error| net::explain("the k3s server", &url, &error);
    let anyone = net::client(&Trust::Registry { more: None, verifies: false }, None)?;
    let response = anyone.get(format!("{url}/cacerts")).timeout(ANSWER).send().await.map_err(explain)?;
    ensure!(response.status().is_success(), "{url} answered {}", response.status());
    let authority = response.bytes().await.map_err(explain)?;
    if sha256_hex(&authority) != token.ca_hash {
        return Ok(None);
    }
    let client = net::client(&Trust::Authority(text::lossy(&authority).into()), None)?;
    let request = client.get(format!("{url}/v1-k3s/server-bootstrap")).basic_auth("server", token.password());
    let response = request.timeout(ANSWER).send().await.map_err(explain)?;
    ensure!(!response.status().is_server_error(), "{url} answered {}", response.status());
    let files: Value = response.json().await.unwrap_or_default();
    let users = files["PasswdFile"]["Content"].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
    let password = users.and_then(|users| of_agents(&text::lossy(&users)));
    Ok(password.inspect(|password| conceal(password)))
}

/// Each line is CSV: the password, the user twice, and a role.
fn of_agents(users: &str) -> Option<String> {
    let (password, _) = users.lines().find_map(|line| line.rsplit_once(",node,node,"))?;
    let quoted = password.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    Some(quoted.map_or(password.into(), |inside| inside.replace("\"\"", "\"")))
}
