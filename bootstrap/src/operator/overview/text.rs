//! An overview for a terminal. Colours are left out where it is none, or `NO_COLOR` is set.

use super::Overview;
use super::reported::{Line, ReportedNode};
use console::{Alignment, Style, measure_text_width, pad_str, style};
use nodeseed_core::model::activity::Activity;
use nodeseed_core::model::history::shortened;
use nodeseed_core::problem::Problem;
use std::fmt;

/// One node's made-up name must not push every other row off the screen.
const WIDEST_CELL: usize = 63;
/// Anybody can ask to be admitted.
const MOST_WAITING: usize = 8;
/// Briefer stints are left out of a timeline.
pub(super) const BRIEFEST_MS: u64 = 100;

/// Such as 0.4s, 42s, 3m05s, 2h10m or 5d03h.
pub(crate) fn duration(ms: u64) -> String {
    match ms / 1000 {
        ..10 => format!("{:.1}s", ms as f64 / 1000.0),
        seconds => whole_duration(seconds),
    }
}

fn whole_duration(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

impl Overview {
    /// All that goes above the table.
    pub fn heading(&self) -> String {
        let warning = |Problem { cause, fix }: &Problem| {
            let fix = fix.as_ref().map(|fix| format!("\n  fix: {fix}")).unwrap_or_default();
            format!("\n{} {cause}{fix}", style("warning:").yellow())
        };
        let note = self.note().map(|note| format!("\nnote: {note}")).unwrap_or_default();
        let mut waiting =
            String::from_iter(self.waiting.iter().take(MOST_WAITING).map(|machine| format!("\n{machine}")));
        if self.waiting.len() > MOST_WAITING {
            waiting += &format!(
                "\nand {} more wait, which `nodeseed approve` lists",
                self.waiting.len() - MOST_WAITING
            );
        }
        style(self.headline()).bold().to_string()
            + &note
            + &self.warnings.iter().map(warning).collect::<String>()
            + &waiting
    }

    /// The columns' names, then a row for each node, with any problem below it.
    pub fn table(&self, with_certificates: bool) -> Vec<String> {
        let mut rows = vec![["NAME", "POOL", "ADDRESS", "VERSION", "CERTIFICATES", "TIME"].map(String::from)];
        rows.extend(self.nodes.iter().map(|ReportedNode { status, step_seconds, .. }| {
            let cells = [
                Some(status.name.clone()),
                Some(status.pool.clone()),
                status.address.map(|address| address.to_string()),
                status.version.clone(),
                status.certificates_expire.map(|end| end.strftime("%F").to_string()),
                step_seconds.map(whole_duration),
            ];
            cells.map(|cell| cell.map_or("-".into(), |text| shortened(&text, WIDEST_CELL)))
        }));
        let columns = (0..6).filter(|column| with_certificates || rows[0][*column] != "CERTIFICATES");
        let width = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max();
        let widths: Vec<_> = columns.map(|column| (column, width(column).unwrap_or(0))).collect();
        let steps = ["STEP".into()].into_iter().chain(self.nodes.iter().map(ReportedNode::coloured_standing));
        let line = |(row, step): (&[String; 6], String)| {
            let cells =
                widths.iter().map(|&(column, width)| pad_str(&row[column], width, Alignment::Left, None));
            format!("{}  {step}", cells.collect::<Vec<_>>().join("  "))
        };
        rows.iter().zip(steps).map(line).collect()
    }
}

impl fmt::Display for Overview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.heading())?;
        if self.nodes.is_empty() {
            return writeln!(f, "no node has reported yet");
        }
        self.table(true).iter().try_for_each(|row| writeln!(f, "{row}"))?;
        self.addons.iter().try_for_each(|addon| writeln!(f, "{addon}"))?;
        self.backup.iter().try_for_each(|backup| writeln!(f, "{backup}"))
    }
}

impl ReportedNode {
    fn coloured_standing(&self) -> String {
        let progress = &self.status.progress;
        let colour = match progress.step {
            _ if progress.problem.is_some() => Style::new().red(),
            Activity::Joined => Style::new().green(),
            _ if progress.waiting_for.is_some() => Style::new().yellow(),
            _ => Style::new().cyan(),
        };
        format!("{}{}", colour.apply_to(self.status.activity()), progress.trouble())
    }
}

/// All that is known of one node.
impl fmt::Display for ReportedNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.status)?;
        writeln!(f, "id {}, last heard {} ago", self.status.id, whole_duration(self.seen_seconds_ago))?;
        writeln!(f, "\n{}", style("    TOOK  STEP").bold())?;
        for period in self.timeline.iter().filter(|period| period.lasted_ms >= BRIEFEST_MS) {
            let note = if period.troubled { " (with a problem)" } else { "" };
            writeln!(f, "{:>8}  {}{note}", duration(period.lasted_ms), period.label())?;
        }
        writeln!(f, "\n{}", style("     AGO  LOG").bold())?;
        self.log.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>8}  {}", duration(self.ms_ago), self.text)
    }
}
