//! An overview as one HTML file, with no script and nothing to fetch.

use super::Overview;
use super::reported::{Period, ReportedNode};
use super::text::{BRIEFEST_MS, duration};
use anyhow::Result;
use minijinja::value::Serde;
use nodeseed_core::model::activity::Activity;
use serde_json::{Value, json};

/// What a node did before a rest this long is another story, and would dwarf the latest.
const LONG_REST_MS: u64 = 5 * 60 * 1000;
/// Nodes share one axis unless that would shrink the longest of them more than this many times.
const MOST_SHRINKING: u64 = 3;
const TICKS: u64 = 5;

fn is_rest(period: &Period) -> bool {
    matches!(period.step, Activity::Joined | Activity::Left) && period.detail.is_none() && !period.troubled
}

/// Its latest spell of work.
fn episode(node: &ReportedNode) -> Vec<&Period> {
    let worked = node.timeline.iter().rposition(|period| !is_rest(period)).map_or(0, |last| last + 1);
    let since_rest =
        node.timeline[..worked].rsplit(|period| is_rest(period) && period.lasted_ms > LONG_REST_MS);
    since_rest.take(1).flatten().collect()
}

/// How long ago they began, and how long ago they ended.
fn extent(periods: &[&Period]) -> (u64, u64) {
    let ends = periods.iter().map(|period| period.began_ms_ago - period.lasted_ms);
    (periods.iter().map(|period| period.began_ms_ago).max().unwrap_or(0), ends.min().unwrap_or(0))
}

pub fn render(overview: &Overview) -> Result<String> {
    let episodes: Vec<Vec<&Period>> = overview.nodes.iter().map(episode).collect();
    let length = |(began, ended): (u64, u64)| began - ended;
    let longest = episodes.iter().map(|periods| length(extent(periods))).max().unwrap_or(0);
    let whole = extent(&episodes.concat());
    let shares_axis = length(whole) <= longest.saturating_mul(MOST_SHRINKING);
    let span = if shares_axis { length(whole) } else { longest }.max(1);
    let percent = |ms: u64| format!("{:.2}", 100.0 * ms as f64 / span as f64);

    let row = |(node, periods): (&ReportedNode, &Vec<&Period>)| {
        let origin = if shares_axis { whole.0 } else { extent(periods).0 };
        let is_waiting =
            |period: &Period| period.detail.as_ref().is_some_and(|it| it.starts_with("waiting for"));
        let bar = |period: &&Period| {
            json!({
                "kind": if period.troubled { "troubled".into() } else if is_waiting(period) { "waiting".into() } else { period.step.to_string() },
                "label": period.label(),
                "took": duration(period.lasted_ms),
                "left": percent(origin - period.began_ms_ago),
                "width": percent(period.lasted_ms),
                "isWide": period.lasted_ms > span / 16,
            })
        };
        let shown = periods.iter().filter(|period| period.lasted_ms >= BRIEFEST_MS);
        let slowest =
            shown.clone().max_by_key(|period| (period.troubled || !is_waiting(period), period.lasted_ms));
        json!({
            "status": node.status,
            "activity": node.status.activity(),
            "took": duration(length(extent(periods))),
            "slowest": slowest.map(bar),
            "bars": shown.map(bar).collect::<Vec<_>>(),
            "log": node.log.iter().map(ToString::to_string).collect::<Vec<_>>(),
        })
    };
    let tick =
        |number| json!({"left": percent(span / TICKS * number), "label": duration(span / TICKS * number)});
    let context = json!({
        "headline": overview.headline(),
        "written": jiff::Timestamp::now().strftime("%F %T UTC").to_string(),
        "healthy": overview.nodes.iter().filter(|node| node.status.healthy).count(),
        "note": overview.note(),
        "warnings": overview.warnings,
    "waiting": overview.waiting.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "addons": overview.addons.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "sharesAxis": shares_axis,
        "ticks": (0..TICKS).map(tick).collect::<Vec<Value>>(),
        "nodes": overview.nodes.iter().zip(&episodes).map(row).collect::<Vec<_>>(),
    });
    // The name's ending is what has every value escaped.
    Ok(minijinja::Environment::new().render_named_str(
        "page.html",
        include_str!("page.html"),
        Serde(context),
    )?)
}
