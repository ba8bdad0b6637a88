use super::commentary::Commentary;
use super::{DirArgs, Timeout, print};
use crate::addons;
use crate::addons::record::Record;
use crate::keeper::labels::Kind;
use crate::kube::nodes;
use crate::log::say;
use crate::operator::admin::Admin;
use crate::operator::checkout::Checkout;
use crate::operator::overview::shortfall::{not_ready, summary};
use crate::operator::remote::Remote;
use crate::operator::{change, refusals, render, rotation, undoing};
use anyhow::{Result, bail, ensure};
use nodeseed_core::model::cluster_state::{ClusterState, parse_spec};
use nodeseed_core::model::node::Node;
use nodeseed_core::model::node_labels;
use nodeseed_core::model::orders::Orders;
use nodeseed_core::problem::{Drift, Problem};
use nodeseed_core::rules::rollout::{self, Verdict};
use nodeseed_core::secret::printable;
use nodeseed_core::spec::{Cni, Spec};
use nodeseed_protocol::random_id;
use serde_json::json;
use std::cell::Cell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

const REFRESH: Duration = Duration::from_millis(500);
const DONE: &str = "done";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    dir: DirArgs,
    /// Show the difference, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the difference as JSON
    #[arg(long, requires = "dry_run")]
    json: bool,
    /// Exit with status 4 if the cluster differs, or has yet to finish changing
    #[arg(long, requires = "dry_run")]
    exit_code: bool,
    /// Go ahead even if that undoes a change which this directory has not seen
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    timeout: Timeout,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let mut remote = Remote::new(args.dir.load()?)?;
    remote.resolve_secrets().await?;
    let commentary = Commentary::new();
    commentary.awaited.replace("the cluster's API has not answered".into());
    args.timeout.limit(apply(&args, &remote, &commentary), || commentary.awaited.borrow().clone()).await
}

async fn apply(args: &Args, remote: &Remote, commentary: &Commentary) -> Result<()> {
    let (admin, to) = (remote.admin().await?, &remote.dir.spec);
    let checkout = Checkout::read(&remote.dir.path, &args.dir.sets)?;
    let nodes = admin.call(async |api| nodes::list(api, "").await).await?;
    let allow = |state: &ClusterState| -> Result<Spec> {
        let from = parse_spec(&state.spec)?;
        refusals::check(&from, to, &nodes)?;
        if !args.force && !checkout.has_seen(&state.history) {
            undoing::check(&state.history, &from, to)?;
        }
        Ok(from)
    };
    let found = admin.state().await?;
    let from = allow(&found)?;
    let (differences, restarted) = (change::differences(&from, to), change::restarted_pools(&from, to)?);
    let rollout = if args.dry_run { rollout_under_way(&nodes, &from, &found.orders) } else { None };
    let verdict = || match args.exit_code && (!differences.is_empty() || rollout.is_some()) {
        true => Err(Drift.into()),
        false => Ok(()),
    };
    if args.json {
        let mut shown = json!({"differences": differences, "restartedPools": restarted});
        if let Some(rollout) = &rollout {
            shown["rollout"] = json!(rollout);
        }
        print(format!("{shown:#}\n"))?;
        return verdict();
    }
    print(differences.iter().map(|difference| format!("{difference}\n")).collect::<String>())?;
    print(match (differences.is_empty(), restarted.is_empty()) {
        (true, _) => "the cluster has this spec already\n".into(),
        (false, true) => "no node restarts\n".into(),
        (false, false) => format!("nodes restart, in turn, in the pools: {}\n", restarted.join(", ")),
    })?;
    if args.dry_run {
        print(rollout.as_ref().map(|rollout| format!("{rollout}\n")).unwrap_or_default())?;
        return verdict();
    }
    let changes_user_data = differences.iter().any(|change::Difference { key, .. }| {
        key.ends_with(".role") || key.starts_with("generations") || key.starts_with("seed.")
    });
    if changes_user_data {
        render::check(&remote.dir)?;
    }
    let addons =
        addons::Change::new(&change::example_server(&from)?, &change::example_server(to)?, found.edition);
    let (id, latest) = (random_id(), Cell::new(None));
    let edit = |state: &mut ClusterState| {
        // Another operator may have been first.
        let (current, history) = (allow(state)?, state.history.clone());
        rotation::record(state, &remote.dir)?;
        change::record(state, to)?;
        undoing::record(&mut state.history, &current, to, &id, checkout.commit.as_deref());
        latest.set(state.history.latest.clone());
        Ok(state.history != history || current.fetched != to.fetched)
    };
    admin.change_state(edit).await?;
    // A pipeline's checkout may be read-only, and has no use for the note.
    if let Some(Err(error)) = latest.take().map(|latest| checkout.note(&remote.dir.path, latest)) {
        say(&format!("warning: {error:#}"));
    }
    if changes_user_data {
        render::write(&remote.dir)?;
        print("the user-data has been written again\n")?;
    }
    resume(&admin, to, &nodes, commentary).await?;
    follow(&admin, to, &nodes, commentary).await?;
    await_health(&admin, remote, &addons, commentary).await?;
    print("the cluster runs this spec\n")
}

fn rollout_under_way(nodes: &[Node], spec: &Spec, orders: &Orders) -> Option<String> {
    let nodes: Vec<Node> = nodes.iter().filter(|node| node.pool.is_some()).cloned().collect();
    let sentence = match rollout::judge(&nodes, spec, orders) {
        Verdict::Done => return None,
        Verdict::Halted(failure) => format!("an earlier rollout has halted: {failure}"),
        Verdict::Waits(awaited) => format!("a rollout is under way, and waits for {awaited}"),
        Verdict::Turns(chosen) => format!("a rollout is under way, and {} is next", chosen[0].name),
    };
    Some(printable(&sentence))
}

async fn await_keeper(admin: &Admin, spec: &Spec, commentary: &Commentary) -> Result<ClusterState> {
    loop {
        let state = admin.state().await?;
        ensure!(
            state.spec == json!(spec) || change::differences(&parse_spec(&state.spec)?, spec).is_empty(),
            Problem::new(
                "the cluster has been given another spec meanwhile",
                "`nodeseed apply --dry-run` shows how it differs"
            )
        );
        if !state.stale {
            return Ok(state);
        }
        commentary.awaited.replace("the keeper has yet to pass the change on".into());
        tokio::time::sleep(REFRESH).await;
    }
}

/// Only once the new spec is out, lest a node that failed try the old one again.
async fn resume(admin: &Admin, spec: &Spec, nodes: &[Node], commentary: &Commentary) -> Result<()> {
    await_keeper(admin, spec, commentary).await?;
    let is_stuck =
        |node: &&Node| node.failure.is_some() || (node.turn.is_some() && !node.is_live() && !node.is_server);
    for node in nodes.iter().filter(is_stuck) {
        commentary.say("resuming", format!("resuming after {}", node.name))?;
        let (turn, failure) = (json!({node_labels::TURN: null}), json!({node_labels::FAILURE: null}));
        admin.insist(async |api| nodes::mark(api, &node.name, turn.clone(), failure.clone()).await).await?;
    }
    Ok(())
}

/// Who has moved on since `before`, the finished first. A whole turn can pass between two looks.
fn progress<'a>(
    before: &[Node],
    nodes: &'a [Node],
    orders: &Orders,
    was_mentioned: impl Fn(&str) -> bool,
) -> Vec<(&'a str, &'static str)> {
    let serials: HashMap<_, _> = before.iter().filter_map(|node| Some((&node.name, node.serial?))).collect();
    let step = |node: &Node| {
        let has_changed = serials.get(&node.name).is_some_and(|serial| node.serial > Some(*serial));
        match (node.turn.as_deref(), rollout::is_behind(node, orders)) {
            (Some(node_labels::DRAINING), _) => Some("draining"),
            (Some(_), _) => Some("changing"),
            (None, false) if has_changed || was_mentioned(&node.name) => Some(DONE),
            (None, true) if !node.is_live() => Some("silent; it changes when it returns"),
            _ => None,
        }
    };
    let mut steps: Vec<_> = nodes.iter().filter_map(|node| Some((node.name.as_str(), step(node)?))).collect();
    steps.sort_by_key(|(_, step)| *step != DONE);
    steps
}

async fn follow(admin: &Admin, spec: &Spec, before: &[Node], commentary: &Commentary) -> Result<()> {
    loop {
        let orders = await_keeper(admin, spec, commentary).await?.orders;
        let asked = Instant::now();
        let nodes = admin.insist(async |api| nodes::list(api, node_labels::POOL).await).await?;
        for (name, step) in progress(before, &nodes, &orders, |name| commentary.has_mentioned(name)) {
            commentary.say(name, format!("{name}: {step}"))?;
        }
        let awaited = match rollout::judge(&nodes, spec, &orders) {
            Verdict::Halted(failure) => bail!(Problem::new(
                format!("the rollout has halted: {failure}"),
                "fix the cause or cluster.yaml, then run `nodeseed apply` again",
            )),
            Verdict::Waits(awaited) => awaited,
            Verdict::Turns(chosen) => format!("the turn of {}", chosen[0].name),
            Verdict::Done => match nodes.iter().find(|node| lacks_pool_settings(node, spec)) {
                Some(node) => format!("the keeper to finish with {}", node.name),
                None => return Ok(()),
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

async fn await_health(
    admin: &Admin,
    remote: &Remote,
    addons: &addons::Change,
    commentary: &Commentary,
) -> Result<()> {
    loop {
        await_keeper(admin, &remote.dir.spec, commentary).await?;
        let asked = Instant::now();
        let faults = faults(admin, remote, addons).await?;
        if faults.is_empty() {
            return Ok(());
        }
        commentary.say("health", format!("not done yet: {}", summary(&faults)))?;
        commentary
            .awaited
            .replace(format!("the cluster has the spec, but is not well: {}", summary(&faults)));
        tokio::time::sleep(REFRESH.max(4 * asked.elapsed())).await;
    }
}

async fn faults(admin: &Admin, remote: &Remote, addons: &addons::Change) -> Result<Vec<String>> {
    let (records, nodes) =
        admin.insist(async |api| Ok((Record::all(api).await?, nodes::list(api, "").await?))).await?;
    let mut overview = match remote.overview().await {
        Ok(overview) if overview.cluster.is_some() => overview,
        Ok(overview) => return Ok(vec![overview.headline()]),
        Err(error) => return Ok(vec![Problem::of(&error).cause]),
    };
    // Kubernetes misses a node sooner than the seed does, and knows better whether it is Ready.
    let (live, silent): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| node.is_live());
    overview.nodes.retain(|seen| silent.iter().all(|node| node.id.as_ref() != Some(&seen.status.id)));
    overview.nodes.iter_mut().for_each(|seen| seen.status.ready = None);
    let has_network = remote.dir.spec.cni != Some(Cni::None);
    let mut faults = overview.unwell();
    faults.extend(live.iter().filter(|node| has_network && !node.is_ready).map(|node| not_ready(&node.name)));
    if faults.is_empty() {
        faults.extend(addons.unfinished(&records).iter().map(|name| format!("add-on {name} is changing")));
    }
    Ok(faults)
}

fn lacks_pool_settings(node: &Node, spec: &Spec) -> bool {
    let Some(pool) =
        node.pool.as_deref().filter(|pool| node.serial.is_some() && spec.role_of(pool).is_some())
    else {
        return false;
    };
    let differs = |kind: Kind, has: &Option<String>| {
        has.as_deref().is_none_or(|has| has != node_labels::OWN && has != kind.digest(spec, pool))
    };
    let is_cordoned = node.is_cordoned_by_keeper && node.leaving.is_none();
    differs(Kind::Labels, &node.labels) || differs(Kind::Taints, &node.taints) || is_cordoned
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_that_passed_unseen_is_told_before_the_next() {
        let node = |name: &str, serial| Node {
            name: name.into(),
            pool: Some("agent".into()),
            serial: Some(serial),
            ..Node::default()
        };
        let before = [node("next", 0), node("quick", 0), node("waiting", 0), node("current", 1)];
        let next = Node { turn: Some(node_labels::GRANTED.into()), ..node("next", 0) };
        let now = [next, node("quick", 1), node("waiting", 0), node("current", 1), node("new", 1)];
        let orders = Orders { serials: [("agent".into(), 1)].into(), ..Orders::default() };
        assert_eq!(progress(&before, &now, &orders, |_| false), [("quick", "done"), ("next", "changing")]);
    }
}
