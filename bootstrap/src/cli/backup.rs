use super::commentary::Commentary;
use super::{DirArgs, Timeout, print};
use crate::backup::store::Store;
use crate::log::say;
use crate::operator::backups;
use crate::operator::overview::Overview;
use crate::operator::remote::Remote;
use anyhow::{Result, bail, ensure};
use nodeseed_core::model::backup::{BackupId, PlaceStatus};
use nodeseed_core::model::cluster_state::parse_spec;
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::Place;
use nodeseed_protocol::Edition;
use serde_json::{Value, json};
use std::cell::Cell;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const REFRESH: Duration = Duration::from_millis(250);
const PROGRESS_EVERY: Duration = Duration::from_secs(2);
/// A problem that a server showed before the request may have been mended.
const PROBLEMS_COUNT_AFTER: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("reading").args(["list", "verify", "export"]))]
pub(crate) struct Args {
    #[command(flatten)]
    dir: DirArgs,
    /// List the backups at the seed and in buckets, and those that servers say they hold
    #[arg(long)]
    list: bool,
    /// Read every copy of this backup, or of the newest, and check its signature and digest
    #[arg(long, value_name = "ID", num_args = 0..=1)]
    verify: Option<Option<BackupId>>,
    /// Write this backup's snapshot and keys in plain, for use without nodeseed
    #[arg(long, value_name = "ID", requires = "out")]
    export: Option<BackupId>,
    /// The new folder for --export
    #[arg(long, value_name = "FOLDER", requires = "export")]
    out: Option<PathBuf>,
    /// Print the list as JSON
    #[arg(long, requires = "list")]
    json: bool,
    #[command(flatten)]
    timeout: Timeout,
}

/// Says now and then how far a long read has come.
pub(super) fn reading_progress() -> impl Fn(u64, Option<u64>) {
    let last = Cell::new(Instant::now());
    move |bytes, total| {
        if last.get().elapsed() >= PROGRESS_EVERY {
            last.set(Instant::now());
            say(&format!("checking the backup: {} of {} MiB", bytes >> 20, total.unwrap_or(bytes) >> 20));
        }
    }
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let (mut remote, commentary) = (Remote::new(args.dir.load()?)?, Commentary::new());
    commentary.awaited.replace("the stores or the cluster's API have not answered".into());
    let work = async {
        if !args.list && args.verify.is_none() && args.export.is_none() {
            return take(&remote, &commentary).await;
        }
        remote.resolve_secrets().await?;
        let stores = backups::shared_stores(&remote)?;
        let (listed, mut failures) = backups::list(&stores).await;
        if failures.len() == stores.len() {
            return Err(failures.swap_remove(0));
        }
        failures.iter().for_each(|error| say(&format!("warning: {error:#}")));
        match (&args.verify, args.export.as_ref().zip(args.out.as_ref())) {
            (Some(id), _) => verify(&remote, &listed, id.as_ref()).await,
            (_, Some((id, folder))) => {
                backups::export(&remote, &listed, id, folder, &reading_progress()).await?;
                print(format!("wrote {}, which holds the cluster's keys in plain\n", folder.display()))
            }
            _ => list(&remote, &listed, args.json).await,
        }
    };
    args.timeout.limit(work, || commentary.awaited.borrow().clone()).await
}

async fn take(remote: &Remote, commentary: &Commentary) -> Result<()> {
    let admin = remote.admin().await?;
    admin.check_api().await?;
    let spec = parse_spec(&admin.state().await?.spec)?;
    ensure!(
        spec.takes_backups(),
        Problem::new("the cluster has `backup: off`", "take that out, and run `nodeseed apply`")
    );
    let overview = remote.overview().await?;
    let servers = Vec::from_iter(overview.live_servers());
    ensure!(
        servers.is_empty() || servers.iter().any(|node| node.status.progress.era.is_some()),
        Problem::new("the servers' nodeseed is too old to take backups", "give them this nodeseed first")
    );
    let asked = admin.change_state(|state| {
        let asked = Edition { revision: state.edition.revision + 1, ..state.edition };
        (state.orders.backup_asked, state.stale) = (Some(asked), true);
        Ok(asked)
    });
    let (asked, since) = (asked.await?, Instant::now());
    let mut places = spec.backup_places();
    while !places.is_empty() {
        commentary.awaited.replace(format!("no backup has reached {} yet", places[0]));
        commentary.say(
            "awaited",
            format!("backing up to {}", Vec::from_iter(places.iter().map(Place::to_string)).join(", ")),
        )?;
        tokio::time::sleep(REFRESH).await;
        let overview = remote.overview().await?;
        for place in places.clone() {
            let said = Vec::from_iter(of_place(&overview, &place));
            if let Some(id) =
                said.iter().filter_map(|it| it.newest.as_ref()).filter(|id| id.edition >= asked).max()
            {
                commentary.print(&format!("{place}: {id}"))?;
                places.retain(|other| *other != place);
            } else if since.elapsed() > PROBLEMS_COUNT_AFTER
                && let Some(problems) = said.iter().map(|it| it.problem.clone()).collect::<Option<Vec<_>>>()
                && let Some(Problem { cause, fix }) = problems.into_iter().next()
            {
                bail!(Problem { cause: format!("no backup reached {place}: {cause}"), fix });
            }
        }
    }
    print("the backup is stored, and has been read back\n")
}

fn of_place<'a>(overview: &'a Overview, place: &Place) -> impl Iterator<Item = &'a PlaceStatus> {
    overview.live_servers().flat_map(|node| &node.status.backups).filter(move |status| status.is_of(place))
}

async fn verify(remote: &Remote, listed: &[(BackupId, &Store)], id: Option<&BackupId>) -> Result<()> {
    let none =
        || Problem::new("neither the seed nor a bucket has a backup", "`nodeseed backup DIR` takes one");
    let cluster = remote.overview().await.ok().and_then(|overview| overview.cluster);
    let newest =
        listed.iter().map(|(id, _)| id).find(|id| cluster.as_ref().is_none_or(|cluster| id.is_of(cluster)));
    let id = id.or(newest).ok_or_else(none)?;
    let (copies, mut faults) = (Vec::from_iter(listed.iter().filter(|(other, _)| other == id)), Vec::new());
    ensure!(!copies.is_empty(), backups::unknown(id));
    for (_, store) in copies {
        match store.read(id, &remote.dir.keyring().server, None, &reading_progress()).await {
            Ok(_) => print(format!("the backup {id} in {} is good\n", store.name))?,
            Err(error) => faults.push(format!("{error:#}")),
        }
    }
    ensure!(faults.is_empty(), Problem::new(faults.join("\n"), "`nodeseed backup DIR` takes another"));
    Ok(())
}

async fn list(remote: &Remote, listed: &[(BackupId, &Store)], as_json: bool) -> Result<()> {
    let (key, overview) = (remote.dir.keyring().server, remote.overview().await.ok());
    let held = overview.iter().flat_map(Overview::held_backups).map(|(id, _)| id);
    let ids = std::collections::BTreeSet::from_iter(listed.iter().map(|(id, _)| id).chain(held));
    let mut rows = Vec::new();
    for id in ids.into_iter().rev() {
        let stores = Vec::from_iter(listed.iter().filter(|(other, _)| other == id).map(|(_, store)| *store));
        let holders = overview.iter().flat_map(|overview| overview.holders_of(id));
        let places = Vec::from_iter(stores.iter().map(|store| store.name.as_str()).chain(holders));
        let mut row = json!({"id": id, "time": id.time, "era": id.edition.era, "revision": id.revision, "places": places});
        if let Some(store) = stores.first() {
            match store.manifest(id, &key).await {
                Ok(manifest) => {
                    (row["version"], row["bytes"]) = (json!(manifest.version), json!(manifest.bytes))
                }
                Err(error) => row["problem"] = json!(Problem::of(&error).cause),
            }
        }
        rows.push((row, places.join(", ")));
    }
    if as_json {
        return print(format!(
            "{:#}\n",
            json!({"backups": Vec::from_iter(rows.into_iter().map(|(row, _)| row))})
        ));
    }
    if rows.is_empty() {
        return print("there is no backup yet\n");
    }
    let text = |value: &Value| value.as_str().unwrap_or("-").to_owned();
    let width = rows.iter().map(|(row, _)| text(&row["id"]).len()).max().unwrap_or(0);
    print(format!("{:width$}  {:14}  {:>10}  WHERE\n", "ID", "VERSION", "SIZE"))?;
    rows.iter().try_for_each(|(row, places)| {
        let size = row["bytes"]
            .as_f64()
            .map_or("-".into(), |bytes| format!("{:.1} MiB", bytes / f64::from(1 << 20)));
        let problem = row["problem"].as_str().map(|cause| format!(" ({cause})")).unwrap_or_default();
        print(format!(
            "{:width$}  {:14}  {size:>10}  {places}{problem}\n",
            text(&row["id"]),
            text(&row["version"])
        ))
    })
}
