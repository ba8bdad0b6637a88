//! Follows a rollout for `apply`, and says what each node is doing.

use super::commentary::Commentary;
use crate::keeper::labels::Kind;
use crate::operator::admin::Admin;
use crate::operator::change::{self, Change};
use crate::operator::overview::ReportedNode;
use crate::operator::remote::Remote;
use anyhow::{Result, bail, ensure};
use nodeseed_core::model::activity::Activity;
use nodeseed_core::model::cluster_state::{ClusterState, parse_spec};
use nodeseed_core::model::node::{Node, Nodes};
use nodeseed_core::model::node_labels;
use nodeseed_core::model::roster::{Entry, Roster};
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::rollout::{self, Verdict};
use nodeseed_core::spec::Spec;
use serde_json::json;
use std::collections::HashMap;
use std::time::{Duration, Instant};

pub(super) const REFRESH: Duration = Duration::from_millis(500);
/// How often a step that lasts is told again.
const REMINDER_SECONDS: u64 = 30;
const DONE: &str = "done";

/// Returns once the keeper has sealed the change into records.
pub(super) async fn await_keeper(admin: &Admin, change: &Change<'_>, commentary: &Commentary) -> Result<()> {
    loop {
        let state = admin.state().await?;
        check_unchanged(&state, change)?;
        if !state.stale {
            return Ok(());
        }
        commentary.awaited.replace("the keeper has yet to pass the change on".into());
        tokio::time::sleep(REFRESH).await;
    }
}

fn check_unchanged(state: &ClusterState, change: &Change) -> Result<()> {
    let stored = change.trial.first().map_or(&state.spec, |pool| state.spec_of(pool));
    ensure!(
        *stored == json!(change.to) || change::differences(&parse_spec(stored)?, change.to).is_empty(),
        Problem::new(
            "the cluster has been given another spec meanwhile",
            "`nodeseed apply --dry-run` shows how it differs"
        )
    );
    Ok(())
}

/// Who has moved on since `before`, the finished first. A whole turn can pass between two looks.
fn progress<'a>(
    before: &Roster,
    state: &'a ClusterState,
    nodes: &Nodes,
    was_mentioned: impl Fn(&str) -> bool,
) -> Vec<(&'a str, &'static str)> {
    let serial = |entry: &Entry| Some(entry.report.as_ref()?.serial);
    let step = |name: &str, entry: &Entry| {
        let has_changed =
            before.nodes.get(name).and_then(serial).is_some_and(|earlier| Some(earlier) != serial(entry));
        match (entry.turn.as_ref().filter(|turn| turn.changes), state.is_behind(entry)) {
            (Some(turn), _) if turn.is_granted => Some("changing"),
            (Some(turn), _) => turn.drains.then_some("draining"),
            (None, false) if has_changed || was_mentioned(name) => Some(DONE),
            (None, true) if !entry.is_live(name, nodes) => Some("silent; it changes when it returns"),
            _ => None,
        }
    };
    let mut steps = Vec::from_iter(
        state.roster.nodes.iter().filter_map(|(name, entry)| Some((name.as_str(), step(name, entry)?))),
    );
    steps.sort_by_key(|(_, step)| *step != DONE);
    steps
}

/// As the node itself has told the seed, and for how long it has been at it.
fn activity(reported: &[ReportedNode], entry: &Entry) -> Option<(String, Duration)> {
    let node = reported.iter().find(|node| {
        Some(&node.status.id) == entry.id.as_ref() && node.status.progress.step == Activity::Updating
    })?;
    let detail = node
        .status
        .progress
        .problem
        .as_ref()
        .map(|problem| problem.cause.clone())
        .or(node.status.detail())?;
    Some((detail, Duration::from_millis(node.timeline.last()?.lasted_ms)))
}

pub(super) async fn follow(
    admin: &Admin,
    seed: Option<&Remote>,
    change: &Change<'_>,
    before: &Roster,
    commentary: &Commentary,
) -> Result<()> {
    let mut began = HashMap::new();
    loop {
        let asked = Instant::now();
        let (state, nodes) = admin.state_and_nodes().await?;
        check_unchanged(&state, change)?;
        let steps = progress(before, &state, &nodes, |name| commentary.has_mentioned(name));
        let overview = match seed.filter(|_| steps.iter().any(|(_, step)| *step == "changing")) {
            Some(remote) => remote.overview().await.ok(),
            None => None,
        };
        for (name, step) in steps {
            let since: &Instant = began.entry((name.to_owned(), step)).or_insert(asked);
            let detail = overview
                .as_ref()
                .filter(|_| step != DONE)
                .and_then(|it| activity(&it.nodes, &state.roster.nodes[name]));
            let (line, lasted) = detail.map_or((step.into(), since.elapsed()), |(detail, lasted)| {
                (format!("{step}: {detail}"), lasted)
            });
            let seconds = lasted.as_secs() / REMINDER_SECONDS * REMINDER_SECONDS;
            let is_at_work = ["changing", "draining"].contains(&step) && seconds > 0;
            commentary.say(
                name,
                format!(
                    "{name}: {line}{}",
                    if is_at_work { format!(", for {seconds} s") } else { String::new() }
                ),
            )?;
        }
        let awaited = match rollout::judge(&state, &nodes) {
            Verdict::Halted(failure) => bail!(Problem::new(
                format!("the rollout has halted: {failure}"),
                "fix the cause or cluster.yaml, then run `nodeseed apply` again",
            )),
            Verdict::Waits(awaited) => awaited,
            Verdict::Done => {
                match nodes.values().find(|node| lacks_pool_settings(node, &state.roster, change)) {
                    Some(node) => format!("the keeper to finish with {}", node.name),
                    None => return Ok(()),
                }
            }
        };
        let is_at_work =
            |(name, entry): (&String, &Entry)| entry.turn.is_some() && entry.is_live(name, &nodes);
        if !state.roster.nodes.iter().any(is_at_work) && nodes.values().any(|node| !node.is_live()) {
            commentary.say("rollout", format!("waiting for {awaited}"))?;
        }
        commentary.awaited.replace(format!("still waiting for {awaited}; the rollout goes on by itself"));
        tokio::time::sleep(REFRESH.max(4 * asked.elapsed()).min(10 * REFRESH)).await;
    }
}

fn lacks_pool_settings(node: &Node, roster: &Roster, change: &Change) -> bool {
    let (labels, spec): (_, &Spec) = (&node.labels, change.to);
    let is_reached =
        |pool: &&str| labels.serial.is_some() && spec.role_of(pool).is_some() && change.reaches(pool);
    let Some(pool) = labels.pool.as_deref().filter(is_reached) else { return false };
    let differs = |kind: Kind, has: &Option<String>| {
        has.as_deref().is_none_or(|has| has != node_labels::OWN && has != kind.digest(spec, pool))
    };
    let is_cordoned = labels.progress.is_cordoned && !roster.drains(&node.name);
    differs(Kind::Labels, &labels.labels_digest)
        || differs(Kind::Taints, &labels.taints_digest)
        || is_cordoned
}

#[cfg(test)]
mod tests {
    use super::*;
    use nodeseed_core::model::reports::Report;
    use nodeseed_core::model::roster::Turn;

    #[test]
    fn a_turn_that_passed_unseen_is_told_before_the_next() {
        let roster = |serials: &[(&str, u64)]| {
            let entry = |serial| Entry {
                report: Some(Report { pool: Some("agent".into()), serial, ..Report::default() }),
                ..Entry::default()
            };
            Roster {
                nodes: serials.iter().map(|&(name, serial)| (name.into(), entry(serial))).collect(),
                ..Roster::default()
            }
        };
        let before = roster(&[("next", 0), ("quick", 0), ("waiting", 0), ("current", 1)]);
        let mut state = ClusterState {
            roster: roster(&[("next", 0), ("quick", 1), ("waiting", 0), ("current", 1), ("new", 1)]),
            ..ClusterState::default()
        };
        state.roster.nodes.get_mut("next").unwrap().turn =
            Some(Turn { is_granted: true, changes: true, ..Turn::default() });
        state.orders.serials.insert("agent".into(), 1);
        let nodes = state.roster.nodes.keys().map(|name| (name.clone(), Node::default().into())).collect();
        assert_eq!(progress(&before, &state, &nodes, |_| false), [("quick", "done"), ("next", "changing")]);
    }
}
