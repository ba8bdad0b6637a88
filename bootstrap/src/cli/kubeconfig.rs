use super::{DirArgs, print};
use crate::operator::logins;
use crate::operator::merge::merge_kubeconfig;
use crate::operator::remote::Remote;
use anyhow::Result;
use nodeseed_core::problem::BadInput;
use nodeseed_core::spec::yaml;
use serde_json::Value;
use std::path::{Path, PathBuf};
use tokio::signal::unix::{SignalKind, signal};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    dir: DirArgs,
    #[command(flatten)]
    target: Target,
    /// Print it, key and all, instead of merging
    #[arg(long, conflicts_with = "kubeconfig")]
    print: bool,
}

#[derive(clap::Args)]
pub(crate) struct Target {
    /// The file to merge into [default: the first in $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl Target {
    pub(crate) fn path(&self) -> Result<PathBuf> {
        let homeless =
            || BadInput("neither KUBECONFIG nor HOME is set: name a file with --kubeconfig".into());
        Ok(logins::files(self.kubeconfig.as_deref()).into_iter().next().ok_or_else(homeless)?)
    }
}

pub(crate) async fn fetch(remote: &Remote) -> Result<Value> {
    match remote.kubeconfig().await? {
        Some(kubeconfig) => Ok(kubeconfig),
        None => Err(remote.why_no_cluster().await.into()),
    }
}

/// Returns a line that says what was done. It must be a command's last step: from here on no signal ends the
/// program, which would leave the lock that kubectl heeds.
pub(crate) fn merge(path: &Path, kubeconfig: &Value) -> Result<String> {
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup(), SignalKind::quit()] {
        drop(signal(kind)?);
    }
    let context = merge_kubeconfig(path, &logins::listed(), kubeconfig)?;
    Ok(format!("kubectl now uses the context {context} in {}\n", path.display()))
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let kubeconfig = fetch(&Remote::new(args.dir.load()?)?).await?;
    print(if args.print { yaml::write(&kubeconfig) } else { merge(&args.target.path()?, &kubeconfig)? })
}
