use super::commentary::Commentary;
use super::{DirArgs, Timeout, print};
use crate::keeper::departures::refuse;
use crate::kube::{Api, drain, nodes};
use crate::operator::admin::Admin;
use crate::operator::remote::Remote;
use anyhow::{Result, bail, ensure};
use nodeseed_core::model::node::{Node, Remaining};
use nodeseed_core::model::node_labels;
use nodeseed_core::problem::BadInput;
use nodeseed_core::rules::departures::{self, Drain};
use nodeseed_core::spec::{Span, Spec};
use serde_json::json;
use std::time::{Duration, Instant};

const REFRESH: Duration = Duration::from_millis(250);
/// A drain that is not held is mostly over by then.
const LOOK_AT_PODS: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    dir: DirArgs,
    /// The nodes' names. They go one after another
    #[arg(required = true, value_name = "NODE")]
    nodes: Vec<String>,
    /// Break disruption budgets after this long, such as 2m, or wait for them with never [default: stop if one still holds after the pool's drainDeadline]
    #[arg(long, value_name = "DURATION")]
    deadline: Option<Span>,
    #[command(flatten)]
    timeout: Timeout,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let (remote, commentary) = (Remote::new(args.dir.load()?)?, Commentary::new());
    commentary.awaited.replace("the cluster's API has not answered".into());
    let work = async {
        let admin = remote.admin().await?;
        let all = admin.call(async |api| nodes::list(api, "").await).await?;
        for node in chosen(&all, &args.nodes)? {
            remove(&admin, node, &remote.dir.spec, args.deadline, &commentary).await?;
        }
        Ok(())
    };
    args.timeout.limit(work, || commentary.awaited.borrow().clone()).await
}

fn chosen<'a>(all: &'a [Node], names: &[String]) -> Result<Vec<&'a Node>> {
    let find = |name: &String| {
        let unknown = || {
            BadInput(format!(
                "the cluster has no node named {name:?}; `nodeseed status` lists them. Nothing was changed"
            ))
        };
        all.iter().find(|node| node.name.eq_ignore_ascii_case(name)).ok_or_else(unknown)
    };
    let chosen = names.iter().map(find).collect::<Result<Vec<_>, _>>()?;
    ensure!(
        all.iter().any(|node| node.is_server && node.is_live() && !chosen.contains(&node)),
        BadInput("no running server would be left; add another first. Nothing was changed".into())
    );
    Ok(chosen)
}

async fn remove(
    admin: &Admin,
    node: &Node,
    spec: &Spec,
    deadline: Option<Span>,
    commentary: &Commentary,
) -> Result<()> {
    let name = &node.name;
    let pool = spec.pool(node.pool.as_deref().unwrap_or_default());
    let leaving = json!({node_labels::LEAVING: deadline.unwrap_or(Span::Never)});
    let terms = json!({node_labels::REFUSAL: null, node_labels::PATIENCE: deadline.is_none().then(|| pool.drain_deadline())});
    if node.is_live() {
        for loss in admin.insist(async |api| drain::losses(api, node).await).await? {
            commentary.print(&format!("{name}: {loss}"))?;
        }
    }
    admin.insist(async |api| nodes::mark(api, name, leaving.clone(), terms.clone()).await).await?;
    commentary.say(
        name,
        format!("{name}: {}", if node.is_live() { "draining" } else { "silent, so not drained" }),
    )?;
    commentary.awaited.replace(format!("{name} has not left yet; the keeper goes on with it"));
    let (drain, mut looked) = (drain::Drain::begin(), Instant::now());
    while let Some(now) = admin.insist(async |api| nodes::find(api, name).await).await? {
        match &now.refusal {
            Some(reason) => bail!(departures::explain(&format!("{name} stays"), reason)),
            // A machine that took its name.
            None if now.leaving.is_none() => break,
            None if now.is_unschedulable && now.is_live() && looked.elapsed() >= LOOK_AT_PODS => {
                if let Some(pod) = admin.insist(async |api| held_pod(api, &now, &drain).await).await? {
                    commentary.say(name, format!("{name}: {pod}"))?;
                    commentary.awaited.replace(format!("{name} has not left yet: {pod}"));
                }
                looked = Instant::now();
            }
            None => tokio::time::sleep(REFRESH).await,
        }
    }
    print(format!("{name} has left the cluster\n"))
}

/// Ends a drain that has failed, too: the keeper may be an older one, or have begun to count anew.
async fn held_pod(api: &Api, node: &Node, drain: &drain::Drain) -> Result<Option<Remaining>> {
    let left = drain.evict(api, node).await?;
    if let Drain::Fails(reason) = departures::judge_drain(node, &left, drain.elapsed()) {
        refuse(api, node, &reason).await?;
    }
    Ok(left.into_iter().find(|pod| pod.hold.is_some()))
}
