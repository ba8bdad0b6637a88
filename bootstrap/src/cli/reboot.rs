use super::commentary::Commentary;
use super::rollout::REFRESH;
use super::{DirArgs, Timeout, confirm, print};
use crate::operator::admin::Admin;
use crate::operator::overview::shortfall::summary;
use crate::operator::remote::Remote;
use crate::operator::requests::{Addressee, find};
use anyhow::{Result, bail, ensure};
use nodeseed_core::model::cluster_state::ClusterState;
use nodeseed_core::model::node::Nodes;
use nodeseed_core::model::requests::Ask;
use nodeseed_core::problem::{BadInput, Problem};
use nodeseed_core::rules::{reboots, rollout};
use std::collections::BTreeSet;
use std::time::Instant;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    dir: DirArgs,
    /// The nodes' names [default: all, or those of --pool]
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    /// Every node of this pool. May be repeated
    #[arg(long = "pool", value_name = "NAME")]
    pools: Vec<String>,
    /// Reboot the named nodes at once, with no drain, hook or turn. It needs only the seed
    #[arg(long, requires = "nodes", conflicts_with = "pools")]
    now: bool,
    /// Do not ask before --now
    #[arg(long, requires = "now")]
    yes: bool,
    #[command(flatten)]
    timeout: Timeout,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let (remote, commentary) = (Remote::new(args.dir.load()?)?, Commentary::new());
    if args.now && !args.yes {
        confirm("This drains nothing, and does not look whether etcd keeps its quorum.", "reboot")?;
    }
    commentary.awaited.replace("the cluster has not answered".into());
    args.timeout.limit(reboot(&args, &remote, &commentary), || commentary.awaited.borrow().clone()).await
}

async fn reboot(args: &Args, remote: &Remote, commentary: &Commentary) -> Result<()> {
    let (direct, names) = without_turn(args, remote).await?;
    let mut ordered = None;
    if args.nodes.is_empty() || !names.is_empty() || !args.pools.is_empty() {
        let admin = remote.admin().await?;
        admin.check_api().await?;
        let (state, nodes) = admin.state_and_nodes().await?;
        let chosen = chosen(&state, &nodes, &names, args, commentary)?;
        admin.change_roster(|roster, nodes| reboots::order(roster, nodes, &chosen)).await?;
        ordered = Some((admin, chosen));
    }
    for node in direct {
        node.ask(remote, Ask::Reboot { forced: args.now }).await?;
        print(format!("{} is rebooting\n", node.name))?;
    }
    let Some((admin, chosen)) = ordered else { return Ok(()) };
    follow(&admin, &chosen, commentary).await?;
    print(format!("rebooted, and well again: {}\n", summary(&chosen)))
}

/// The named nodes that the cluster does not count on, or all with `--now`; and the other names.
async fn without_turn(args: &Args, remote: &Remote) -> Result<(Vec<Addressee>, Vec<String>)> {
    let (mut direct, mut others) = (Vec::new(), Vec::new());
    if args.nodes.is_empty() {
        return Ok((direct, others));
    }
    let overview = if args.now { Some(remote.overview().await?) } else { remote.overview().await.ok() };
    for name in &args.nodes {
        match overview.as_ref().map(|overview| find(overview, name)) {
            Some(found) if args.now => direct.push(Addressee::of(found?)?),
            Some(Ok(node)) if node.status.progress.cluster.is_none() => direct.push(Addressee::of(node)?),
            _ => others.push(name.to_lowercase()),
        }
    }
    Ok((direct, others))
}

fn chosen(
    state: &ClusterState,
    nodes: &Nodes,
    names: &[String],
    args: &Args,
    commentary: &Commentary,
) -> Result<Vec<String>> {
    let roster = &state.roster;
    let refuse = |cause: String| BadInput(format!("{cause}. Nothing was changed"));
    ensure!(
        !roster.is_inherited,
        refuse("the cluster's keeper is too old for this; upgrade a server first".into())
    );
    rollout::refuse_if_halted(state)?;
    if let Some(name) = names.iter().find(|name| !roster.nodes.contains_key(*name)) {
        bail!(refuse(format!("the cluster has no node named {name:?}; `nodeseed status` lists them")));
    }
    let pools = Vec::from_iter(args.pools.iter().map(|pool| pool.to_lowercase()));
    if let Some(pool) =
        pools.iter().find(|pool| roster.nodes.values().all(|entry| entry.pool() != Some(pool)))
    {
        bail!(refuse(format!("the cluster has no node in a pool named {pool:?}")));
    }
    let mut chosen = Vec::new();
    for (name, entry) in &roster.nodes {
        let is_in_pool = pools.iter().any(|pool| entry.pool() == Some(pool));
        match reboots::obstacle(name, entry, nodes) {
            Some(obstacle) if names.contains(name) => {
                bail!(refuse(format!("{name} {obstacle}, so it gets no turn; --now needs none")))
            }
            _ if !(names.contains(name) || is_in_pool || (args.nodes.is_empty() && pools.is_empty())) => {}
            Some(obstacle) => commentary.print(&format!("{name} {obstacle}, and is left out"))?,
            None => chosen.push(name.clone()),
        }
    }
    ensure!(!chosen.is_empty(), refuse("no node is left to reboot".into()));
    Ok(chosen)
}

async fn follow(admin: &Admin, chosen: &[String], commentary: &Commentary) -> Result<()> {
    let mut due = BTreeSet::from_iter(chosen.iter().cloned());
    while !due.is_empty() {
        let asked = Instant::now();
        let (state, nodes) = admin.state_and_nodes().await?;
        if let Some((name, failure)) =
            state.roster.nodes.iter().find_map(|(name, it)| Some((name, it.failure.as_ref()?)))
        {
            let left = summary(&Vec::from_iter(due));
            let fix = format!("fix the cause, then run `nodeseed reboot` for those that are left: {left}");
            bail!(Problem::new(format!("the reboots have halted: {name} failed: {failure}"), fix));
        }
        for name in due.clone() {
            let (entry, node) = (state.roster.nodes.get(&name), nodes.get(&name));
            let step = match entry
                .map(|entry| (entry.reboots, entry.turn.as_ref().filter(|turn| turn.reboots())))
            {
                None => "has left the cluster",
                Some((_, Some(turn))) if turn.is_granted => "rebooting",
                Some((_, Some(_))) => "draining",
                Some((false, None)) if node.is_some_and(|node| !node.labels.progress.is_cordoned) => "done",
                Some(_) => continue,
            };
            commentary.say(&name, format!("{name}: {step}"))?;
            due.retain(|other| *other != name || ["rebooting", "draining"].contains(&step));
        }
        let silent =
            Vec::from_iter(nodes.values().filter(|node| !node.is_live()).map(|node| node.name.clone()));
        if !silent.is_empty() {
            commentary.say("silent", format!("silent: {}", summary(&silent)))?;
        }
        let left = summary(&Vec::from_iter(due.clone()));
        commentary.awaited.replace(format!("still waiting for {left}; the reboots go on by themselves"));
        tokio::time::sleep(REFRESH.max(4 * asked.elapsed()).min(10 * REFRESH)).await;
    }
    Ok(())
}
