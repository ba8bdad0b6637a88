//! What each Node must carry of the keeper's decisions: a signed order for the node, and labels for people.

use super::round::{Action, Event, NodeUpdate, NodeVersion, Reason, Round, Seen};
use crate::model::cluster_state::ClusterState;
use crate::model::node::{Node, ProgressLabels};
use crate::model::node_labels::{GRANTED, RESERVED};
use crate::model::reports::{Grant, Order};

pub(super) fn show(state: &mut ClusterState, round: &mut Round) {
    for node in round.seen.nodes.values() {
        if is_withheld(node, round.seen) && !state.roster.drains(&node.name) {
            continue;
        }
        let Some(update) = update(state, node) else { continue };
        let event = (update.is_unschedulable != node.is_unschedulable).then(|| {
            let (reason, deed) = match update.is_unschedulable {
                true => (Reason::Cordoned, "cordoned"),
                false => (Reason::Uncordoned, "uncordoned"),
            };
            Event { node: node.name.clone(), reason, message: format!("{deed} {}", node.name) }
        });
        round.plan.actions.push((Action::Update(NodeVersion::as_seen(node), update), Vec::from_iter(event)));
    }
}

/// A removed server may have registered again. Without an order it knows that this Node is not to be kept.
pub(super) fn is_withheld(node: &Node, seen: &Seen) -> bool {
    let members = seen.etcd.map_or(&[][..], |view| &view.members);
    node.order.is_none()
        && node.report.as_ref().is_some_and(|signed| signed.is_server)
        && seen.spec.has_embedded_etcd()
        && members.iter().all(|member| member.node != node.name)
}

/// None if the Node is as it should be.
pub fn update(state: &mut ClusterState, node: &Node) -> Option<NodeUpdate> {
    let (name, drains) = (&node.name, state.roster.drains(&node.name));
    let cordon = &mut state.roster.nodes.get_mut(name).filter(|entry| entry.uid == node.uid)?.cordon;
    if !node.is_unschedulable {
        // A write for this version may still be on its way.
        let version = node.resource_version.clone().unwrap_or_default();
        *cordon = (drains || cordon.as_ref() == Some(&version)).then_some(version);
    }
    let (is_cordoned, is_unschedulable) =
        (drains && cordon.is_some(), drains || (node.is_unschedulable && cordon.is_none()));
    let entry = &state.roster.nodes[name];

    // A server that waits for the budget is not told: an older keeper would take it out at once.
    let is_told = drains || (entry.is_released() && node.labels.progress.leaving.is_some());
    let leaving = entry.departure.as_ref().filter(|_| is_told).map(|leaving| leaving.terms);
    let refusal =
        entry.refusal.as_ref().filter(|refusal| !entry.signs || refusal.sequence >= entry.sequence());
    let refusal = refusal.map(|refusal| refusal.reason.clone());
    let labels = ProgressLabels {
        turn: entry.turn.as_ref().map(|turn| if turn.is_granted { GRANTED } else { RESERVED }.into()),
        is_cordoned,
        leaving,
        failure: entry.failure.clone(),
        refusal: refusal.clone(),
    };
    let granted = entry.turn.as_ref().filter(|turn| turn.is_granted);
    let order = Order {
        sequence: entry.sequence(),
        turn: granted
            .map(|turn| Grant { serial: state.target(entry).filter(|_| turn.changes), job: turn.job }),
        leave: leaving.map(|terms| terms.deadline),
        refusal,
        failure: entry.failure.clone(),
    };
    let order = (entry.signs && entry.report.is_some()).then_some(order);
    let is_current =
        order == node.order && labels == node.labels.progress && is_unschedulable == node.is_unschedulable;
    // A server that has just registered may have yet to prove its key.
    let is_agent = entry.signs && !entry.is_server && (entry.report.is_some() || !node.is_live());
    let drops_server_label = is_agent && node.labels.is_server;
    (!is_current || drops_server_label).then_some(NodeUpdate {
        order,
        labels,
        is_unschedulable,
        drops_server_label,
    })
}

#[cfg(test)]
mod tests {
    use super::super::tests::Cluster;

    #[test]
    fn a_cordon_is_undone_only_if_it_is_the_keepers() {
        for is_the_users in [false, true] {
            let mut cluster = Cluster::new();
            let node = cluster.node("a1");
            (node.is_unschedulable, node.labels.progress.is_cordoned) = (is_the_users, true);
            cluster.hold_pod("a1");
            cluster.remove("a1", "never", Some("1m"));
            cluster.rounds();
            assert!(cluster.node("a1").is_unschedulable);
            cluster.wait(60);
            assert_eq!((cluster.busy(), cluster.node("a1").is_unschedulable), (String::new(), is_the_users));
        }
    }
}
