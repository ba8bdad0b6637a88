use super::commentary::Commentary;
use super::{DirArgs, Timeout, print};
use crate::kube::drain;
use crate::operator::admin::Admin;
use crate::operator::remote::Remote;
use anyhow::{Result, bail, ensure};
use nodeseed_core::model::node::{Node, Nodes};
use nodeseed_core::model::roster::Roster;
use nodeseed_core::problem::{BadInput, Problem};
use nodeseed_core::rules::departures;
use nodeseed_core::spec::{Span, Spec};
use std::time::{Duration, Instant};

const REFRESH: Duration = Duration::from_millis(250);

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
        admin.check_api().await?;
        let (state, all) = admin.state_and_nodes().await?;
        for node in chosen(&all, &state.roster, &args.nodes)? {
            remove(&admin, node, &remote.dir.spec, args.deadline, &commentary).await?;
        }
        Ok(())
    };
    args.timeout.limit(work, || commentary.awaited.borrow().clone()).await
}

fn chosen<'a>(all: &'a Nodes, roster: &Roster, names: &[String]) -> Result<Vec<&'a Node>> {
    let find = |name: &String| {
        let unknown = || {
            BadInput(format!(
                "the cluster has no node named {name:?}; `nodeseed status` lists them. Nothing was changed"
            ))
        };
        all.get(&name.to_lowercase()).map(AsRef::as_ref).ok_or_else(unknown)
    };
    let chosen = names.iter().map(find).collect::<Result<Vec<_>, _>>()?;
    ensure!(
        all.values().any(|node| (roster.is_server(&node.name)
            || !roster.nodes.contains_key(&node.name) && node.labels.is_server)
            && node.is_live()
            && !chosen.contains(&&**node)),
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
    let usual = spec.pool(node.labels.pool.as_deref().unwrap_or_default()).drain_deadline();
    if node.is_live() {
        for loss in admin.insist(async |api| drain::losses(api, node).await).await? {
            commentary.print(&format!("{name}: {loss}"))?;
        }
    }
    commentary.say(
        name,
        format!("{name}: {}", if node.is_live() { "draining" } else { "silent, so not drained" }),
    )?;
    commentary.awaited.replace(format!("{name} has not left yet; the keeper goes on with it"));
    let order = |roster: &mut Roster, _: &Nodes| {
        let entry = roster.nodes.get_mut(name).filter(|entry| entry.uid == node.uid);
        entry.map(|entry| departures::order(entry, departures::terms(deadline, false, usual))).is_some()
    };
    let mut is_ordered = false;
    loop {
        // The keeper may have yet to hear of a new Node.
        is_ordered = is_ordered || admin.change_roster(order).await?;
        let asked = Instant::now();
        let (state, nodes) = admin.state_and_nodes().await?;
        let entry = state.roster.nodes.get(name).filter(|entry| entry.uid == node.uid);
        let is_gone =
            nodes.get(name).is_none_or(|now| now.uid != node.uid) && !state.roster.is_removing(name);
        let refusal = entry.and_then(|entry| entry.refusal.as_ref()).map(|refusal| &refusal.reason);
        match entry.map(|entry| &entry.departure) {
            _ if is_gone && entry.is_none_or(|entry| !entry.is_server) => {
                return print(format!("{name} has left the cluster\n"));
            }
            Some(Some(leaving)) => {
                if let Some(hold) = &leaving.hold {
                    commentary.say(name, format!("{name}: {hold}"))?;
                    commentary.awaited.replace(format!("{name} has not left yet: {hold}"));
                }
            }
            Some(None) if is_ordered => {
                match refusal.or(nodes.get(name).and_then(|now| now.labels.progress.refusal.as_ref())) {
                    Some(reason) => bail!(departures::explain(&format!("{name} stays"), reason)),
                    None => bail!(Problem::new(
                        format!("{name} stays: another keeper has taken over"),
                        "run this again"
                    )),
                }
            }
            _ => {}
        }
        tokio::time::sleep(REFRESH.max(4 * asked.elapsed()).min(20 * REFRESH)).await;
    }
}
