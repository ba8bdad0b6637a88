//! What a member's journal says of its turns and requests, and when a server may stop anything.

use super::clauses::Clause;
use super::etcd::may_disturb;
use crate::model::etcd::EtcdMember;
use crate::model::journal::{Journal, Running, Stage};
use crate::model::orders::Orders;
use crate::model::reports::{Job, failure_text};
use crate::model::roster::Roster;
use crate::spec::Spec;
use jiff::Timestamp;

/// The serial of a node that runs a part of two configurations. It is behind any spec.
pub const MIXED: u64 = u64::MAX;

/// For a node's label, where an older keeper must find a lower serial than it wants.
pub fn shown_serial(journal: &Journal, orders: &Orders, pool: &str) -> u64 {
    Some(journal.serial(orders, pool)).filter(|serial| *serial != MIXED).unwrap_or(0)
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Done,
    /// The change failed, and the node runs what it ran before.
    Undone(String),
    /// The change failed, and so did the way back, if there was one.
    Mixed(String),
    RenewalFailed(String),
}

/// What the node keeps to once its records hold `serial`. Those before held `earlier`.
pub fn running_after(journal: &Journal, earlier: Option<(u64, &Spec)>, serial: u64) -> Option<Running> {
    if journal.stage == Stage::Blank || journal.adopted {
        return None;
    }
    let is_changing = matches!(journal.stage, Stage::Updating { .. });
    match &journal.running {
        // The change was withdrawn before it began here.
        Some(running) if running.serial == serial && !is_changing => None,
        Some(running) => Some(running.clone()),
        None => earlier
            .filter(|(earlier, _)| *earlier != serial)
            .map(|(serial, spec)| Running { serial, spec: spec.clone() }),
    }
}

/// A server that joins may copy the configuration of one that has yet to change, so it takes a turn afterwards.
pub fn running_of_joiner(orders: &Orders, spec: &Spec) -> Option<Running> {
    orders.servers_differ.then(|| Running { serial: MIXED, spec: spec.clone() })
}

/// The journal at another stage. Whatever begins or ends a request makes earlier reports and orders void.
pub fn enter(journal: &Journal, stage: Stage) -> Journal {
    let mut next = Journal { stage, ..journal.clone() };
    match (&journal.stage, &next.stage) {
        (Stage::Member { .. }, Stage::Leaving(_)) | (Stage::Leaving(_), Stage::Member { .. }) => {
            return skip(&next, 0);
        }
        (_, Stage::Member { settled: false }) => (next.node, next.source) = (None, None),
        (_, Stage::Blank) => {
            (next.identity, next.running, next.replaced, next.has_stale_cache) = (None, None, false, false);
            (next.node, next.failure, next.job, next.moved_from) = (None, None, None, Vec::new());
        }
        _ => {}
    }
    next
}

/// Moves on to a later sequence, and at least to `known`. That gives back any turn which has not begun.
pub fn skip(journal: &Journal, known: u64) -> Journal {
    Journal {
        sequence: known.max(journal.sequence + 1),
        failure: None,
        job: None,
        has_worked: false,
        ..journal.clone()
    }
}

/// `boot` is the id of the present one.
pub fn begin_job(journal: &Journal, job: Job, boot: String, now: Timestamp) -> Journal {
    let rebooted = if job == Job::RequiredReboot { Some(now) } else { journal.rebooted };
    Journal {
        stage: Stage::Updating { renews: false, keeps_spec: true },
        job: Some((job, boot)),
        rebooted,
        ..journal.clone()
    }
}

/// `target` is the serial in the node's records.
pub fn end_turn(journal: &Journal, outcome: &Outcome, target: u64) -> Journal {
    let keeps_spec = matches!(journal.stage, Stage::Updating { keeps_spec: true, .. });
    let running = journal.running.clone();
    let (running, failure) = match outcome {
        Outcome::Done => (running.filter(|_| keeps_spec), None),
        Outcome::RenewalFailed(cause) => (running.filter(|_| keeps_spec), Some(cause).filter(|_| keeps_spec)),
        Outcome::Undone(cause) => (running, Some(cause)),
        Outcome::Mixed(cause) => (running.map(|running| Running { serial: MIXED, ..running }), Some(cause)),
    };
    Journal {
        stage: Stage::Member { settled: true },
        // A reboot that failed may be asked for again, once the operator has resumed.
        rebooted: journal
            .rebooted
            .filter(|_| *outcome == Outcome::Done || !matches!(journal.job, Some((Job::RequiredReboot, _)))),
        running: running.filter(|running| running.serial != target),
        failure: failure.map(|cause| failure_text(cause)),
        has_worked: journal.job.is_some() && *outcome == Outcome::Done,
        ..skip(journal, 0)
    }
}

/// Whether the cluster's Secret gives this server the budget for the turn that its Node shows.
pub fn has_budget(roster: &Roster, name: &str, sequence: u64) -> bool {
    let own = roster.nodes.get(name).is_some_and(|entry| entry.is_granted() && entry.sequence() == sequence);
    let is_alone = roster.servers().all(|(other, entry)| other == name || !entry.is_granted());
    own && ((roster.has_budget(name) && is_alone && roster.removals.is_empty()) || !Clause::OneBudget.holds())
}

/// A server asks this just before it stops anything. `members` is None if its own etcd is in no quorum, and then it
/// has nothing left to disturb.
pub fn may_stop(members: Option<&[EtcdMember]>, name: &str, changes: bool, stops_etcd: bool) -> bool {
    members.is_none_or(|members| may_disturb(members, name, changes, stops_etcd))
        || !Clause::ServerChecksQuorum.holds()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn spec() -> Spec {
        serde_json::from_value(json!({"name": "c", "distribution": "k3s", "version": "stable"})).unwrap()
    }

    /// It runs the serial 1.
    fn behind(stage: Stage) -> Journal {
        Journal { stage, running: Some(Running { serial: 1, spec: spec() }), ..Journal::new("m".into()) }
    }

    #[test]
    fn a_withdrawn_change_is_forgotten_unless_it_has_begun() {
        let after =
            |stage, serial| running_after(&behind(stage), Some((2, &spec())), serial).map(|it| it.serial);
        assert_eq!([1, 3].map(|serial| after(Stage::Member { settled: true }, serial)), [None, Some(1)]);
        assert_eq!(after(Stage::Updating { renews: false, keeps_spec: false }, 1), Some(1));
    }

    #[test]
    fn a_node_says_that_it_runs_a_spec_only_if_it_runs_all_of_it() {
        let no = || "no".to_owned();
        for (keeps_spec, outcome, target, runs, has_failed) in [
            (false, Outcome::Done, 2, None, false),
            (true, Outcome::Done, 2, Some(1), false),
            (false, Outcome::Undone(no()), 2, Some(1), true),
            (false, Outcome::Undone(no()), 1, None, true),
            (false, Outcome::Mixed(no()), 1, Some(MIXED), true),
            (false, Outcome::RenewalFailed(no()), 2, None, false),
            (true, Outcome::RenewalFailed(no()), 2, Some(1), true),
        ] {
            let after = end_turn(&behind(Stage::Updating { renews: true, keeps_spec }), &outcome, target);
            let found = (after.running.map(|it| it.serial), after.failure.is_some(), after.sequence);
            assert_eq!(found, (runs, has_failed, 1), "{outcome:?} {keeps_spec} {target}");
        }
    }
}
