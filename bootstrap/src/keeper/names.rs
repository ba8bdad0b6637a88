//! Hands a silent agent's name back to the same machine. A server's, or a live node's, is never given.

use super::context::{KeeperContext, LONGEST_WATCH};
use super::term::Term;
use super::{events, name_owners};
use crate::distro;
use crate::host::Host;
use crate::kube::{Api, Objects, metadata, nodes};
use crate::log::say;
use anyhow::Result;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use kube::api::{ListParams, ObjectMeta};
use nodeseed_core::model::node::Machine;
use nodeseed_core::rules::names::{Claim, judge_claim};
use nodeseed_core::rules::round::{NodeVersion, Reason};
use serde_json::json;
use std::net::IpAddr;

const CLAIMANT: &str = "nodeseed/machine";

pub(crate) fn machine(host: &Host, address: IpAddr) -> Machine {
    Machine { address: Some(address), board: host.hardware_id(), cards: host.cards() }
}

/// Each is named as the Node that its maker wants gone, and says which machine that is.
pub(crate) fn claims(api: &Api) -> Objects<Lease> {
    api.within(name_owners::NAMESPACE)
}

pub(crate) fn claim(name: &str, claimant: &Machine) -> Lease {
    let annotations = Some([(CLAIMANT.into(), json!(claimant).to_string())].into());
    Lease { metadata: ObjectMeta { annotations, ..metadata(name) }, spec: None }
}

fn claimant(claim: &impl ResourceExt) -> Machine {
    let said = claim.annotations().get(CLAIMANT);
    said.and_then(|said| serde_json::from_str(said).ok()).unwrap_or_default()
}

pub(super) async fn settle_claims(context: &KeeperContext, term: &Term<'_>) -> Result<()> {
    let (api, which) = (term.api, ListParams::default().limit(200));
    let list = claims(api).list_metadata(&which).await?;
    for claim in &list {
        let name = &claim.name_any();
        match judge_claim(
            nodes::find(api, name).await?.as_ref(),
            &term.state().await?.roster,
            &claimant(claim),
        ) {
            Claim::RemoveHolder(holder) => {
                if distro::of(&context.node.spec).remove_node(api, &NodeVersion::as_seen(holder)).await? {
                    let message = format!("{name} is silent, and its machine asks for the name again");
                    events::tell(api, name, Some(&holder.uid), Reason::Removed, &message).await;
                }
            }
            Claim::Refuse => {
                say(&format!("keeper: {name} keeps its name until `nodeseed remove` takes it out"))
            }
            Claim::Ignore => {}
        }
        // Whoever made the claim may have given it one, and it would then be in every list.
        if !claim.finalizers().is_empty() {
            claims(api).patch(name, &json!({"metadata": {"finalizers": null}})).await?;
        }
        claims(api).delete(name).await?;
    }
    if list.items.is_empty() {
        claims(api).await_change(&which, &list.metadata, LONGEST_WATCH).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use nodeseed_core::model::node::Node;
    use nodeseed_core::model::node_labels::CARDS;
    use nodeseed_core::rules::names::may_pass;

    fn holder(ready: &str, board: &str, cards: &str) -> Node {
        let node = json!({
            "metadata": {"name": "n", "annotations": {CARDS: cards}},
            "status": {
                "conditions": [{"type": "Ready", "status": ready}],
                "addresses": [{"type": "InternalIP", "address": "10.0.0.1"}],
                "nodeInfo": {"systemUUID": board}},
        });
        nodes::entry(&serde_json::from_str(&node.to_string()).unwrap())
    }

    #[test]
    fn a_name_passes_only_to_the_machine_that_had_it() {
        for (story, (board, cards), (address, own_board, own_cards), passes) in [
            ("a twin", ("AA-01", "c1"), (2, "aa02", "c2"), false),
            ("re-imaged", ("AA-01", "c1"), (1, "aa01", "c1"), true),
            ("replaced at its address", ("AA-01", "c1"), (1, "aa02", "c2"), true),
            ("a new lease", ("AA-01", "c1 c3"), (2, "aa01", "c3"), true),
            ("a new lease, on a board with no id", ("", "c1"), (2, "", "c1"), true),
            ("a Node that never told of its cards", ("AA-01", ""), (2, "aa01", "c1"), true),
            ("a clone with the board's id", ("AA-01", "c1"), (2, "aa01", "c2"), false),
            ("a clone with the card's address", ("AA-01", "c1"), (2, "aa02", "c1"), false),
            ("nothing to go by", ("", ""), (2, "", ""), false),
        ] {
            let asker = Machine {
                address: Some([10, 0, 0, address].into()),
                board: Some(own_board.to_owned()).filter(|id| !id.is_empty()),
                cards: own_cards.split_whitespace().map(String::from).collect(),
            };
            let asker = claimant(&claim("n", &asker));
            assert_eq!(may_pass(&holder("Unknown", board, cards), &asker), passes, "{story}");
            assert!(!may_pass(&holder("False", board, cards), &asker), "{story}, while it lives");
        }
    }

    #[test]
    fn a_claim_that_names_no_machine_gets_nothing() {
        let nameless = claimant(&Lease { metadata: metadata("n"), spec: None });
        assert!(!may_pass(&holder("Unknown", "AA-01", "c1"), &nameless));
    }
}
