//! The migration from the first release, whose nodes and keepers speak through labels. Nothing else believes a label.
//!
//! The keeper shows every decision in the labels that such a node obeys. What it reads back from them concerns only
//! nodes that have never signed a report, or a time when the keeper was of that release.

use super::clauses::Clause;
use crate::model::node::{Node, Nodes, ProgressLabels};
use crate::model::node_labels::GRANTED;
use crate::model::reports::{Grant, Order, Report, failure_text};
use crate::model::roster::{Entry, Leaving, Roster, Turn};

const DRAINING: &str = "draining";

/// Takes the labels for the node's report. Returns the failure of a turn that has ended.
pub(super) fn follow(entry: &mut Entry, node: &Node) -> Option<String> {
    let (labels, progress) = (&node.labels, &node.labels.progress);
    // Once its Node shows a refusal, any request there is a new one.
    let is_told = progress.leaving.is_none() && progress.refusal.is_some();
    let after_refusal = entry.refusal.as_ref().filter(|_| is_told).map(|refusal| refusal.sequence + 1);
    entry.report = labels.serial.map(|serial| Report {
        sequence: after_refusal.unwrap_or(entry.sequence()),
        pool: labels.pool.clone(),
        serial,
        renews: labels.renews,
        agrees: labels.agrees,
        leaves: progress.leaving,
        ..Report::default()
    });
    if entry.is_granted() && progress.turn.is_none() {
        (entry.turn, entry.failure) = (None, progress.failure.as_deref().map(failure_text));
        return entry.failure.clone();
    }
    // It may have begun, whoever wrote that.
    if entry.is_server && progress.turn.as_deref() == Some(GRANTED) && Clause::ReleasedTurnsCount.holds() {
        entry.turn.get_or_insert(Turn { changes: true, ..Turn::default() }).is_granted = true;
    }
    None
}

/// Takes over what a keeper of that release has decided.
pub(super) fn inherit(entry: &mut Entry, node: &Node) {
    let progress = &node.labels.progress;
    let turn = progress.turn.as_deref().filter(|turn| [GRANTED, DRAINING].contains(turn));
    if let Some(turn) = turn.filter(|_| !entry.is_granted() && Clause::ReleasedTurnsCount.holds()) {
        let (is_granted, drains) = (turn == GRANTED, turn == DRAINING || progress.is_cordoned);
        entry.turn = Some(Turn { is_granted, changes: true, drains, is_woken: false, job: None });
    }
    entry.cordon = entry.cordon.take().or(progress.is_cordoned.then(String::new));
    entry.failure = entry.failure.take().or(progress.failure.as_deref().map(failure_text));
    if let Some(terms) = progress.leaving.filter(|_| entry.departure.is_none()) {
        (entry.departure, entry.refusal) = (Some(Leaving::new(terms)), None);
    }
}

/// Whether any server of that release may stand in as keeper, and would know of this node's turn or departure
/// only from its labels, which do not show it yet.
pub(super) fn awaits_labels(roster: &Roster, name: &str, nodes: &Nodes) -> bool {
    let Some(entry) = roster.nodes.get(name) else { return false };
    let Some(node) = entry.node(name, nodes) else { return false };
    let is_shown = node.labels.progress.turn.is_some()
        || (entry.departure.is_some() && node.labels.progress.leaving.is_some());
    let is_mixed = entry.is_server && roster.servers().any(|(_, server)| server.is_released());
    !is_shown && (entry.is_released() || is_mixed)
}

/// What the labels ask of an agent whose keeper is of that release.
pub(super) fn order(own: &Node, report: &Report, target: u64) -> Order {
    let progress = &own.labels.progress;
    let is_granted = progress.turn.as_deref() == Some(GRANTED);
    let must_stay = report.agrees && progress.leaving.is_none();
    Order {
        sequence: report.sequence,
        turn: is_granted.then_some(Grant { serial: Some(target), job: None }),
        leave: progress.leaving.map(|terms| terms.deadline),
        refusal: must_stay
            .then(|| progress.refusal.clone().unwrap_or_else(|| "its Node was told to stay".into())),
        failure: progress.failure.clone(),
    }
}

/// The labels through which that agent tells such a keeper what its report says.
pub fn answer(own: &Node, report: &Report) -> ProgressLabels {
    let mut labels = own.labels.progress.clone();
    if report.sequence > own.report.as_ref().map_or(0, |earlier| earlier.report.sequence) {
        (labels.turn, labels.failure) = (None, report.failure.clone().or(labels.failure));
    }
    if report.leaves.is_some() {
        (labels.leaving, labels.refusal) = (report.leaves, None);
    }
    labels
}

#[cfg(test)]
mod tests {
    use super::super::tests::Cluster;

    #[test]
    fn a_released_server_is_granted_its_turn_only_once_its_label_holds_an_older_keeper_back() {
        let mut cluster = Cluster::released(&["s1", "s2"]);
        cluster.change("server");
        cluster.round();
        assert_eq!((cluster.busy(), cluster.turn_label("s1")), ("s1 reserved".into(), "reserved"));
        cluster.rounds();
        assert_eq!((cluster.busy(), cluster.turn_label("s1")), ("s1 granted".into(), "granted"));
        let labels = &mut cluster.node("s1").labels;
        (labels.progress.turn, labels.serial) = (None, Some(1));
        cluster.rounds();
        assert_eq!(cluster.busy(), "s2 granted");
    }

    #[test]
    fn a_turn_that_an_older_keeper_gave_holds_every_other_server_back() {
        let mut cluster = Cluster::released(&["s2"]);
        cluster.change("server");
        cluster.round();
        cluster.node("s2").labels.progress.turn = Some("granted".into());
        cluster.rounds();
        assert_eq!((cluster.busy(), cluster.turn_label("s1")), ("s2 granted".into(), ""));
    }

    #[test]
    fn labels_count_no_more_once_the_node_has_signed() {
        let mut cluster = Cluster::released(&["a1"]);
        cluster.node("a1").report = Cluster::new().node("a1").report.take();
        cluster.rounds();
        (cluster.node("a1").report, cluster.node("a1").labels.renews) = (None, true);
        cluster.rounds();
        assert_eq!(cluster.busy(), "");
    }
}
