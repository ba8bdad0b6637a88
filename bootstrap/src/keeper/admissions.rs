//! Answers the machines that ask to be admitted, and remembers whom the cluster has let in.

use super::context::KeeperContext;
use super::term::Term;
use crate::admission::{Decider, Listing};
use crate::kube::Api;
use crate::kube::secrets::Slot;
use crate::log::say;
use crate::seed::SeedClient;
use anyhow::{Result, ensure};
use nodeseed_core::model::node::Nodes;
use nodeseed_core::rules::admission::{Known, Verdict, live_nodes};
use nodeseed_core::rules::ledger::{Ledger, SECRET};
use nodeseed_protocol::{PublicKey, RoleKey};
use std::collections::HashSet;

pub(crate) async fn ledger(api: &Api, key: &RoleKey) -> Result<(Ledger, Slot)> {
    let slot = Slot::get(api, SECRET).await?;
    Ok((slot.read_sealed(key)?.unwrap_or_default(), slot))
}

/// Returns whether any machine still waits.
pub(super) async fn decide(
    decider: &mut Decider,
    seed: &SeedClient,
    context: &KeeperContext,
    term: &Term<'_>,
    nodes: &Nodes,
) -> Result<bool> {
    let keys = context.opened.keyring()?;
    let listing = Listing::fetch(seed, &PublicKey::of(&keys.server)).await?;
    let waiting = &listing.waiting;
    if waiting.is_empty() && listing.admitted.is_empty() {
        return Ok(false);
    }
    let ((stored, slot), roster) = (ledger(term.api, &keys.server).await?, &term.state().await?.roster);
    let (mut ledger, now, by) = (stored.clone(), seed.time(), format!("the server {}", context.node.name));
    let learnt = listing.note_in(&mut ledger, now);

    let (spec, live) = (&context.opened.spec, &live_nodes(roster, nodes));
    let known = Known { spec, ledger: &ledger, live, server_key: &keys.server, now, by: &by };
    let verdicts = decider.judge(&context.host, &known, waiting).await;

    for verdict in &verdicts {
        if let Verdict::Admit(admission) = verdict {
            ledger.note(admission, now);
        }
    }
    let members = HashSet::<&str>::from_iter(roster.nodes.values().filter_map(|entry| entry.id.as_deref()));
    ledger.prune(|node| members.contains(node), now);
    // Before any answer, so that no key is out of which the cluster knows nothing.
    ensure!(
        ledger == stored || slot.with_sealed(&keys.server, &ledger).write(term.api).await?,
        "the Secret {SECRET} has changed meanwhile"
    );
    learnt.iter().for_each(|admission| say(&format!("keeper: {admission}")));
    let mut answers = Vec::from_iter(waiting.iter().zip(verdicts));
    answers.sort_by_key(|(_, verdict)| !matches!(verdict, Verdict::Admit(_)));
    for (one, verdict) in answers {
        if let Some(line) = decider.answer(seed, keys, &by, one, verdict).await? {
            say(&format!("keeper: {line}"));
        }
    }
    Ok(!waiting.is_empty())
}
