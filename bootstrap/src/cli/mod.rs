//! The commands, one file each.

mod access;
mod admitting;
mod apply;
mod approve;
mod artifacts;
mod backup;
mod bake;
mod commentary;
mod completions;
mod examples;
mod fetching;
mod health;
mod import;
mod init;
mod kubeconfig;
mod leave;
mod logs;
mod man;
mod node;
mod open;
mod plan;
mod reboot;
mod reinstall;
mod remove;
mod render;
mod restore;
mod rollout;
mod rotate;
mod rotate_secrets;
mod schema;
mod status;
mod support;
mod up;
mod validate;

use crate::operator::directory::ClusterDir;
use anyhow::Context;
use nodeseed_core::problem::{BadInput, Drift, TimedOut};
use nodeseed_core::spec::Span;
use std::io::{ErrorKind, IsTerminal, Write};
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
    /// Make a cluster directory from the inventory of a k3s-ansible playbook
    Import(import::Args),
    /// Write seed.yaml and the user-data again, from cluster.yaml and the root key
    Render(render::Args),
    /// Open the cluster, watch it form, and merge its kubeconfig
    Up(up::Args),
    /// Allow the servers to create the cluster
    Open(open::Args),
    /// Show the cluster's state and where each node stands
    Status(status::Args),
    /// Merge the cluster's kubeconfig into yours, or print it
    Kubeconfig(kubeconfig::Args),
    /// Show how cluster.yaml differs from the running cluster, then roll it out
    Apply(apply::Args),
    /// Drain nodes, and take them out of the cluster and of etcd
    Remove(remove::Args),
    /// Replace the agents' key, or the key that encrypts Secrets
    Rotate(rotate::Args),
    /// List the machines that ask to be admitted, and let them in by their codes
    Approve(approve::Args),
    /// Have one machine that boots by PXE erase its disk, and install the image again
    Reinstall(reinstall::Args),
    /// Print a node's log, also before it has joined and while Kubernetes is down
    Logs(logs::Args),
    /// Write one archive of statuses, logs, versions and checks, with secrets taken out
    Support(support::Args),
    /// Drain nodes, reboot them and wait until they are well, in turns
    Reboot(reboot::Args),
    /// Give a person or a pipeline a kubeconfig of their own, or take it back
    Access(access::Args),
    /// Take a backup now, or list, verify or export those that there are
    Backup(backup::Args),
    /// Bring the cluster back from its surviving servers or from a backup
    Restore(restore::Args),
    /// Commands for the machine that is to be a node
    Node(node::Args),
    /// Show the steps that a node would take, and write its files elsewhere
    Plan(plan::Args),
    /// List or download all that a site with no internet needs
    Artifacts(artifacts::Args),
    /// Report every mistake in a document, user-data or a cluster directory
    Validate(validate::Args),
    /// Print the JSON Schema of a document
    Schema(schema::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Write the manual page of every command into a directory
    Man(man::Args),
}

impl Cli {
    /// The parser whose help has examples.
    pub fn with_examples() -> clap::Command {
        examples::add_to(<Self as clap::CommandFactory>::command(), "")
    }

    pub async fn run(self) -> anyhow::Result<()> {
        match self.command {
            Command::Init(args) => init::run(args).await,
            Command::Import(args) => import::run(args).await,
            Command::Render(args) => render::run(args).await,
            Command::Up(args) => up::run(args).await,
            Command::Open(args) => open::run(args).await,
            Command::Status(args) => status::run(args).await,
            Command::Kubeconfig(args) => kubeconfig::run(args).await,
            Command::Apply(args) => apply::run(args).await,
            Command::Remove(args) => remove::run(args).await,
            Command::Rotate(args) => rotate::run(args).await,
            Command::Approve(args) => approve::run(args).await,
            Command::Reinstall(args) => reinstall::run(args).await,
            Command::Logs(args) => logs::run(args).await,
            Command::Support(args) => support::run(args).await,
            Command::Reboot(args) => reboot::run(args).await,
            Command::Access(args) => access::run(args).await,
            Command::Backup(args) => backup::run(args).await,
            Command::Restore(args) => restore::run(args).await,
            Command::Node(args) => node::run(args).await,
            Command::Plan(args) => plan::run(args).await,
            Command::Artifacts(args) => artifacts::run(args).await,
            Command::Validate(args) => validate::run(args).await,
            Command::Schema(args) => schema::run(args).await,
            Command::Completions(args) => completions::run(args).await,
            Command::Man(args) => man::run(args).await,
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct DirArgs {
    /// The cluster directory
    pub dir: PathBuf,
    /// Change a value of cluster.yaml for this run, such as pools.agent.count=3
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub sets: Vec<String>,
}

impl DirArgs {
    pub(crate) fn load(&self) -> anyhow::Result<ClusterDir> {
        ClusterDir::load(&self.dir, &self.sets)
    }
}

/// Reads a span that ends, or bare seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match text.trim().parse().map(Span::Seconds).or_else(|_| text.parse()) {
        Ok(Span::Seconds(seconds)) => Ok(Duration::from_secs(seconds.into())),
        _ => Err("write a duration like 90, 90s, 5m or 1h30m".into()),
    }
}

#[derive(clap::Args)]
pub(crate) struct Timeout {
    /// Give up after this long, such as 90s or 5m, with exit status 3 [default: never]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    timeout: Option<Duration>,
}

impl Timeout {
    /// `awaited` says, once time has run out, what was still missing.
    async fn limit<T>(
        &self,
        work: impl Future<Output = anyhow::Result<T>>,
        awaited: impl FnOnce() -> String,
    ) -> anyhow::Result<T> {
        let Some(limit) = self.timeout else { return work.await };
        let late = |_| TimedOut(format!("timed out after {} s: {}", limit.as_secs(), awaited()));
        tokio::time::timeout(limit, work).await.map_err(late)?
    }
}

/// Has the user type `word` before something that cannot be undone.
fn confirm(warning: &str, word: &str) -> anyhow::Result<()> {
    let stdin = std::io::stdin();
    anyhow::ensure!(
        stdin.is_terminal(),
        BadInput(format!("{warning} To go ahead without a terminal, add --yes."))
    );
    write!(std::io::stderr(), "{warning}\nType {word} to go ahead: ")?;
    let mut answer = String::new();
    stdin.read_line(&mut answer)?;
    anyhow::ensure!(answer.trim() == word, "not confirmed; nothing was changed");
    Ok(())
}

/// Writes to stdout. Unlike `print!`, it bears a reader that has gone, as `head` does.
pub(crate) fn print(text: impl AsRef<[u8]>) -> anyhow::Result<()> {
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
    } else if error.is::<Drift>() {
        4
    } else {
        1
    }
}
