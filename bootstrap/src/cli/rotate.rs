use super::{DirArgs, Timeout, print};
use crate::operator::remote::Remote;
use crate::operator::{render, rotation};
use crate::seed::Seed;
use anyhow::{Result, ensure};
use nodeseed_core::model::cluster_state::parse_spec;
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::problem::BadInput;
use std::collections::BTreeSet;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    dir: DirArgs,
    /// The agents' key, or the key that encrypts Secrets, which also turns that on where it is off
    #[arg(value_parser = ["agent", "secrets"])]
    key: String,
    #[command(flatten)]
    timeout: Timeout,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    if args.key == "secrets" {
        let late = || "the servers go on by themselves; run this again to follow them".to_owned();
        return args.timeout.limit(super::rotate_secrets::run(&Remote::new(args.dir.load()?)?), late).await;
    }
    let late = || "the seed may still take the earlier key; run this again".to_owned();
    args.timeout.limit(rotate(&args.dir), late).await
}

async fn rotate(dir: &DirArgs) -> Result<()> {
    let remote = Remote::new(dir.load()?)?;
    let admin = remote.admin().await?;
    let current = parse_spec(&admin.state().await?.spec)?.generations.agent;
    // A later one in the file is a rotation that was cut short.
    if remote.dir.spec.generations.agent <= current {
        let mut next = dir.load()?;
        next.spec.generations.agent = current + 1;
        render::check(&next)?;
        rotation::write_generation(&remote.dir, current + 1)?;
    }
    let remote = Remote::new(dir.load()?)?;
    ensure!(remote.dir.spec.generations.agent > current, BadInput("leave `generations` out of --set".into()));
    let written = render::write(&remote.dir)?;
    let folders: BTreeSet<_> =
        written.iter().filter_map(|path| Some(path.parent()?.display().to_string())).collect();
    admin.change_state(|state| rotation::record(state, &remote.dir)).await?;
    let (keys, mut seen) = (remote.dir.keyring(), None);
    loop {
        let view = remote.seed.view(seen.as_deref()).await?;
        let sealed_for = OpenedRecords::open(&view.records, &keys.server)?.and_then(|opened| opened.keys);
        if sealed_for.is_some_and(|theirs| theirs.agent.id() == keys.agent.id()) {
            break;
        }
        seen = Some(view.tag);
    }
    print(format!(
        "the agents' key is at generation {}, and earlier user-data no longer joins\n\
         next: give new agents the user-data in {}, give the seed the new seed.yaml, and commit cluster.yaml\n",
        remote.dir.spec.generations.agent,
        Vec::from_iter(folders).join(", ")
    ))
}
