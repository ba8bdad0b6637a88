//! A node's recent past: the steps that it took and what it said. Times are on its boot clock, which nobody sets.

use super::activity::Activity;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

/// These keep a status within what the seed allows each node of a full cluster.
const MOST_PERIODS: usize = 24;
const LONGEST_DETAIL: usize = 100;
const LOG_BYTES: usize = 4096;
const LONGEST_LINE: usize = 400;
/// What a line costs in JSON beside its text.
const LINE_OVERHEAD: usize = 30;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct History {
    pub sent_at_ms: u64,
    pub timeline: Timeline,
    pub log: Log,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Timeline {
    pub step_since_ms: u64,
    #[serde(rename = "stints")]
    pub periods: Vec<Period>,
}

/// A stretch of time in which the node did, or waited for, one thing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Period {
    pub step: Activity,
    pub detail: Option<String>,
    pub troubled: bool,
    pub from_ms: u64,
    pub to_ms: Option<u64>,
}

impl Timeline {
    pub fn note(&mut self, step: Activity, detail: Option<&str>, troubled: bool, now_ms: u64) {
        let detail = detail.map(|text| shortened(text, LONGEST_DETAIL));
        match self.periods.last_mut() {
            Some(last) if (last.step, &last.detail, last.troubled) == (step, &detail, troubled) => return,
            Some(last) if last.step == step => last.to_ms = Some(now_ms),
            last => {
                last.into_iter().for_each(|last| last.to_ms = Some(now_ms));
                self.step_since_ms = now_ms;
            }
        }
        if self.periods.len() == MOST_PERIODS {
            // Among equals the oldest goes, so that a new life is seen beside the first one's slow steps.
            let rank = |period: &Period| (period.to_ms.unwrap_or(now_ms) - period.from_ms).checked_ilog2();
            let briefest = (0..MOST_PERIODS).min_by_key(|&index| rank(&self.periods[index]));
            self.periods.remove(briefest.unwrap_or(0));
        }
        self.periods.push(Period { step, detail, troubled, from_ms: now_ms, to_ms: None });
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Log(pub VecDeque<Line>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Line {
    pub at_ms: u64,
    pub text: String,
}

impl Log {
    /// The text must be scrubbed already: a secret that was cut in two could no longer be found.
    pub fn add(&mut self, text: &str, at_ms: u64) {
        self.0.extend(text.lines().map(|line| Line { at_ms, text: shortened(line, LONGEST_LINE) }));
        let cost = |line: &Line| line.text.len() + LINE_OVERHEAD;
        let mut bytes: usize = self.0.iter().map(cost).sum();
        while bytes > LOG_BYTES {
            bytes -= self.0.pop_front().as_ref().map_or(bytes, cost);
        }
    }
}

pub fn shortened(text: &str, bytes: usize) -> String {
    let kept = &text[..text.floor_char_boundary(bytes)];
    format!("{kept}{}", if kept.len() < text.len() { "…" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_retries_for_ever_keeps_its_slow_step_and_the_time_of_its_last() {
        let mut timeline = Timeline::default();
        timeline.note(Activity::Preparing, Some("downloading kubelet"), false, 1_000);
        for attempt in 0..1_000 {
            timeline.note(Activity::Joining, None, attempt % 2 == 0, 61_000 + attempt * 500);
        }
        assert_eq!((timeline.periods.len(), timeline.step_since_ms), (MOST_PERIODS, 61_000));
        assert_eq!((timeline.periods[0].from_ms, timeline.periods[0].to_ms), (1_000, Some(61_000)));
        assert_eq!(
            (timeline.periods[MOST_PERIODS - 1].from_ms, timeline.periods[MOST_PERIODS - 1].to_ms),
            (560_500, None)
        );
    }

    #[test]
    fn the_log_keeps_its_end() {
        let mut log = Log::default();
        (0..500).for_each(|number| log.add(&format!("{}\nline {number}", "é".repeat(999)), 123_456_789));
        assert_eq!(log.0.back().unwrap().text, "line 499");
        assert!((LOG_BYTES / 2..=LOG_BYTES).contains(&serde_json::to_string(&log).unwrap().len()));
    }
}
