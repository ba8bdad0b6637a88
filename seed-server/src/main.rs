//! The seed server. The decisions are in `nodeseed-protocol`; this crate stores and serves them.

mod backend;
mod board;
mod config;
mod front;
mod hosted;
mod limits;
mod log;
mod metrics;
mod seed;
mod service;
mod store;

use clap::Parser;
use config::Config;
use std::path::PathBuf;
use std::process::ExitCode;

/// The seed server, through which nodeseed machines elect a founder and find their cluster
#[derive(Parser)]
#[command(version)]
struct Options {
    /// The seed.yaml that `nodeseed render` wrote; SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Keep the SQLite store here, whatever the file's dataDir says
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

fn main() -> ExitCode {
    let options = Options::parse();
    let config = match options.read_config() {
        Ok(config) => config,
        Err(mistake) => {
            log::plain(format!("error: {mistake}"));
            return ExitCode::from(2);
        }
    };
    if options.check {
        println!("{}: valid", options.config.display());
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
