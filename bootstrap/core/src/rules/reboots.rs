//! When a node asks to reboot, and what the operator's order comes to.

use crate::model::node::Nodes;
use crate::model::roster::{Entry, Roster, Turn};
use crate::spec::{Reboot, RebootWhen};
use jiff::{SignedDuration, Timestamp};

/// A system that still wants a reboot after one gets no second in the same window.
const AT_MOST_EVERY: SignedDuration = SignedDuration::from_hours(20);

/// Whether a node would reboot now, should its system ask. `last` is when it last did so.
pub fn is_allowed(policy: Option<&Reboot>, last: Option<Timestamp>, now: Timestamp) -> bool {
    let is_open = |policy: &Reboot| policy.window.as_ref().is_none_or(|window| window.contains(now));
    policy.is_some_and(|policy| policy.when == RebootWhen::Required && is_open(policy))
        && last.is_none_or(|last| now.duration_since(last).abs() >= AT_MOST_EVERY)
}

/// Why the keeper could give this node no turn to reboot.
pub fn obstacle(name: &str, entry: &Entry, nodes: &Nodes) -> Option<&'static str> {
    match entry {
        _ if !entry.is_live(name, nodes) => Some("is silent"),
        Entry { signs: false, .. } => Some("runs no nodeseed that can reboot it"),
        Entry { report: None, .. } => Some("has not settled yet"),
        Entry { departure: Some(_), .. } => Some("is leaving"),
        _ if entry.pool().is_none() => Some("is adopted, so nodeseed never restarts it"),
        _ => None,
    }
}

/// Also goes on after earlier reboots that failed.
pub fn order(roster: &mut Roster, nodes: &Nodes, names: &[String]) {
    super::rollout::resume(roster, nodes);
    roster.nodes.iter_mut().for_each(|(name, entry)| entry.reboots |= names.contains(name));
}

/// After a failure no order is left to be carried out days later, when somebody resumes something else.
pub(super) fn withdraw_after_failure(roster: &mut Roster) {
    if roster.nodes.values().any(|entry| entry.failure.is_some()) {
        for entry in roster.nodes.values_mut() {
            entry.reboots &= entry.is_granted() && entry.turn.as_ref().is_some_and(Turn::reboots);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_reboots_unasked_only_in_its_window_and_once_a_day() {
        let policy =
            |when, window: Option<&str>| Reboot { when, window: window.map(|it| it.parse().unwrap()) };
        let time = |text: &str| format!("2027-01-{text}Z").parse::<Timestamp>().unwrap();
        let nightly = policy(RebootWhen::Required, Some("02:00-05:00"));
        for (policy, last, now, is_due) in [
            (None, None, "02T03:00", false),
            (Some(&policy(RebootWhen::Never, None)), None, "02T03:00", false),
            (Some(&policy(RebootWhen::Required, None)), None, "02T12:00", true),
            (Some(&nightly), None, "02T03:00", true),
            (Some(&nightly), None, "02T05:00", false),
            (Some(&nightly), Some("02T02:10"), "02T03:00", false),
            (Some(&nightly), Some("01T04:50"), "02T02:00", true),
            (Some(&nightly), Some("30T00:00"), "02T02:00", true),
        ] {
            assert_eq!(is_allowed(policy, last.map(time), time(now)), is_due, "{policy:?} {last:?} {now}");
        }
    }
}
