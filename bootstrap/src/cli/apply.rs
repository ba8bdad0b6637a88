use super::commentary::Commentary;
use super::health::await_health;
use super::rollout::{await_keeper, follow};
use super::{DirArgs, Timeout, print};
use crate::addons;
use crate::log::say;
use crate::operator::change::{self, Change};
use crate::operator::checkout::Checkout;
use crate::operator::remote::Remote;
use crate::operator::viewer::{self, Comparable, Viewer};
use crate::operator::{example, refusals, render, rotation, undoing};
use crate::seed::Seed;
use anyhow::Result;
use anyhow::{bail, ensure};
use nodeseed_core::list::comma_separated;
use nodeseed_core::model::cluster_state::{ClusterState, parse_spec};
use nodeseed_core::model::node::Nodes;
use nodeseed_core::problem::BadInput;
use nodeseed_core::problem::{Drift, Problem};
use nodeseed_core::rules::rollout::{self, Verdict};
use nodeseed_core::secret::printable;
use nodeseed_core::spec::Spec;
use nodeseed_protocol::random_id;
use serde_json::json;
use std::collections::BTreeSet;
use std::path::PathBuf;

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
    /// The kubeconfig to use while the seed does not have the cluster, and for a dry run with no root key [default: kubectl's]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    timeout: Timeout,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    if args.dry_run && !viewer::has_root_key(&args.dir.dir)? {
        return args.timeout.limit(preview(&args), || "the cluster's API has not answered".into()).await;
    }
    let mut remote = Remote::new(args.dir.load()?)?;
    remote.kubeconfig.clone_from(&args.kubeconfig);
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
    let change = Change { to, trial: trial(args, &found), salt: remote.dir.root.password("configuration") };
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
    let differences = show(args, &found, &nodes, &change, &[])?;
    if args.dry_run {
        return Ok(());
    }
    let is_whole = change.trial.is_empty();
    let changes_user_data = is_whole
        && differences.iter().any(|change::Difference { key, .. }| {
            let of_pool = key.strip_prefix("pools.").and_then(|rest| rest.split('.').nth(1));
            of_pool.is_some_and(|key| ["role", "admit", "key", "disk"].contains(&key))
                || ["generations", "seed.", "machines"].iter().any(|start| key.starts_with(start))
        });
    if changes_user_data {
        render::check(&remote.dir)?;
    }
    let seed = remote.seed.view(None).await;
    let has_seed = seed.is_ok();
    match seed {
        Err(error) if is_whole && from.seed != to.seed => {
            let fix = "start it first, with the seed.yaml that `nodeseed render` writes; nothing was changed";
            bail!(Problem::new(format!("the new seed cannot be used: {}", error.problem().cause), fix));
        }
        Err(error) => say(&format!("warning: going on without the seed: {}", error.problem().cause)),
        Ok(_) => ensure!(
            from.seed == to.seed || !found.roster.is_inherited,
            BadInput(
                "cluster.yaml: seed: the cluster's keeper is too old to move it; upgrade a server first"
                    .into()
            )
        ),
    }
    let seed = has_seed.then_some(remote);
    // Add-ons are the whole cluster's, and no trial changes them.
    let addons_spec = if is_whole { to } else { &from };
    let addons = addons::Change::new(&example::server(&from)?, &example::server(addons_spec)?, found.edition);
    let id = random_id();
    let edit = |state: &mut ClusterState| {
        // Another operator may have been first.
        let current = allow(state)?;
        if is_whole {
            rotation::record(state, &remote.dir)?;
            remote.dir.note_move(&current, &mut state.orders);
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
    follow(&admin, seed, &change, &found.roster, commentary).await?;
    await_health(&admin, seed, &change, &addons, commentary).await?;
    match is_whole {
        true if from.seed != to.seed => print(
            "the cluster runs this spec, and its nodes have gone over to the new seed; one that is off follows when it returns\n\
             next: give new machines the new user-data, and stop the earlier seed\n",
        ),
        true => print("the cluster runs this spec\n"),
        false => print(format!(
            "this spec runs in the pools: {}\nnext: run `nodeseed apply` for the whole cluster, with this spec or with the earlier one\n",
            comma_separated(&Vec::from_iter(&change.trial))
        )),
    }
}

/// Pools that are on trial already stay so.
fn trial(args: &Args, state: &ClusterState) -> BTreeSet<String> {
    let earlier = state.orders.trial.iter().flat_map(|trial| trial.serials.keys().cloned());
    args.pools
        .iter()
        .map(|pool| pool.to_lowercase())
        .chain(earlier.filter(|_| !args.pools.is_empty()))
        .collect()
}

/// A dry run with no root key.
async fn preview(args: &Args) -> Result<()> {
    let viewer = Viewer::open(&args.dir.dir, &args.dir.sets, args.kubeconfig.as_deref()).await?;
    let Comparable { state, to, left_out } = viewer.comparable().await?;
    let change = Change { to: &to, trial: trial(args, &state), salt: String::new() };
    refusals::check(&state, &change, &viewer.nodes)?;
    show(args, &state, &viewer.nodes, &change, &left_out).map(drop)
}

/// Fails where `--exit-code` asks for that.
fn show(
    args: &Args,
    found: &ClusterState,
    nodes: &Nodes,
    change: &Change,
    left_out: &[String],
) -> Result<Vec<change::Difference>> {
    let (differences, restarted) =
        (change::differences(&parse_spec(&found.spec)?, change.to), change.restarted_pools(found)?);
    let rollout = rollout_under_way(found, nodes).filter(|_| args.dry_run);
    if args.json {
        let mut shown = json!({"differences": differences, "restartedPools": restarted});
        rollout.iter().for_each(|rollout| shown["rollout"] = json!(rollout));
        if !left_out.is_empty() {
            shown["notCompared"] = json!(left_out);
        }
        print(format!("{shown:#}\n"))?;
    } else {
        let mut lines = Vec::from_iter(differences.iter().map(ToString::to_string));
        lines.push(match (differences.is_empty(), restarted.is_empty()) {
            (true, true) if found.orders.trial.is_none() => "the cluster has this spec already".into(),
            (_, true) => "no node restarts".into(),
            (_, false) => format!("nodes restart, in turn, in the pools: {}", restarted.join(", ")),
        });
        lines.extend(rollout.clone());
        let left_out = (!left_out.is_empty()).then(|| printable(&left_out.join(", ")));
        lines.extend(left_out.map(|keys| format!("not compared without the root key: {keys}")));
        print(lines.join("\n") + "\n")?;
    }
    ensure!(!args.exit_code || (differences.is_empty() && rollout.is_none()), Drift);
    Ok(differences)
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
