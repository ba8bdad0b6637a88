//! Makes sure, with the ticket's token, that a joining node takes no other node's name.

use crate::distro::shared::poll;
use crate::distro::{self, Node};
use crate::host::Host;
use crate::keeper::names::{self, CLAIMS};
use crate::kube::Api;
use crate::kube::reach::{Reach, endpoints};
use anyhow::{Result, bail, ensure};
use nodeseed_core::model::node::{Entry, Machine};
use nodeseed_core::model::records::Ticket;
use nodeseed_core::problem::Problem;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(30);
const RIVAL_CHECK: Duration = Duration::from_secs(3);

/// None for a ticket that was made from a `join` section.
pub fn as_guest(node: &Node, ticket: &Ticket) -> Result<Option<Reach>> {
    let Some(guest) = distro::of(&node.spec).guest(ticket) else { return Ok(None) };
    let others: Vec<_> = ticket.servers.iter().copied().filter(|server| *server != node.address()).collect();
    let apis = endpoints(&node.spec, &others)
        .into_iter()
        .map(|at| Api::as_guest(&at, &guest.authority, &guest.token));
    Ok(Some(Reach::new(apis.collect::<Result<_>>()?)))
}

const RENAME: &str = "give each machine its own host name, or set `name: \"{hostname}-{id}\"`";

fn taken(holder: &Entry) -> Problem {
    Problem::new(
        format!("another running node is named {}", holder.name),
        format!("{RENAME}; a re-imaged machine gets its name back within about a minute"),
    )
}

/// Why this machine may not have the holder's name.
fn refusal(holder: &Entry, machine: &Machine, id: &str, is_server: bool) -> Option<Problem> {
    let name = &holder.name;
    if is_server && holder.id.as_deref() == Some(id) {
        None
    } else if holder.is_live() {
        Some(taken(holder))
    } else if holder.is_server && !is_server {
        Some(Problem::new(format!("{name} is the name of a server"), RENAME))
    } else {
        (!names::may_pass(holder, machine)).then(|| {
            Problem::new(
                format!("the name {name} belongs to another machine, which is silent and may come back"),
                format!("if that one is gone for good, run `nodeseed remove DIR {name}`; otherwise {RENAME}"),
            )
        })
    }
}

pub async fn await_name(host: &Host, node: &Node, ticket: &Ticket) -> Result<()> {
    let Some(reach) = as_guest(node, ticket)? else { return Ok(()) };
    let machine = names::machine(host, node.address());
    let holder = async || reach.entry(&node.name).await;
    let found = match holder().await {
        // On a datastore, it may be the only server left.
        Err(_) if node.is_server() => None,
        found => found?,
    };
    match found.map(|holder| refusal(&holder, &machine, &node.id, node.is_server())) {
        Some(Some(problem)) => bail!(problem),
        Some(None) if !node.is_server() => {
            let claim = names::claim(&node.name, &machine);
            reach.call(async |api| api.write(CLAIMS, &claim).await).await?;
            poll("the keeper to free this node's name", PATIENCE, async || {
                ensure!(holder().await?.is_none(), "a Node still has it");
                Ok(())
            })
            .await
        }
        _ => Ok(()),
    }
}

/// Returns when another machine, which asked at the same moment, has registered under this agent's name.
pub async fn outrun(node: &Node, ticket: &Ticket) -> Problem {
    let Some(reach) = as_guest(node, ticket).ok().flatten().filter(|_| !node.is_server()) else {
        return std::future::pending().await;
    };
    loop {
        tokio::time::sleep(RIVAL_CHECK).await;
        if let Ok(Some(holder)) = reach.entry(&node.name).await
            && holder.id.as_ref().is_some_and(|id| *id != node.id)
        {
            return taken(&holder);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use jiff::Timestamp;

    #[test]
    fn neither_role_takes_the_name_of_another_silent_machine() {
        let at = |last| Machine { address: Some([10, 0, 0, last].into()), ..Machine::default() };
        for (holder_is_server, is_server, address, words) in [
            (false, false, 1, ""),
            (false, false, 2, "belongs to another machine"),
            (false, true, 2, "belongs to another machine"),
            (true, true, 1, ""),
            (true, true, 2, "belongs to another machine"),
            (true, false, 1, "the name of a server"),
        ] {
            let holder = Entry {
                is_server: holder_is_server,
                silent_since: Some(Timestamp::MIN),
                machine: at(1),
                ..Entry::default()
            };
            let cause =
                refusal(&holder, &at(address), "id", is_server).map(|it| it.cause).unwrap_or_default();
            assert!(cause.contains(words) && cause.is_empty() == words.is_empty(), "{words}: {cause}");
        }
    }
}
