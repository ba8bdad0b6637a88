//! One node as the operator hears of it. Any agent's key can make up a report, so its text is made harmless here.

use crate::report::HEARTBEAT;
use nodeseed_core::model::activity::Activity;
use nodeseed_core::model::history::History;
use nodeseed_core::model::status::{NodeStatus, StatusReport};
use nodeseed_core::problem::Problem;
use nodeseed_core::secret::{printable, scrub};
use nodeseed_protocol::{Heard, Keyring, Purpose};
use serde::Serialize;
use serde_json::Value;

/// The keys whose text may have several lines, which are then indented wherever they are shown.
const PARAGRAPHS: [&str; 2] = ["cause", "fix"];
/// The keys of other free text. A name or a step stays what it is, though a secret happens to read the same.
const SENTENCES: [&str; 5] = ["text", "detail", "waitingFor", "what", "source"];

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReportedNode {
    #[serde(flatten)]
    pub status: NodeStatus,
    pub seen_seconds_ago: u64,
    pub step_seconds: Option<u64>,
    pub timeline: Vec<Period>,
    #[serde(skip)]
    pub log: Vec<Line>,
    /// The id of its nodeseed's present run, and its boot clock now, if it answers requests.
    #[serde(skip)]
    pub process: Option<(String, u64)>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Period {
    pub step: Activity,
    pub detail: Option<String>,
    pub troubled: bool,
    pub began_ms_ago: u64,
    pub lasted_ms: u64,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    pub ms_ago: u64,
    pub text: String,
    /// On the node's boot clock, so the same in every report that holds this line.
    #[serde(skip)]
    pub at_ms: u64,
}

impl ReportedNode {
    pub(super) fn open(heard: &Heard, keys: &Keyring, cluster: Option<&str>) -> Option<Self> {
        let plain = heard.status.open(keys.of(heard.status.role), Purpose::Status)?;
        let mut said: Value = serde_json::from_slice(&plain).ok()?;
        make_harmless(&mut said, "");
        let StatusReport { status, history, process } = serde_json::from_value(said).ok()?;
        let has_history = history.is_some();
        let History { sent_at_ms, timeline, log } = history.unwrap_or_default();
        let ago = |at_ms: u64| sent_at_ms.saturating_sub(at_ms).saturating_add(heard.age_ms);
        let periods = timeline.periods.into_iter().map(|period| Period {
            step: period.step,
            detail: period.detail,
            troubled: period.troubled,
            began_ms_ago: ago(period.from_ms),
            lasted_ms: ago(period.from_ms).saturating_sub(period.to_ms.map_or(0, ago)),
        });
        let lines = log.0.into_iter().map(|line| Line {
            ms_ago: ago(line.at_ms),
            text: line.text,
            at_ms: line.at_ms,
        });
        let reported = Self {
            // Who it is follows from the keys that it used, not from its own word.
            status: NodeStatus { id: heard.status.node_id(), role: Some(heard.status.role), ..status },
            seen_seconds_ago: heard.age_ms / 1000,
            step_seconds: has_history.then(|| ago(timeline.step_since_ms) / 1000),
            timeline: periods.collect(),
            log: lines.collect(),
            process: process.map(|process| (process, sent_at_ms.saturating_add(heard.age_ms))),
        };
        Some(reported.judged(cluster))
    }

    /// From another source than the seed, and so with no history.
    pub(crate) fn of(status: NodeStatus) -> Option<Self> {
        let mut said = serde_json::json!(status);
        make_harmless(&mut said, "");
        let (status, timeline, log) = (serde_json::from_value(said).ok()?, Vec::new(), Vec::new());
        Some(Self { status, seen_seconds_ago: 0, step_seconds: None, timeline, log, process: None })
    }

    pub(crate) fn is_silent(&self) -> bool {
        self.seen_seconds_ago > 2 * HEARTBEAT.as_secs()
    }

    fn judged(mut self, cluster: Option<&str>) -> Self {
        let is_silent = self.is_silent();
        let progress = &mut self.status.progress;
        if progress.joined && cluster.is_some() && progress.cluster.as_deref() != cluster {
            progress.problem = Some(Problem::new(
                "it belongs to another cluster",
                "re-image it, or run `nodeseed node reset` on it",
            ));
        } else if progress.step != Activity::Left && is_silent {
            let cause = format!("not heard from for {} minutes", self.seen_seconds_ago / 60);
            progress.problem = Some(Problem::new(cause, "check that it is on, and that it reaches the seed"));
        }
        self.status.healthy &= progress.joined && progress.problem.is_none();
        self
    }
}

fn make_harmless(value: &mut Value, key: &str) {
    match value {
        Value::String(text) if PARAGRAPHS.contains(&key) => *text = scrub(text),
        Value::String(text) if SENTENCES.contains(&key) => *text = scrub(text).replace('\n', " "),
        Value::String(text) => *text = printable(text).replace('\n', " "),
        Value::Array(items) => items.iter_mut().for_each(|item| make_harmless(item, key)),
        Value::Object(map) => map.iter_mut().for_each(|(key, value)| make_harmless(value, key)),
        _ => {}
    }
}

impl Period {
    pub fn label(&self) -> String {
        match (&self.detail, self.step) {
            (Some(detail), Activity::Waiting) => detail.clone(),
            (Some(detail), step) => format!("{step}: {detail}"),
            (None, step) => step.to_string(),
        }
    }
}
