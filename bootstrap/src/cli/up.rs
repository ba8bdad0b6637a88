use super::commentary::Commentary;
use super::{DirArgs, Timeout, kubeconfig, print};
use crate::net::Retry;
use crate::operator::overview::Sighting;
use crate::operator::remote::Remote;
use crate::problem::Problem;
use crate::seed::{Seed, SeedError};
use anyhow::Result;
use std::time::{Duration, Instant};
use tokio::time::sleep;

const REFRESH: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    dir: DirArgs,
    #[command(flatten)]
    target: kubeconfig::Target,
    #[command(flatten)]
    timeout: Timeout,
}

impl Commentary {
    async fn await_seed(&self, problem: Problem, retry: &mut Retry) -> Result<()> {
        self.say("cluster", format!("waiting for the seed: {problem}"))?;
        self.awaited.replace(problem.cause);
        sleep(retry.next_delay()).await;
        Ok(())
    }
}

pub async fn run(args: Args) -> Result<()> {
    let mut remote = Remote::new(args.dir.load()?)?;
    let target = args.target.path()?;
    remote.resolve_secrets().await?;
    let commentary = Commentary::new();
    args.timeout.limit(watch(&remote, &commentary), || commentary.awaited.borrow().clone()).await?;
    print(remote.drift().await?.unwrap_or_default())?;
    kubeconfig::merge(&target, &kubeconfig::fetch(&remote).await?)
}

async fn watch(remote: &Remote, commentary: &Commentary) -> Result<()> {
    let mut retry = Retry::new();
    while let Err(SeedError::Silent(problem)) = remote.seed.view(None).await {
        commentary.await_seed(problem, &mut retry).await?;
    }
    remote.open(false).await?;
    loop {
        let asked = Instant::now();
        let overview = match remote.overview().await {
            Ok(overview) => overview,
            Err(error) => {
                commentary.await_seed(Problem::of(&error), &mut retry).await?;
                continue;
            }
        };
        retry.reset();
        commentary.say("cluster", overview.headline())?;
        for Sighting { status, .. } in &overview.nodes {
            // A problem outlasts the step that it arose in, and is told once.
            let progress = status.progress.to_string();
            let (step, problem) = progress.split_once('\n').unwrap_or((&progress, ""));
            commentary.say(&status.id, format!("{}: {step}", status.name))?;
            if !problem.is_empty() {
                commentary.say(
                    &format!("problem {}", status.id),
                    format!("{}: {}", status.name, problem.trim_start()),
                )?;
            }
        }
        let shortfall = overview.shortfall(&remote.dir.spec);
        if shortfall.is_empty() {
            return print(format!("\n{overview}\n"));
        }
        commentary.awaited.replace(shortfall.join("; "));
        // The list of a large fleet takes a while, and is then asked for less often.
        sleep(REFRESH.max(4 * asked.elapsed())).await;
    }
}
