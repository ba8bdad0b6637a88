use super::{DirArgs, confirm, print};
use crate::operator::approvals::Approvals;
use crate::operator::remote::Remote;
use crate::operator::requests::{Addressee, find};
use anyhow::Result;
use nodeseed_core::model::admission::Decision;
use nodeseed_core::model::requests::Ask;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    dir: DirArgs,
    /// The code on the console of a machine that waits, or the name of a node that has been removed
    machine: String,
    /// Do not ask
    #[arg(long)]
    yes: bool,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let remote = Remote::new(args.dir.load()?)?;
    let overview = remote.full_overview().await?;
    let ask = |name: &str| {
        if args.yes {
            Ok(())
        } else {
            confirm(&format!("This erases all that is on the system's disk of {name}."), "reinstall")
        }
    };
    if let Some(waiting) = overview.waiting.iter().find(|it| args.machine.parse().as_ref() == Ok(&it.code)) {
        ask(&waiting.described())?;
        Approvals::new(&remote).tell(&waiting.code, &Decision::Reinstall).await?;
    } else {
        let node = Addressee::of(find(&overview, &args.machine)?)?;
        ask(&node.name)?;
        node.ask(&remote, Ask::Reinstall).await?;
    }
    print(format!("{} is told to install again\n", args.machine))
}
