//! The commands, one file each.

mod completions;
mod init;
mod render;
mod schema;
mod validate;

use crate::operator::directory::ClusterDir;
use crate::problem::{BadInput, TimedOut};
use anyhow::Context;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::time::Duration;

/// Turns machines booted from one image into a k3s or kubeadm cluster
#[derive(clap::Parser)]
#[command(name = "nodeseed", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a cluster directory: cluster.yaml, a root key and user-data
    Init(init::Args),
    /// Write seed.yaml and the user-data again, from cluster.yaml and the root key
    Render(render::Args),
    /// Report every mistake in a document, user-data or a cluster directory
    Validate(validate::Args),
    /// Print the JSON Schema of a document
    Schema(schema::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
}

impl Cli {
    pub async fn run(self) -> anyhow::Result<()> {
        match self.command {
            Command::Init(args) => init::run(args).await,
            Command::Render(args) => render::run(args).await,
            Command::Validate(args) => validate::run(args).await,
            Command::Schema(args) => schema::run(args).await,
            Command::Completions(args) => completions::run(args).await,
        }
    }
}

#[derive(clap::Args)]
pub struct DirArgs {
    /// The cluster directory
    pub dir: PathBuf,
    /// Change a value of cluster.yaml for this run, such as pools.agent.count=3
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub sets: Vec<String>,
}

impl DirArgs {
    pub fn load(&self) -> anyhow::Result<ClusterDir> {
        ClusterDir::load(&self.dir, &self.sets)
    }
}

/// Reads `90`, `90s`, `5m` or `1h`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_ascii_lowercase();
    let (digits, unit) = [("s", 1), ("m", 60), ("h", 3600)]
        .into_iter()
        .find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))
        .unwrap_or((&text, 1));
    // A u32 of hours cannot overflow a deadline.
    let count: u32 = digits.parse().map_err(|_| "write a duration like 90, 90s, 5m or 1h")?;
    Ok(Duration::from_secs(u64::from(count) * unit))
}

/// Writes to stdout. Unlike `print!`, it bears a reader that has gone, as `head` does.
pub fn print(text: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}

pub fn exit_status(error: &anyhow::Error) -> u8 {
    // `is` sees what was added as context, and the chain sees the sources of other errors.
    if error.is::<BadInput>() || error.chain().any(|cause| cause.is::<BadInput>()) {
        2
    } else if error.is::<TimedOut>() || error.chain().any(|cause| cause.is::<TimedOut>()) {
        3
    } else {
        1
    }
}
