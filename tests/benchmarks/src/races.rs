//! Gathers the finishes of nodeseed and its baselines, and makes rows of them.

use crate::Options;
use crate::report::{Costs, Row, Samples};
use crate::stopwatch::Finish;
use anyhow::Result;
use nodeseed_lab::Lab;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contender {
    Nodeseed,
    Floor,
    Ansible,
}

pub const WITH_FLOOR: [Contender; 2] = [Contender::Nodeseed, Contender::Floor];

/// Each race goes by the words of its row.
pub struct Races<'lab> {
    lab: &'lab Lab,
    finishes: BTreeMap<(&'static str, Contender), Vec<Finish>>,
}

impl<'lab> Races<'lab> {
    pub fn new(lab: &'lab Lab) -> Self {
        Self { lab, finishes: BTreeMap::new() }
    }

    pub fn note(&mut self, race: &'static str, contender: Contender, finish: Finish) {
        let Finish { wall, processors, critical_path, .. } = finish;
        self.lab.note(&format!(
            "{contender:?}, {race}: {wall:.2} s, {processors:.1} s of the processors, a path of {critical_path:.2} s"
        ));
        self.finishes.entry((race, contender)).or_default().push(finish);
    }

    pub fn seconds(&self, race: &'static str, contender: Contender) -> Option<Samples> {
        Some(Samples::of(self.finishes.get(&(race, contender))?.iter().map(|finish| finish.wall).collect()))
    }

    /// None if the baseline has not run.
    pub fn row(&self, race: &'static str, (baseline, name): (Contender, &str), target: f64) -> Option<Row> {
        let (ours, theirs) = (self.seconds(race, Contender::Nodeseed)?, self.seconds(race, baseline)?);
        let costs = [Contender::Nodeseed, baseline].map(|it| costs(&self.finishes[&(race, it)]));
        Some(Row { costs: Some(costs), ..Row::beside(race, "s", ours, (name, theirs), target) })
    }
}

fn costs(finishes: &[Finish]) -> Costs {
    let median = |part: &dyn Fn(&Finish) -> f64| Samples::of(finishes.iter().map(part).collect()).median;
    let programs = BTreeSet::from_iter(finishes.iter().flat_map(|finish| finish.by_program.keys()));
    let of_program =
        |name: &String| (name.clone(), median(&|it| it.by_program.get(name).copied().unwrap_or(0.0)));
    let mut by_program =
        Vec::from_iter(programs.into_iter().map(of_program).filter(|(_, seconds)| *seconds >= 0.05));
    by_program.sort_by(|one, other| other.1.total_cmp(&one.1));
    Costs {
        processors: median(&|it| it.processors),
        critical_path: median(&|it| it.critical_path),
        by_program,
    }
}

/// With `--profile`, keeps every node's system log, and these files, in a folder of this name.
pub fn keep_profile(lab: &Lab, options: &Options, name: &str, own: Option<(&str, String)>) -> Result<()> {
    let Some(dir) = options.profile.as_ref().map(|dir| dir.join(name.to_lowercase())) else { return Ok(()) };
    fs::create_dir_all(&dir)?;
    own.into_iter().try_for_each(|(name, text)| fs::write(dir.join(name), text))?;
    lab.nodes().iter().try_for_each(|node| {
        Ok(fs::write(dir.join(format!("{}.journal", node.name())), node.whole_journal()?)?)
    })
}
