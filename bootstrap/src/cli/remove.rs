use super::commentary::Commentary;
use super::{DirArgs, Timeout, print};
use crate::config::{Span, Spec};
use crate::kube::marks::{self, Entry};
use crate::kube::nodes;
use crate::operator::admin::Admin;
use crate::operator::remote::Remote;
use crate::problem::{BadInput, Problem};
use anyhow::{Result, bail, ensure};
use serde_json::json;
use std::time::Duration;

const REFRESH: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    dir: DirArgs,
    /// The nodes' names. They go one after another
    #[arg(required = true, value_name = "NODE")]
    nodes: Vec<String>,
    /// How long disruption budgets may hold up each drain, such as 2m or never [default: the pool's drainDeadline]
    #[arg(long, value_name = "DURATION")]
    deadline: Option<Span>,
    #[command(flatten)]
    timeout: Timeout,
}

pub async fn run(args: Args) -> Result<()> {
    let (remote, commentary) = (Remote::new(args.dir.load()?)?, Commentary::new());
    commentary.awaited.replace("the cluster's API has not answered".into());
    let work = async {
        let admin = remote.admin().await?;
        let all = admin.call(async |api| Entry::list(api, "").await).await?;
        for node in chosen(&all, &args.nodes)? {
            remove(&admin, node, &remote.dir.spec, args.deadline, &commentary).await?;
        }
        Ok(())
    };
    args.timeout.limit(work, || commentary.awaited.borrow().clone()).await
}

fn chosen<'a>(all: &'a [Entry], names: &[String]) -> Result<Vec<&'a Entry>> {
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
    node: &Entry,
    spec: &Spec,
    deadline: Option<Span>,
    commentary: &Commentary,
) -> Result<()> {
    let name = &node.name;
    let deadline =
        deadline.unwrap_or_else(|| spec.pool(node.pool.as_deref().unwrap_or_default()).drain_deadline());
    let (leaving, refusal) = (json!({marks::LEAVING: deadline}), json!({marks::REFUSAL: null}));
    admin.insist(async |api| marks::set(api, name, leaving.clone(), refusal.clone()).await).await?;
    commentary.say(
        name,
        format!("{name}: {}", if node.is_live() { "draining" } else { "silent, so not drained" }),
    )?;
    commentary.awaited.replace(format!("{name} has not left yet; the keeper goes on with it"));
    while let Some(now) =
        admin.insist(async |api| api.get(&nodes::path(name)).await).await?.as_ref().map(Entry::of)
    {
        match now.refusal {
            Some(reason) => {
                bail!(Problem::new(format!("{name} stays: {reason}"), "add or mend a server first"))
            }
            // A machine that took its name.
            None if now.leaving.is_none() => break,
            None => tokio::time::sleep(REFRESH).await,
        }
    }
    print(format!("{name} has left the cluster\n"))
}
