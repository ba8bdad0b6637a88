//! The seed server. The decisions are in `nodeseed-protocol`; this crate stores and serves them.

mod board;
mod config;
mod limits;
mod listener;
mod routes;
mod seed;
mod store;

use anyhow::Context;
use clap::Parser;
use config::Config;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;
use store::{Sqlite, Store};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

/// The seed server, through which nodeseed machines elect a founder and find their cluster
#[derive(Parser)]
#[command(version)]
struct Options {
    /// The seed.yaml that `nodeseed render` wrote
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Keep the store here, whatever the file says
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Check the file and exit, without listening or touching the store
    #[arg(long)]
    check: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let mut config = match Config::read(&options.config) {
        Ok(config) => config,
        Err(mistake) => {
            log(format!("error: {}: {mistake}", options.config.display()));
            return ExitCode::from(2);
        }
    };
    if options.check {
        println!("{}: valid", options.config.display());
        return ExitCode::SUCCESS;
    }
    config.data_dir = options.data_dir.unwrap_or(config.data_dir);
    match run(config) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log(format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(config: Config) -> anyhow::Result<()> {
    // Every waiting node holds a socket.
    if let Err(error) = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard))
    {
        log(format!("cannot raise the open-file limit: {error}"));
    }
    let store = Sqlite::open(&config.data_dir)?;
    log(format!("store {} in {}", store.id(), config.data_dir.display()));
    let (seed, store_thread) = seed::Seed::start(Box::new(store), config.clusters, config.lease_ms)?;

    tokio::runtime::Runtime::new().context("cannot start threads")?.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let listener = listener::bind(config.listen)?;
        log(format!("listening on {}", listener.local_addr()?));
        let (stop, stopping) = watch::channel(false);
        tokio::spawn(async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            stop.send_replace(true);
        });
        seed.follow_expiries();
        let router = routes::router(seed, stopping.clone());
        listener::serve(listener, config.tls, router, stopping).await;
        anyhow::Ok(())
    })?;
    store_thread.join().ok().context("the store's thread failed")?;
    log("stopped".into());
    Ok(())
}

/// A log that cannot be written must not stop the seed.
fn log(line: String) {
    let _ = std::io::stderr().write_all((line + "\n").as_bytes());
}

/// Leases outlive the process, so they run on the wall clock.
fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// Turns true when the server is told to stop.
type Stopping = watch::Receiver<bool>;

async fn stopped(stopping: &Stopping) {
    let _ = stopping.clone().wait_for(|&stop| stop).await;
}
