use super::commentary::Commentary;
use super::{DirArgs, Timeout, print};
use crate::config::Spec;
use crate::keeper::labels::Kind;
use crate::keeper::ledger::{Ledger, parse_spec};
use crate::keeper::rollout::{self, Verdict};
use crate::kube::marks::{self, Entry};
use crate::operator::admin::Admin;
use crate::operator::remote::Remote;
use crate::operator::{change, render, rotation};
use crate::problem::Problem;
use anyhow::{Result, bail};
use serde_json::json;
use std::time::{Duration, Instant};

const REFRESH: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    dir: DirArgs,
    /// Show the difference, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the difference as JSON
    #[arg(long, requires = "dry_run")]
    json: bool,
    #[command(flatten)]
    timeout: Timeout,
}

pub async fn run(args: Args) -> Result<()> {
    let mut remote = Remote::new(args.dir.load()?)?;
    remote.resolve_secrets().await?;
    let commentary = Commentary::new();
    commentary.awaited.replace("the cluster's API has not answered".into());
    args.timeout.limit(apply(&args, &remote, &commentary), || commentary.awaited.borrow().clone()).await
}

async fn apply(args: &Args, remote: &Remote, commentary: &Commentary) -> Result<()> {
    let (admin, to) = (remote.admin().await?, &remote.dir.spec);
    let nodes = admin.call(async |api| Entry::list(api, "").await).await?;
    let from = parse_spec(&admin.insist(Ledger::get).await?.spec)?;
    change::check(&from, to, &nodes)?;
    let (differences, restarted) = (change::differences(&from, to), change::restarted_pools(&from, to)?);
    if args.json {
        return print(format!("{:#}\n", json!({"differences": differences, "restartedPools": restarted})));
    }
    print(differences.iter().map(|difference| format!("{difference}\n")).collect::<String>())?;
    print(match (differences.is_empty(), restarted.is_empty()) {
        (true, _) => "the cluster has this spec already\n".into(),
        (false, true) => "no node restarts\n".into(),
        (false, false) => format!("nodes restart, in turn, in the pools: {}\n", restarted.join(", ")),
    })?;
    if args.dry_run {
        return Ok(());
    }
    let edit = |ledger: &mut Ledger| {
        // Another operator may have been first.
        let current = parse_spec(&ledger.spec)?;
        change::check(&current, to, &nodes)?;
        rotation::record(ledger, &remote.dir)?;
        change::record(ledger, to)?;
        Ok(!change::differences(&current, to).is_empty())
    };
    admin.call(async |api| Ledger::change(api, edit).await).await?;
    if differences
        .iter()
        .any(|difference| difference.key.ends_with(".role") || difference.key.starts_with("generations"))
    {
        render::write(&remote.dir)?;
        print("the user-data has been written again\n")?;
    }
    resume(&admin, &nodes, commentary).await?;
    follow(&admin, to, commentary).await
}

async fn await_keeper(admin: &Admin, commentary: &Commentary) -> Result<Ledger> {
    loop {
        let ledger = admin.insist(Ledger::get).await?;
        if !ledger.stale {
            return Ok(ledger);
        }
        commentary.awaited.replace("the keeper has yet to pass the change on".into());
        tokio::time::sleep(REFRESH).await;
    }
}

/// Only once the new spec is out, lest a node that failed try the old one again.
async fn resume(admin: &Admin, nodes: &[Entry], commentary: &Commentary) -> Result<()> {
    await_keeper(admin, commentary).await?;
    let is_stuck =
        |node: &&Entry| node.failure.is_some() || (node.turn.is_some() && !node.is_live() && !node.is_server);
    for node in nodes.iter().filter(is_stuck) {
        commentary.say("resuming", format!("resuming after {}", node.name))?;
        let (turn, failure) = (json!({marks::TURN: null}), json!({marks::FAILURE: null}));
        admin.insist(async |api| marks::set(api, &node.name, turn.clone(), failure.clone()).await).await?;
    }
    Ok(())
}

async fn follow(admin: &Admin, spec: &Spec, commentary: &Commentary) -> Result<()> {
    loop {
        let orders = await_keeper(admin, commentary).await?.orders;
        let asked = Instant::now();
        let nodes = admin.insist(async |api| Entry::list(api, marks::POOL).await).await?;
        for node in &nodes {
            let step = match (node.turn.as_deref(), rollout::is_behind(node, &orders)) {
                (Some(marks::DRAINING), _) => "draining",
                (Some(_), _) => "changing",
                (None, false) if commentary.has_mentioned(&node.name) => "done",
                (None, true) if !node.is_live() => "silent; it changes when it returns",
                _ => continue,
            };
            commentary.say(&node.name, format!("{}: {step}", node.name))?;
        }
        let awaited = match rollout::judge(&nodes, spec, &orders) {
            Verdict::Halted(failure) => bail!(Problem::new(
                format!("the rollout has halted: {failure}"),
                "mend the cause or cluster.yaml, then run `nodeseed apply` again",
            )),
            Verdict::Waits(awaited) => awaited,
            Verdict::Turns(chosen) => format!("the turn of {}", chosen[0].name),
            Verdict::Done => match nodes.iter().find(|node| lacks_marks(node, spec)) {
                Some(node) => format!("the keeper to finish with {}", node.name),
                None => return print("the cluster runs this spec\n"),
            },
        };
        if nodes.iter().all(|node| node.turn.is_none() || !node.is_live())
            && nodes.iter().any(|node| !node.is_live())
        {
            commentary.say("rollout", format!("waiting for {awaited}"))?;
        }
        commentary.awaited.replace(format!("still waiting for {awaited}; the rollout goes on by itself"));
        tokio::time::sleep(REFRESH.max(4 * asked.elapsed())).await;
    }
}

fn lacks_marks(node: &Entry, spec: &Spec) -> bool {
    let Some(pool) =
        node.pool.as_deref().filter(|pool| node.serial.is_some() && spec.role_of(pool).is_some())
    else {
        return false;
    };
    let differs = |kind: Kind, has: &Option<String>| {
        has.as_deref().is_none_or(|has| has != marks::OWN && has != kind.digest(spec, pool))
    };
    let is_cordoned = node.is_cordoned_by_keeper && node.leaving.is_none();
    differs(Kind::Labels, &node.labels) || differs(Kind::Taints, &node.taints) || is_cordoned
}
