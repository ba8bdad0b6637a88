//! Times a race: on the wall, on the processors, and along its critical path.

use anyhow::Result;
use nodeseed_lab::{Lab, Node};
use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

/// `/proc` counts in these on every architecture that the lab runs on.
const TICKS_A_SECOND: f64 = 100.0;

/// All in seconds.
pub struct Finish {
    pub wall: f64,
    pub processors: f64,
    /// The wall's time, less that for which the node that everything waited for was kept from the processors.
    pub critical_path: f64,
    pub by_program: BTreeMap<String, f64>,
}

pub struct Stopwatch<'lab> {
    lab: &'lab Lab,
    began: Instant,
    busy: f64,
    programs: Programs,
    /// Of each node, by its name, at the end of the last leg.
    stalls: BTreeMap<String, Duration>,
    lost: Duration,
}

impl<'lab> Stopwatch<'lab> {
    pub fn start(lab: &'lab Lab) -> Result<Self> {
        let (busy, programs, stalls) = (busy_seconds()?, programs()?, stalls(lab)?);
        Ok(Self { lab, busy, programs, stalls, lost: Duration::ZERO, began: Instant::now() })
    }

    /// Since the last leg, the race has waited for this node.
    pub fn end_leg(&mut self, node: &Node) -> Result<()> {
        let before = std::mem::replace(&mut self.stalls, stalls(self.lab)?);
        self.lost += node.stalled()?.saturating_sub(before.get(node.name()).copied().unwrap_or_default());
        Ok(())
    }

    pub fn finish(mut self, last: &Node) -> Result<Finish> {
        let (wall, processors) = (self.began.elapsed(), busy_seconds()? - self.busy);
        self.end_leg(last)?;
        let mut by_program = BTreeMap::new();
        for (key, seconds) in programs()? {
            *by_program.entry(key.1.clone()).or_default() +=
                seconds - self.programs.get(&key).unwrap_or(&0.0);
        }
        let critical_path = wall.saturating_sub(self.lost).as_secs_f64();
        Ok(Finish { wall: wall.as_secs_f64(), processors, critical_path, by_program })
    }
}

fn stalls(lab: &Lab) -> Result<BTreeMap<String, Duration>> {
    lab.nodes()
        .iter()
        .filter(|node| node.is_on())
        .map(|node| Ok((node.name().into(), node.stalled()?)))
        .collect()
}

fn busy_seconds() -> Result<f64> {
    let stat = fs::read_to_string("/proc/stat")?;
    let ticks: Vec<f64> =
        stat.split_whitespace().skip(1).take(7).map(str::parse).collect::<Result<_, _>>()?;
    let (idle, waiting_for_disks) = (ticks[3], ticks[4]);
    Ok((ticks.iter().sum::<f64>() - idle - waiting_for_disks) / TICKS_A_SECOND)
}

/// By process id and name.
type Programs = BTreeMap<(u32, String), f64>;

/// A program that has ended counts for the one that started it: kubeadm, say, as "nodeseed's children".
fn programs() -> Result<Programs> {
    let mut all = Programs::new();
    for id in fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        let stat = fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
        if let Some(Usage { name, own, of_children }) = Usage::of(&stat) {
            all.extend([((id, format!("{name}'s children")), of_children), ((id, name), own)]);
        }
    }
    Ok(all)
}

/// A process's seconds on the processors.
pub struct Usage {
    name: String,
    pub own: f64,
    pub of_children: f64,
}

impl Usage {
    /// From a `/proc/PID/stat`.
    pub fn of(stat: &str) -> Option<Self> {
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(')')?;
        let mut seconds =
            fields.split_whitespace().skip(11).map(|ticks| Some(ticks.parse::<f64>().ok()? / TICKS_A_SECOND));
        let mut user_and_system = || Some(seconds.next()?? + seconds.next()??);
        Some(Self { name: name.into(), own: user_and_system()?, of_children: user_and_system()? })
    }
}
