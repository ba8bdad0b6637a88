//! The seed server. The decisions are in `nodeseed-protocol`; this crate stores and serves them.

mod backend;
mod backups;
mod config;
mod front;
mod hosted;
mod limits;
mod log;
mod metrics;
mod pending;
mod seed;
mod service;
mod store;
mod views;

use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser};
use clap_mangen::roff::{Roff, roman};
use config::Config;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

const EXAMPLES: &str = "  # Serve the cluster that `nodeseed init demo` made
  nodeseed-server --config demo/seed.yaml
  # Check a changed file before a reload
  nodeseed-server --config /etc/nodeseed-server/seed.yaml --check";

/// The seed server, through which nodeseed machines elect a founder and find their cluster
#[derive(Parser)]
#[command(version)]
struct Options {
    /// The seed.yaml that `nodeseed render` wrote; SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Keep the SQLite store and the backups here, whatever the file's dataDir says
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Check the file and exit, without listening or touching the store
    #[arg(long)]
    check: bool,
}

impl Options {
    fn read_config(&self) -> Result<Config, String> {
        Config::read(&self.config, self.data_dir.as_deref())
            .map_err(|mistake| format!("{}: {mistake}", self.config.display()))
    }
}

fn print_manual_page(command: clap::Command) -> std::io::Result<()> {
    let mut stdout = std::io::stdout();
    clap_mangen::Man::new(command).render(&mut stdout)?;
    let mut roff = Roff::new();
    roff.control("SH", ["EXAMPLES"]).control("nf", []);
    for line in EXAMPLES.lines() {
        roff.text([roman(line.trim_start())]);
    }
    roff.control("fi", []).control("SH", ["SEE ALSO"]).text([roman("nodeseed(1)")]).to_writer(&mut stdout)
}

fn main() -> ExitCode {
    let man = Arg::new("man").long("man").action(ArgAction::SetTrue).exclusive(true);
    let command = Options::command().arg(man.help("Print the manual page, in roff"));
    let heading = *command.get_styles().get_header();
    let matches =
        command.clone().after_help(format!("{heading}Examples:{heading:#}\n{EXAMPLES}")).get_matches();
    if matches.get_flag("man") {
        return print_manual_page(command).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let options = Options::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let config = match options.read_config() {
        Ok(config) => config,
        Err(mistake) => {
            log::plain(format!("error: {mistake}"));
            return ExitCode::from(2);
        }
    };
    if options.check {
        // The exit status says it too, to a caller that has stopped reading.
        let _ = writeln!(std::io::stdout(), "{}: valid", options.config.display());
        return ExitCode::SUCCESS;
    }
    match service::run(config, || options.read_config()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log::plain(format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
