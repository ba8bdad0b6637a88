use super::admitting::{admit_by_rules, ask_about_machines};
use super::status::{Screen, await_seed, watch};
use super::{DirArgs, Timeout, kubeconfig, print};
use crate::log::say;
use crate::net::Retry;
use crate::operator::overview::Overview;
use crate::operator::overview::shortfall::summary;
use crate::operator::remote::Remote;
use crate::seed::{Seed, SeedError};
use anyhow::Result;
use std::io::IsTerminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    dir: DirArgs,
    #[command(flatten)]
    target: kubeconfig::Target,
    /// Print one line of JSON for each change, and everything else to stderr
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    timeout: Timeout,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let mut remote = Remote::new(args.dir.load()?)?;
    let target = args.target.path()?;
    remote.resolve_secrets().await?;
    let screen = Screen::new(args.json);
    let overview =
        args.timeout.limit(form(&remote, &screen, args.json), || screen.awaited().borrow().clone()).await?;
    screen.finish(&overview)?;
    let drift = remote.drift().await?.unwrap_or_default();
    let notes = format!("{drift}{}", kubeconfig::merge(&target, &kubeconfig::fetch(&remote).await?)?);
    if args.json {
        say(notes.trim_end());
        return Ok(());
    }
    print(notes)
}

async fn form(remote: &Remote, screen: &Screen, json: bool) -> Result<Overview> {
    let mut retry = Retry::new();
    while let Err(SeedError::Silent(problem)) = remote.seed.view(None).await {
        await_seed(screen, problem, &mut retry).await?;
    }
    remote.open(false).await?;
    let formed = watch(remote, screen, |overview| {
        let shortfall = overview.shortfall(&remote.dir.spec);
        let is_due = overview.cluster.is_some() && !shortfall.is_empty();
        screen.show_with(overview, is_due.then(|| format!("not done yet: {}", summary(&shortfall))))?;
        screen.awaited().replace(summary(&shortfall));
        Ok(shortfall.is_empty())
    });
    let log = |line: &String| {
        if json {
            say(line);
            Ok(())
        } else {
            screen.add(line)
        }
    };
    let can_ask = !json && std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    tokio::select! {
        overview = formed => overview,
        Err(error) = admit_by_rules(remote, |_, lines| lines.iter().try_for_each(log)) => Err(error),
        Err(error) = ask_about_machines(remote, screen), if can_ask => Err(error),
    }
}
