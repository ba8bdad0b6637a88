//! Shows a cluster as it changes: a table drawn over itself, plain lines, or lines of JSON.

use crate::cli::commentary::Commentary;
use crate::cli::print;
use crate::log::say;
use crate::operator::overview::{Overview, ReportedNode};
use anyhow::Result;
use console::{Term, measure_text_width};
use nodeseed_core::model::status::NodeStatus;
use nodeseed_core::problem::Problem;
use serde_json::json;
use std::cell::{Cell, RefCell};

const ERASE_RIGHT: &str = "\x1b[K";
const ERASE_BELOW: &str = "\x1b[J";

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Table,
    Lines,
    Json,
}

pub(crate) struct Screen {
    form: Form,
    commentary: Commentary,
    /// The table that is on the terminal now.
    drawn: RefCell<String>,
    /// A question is on the terminal.
    is_held: Cell<bool>,
}

/// Nothing is shown until it is dropped.
pub(crate) struct Held<'a>(&'a Screen);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.is_held.set(false);
    }
}

impl Screen {
    pub(crate) fn new(json: bool) -> Self {
        let can_redraw = Term::stdout().is_term() && std::env::var("TERM").is_ok_and(|term| term != "dumb");
        let form = match (json, can_redraw) {
            (true, _) => Form::Json,
            (false, true) => Form::Table,
            (false, false) => Form::Lines,
        };
        Self { form, commentary: Commentary::new(), drawn: RefCell::default(), is_held: Cell::default() }
    }

    pub(crate) fn hold(&self) -> Result<Held<'_>> {
        self.draw(String::new())?;
        self.is_held.set(true);
        Ok(Held(self))
    }

    /// What to blame if time runs out.
    pub(crate) fn awaited(&self) -> &RefCell<String> {
        &self.commentary.awaited
    }

    pub(crate) fn show_silence(&self, problem: &Problem) -> Result<()> {
        let text = format!("waiting for the seed{}", problem.indented());
        match self.form {
            _ if self.is_held.get() => Ok(()),
            Form::Table => self.draw(text + "\n"),
            Form::Lines => self.commentary.say("cluster", text),
            Form::Json if self.commentary.is_news("cluster", &text) => {
                print(format!("{}\n", json!({"problem": problem})))
            }
            Form::Json => Ok(()),
        }
    }

    pub(crate) fn show(&self, overview: &Overview) -> Result<()> {
        self.show_with(overview, None)
    }

    /// With a last line, which JSON leaves to stderr.
    pub(crate) fn show_with(&self, overview: &Overview, line: Option<String>) -> Result<()> {
        if self.is_held.get() {
            return Ok(());
        } else if self.form == Form::Table {
            let (rows, columns) = Term::stdout().size();
            let line = line.map(|line| line + "\n").unwrap_or_default();
            let rows = usize::from(rows).saturating_sub(height(&line, columns.into()));
            return self.draw(fitted(overview, rows, columns.into()) + &line);
        }
        let mut news = subjects(overview);
        news.retain(|(subject, line)| self.commentary.is_news(subject, line));
        match self.form {
            Form::Json if !news.is_empty() => print(format!("{}\n", json!(overview))),
            _ => news
                .iter()
                .filter(|(_, line)| !line.is_empty())
                .try_for_each(|(_, line)| self.commentary.print(line)),
        }?;
        match line.filter(|line| self.commentary.is_news("last line", line)) {
            Some(line) if self.form == Form::Json => say(&line),
            Some(line) => self.commentary.print(&line)?,
            None => {}
        }
        Ok(())
    }

    /// Prints a line that stays.
    pub(crate) fn add(&self, line: &str) -> Result<()> {
        self.draw(String::new())?;
        print(format!("{line}\n"))
    }

    /// Leaves the whole table, however long.
    pub(crate) fn finish(&self, overview: &Overview) -> Result<()> {
        match self.form {
            Form::Table => self.add(&overview.to_string()),
            Form::Lines => self.add(&format!("\n{overview}")),
            Form::Json => Ok(()),
        }
    }

    /// In one write, so that it does not flicker.
    fn draw(&self, text: String) -> Result<()> {
        let before = self.drawn.replace(text.clone());
        let columns = Term::stdout().size().1.max(1).into();
        // Erasing all at once would have some terminals keep each table in their history.
        let over_the_old = |line: &str| {
            let fills_its_row = !line.is_empty() && measure_text_width(line).is_multiple_of(columns);
            format!("{line}{}\n", if fills_its_row { "" } else { ERASE_RIGHT })
        };
        match height(&before, columns) {
            _ if before == text => Ok(()),
            0 => print(text),
            // A typed key may have moved the cursor along its line.
            rows => print(format!(
                "\r\x1b[{rows}A{}{ERASE_BELOW}",
                String::from_iter(text.lines().map(over_the_old))
            )),
        }
    }
}

/// A problem outlasts the step that it arose in, so it is a subject of its own.
fn subjects(overview: &Overview) -> Vec<(String, String)> {
    let mut subjects = vec![("cluster".to_owned(), overview.heading())];
    for ReportedNode { status, .. } in &overview.nodes {
        let problem = status.progress.problem.as_ref().map(|problem| problem.indented());
        let problem = problem.map(|text| format!("{}: {}", status.name, text.trim_start()));
        subjects.push((status.id.clone(), format!("{}: {}", status.name, coarse(status).activity())));
        subjects.push((format!("problem {}", status.id), problem.unwrap_or_default()));
    }
    subjects
        .extend(overview.addons.iter().map(|addon| (format!("add-on {}", addon.name), addon.to_string())));
    subjects
}

/// A download earns a line for every 10 MiB.
fn coarse(status: &NodeStatus) -> NodeStatus {
    let mut status = status.clone();
    status.task.iter_mut().flat_map(|task| &mut task.bytes).for_each(|bytes| *bytes -= *bytes % (10 << 20));
    status
}

fn height(text: &str, columns: usize) -> usize {
    text.lines().map(|line| measure_text_width(line).div_ceil(columns.max(1)).max(1)).sum()
}

/// The cursor cannot go above the terminal's top. Where not all fit, the troubled come first and the healthy last.
fn fitted(overview: &Overview, rows: usize, columns: usize) -> String {
    let table = overview.table(false);
    let head = format!("{}\n{}\n", overview.heading(), table[0]);
    let nodes =
        overview.nodes.iter().map(|node| (node.status.progress.problem.is_none(), node.status.healthy));
    let addons = overview.addons.iter().map(|addon| ((addon.problem.is_none(), true), addon.to_string()));
    let lines: Vec<_> = nodes.zip(table.into_iter().skip(1)).chain(addons).collect();
    let mut by_urgency: Vec<usize> = (0..lines.len()).collect();
    by_urgency.sort_by_key(|&index| lines[index].0);

    let mut room = rows.saturating_sub(height(&head, columns) + 2);
    let mut fits =
        |index: &usize| room.checked_sub(height(&lines[*index].1, columns)).map(|left| room = left).is_some();
    let mut shown: Vec<usize> = by_urgency.into_iter().filter(|index| fits(index)).collect();
    shown.sort_unstable();
    let mut text = head + &shown.iter().map(|&index| format!("{}\n", lines[index].1)).collect::<String>();
    if shown.len() < lines.len() {
        let healthy = overview.nodes.iter().filter(|node| node.status.healthy).count();
        text += &format!(
            "and {} more; {healthy} of {} healthy\n",
            lines.len() - shown.len(),
            overview.nodes.len()
        );
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use nodeseed_core::model::status::Progress;

    #[test]
    fn a_fleet_taller_than_the_terminal_shows_its_troubled_nodes() {
        let node = |number: usize| {
            let problem = (number == 77).then(|| Problem::new("long ".repeat(30), "mend it"));
            let progress = Progress { problem, ..Progress::default() };
            let status = NodeStatus {
                name: format!("n{number}"),
                healthy: number != 77,
                progress,
                ..NodeStatus::default()
            };
            ReportedNode {
                status,
                seen_seconds_ago: 0,
                step_seconds: None,
                timeline: Vec::new(),
                log: Vec::new(),
                process: None,
            }
        };
        let overview = Overview {
            restoring: false,
            waiting: Vec::new(),
            backup: None,
            name: "demo".into(),
            state: nodeseed_protocol::State::Established,
            era: 1,
            cluster: None,
            founder: None,
            warnings: Vec::new(),
            nodes: (0..100).map(node).collect(),
            addons: Vec::new(),
            secrets_encrypted: None,
            spec: None,
        };
        let text = fitted(&overview, 24, 60);
        assert_eq!(height(&text, 60), 23, "{text}");
        assert!(text.contains("mend it") && text.ends_with("and 84 more; 99 of 100 healthy\n"), "{text}");
    }
}
