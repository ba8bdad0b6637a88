use super::commentary::Commentary;
use super::rollout::{REFRESH, await_keeper, follow};
use super::{DirArgs, Timeout, print};
use crate::addons;
use crate::addons::record::Record;
use crate::log::say;
use crate::operator::admin::Admin;
use crate::operator::change::{self, Change};
use crate::operator::checkout::Checkout;
use crate::operator::overview::shortfall::{not_ready, summary};
use crate::operator::remote::Remote;
use crate::operator::{example, refusals, render, rotation, undoing};
use anyhow::Result;
use nodeseed_core::list::comma_separated;
use nodeseed_core::model::cluster_state::{ClusterState, parse_spec};
use nodeseed_core::model::node::Nodes;
use nodeseed_core::problem::{Drift, Problem};
use nodeseed_core::rules::rollout::{self, Verdict};
use nodeseed_core::secret::printable;
use nodeseed_core::spec::{Cni, Spec};
use nodeseed_protocol::random_id;
use serde_json::json;
use std::time::Instant;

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
    /// Try the change on this pool alone, and leave the rest to a plain apply. Repeat it for several pools
    #[arg(long = "pool", value_name = "NAME")]
    pools: Vec<String>,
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
    admin.check_api().await?;
    let (found, nodes) = admin.state_and_nodes().await?;
    // Pools that are on trial already stay so.
    let earlier = found
        .orders
        .trial
        .iter()
        .flat_map(|trial| trial.serials.keys().cloned())
        .filter(|_| !args.pools.is_empty());
    let trial = args.pools.iter().map(|pool| pool.to_lowercase()).chain(earlier).collect();
    let change = Change { to, trial, salt: remote.dir.root.password("configuration") };
    let allow = |state: &ClusterState| -> Result<Spec> {
        let from = parse_spec(&state.spec)?;
        refusals::check(state, &change, &nodes)?;
        if !args.force && !checkout.has_seen(&state.history) {
            undoing::check(&state.history, &from, to)?;
        }
        Ok(from)
    };
    let from = allow(&found)?;
    refusals::check_etcd(&admin, &from, to, &nodes).await?;
    let (differences, restarted) = (change::differences(&from, to), change.restarted_pools(&found)?);
    let rollout = if args.dry_run { rollout_under_way(&found, &nodes) } else { None };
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
        (true, true) if found.orders.trial.is_none() => "the cluster has this spec already\n".into(),
        (_, true) => "no node restarts\n".into(),
        (_, false) => format!("nodes restart, in turn, in the pools: {}\n", restarted.join(", ")),
    })?;
    if args.dry_run {
        print(rollout.as_ref().map(|rollout| format!("{rollout}\n")).unwrap_or_default())?;
        return verdict();
    }
    let is_whole = change.trial.is_empty();
    let changes_user_data = is_whole
        && differences.iter().any(|change::Difference { key, .. }| {
            key.ends_with(".role") || key.starts_with("generations") || key.starts_with("seed.")
        });
    if changes_user_data {
        render::check(&remote.dir)?;
    }
    // Add-ons are the whole cluster's, and no trial changes them.
    let addons_spec = if is_whole { to } else { &from };
    let addons = addons::Change::new(&example::server(&from)?, &example::server(addons_spec)?, found.edition);
    let id = random_id();
    let edit = |state: &mut ClusterState| {
        // Another operator may have been first.
        let current = allow(state)?;
        if is_whole {
            rotation::record(state, &remote.dir)?;
            undoing::record(&mut state.history, &current, to, &id, checkout.commit.as_deref());
        }
        change.record(state)?;
        Ok(state.history.latest.clone().filter(|_| is_whole))
    };
    // A pipeline's checkout may be read-only, and has no use for the note.
    if let Some(Err(error)) =
        admin.change_state(edit).await?.map(|latest| checkout.note(&remote.dir.path, latest))
    {
        say(&format!("warning: {error:#}"));
    }
    if changes_user_data {
        render::write(&remote.dir)?;
        print("the user-data has been written again\n")?;
    }
    // Only once the new spec is out, lest a node that failed try the old one again.
    await_keeper(&admin, &change, commentary).await?;
    for name in admin.change_roster(rollout::resume).await? {
        commentary.say("resuming", format!("resuming after {name}"))?;
    }
    follow(&admin, remote, &change, &found.roster, commentary).await?;
    await_health(&admin, remote, &change, &addons, commentary).await?;
    match is_whole {
        true => print("the cluster runs this spec\n"),
        false => print(format!(
            "this spec runs in the pools: {}\nnext: run `nodeseed apply` for the whole cluster, with this spec or with the earlier one\n",
            comma_separated(&Vec::from_iter(&change.trial))
        )),
    }
}

fn rollout_under_way(state: &ClusterState, nodes: &Nodes) -> Option<String> {
    let sentence = match rollout::judge(state, nodes) {
        Verdict::Halted(failure) => format!("an earlier rollout has halted: {failure}"),
        Verdict::Waits(awaited) => format!("a rollout is under way, and waits for {awaited}"),
        Verdict::Done => {
            let pools = Vec::from_iter(state.orders.trial.as_ref()?.serials.keys());
            format!("a change is on trial in the pools: {}", comma_separated(&pools))
        }
    };
    Some(printable(&sentence))
}

async fn await_health(
    admin: &Admin,
    remote: &Remote,
    change: &Change<'_>,
    addons: &addons::Change,
    commentary: &Commentary,
) -> Result<()> {
    loop {
        await_keeper(admin, change, commentary).await?;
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
    let (records, (_, nodes)) = (admin.insist(Record::all).await?, admin.state_and_nodes().await?);
    let mut overview = match remote.overview().await {
        Ok(overview) if overview.cluster.is_some() => overview,
        Ok(overview) => return Ok(vec![overview.headline()]),
        Err(error) => return Ok(vec![Problem::of(&error).cause]),
    };
    // Kubernetes misses a node sooner than the seed does, and knows better whether it is Ready.
    let (live, silent): (Vec<_>, Vec<_>) = nodes.values().partition(|node| node.is_live());
    overview.nodes.retain(|seen| silent.iter().all(|node| node.labels.id.as_ref() != Some(&seen.status.id)));
    overview.nodes.iter_mut().for_each(|seen| seen.status.ready = None);
    let has_network = remote.dir.spec.cni != Some(Cni::None);
    let mut faults = overview.unwell();
    faults.extend(live.iter().filter(|node| has_network && !node.is_ready).map(|node| not_ready(&node.name)));
    if faults.is_empty() {
        let shown = Vec::from_iter(overview.addons.iter().map(|addon| addon.name.as_str()));
        faults.extend(
            addons.unfinished(&records, &shown).iter().map(|name| format!("add-on {name} is changing")),
        );
    }
    Ok(faults)
}
