use super::{DirArgs, Timeout, confirm, parse_duration, print};
use crate::log::say;
use crate::net::Retry;
use crate::operator::remote::Remote;
use crate::seed::{Seed, SeedError};
use nodeseed_protocol::{RefusalKind, State};
use std::cell::RefCell;
use std::time::Duration;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    dir: DirArgs,
    /// Found a new cluster under the same keys, giving up any that exists
    #[arg(long)]
    replace: bool,
    /// Do not ask before replacing
    #[arg(long, requires = "replace")]
    yes: bool,
    /// Wait this long for the seed to answer, such as 90s or 5m, then exit with status 3 [default: do not wait]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    timeout: Option<Duration>,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let mut remote = Remote::new(args.dir.load()?)?;
    let name = remote.dir.spec.name.clone();
    if args.replace && !args.yes {
        confirm(
            &format!("If {name} still runs, this makes a second cluster, and new nodes will join that one."),
            &name,
        )?;
    }
    remote.resolve_secrets().await?;
    if args.timeout.is_some() {
        await_seed(&remote.seed, Timeout { timeout: args.timeout }).await?;
    }
    match remote.open(args.replace).await? {
        State::Open | State::Founding if remote.overview().await.is_ok_and(|it| it.restoring) => {
            print(format!("cluster {name} is being restored\n"))
        }
        State::Established => print(format!(
            "cluster {name} is established already\n{}",
            remote.drift().await?.unwrap_or_default()
        )),
        State::Founding => print(format!("cluster {name} is being created\n")),
        _ => print(format!("cluster {name} is open: the first server to ask will create it\n")),
    }
}

/// Any answer but "later" ends the wait: a refused key will not mend itself.
async fn await_seed(seed: &impl Seed, timeout: Timeout) -> anyhow::Result<()> {
    let cause = RefCell::new(String::from("the seed has not answered"));
    let answered = async {
        let mut retry = Retry::new();
        while let Err(error) = seed.view(None).await {
            let is_passing = error.is(RefusalKind::Unavailable) || error.is(RefusalKind::TooMany);
            if !is_passing && !matches!(error, SeedError::Silent(_)) {
                break;
            }
            let problem = error.problem();
            if cause.replace(problem.cause.clone()) != problem.cause {
                say(&format!("waiting for the seed: {problem}"));
            }
            tokio::time::sleep(retry.next_delay()).await;
        }
        Ok(())
    };
    timeout.limit(answered, || cause.take()).await
}
