mod adopt;
mod backup;

use super::{Timeout, confirm, print};
use crate::host::{Host, Verdict};
use crate::log::say;
use crate::node::image::reset;
use crate::node::{disks, doctor, document, lock, run as resident};
use anyhow::{Context, Result, ensure};
use nodeseed_core::model::status::{NodeStatus, STATUS_PATH};
use nodeseed_core::model::step::Step;
use nodeseed_core::problem::{BadInput, Problem};
use nodeseed_core::spec::{NODE_DOCUMENT_PATH, NodeDocument};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make this machine a node, then stay resident. This rewrites the machine
    Run(Document),
    /// Block until this node has joined
    Wait(Timeout),
    /// Show where this node stands
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Check whether this machine can be a node, and change nothing
    Doctor {
        #[command(flatten)]
        document: Document,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// On a server that something else built: let new nodes join its cluster through the seed. Restarts nothing
    Adopt {
        #[command(flatten)]
        document: Document,
        #[command(flatten)]
        timeout: Timeout,
    },
    /// Take a backup of this server now, and print where it is
    Backup(Document),
    /// Take a standalone server back to a backup
    Restore(backup::RestoreArgs),
    /// Take the mounts and the datastore that are here now for this node's own, as after a restore by hand
    AcceptDisks {
        /// Do not ask
        #[arg(long)]
        yes: bool,
    },
    /// Drain this node, take it out of the cluster and of etcd, and stop Kubernetes here
    Leave(super::leave::Args),
    /// Put a distribution and its container images into an image, so that its first boot downloads nothing
    Bake(super::bake::Args),
    /// Put back the rules that keep a server's pods from its user-data. Kubernetes's services run this as they start
    BlockPods,
    /// End this server's API server, within five seconds. systemd runs this as the machine goes down
    StopApiServer,
    /// Erase everything of the cluster from this machine. The cluster is not told
    Reset {
        #[command(flatten)]
        document: Document,
        /// Keep the node document, so that the machine joins again at its next boot
        #[arg(long)]
        keep_document: bool,
        /// Also erase the machine id, host name, SSH host keys, logs and cloud-init's state, before taking an image
        #[arg(long)]
        for_image: bool,
        /// Do not ask
        #[arg(long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
struct Document {
    /// The node document, or user-data that holds it [default: /etc/nodeseed/config.yaml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Document {
    fn path(&self) -> &Path {
        self.config.as_deref().unwrap_or(Path::new(NODE_DOCUMENT_PATH))
    }

    async fn read(&self) -> Result<NodeDocument> {
        let missing = || {
            BadInput(format!(
                "no node document at {}\nfix: name the server's user-data with --config",
                self.path().display()
            ))
        };
        Ok(document::read_document(self.path()).await?.ok_or_else(missing)?)
    }

    /// Whoever names a file is there to hear that it is wrong; a booting node can only report it.
    fn check(&self) -> Result<()> {
        let Some(path) = &self.config else { return Ok(()) };
        ensure!(
            crate::userdata::load(path)?.is_some(),
            BadInput(format!("{}: no node document there", path.display()))
        );
        Ok(())
    }
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let host = Host::new();
    match args.command {
        Command::Run(document) => {
            document.check()?;
            let _lock = lock::lock(&host)?;
            resident::run(host, document.path()).await;
            Ok(())
        }
        Command::Wait(timeout) => await_joined(&host, &timeout).await,
        Command::Status { json: true } => print(format!("{:#}\n", serde_json::json!(status(&host)?))),
        Command::Status { json: false } => print(status(&host)?.to_string()),
        Command::Doctor { document, json } => {
            document.check()?;
            let findings = doctor::examine(&host, document.path()).await?;
            if json {
                print(format!("{:#}\n", serde_json::json!({"checks": findings})))?;
            }
            for finding in findings.iter().filter(|_| !json) {
                let verdict = format!("{:?}", finding.verdict).to_lowercase();
                let fix =
                    finding.fix.as_ref().map(|fix| format!("{:20}fix: {fix}\n", "")).unwrap_or_default();
                print(format!("{verdict:9} {:9} {}\n{fix}", finding.check, finding.detail))?;
            }
            ensure!(
                findings.iter().all(|finding| finding.verdict != Verdict::Broken),
                "this machine cannot be a node as it is"
            );
            Ok(())
        }
        Command::Adopt { document, timeout } => adopt::run(&host, &document, &timeout).await,
        Command::Backup(document) => backup::back_up(&host, &document).await,
        Command::Restore(args) => backup::restore(&host, args).await,
        Command::AcceptDisks { yes } => {
            lock::require_root()?;
            if !yes {
                confirm(
                    "If this is not its cluster's data, this server will serve another cluster.",
                    &host.hostname(),
                )?;
            }
            disks::accept(&host)?;
            print("this node now starts with the disks and the data that it has\n")
        }
        Command::StopApiServer => crate::node::power_off::stop_api_server(&host).await,
        Command::BlockPods => crate::node::blocking::restore(&host),
        Command::Leave(args) => super::leave::run(&host, args).await,
        Command::Bake(args) => super::bake::run(args).await,
        Command::Reset { document, keep_document, for_image, yes } => {
            if !yes {
                confirm(
                    "This erases all of the cluster's data on this machine, etcd's included.",
                    &host.hostname(),
                )?;
            }
            let host = host.with_progress(Rc::new(|line| say(&line)));
            reset::reset(&host, document::read_document(document.path()).await.ok().flatten().as_ref())
                .await?;
            if !keep_document {
                // What is under `seed` is no copy but cloud-init's source, which only an image must lose.
                let source = Vec::from_iter(for_image.then(|| Step::remove("/var/lib/cloud/seed")));
                host.apply(&[reset::document_removal(&host), source].concat()).await?;
            }
            if for_image {
                host.apply(&host.anonymity_steps()).await?;
            }
            Ok(())
        }
    }
}

async fn await_joined(host: &Host, timeout: &Timeout) -> Result<()> {
    let joined = async {
        while !status(host).is_ok_and(|status| status.progress.joined) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    };
    timeout.limit(joined, || status(host).map_or_else(|error| error.to_string(), |it| it.standing())).await
}

pub(crate) fn status(host: &Host) -> Result<NodeStatus> {
    let idle =
        || Problem::new("nodeseed has not run since this machine booted", "start the nodeseed service");
    serde_json::from_str(&host.read(STATUS_PATH)?.ok_or_else(idle)?)
        .with_context(|| format!("{STATUS_PATH} is unreadable"))
}
