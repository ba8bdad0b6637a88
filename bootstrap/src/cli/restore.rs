use super::backup::reading_progress;
use super::status::{Screen, watch};
use super::{DirArgs, Timeout, confirm, print};
use crate::operator::overview::Overview;
use crate::operator::overview::text::duration;
use crate::operator::remote::Remote;
use crate::operator::restoring::{self, Choice, Plan};
use anyhow::{Result, ensure};
use jiff::Timestamp;
use nodeseed_core::model::backup::Server;
use nodeseed_core::problem::Problem;

const NO_ANSWER: &str = "no server has answered yet; if none runs, boot one from the servers' user-data";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    dir: DirArgs,
    /// This backup, by its id or as a file, even if there is newer data or the cluster runs [default: the newest data]
    #[arg(long, value_name = "ID|FILE")]
    from: Option<String>,
    /// Servers that are destroyed or will stay off, by name or address. The restore does not wait for their answer
    #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    gone: Vec<String>,
    /// Say what would be used and what would be lost, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    timeout: Timeout,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let choice = args.from.as_deref().map(Choice::parse).transpose()?;
    let mut remote = Remote::new(args.dir.load()?)?;
    remote.resolve_secrets().await?;
    let plan = restoring::plan(&remote, choice, &args.gone, &reading_progress()).await?;
    print(describe(&plan))?;
    if args.dry_run {
        return print("nothing was changed\n");
    }
    let name = &remote.dir.spec.name;
    if !args.yes {
        confirm(&format!("This stops every server of {name} until the restore is done."), name)?;
    }
    let era = restoring::order(&remote, plan).await?;
    print(format!(
        "the order is out, in era {era}; the servers go on with it whatever becomes of this command\n"
    ))?;
    let screen = Screen::new(false);
    let follow = watch(&remote, &screen, |overview| {
        let replaced = Problem::new("a later order has replaced this one", "`nodeseed status` shows it");
        ensure!(overview.era <= era, replaced);
        let awaited = unfinished(overview, era);
        // The nodes' own lines say the rest.
        screen.show_with(overview, awaited.clone().filter(|awaited| awaited == NO_ANSWER))?;
        Ok(awaited.map(|awaited| screen.awaited().replace(awaited)).is_none())
    });
    screen.finish(&args.timeout.limit(follow, || screen.awaited().borrow().clone()).await?)?;
    let drift = remote.drift().await?.unwrap_or_default();
    print(format!(
        "cluster {name} is restored\n{drift}next: run `nodeseed kubeconfig`, and look at `nodeseed access DIR list`\n"
    ))
}

fn describe(Plan { order, survivors, is_rewind, .. }: &Plan) -> String {
    let survivors = if order.is_chosen { String::new() } else { survivors.join(", ") };
    let mut lines = Vec::new();
    if let Some(id) = &order.backup {
        let age = duration(Timestamp::now().duration_since(id.time).as_secs().max(0).unsigned_abs() * 1000);
        let check = if order.is_shared {
            "which is good"
        } else {
            "which is on a server's own disk, and is checked there"
        };
        lines.push(format!("backup:  {id}, {age} old, {check}"));
    }
    lines.push(match (&order.backup, survivors.is_empty()) {
        (_, false) => format!("source:  the newest data among {survivors} and the backups\nlost:    any last writes that no survivor had"),
        (Some(id), true) if order.is_chosen => format!("source:  that backup\nlost:    all that was written since {}", id.time),
        (Some(id), true) => format!("source:  that backup, unless a server answers with newer data\nlost:    all that was written since {}", id.time),
        (None, true) => "source:  none is known; the restore waits for a server that answers with data".into(),
    });
    lines.extend(is_rewind.then(|| {
        "rewind:  the cluster runs; each server keeps its present data as a backup on its own disk".into()
    }));
    let (gone, awaited): (Vec<&Server>, Vec<_>) =
        order.awaited.iter().partition(|server| order.is_gone(server));
    for (label, servers) in
        [("awaited:", awaited), ("gone:   ", gone)].into_iter().filter(|(_, servers)| !servers.is_empty())
    {
        lines.push(format!("{label} {}", Vec::from_iter(servers.iter().map(ToString::to_string)).join(", ")));
    }
    lines.join("\n") + "\n"
}

/// What is still missing, if anything.
fn unfinished(overview: &Overview, era: u64) -> Option<String> {
    let servers =
        Vec::from_iter(overview.live_servers().filter(|node| node.status.progress.era == Some(era)));
    match servers.iter().find(|node| !node.status.healthy) {
        _ if servers.is_empty() => Some(NO_ANSWER.into()),
        Some(node) => Some(format!("{}: {}", node.status.name, node.status.activity())),
        None => (overview.era < era || overview.cluster.is_none()).then(|| overview.headline()),
    }
}
