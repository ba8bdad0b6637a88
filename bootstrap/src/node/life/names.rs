//! Makes sure, with the ticket's token, that a joining node takes no other node's name.

use crate::distro::{self, LocalNode};
use crate::host::Host;
use crate::keeper::{name_owners, names};
use crate::kube::failover::{FailoverApi, endpoints};
use crate::kube::status_of;
use crate::log::say;
use crate::net::poll;
use anyhow::{Result, bail, ensure};
use nodeseed_core::model::records::Ticket;
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::names::{Joining, for_joiner, name_with_id, taken};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(30);
const RIVAL_CHECK: Duration = Duration::from_secs(3);

/// None for a ticket that was made from a `join` section.
pub(crate) fn api_with_token(node: &LocalNode, ticket: &Ticket) -> Result<Option<FailoverApi>> {
    let Some(login) = distro::of(&node.spec).token_login(ticket) else { return Ok(None) };
    let others: Vec<_> = ticket.servers.iter().copied().filter(|server| *server != node.address()).collect();
    FailoverApi::with_token(&login.authority, &login.token, &endpoints(&node.spec, &others)).map(Some)
}

/// Keeps agents from the server's name. Returns another name if an agent has had this one, whose certificate would
/// give it the server's Secrets.
pub(crate) async fn take_for_server(node: &LocalNode, ticket: &Ticket) -> Result<Option<String>> {
    let Some(failover) = api_with_token(node, ticket)? else { return Ok(None) };
    match failover.call(async |api| name_owners::take(api, &node.name, true).await).await {
        Ok(true) => Ok(None),
        Ok(false) => {
            let other = name_with_id(&node.name, &node.id);
            say(&format!("an agent has had the name {}, so this server is named {other}", node.name));
            Ok(Some(other))
        }
        // It may be the only server left, and then no keeper has renewed the token.
        Err(_) if !node.spec.has_embedded_etcd() => Ok(None),
        Err(error) => Err(with_remedy(error)),
    }
}

fn with_remedy(error: anyhow::Error) -> anyhow::Error {
    match status_of(&error).map(|status| status.as_u16()) {
        Some(401 | 403) => error.context(Problem::new(
            "the API does not honour the token in this node's ticket",
            "the keeper repairs that within a minute; if it lasts, check that a server runs nodeseed and reaches the seed",
        )),
        _ => error,
    }
}

pub(crate) async fn await_name(host: &Host, node: &LocalNode, ticket: &Ticket) -> Result<()> {
    let Some(failover) = api_with_token(node, ticket)? else { return Ok(()) };
    let machine = names::machine(host, node.address());
    let holder = async || failover.entry(&node.name).await;
    let found = match holder().await {
        // On a datastore, it may be the only server left.
        Err(_) if node.is_server() => None,
        found => found.map_err(with_remedy)?,
    };
    match for_joiner(found.as_ref(), &machine, &node.id, node.is_server()) {
        Joining::Refused(problem) => bail!(problem),
        Joining::Claim => {
            let claim = names::claim(&node.name, &machine);
            failover.call(async |api| names::claims(api).write(&claim).await).await?;
            poll("the keeper to free this node's name", PATIENCE, async || {
                ensure!(holder().await?.is_none(), "a Node still has it");
                Ok(())
            })
            .await
        }
        Joining::Proceed => Ok(()),
    }
}

/// Returns when another machine, which asked at the same moment, has registered under this agent's name.
pub(crate) async fn outrun(node: &LocalNode, ticket: &Ticket) -> Problem {
    let Some(failover) = api_with_token(node, ticket).ok().flatten().filter(|_| !node.is_server()) else {
        return std::future::pending().await;
    };
    loop {
        tokio::time::sleep(RIVAL_CHECK).await;
        if let Ok(Some(holder)) = failover.entry(&node.name).await
            && holder.labels.id.as_ref().is_some_and(|id| *id != node.id)
        {
            return taken(&holder);
        }
    }
}
