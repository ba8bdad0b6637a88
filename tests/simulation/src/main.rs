use clap::{Parser, ValueEnum};
use nodeseed_simulation::{Removal, Tally, run};
use std::io::{self, Write};
use std::process::ExitCode;

/// Simulates nodes founding and joining a cluster through faults, and checks nodeseed's promises.
#[derive(Parser)]
struct Options {
    /// How many runs to make
    #[arg(long, default_value_t = 1000)]
    runs: u64,
    /// The number of the first run
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Make this one run, and print its trace
    #[arg(long, value_name = "NUMBER", conflicts_with_all = ["runs", "from"])]
    replay: Option<u64>,
    /// Take this clause out of the rules of founding
    #[arg(long, value_name = "CLAUSE")]
    without: Option<Removal>,
    /// List every run that breaks a promise, rather than stop at the first with its trace
    #[arg(long, conflicts_with = "replay")]
    keep_going: bool,
}

fn main() -> io::Result<ExitCode> {
    let mut out = io::stdout();
    let options = Options::parse();
    let (first, runs) = options.replay.map_or((options.from, options.runs), |number| (number, 1));
    let clause = options.without.and_then(|clause| clause.to_possible_value());
    let without = clause.map(|clause| format!(" --without {}", clause.get_name())).unwrap_or_default();
    let mut tally = Tally::default();
    let mut status = ExitCode::SUCCESS;
    for number in (0..runs).map(|offset| first.wrapping_add(offset)) {
        let report = run(number, options.without);
        tally.merge(report.tally);
        if options.replay.is_some() || (report.violation.is_some() && !options.keep_going) {
            writeln!(out, "{}", report.trace.join("\n"))?;
        }
        if let Some(violation) = report.violation {
            writeln!(out, "run {number}: {violation}")?;
            writeln!(out, "replay: cargo run -p nodeseed-simulation -- --replay {number}{without}")?;
            status = ExitCode::FAILURE;
            if !options.keep_going {
                return Ok(status);
            }
        }
    }
    let mut last_heading = "";
    for ((heading, name), count) in tally.0 {
        if std::mem::replace(&mut last_heading, heading) != heading {
            writeln!(out, "\n{heading}")?;
        }
        writeln!(out, "{count:9}  {name}")?;
    }
    Ok(status)
}
