use clap::Parser;
use nodeseed_core::rules::clauses::AdmissionClause;
use nodeseed_simulation_admission::run;
use std::process::ExitCode;

/// Simulates admission among hostile machines and a hostile seed, and checks its promises
#[derive(Parser)]
struct Options {
    /// How many runs
    #[arg(long, default_value_t = 1000)]
    runs: u64,
    /// Print all that happens in this one run
    #[arg(long, value_name = "RUN")]
    replay: Option<u64>,
    /// Take this clause out of the rules
    #[arg(long, value_name = "CLAUSE")]
    without: Option<AdmissionClause>,
}

fn main() -> ExitCode {
    let Options { runs, replay, without } = Options::parse();
    for number in replay.map_or(0..runs, |number| number..number + 1) {
        let report = run(number, without);
        report.trace.iter().filter(|_| replay.is_some()).for_each(|line| println!("{line}"));
        if let Some(promise) = report.broken {
            println!("run {number} breaks {promise:?}");
            return ExitCode::FAILURE;
        }
    }
    println!("no promise was broken");
    ExitCode::SUCCESS
}
