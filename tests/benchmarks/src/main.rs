//! The program behind `tests/bench`. docs/performance.md has its method.

mod backups;
mod burst;
mod clusters;
mod link;
mod races;
mod report;
mod resident;
mod restore;
mod sight;
mod simulated;
mod stock;
mod stopwatch;
mod waiters;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use nodeseed_lab::{Lab, Parts, product_dir};
use report::{Row, Samples};

#[derive(Parser)]
struct Options {
    groups: Vec<Group>,
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    #[arg(long)]
    profile: Option<PathBuf>,
    /// Race only nodeseed and the floor, which is quicker while tuning
    #[arg(long)]
    no_ansible: bool,
    /// Where the lab leaves its rows
    #[arg(long, hide = true)]
    rows: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Group {
    Clusters,
    Stock,
    Burst,
    Restore,
    Waiters,
    Size,
    Resident,
    Backups,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let file = options
        .rows
        .clone()
        .unwrap_or(std::env::temp_dir().join(format!("nodeseed-bench-{}", std::process::id())));
    let mut arguments: Vec<String> = std::env::args().skip(1).collect();
    arguments.push(format!("--rows={}", file.display()));
    Parts::build()?.ssh_server()?;
    nodeseed_lab::run("bench", &arguments, None, |lab| {
        Ok(fs::write(&file, serde_json::to_vec(&measure(lab, &options)?)?)?)
    })?;

    let rows: Vec<Row> = serde_json::from_slice(&fs::read(&file)?)?;
    fs::remove_file(&file)?;
    let processors = std::thread::available_parallelism()?.get();
    println!("{:#}", serde_json::json!({"rounds": options.rounds, "processors": processors, "rows": rows}));
    eprintln!("\n{}\n{}", report::table(&rows), report::profiles(&rows));
    Ok(())
}

fn measure(lab: &Lab, options: &Options) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for group in
        Group::value_variants().iter().filter(|it| options.groups.is_empty() || options.groups.contains(it))
    {
        rows.extend(match group {
            Group::Clusters => clusters::measure(lab, options)?,
            Group::Stock => stock::measure(lab, options)?,
            Group::Burst => burst::measure(lab, options)?,
            Group::Restore => restore::measure(lab, options)?,
            Group::Waiters => waiters::measure(lab, options.rounds)?,
            Group::Resident => resident::measure(lab, options.rounds)?,
            Group::Backups => backups::measure(lab)?,
            Group::Size => {
                let megabytes = fs::metadata(product_dir().join("nodeseed"))?.len() as f64 / 1e6;
                vec![Row::alone("`nodeseed` static binary", "MB", Samples::of(vec![megabytes]), 16.0)]
            }
        });
    }
    Ok(rows)
}

/// Each round begins with another contender, so that none always follows the same one.
fn in_turn<T: Copy>(contenders: &[T], round: u32) -> impl Iterator<Item = T> {
    contenders.iter().copied().cycle().skip(round as usize).take(contenders.len())
}

/// For a connection from each of thousands of nodes.
fn allow_many_files() -> Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, most, most)?)
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    // One for all, because clients keep connections between calls.
    static RUNTIME: std::sync::LazyLock<tokio::runtime::Runtime> =
        std::sync::LazyLock::new(|| tokio::runtime::Runtime::new().expect("threads can be started"));
    RUNTIME.block_on(work)
}

/// A line of a `/proc/PID/status`, such as VmRSS, in MB.
fn megabytes(status: &str, field: &str) -> Result<f64> {
    let line =
        status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap_or_default();
    Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? * 1024.0 / 1e6)
}
