use super::{DirArgs, confirm, print};
use crate::operator::remote::Remote;
use nodeseed_protocol::State;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    dir: DirArgs,
    /// Found a new cluster under the same keys, giving up any that exists
    #[arg(long)]
    replace: bool,
    /// Do not ask before replacing
    #[arg(long, requires = "replace")]
    yes: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut remote = Remote::new(args.dir.load()?)?;
    let name = remote.dir.spec.name.clone();
    if args.replace && !args.yes {
        confirm(
            &format!("If {name} still runs, this makes a second cluster, and new nodes will join that one."),
            &name,
        )?;
    }
    remote.resolve_secrets().await?;
    match remote.open(args.replace).await? {
        State::Established if !args.replace => print(format!(
            "cluster {name} is established already\n{}",
            remote.drift().await?.unwrap_or_default()
        )),
        _ => print(format!("cluster {name} is open: the first server to ask will found it\n")),
    }
}
