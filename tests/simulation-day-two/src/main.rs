use clap::Parser;
use nodeseed_core::rules::clauses::Clause;
use nodeseed_simulation_day_two::run;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;

/// Simulates a running cluster that changes through faults, and checks nodeseed's promises.
#[derive(Parser)]
struct Options {
    /// How many runs to make
    #[arg(long, default_value_t = 1000)]
    runs: u64,
    /// Make this one run, and print its trace
    #[arg(long, value_name = "NUMBER", conflicts_with = "runs")]
    replay: Option<u64>,
    /// Take this clause out of the product's rules, and stop at the first run that then breaks a promise
    #[arg(long, value_name = "CLAUSE")]
    without: Option<Clause>,
}

fn main() -> io::Result<ExitCode> {
    let (mut out, options) = (io::stdout(), Options::parse());
    let (mut counts, mut broken) = (BTreeMap::<String, u64>::new(), 0);
    for number in options.replay.map_or(0..options.runs, |number| number..number + 1) {
        let report = run(number, options.without);
        if options.replay.is_some() {
            writeln!(out, "{}", report.trace.join("\n"))?;
        }
        if let Some((promise, what)) = report.violation {
            writeln!(out, "run {number} breaks {promise:?}: {what}")?;
            broken += 1;
            if options.without.is_some() {
                return Ok(ExitCode::FAILURE);
            }
        }
        report.counts.into_iter().for_each(|(name, count)| *counts.entry(name).or_default() += count);
    }
    counts.iter().try_for_each(|(name, count)| writeln!(out, "{count:9}  {name}"))?;
    writeln!(out, "{broken:9}  runs broke a promise")?;
    Ok(if broken == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
