//! Samples, and whether they meet a target.

use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Serialize, Deserialize)]
pub struct Samples {
    pub median: f64,
    pub least: f64,
    pub most: f64,
    pub each: Vec<f64>,
}

impl Samples {
    pub fn of(each: Vec<f64>) -> Self {
        let mut sorted = each.clone();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        Self {
            median: (sorted[last / 2] + sorted[last.div_ceil(2)]) / 2.0,
            least: sorted[0],
            most: sorted[last],
            each,
        }
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = if self.median < 10.0 { 2 } else { 1 };
        write!(f, "{:.digits$}", self.median)?;
        if self.least < self.most {
            write!(f, " ({:.digits$}–{:.digits$})", self.least, self.most)?;
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub what: String,
    pub unit: String,
    pub nodeseed: Samples,
    pub baseline: Option<Baseline>,
    /// The most that the ratio may be or, with no baseline, the median.
    pub target: f64,
    pub met: bool,
    /// For a race: nodeseed's, and the baseline's.
    pub costs: Option<[Costs; 2]>,
}

/// Medians, in seconds.
#[derive(Serialize, Deserialize)]
pub struct Costs {
    pub processors: f64,
    pub critical_path: f64,
    /// The costliest first.
    pub by_program: Vec<(String, f64)>,
}

#[derive(Serialize, Deserialize)]
pub struct Baseline {
    pub name: String,
    pub samples: Samples,
    /// Of the medians.
    pub ratio: f64,
}

impl Row {
    pub fn alone(what: &str, unit: &str, nodeseed: Samples, target: f64) -> Self {
        Self {
            what: what.into(),
            unit: unit.into(),
            met: nodeseed.median <= target,
            nodeseed,
            baseline: None,
            costs: None,
            target,
        }
    }

    pub fn beside(
        what: &str,
        unit: &str,
        nodeseed: Samples,
        (name, samples): (&str, Samples),
        target: f64,
    ) -> Self {
        let ratio = nodeseed.median / samples.median;
        let baseline = Some(Baseline { name: name.into(), samples, ratio });
        Self { met: ratio <= target, baseline, ..Self::alone(what, unit, nodeseed, target) }
    }
}

/// In Markdown.
pub fn table(rows: &[Row]) -> String {
    let line = |Row { what, unit, nodeseed, baseline, target, met, .. }: &Row| {
        let beside = match baseline {
            Some(Baseline { name, samples, ratio }) => {
                format!("{name}: {samples} {unit} | {ratio:.2} | {target} ×")
            }
            None => format!("| | {target}"),
        };
        format!("| {what} | {nodeseed} {unit} | {beside} | {} |\n", if *met { "yes" } else { "**no**" })
    };
    let head =
        "| What | nodeseed | Beside | Ratio | At most | Met |\n| --- | --- | --- | --- | --- | --- |\n";
    head.to_owned() + &rows.iter().map(line).collect::<String>()
}

/// Where each race's time went, in Markdown.
pub fn profiles(rows: &[Row]) -> String {
    let mut text =
        "| Race | Who | Processor time | Critical path | By program |\n| --- | --- | --- | --- | --- |\n"
            .to_owned();
    for row in rows {
        let names = ["nodeseed", row.baseline.as_ref().map_or("", |baseline| &baseline.name)];
        for (name, Costs { processors, critical_path, by_program }) in
            names.iter().zip(row.costs.iter().flatten())
        {
            let programs =
                by_program.iter().take(12).map(|(program, seconds)| format!("{program} {seconds:.1}"));
            let programs = Vec::from_iter(programs).join(", ");
            text += &format!(
                "| {} | {name} | {processors:.1} s | {critical_path:.1} s | {programs} |\n",
                row.what
            );
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_judged_by_the_ratio_of_the_medians() {
        let row = |target| {
            Row::beside(
                "join",
                "s",
                Samples::of(vec![90.0, 20.0, 22.0]),
                ("floor", Samples::of(vec![21.0, 19.0])),
                target,
            )
        };
        assert!(row(1.1).met);
        assert!(table(&[row(1.05)]).ends_with(
            "| join | 22.0 (20.0–90.0) s | floor: 20.0 (19.0–21.0) s | 1.10 | 1.05 × | **no** |\n"
        ));
    }
}
