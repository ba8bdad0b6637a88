//! `node adopt`: a server that something else built offers its cluster through the seed.

use super::facts::facts;
use super::pool::hands_off;
use crate::distro::{self, LocalNode, Setup, Survey};
use crate::host::Host;
use crate::kube::Api;
use crate::net::Retry;
use crate::seed::{self, News, Seed, SeedClient};
use crate::{keeper, sealing};
use anyhow::{Context, Result, ensure};
use nodeseed_core::model::journal::{Identity, JOURNAL_PATH, Journal, Stage};
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::model::seed_move::SeedLocation;
use nodeseed_core::problem::{BadInput, Problem};
use nodeseed_core::spec::{Addons, NodeDocument, Role, Spec};
use nodeseed_protocol::{Edition, Request, RoleKey};
use tokio::sync::watch;

pub(crate) struct Adopted {
    pub name: String,
    /// The spec that was opened, and the one that new nodes get.
    pub specs: (Spec, Spec),
    /// Why no further server can join.
    pub lacks: Option<&'static str>,
}

/// The document's secrets must be resolved. `on_wait` hears what it waits for.
pub(crate) async fn adopt(host: &Host, document: &NodeDocument, on_wait: impl Fn(String)) -> Result<Adopted> {
    let unfit = || {
        BadInput("only a server can be adopted, by a document that names a seed\nfix: use the cluster's server.user-data".into())
    };
    let access = document.seed.as_ref().filter(|_| document.role == Role::Server).ok_or_else(unfit)?;
    let journal = Journal::resume(host.read(JOURNAL_PATH)?.as_deref(), host.fingerprint())?;
    ensure!(
        journal.stage == Stage::Blank || (journal.adopted && journal.is_member()),
        Problem::new(
            "nodeseed has built this node itself, or has left its cluster",
            "`nodeseed node status` shows where it stands"
        )
    );
    let key: RoleKey = access.key.expose().parse().context("seed.key")?;
    let seed = SeedClient::at(&SeedLocation::in_force(access, None), key.root_id(), key.bearer())?;
    let opened = await_spec(&seed, &key, on_wait).await?;

    let mut setup = Setup::new(document, &opened.spec)?;
    setup.pool = hands_off(&setup.pool);
    let distro = distro::of(&opened.spec);
    let no_server = || {
        let cause = format!("no running {} server was found on this machine", distro.name());
        Problem::new(cause, "run this on a server of the cluster, and check `distribution` in cluster.yaml")
    };
    let Survey { spec, name, address, lacks } = distro
        .survey(host, &setup)
        .await
        .map_err(|error| if error.is::<Problem>() { error } else { error.context(no_server()) })?;
    // The add-ons that run are not ours to replace, until `apply` says so.
    let setup = Setup { spec: Spec { addons: Addons::default(), ..spec }, ..setup };
    let identity = Identity { name: name.clone(), address };
    let facts = facts(host, &setup, Some(&identity)).await?;
    let version = distro.installed(host, &setup).await?.version.with_context(no_server)?;
    let node = LocalNode::new(setup, facts, journal.key.node_id(), version, Some(name.clone()))?;

    let cluster = distro.cluster_id(host, &node)?;
    let offered = match opened.cluster() {
        None => offer(host, &node, &seed, &opened).await?,
        Some(known) if known == cluster => opened.clone(),
        Some(_) => Err(Problem::new(
            "the seed holds another cluster under this key",
            "make a cluster directory of its own for this one, with `nodeseed init` or `nodeseed import`",
        ))?,
    };
    let (stage, identity) = (Stage::Member { settled: false }, Some(identity));
    let journal = Journal { stage, identity, records: offered.records, adopted: true, ..journal };
    host.write(JOURNAL_PATH, 0o600, &serde_json::to_string(&journal)?)?;
    Ok(Adopted { name, specs: (opened.spec, offered.spec), lacks })
}

async fn await_spec(seed: &SeedClient, key: &RoleKey, on_wait: impl Fn(String)) -> Result<OpenedRecords> {
    let (reporter, mut news) = watch::channel::<News>(None);
    let opened = async {
        loop {
            news.changed().await?;
            match &*news.borrow_and_update() {
                Some(Ok(view)) => match OpenedRecords::open(&view.records, key)? {
                    Some(opened) => return Ok(opened),
                    None => on_wait("the cluster to be opened (`nodeseed up`)".into()),
                },
                Some(Err(problem)) => on_wait(format!("the seed{}", problem.indented())),
                None => {}
            }
        }
    };
    tokio::select! {
        opened = opened => opened,
        () = seed::follow(seed, &reporter, Retry::new()) => unreachable!("it follows for ever"),
    }
}

/// The operator's word confirms this server, so it fills the seed as any member would an empty one.
async fn offer(
    host: &Host,
    node: &LocalNode,
    seed: &SeedClient,
    opened: &OpenedRecords,
) -> Result<OpenedRecords> {
    let api = Api::new(&distro::of(&node.spec).credentials(host, node)?)?;
    keeper::rights::grant(&api, node).await?;
    let access = keeper::grant(
        host,
        node,
        &api,
        keeper::first_servers(node, &api).await?,
        &opened.orders.holders,
        opened,
    )
    .await?;
    let (keys, edition) = (opened.keyring()?, Edition { revision: 1, ..opened.edition });
    let contents = sealing::seal(keys, edition, &node.spec, Some(&access));
    let opened = OpenedRecords::open(&contents.records, &keys.server)?.context("the records hold no spec")?;
    seed.act(Request::Refill { cluster: access.server.cluster, contents }).await?;
    Ok(opened)
}
