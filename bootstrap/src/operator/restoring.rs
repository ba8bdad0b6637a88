//! `restore`: finds the data and the servers, and gives the order.

use super::admin::Admin;
use super::backups;
use super::overview::{Overview, ReportedNode};
use super::remote::Remote;
use crate::backup::store::{self, Progress, Store};
use crate::log::say;
use crate::sealing;
use crate::seed::Seed;
use anyhow::{Context, Result, bail, ensure};
use nodeseed_core::model::access::Holders;
use nodeseed_core::model::activity::Activity;
use nodeseed_core::model::backup::{About, BackupId, Manifest, Server};
use nodeseed_core::model::cluster_state::parse_spec;
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::model::restore::RestoreOrder;
use nodeseed_core::problem::{BadInput, Problem};
use nodeseed_core::rules::restore::{may_order, misfit};
use nodeseed_core::spec::Place;
use nodeseed_protocol::View;
use nodeseed_protocol::random_id;
use serde_json::json;
use std::fs::File;
use std::path::{Path, PathBuf};

/// An emptied seed may have forgotten orders that servers gave, and no era may be used twice.
const UNSEEN_ERAS: u64 = 10;

/// What `--from` names.
pub(crate) enum Choice {
    Id(BackupId),
    File(PathBuf),
}

impl Choice {
    pub(crate) fn parse(text: &str) -> Result<Self, BadInput> {
        match text.parse() {
            _ if Path::new(text).is_file() => Ok(Self::File(text.into())),
            Ok(id) => Ok(Self::Id(id)),
            Err(cause) => Err(BadInput(format!("--from {text}: no such file, and {cause}"))),
        }
    }
}

/// Nothing has been changed while there is only this.
pub(crate) struct Plan {
    pub order: RestoreOrder,
    /// The servers that hold the cluster's data, as far as is known.
    pub survivors: Vec<String>,
    pub is_rewind: bool,
    /// The cluster's latest spec and orders.
    base: About,
    upload: Option<PathBuf>,
    view: View,
    latest_era: u64,
}

fn server(node: &ReportedNode) -> Server {
    Server {
        id: Some(node.status.id.clone()),
        name: Some(node.status.name.clone()),
        address: node.status.address,
    }
}

/// The newest good backup of `cluster`, or of any that this key has had; or the one that was chosen.
async fn find_backup(
    remote: &Remote,
    choice: Option<&Choice>,
    cluster: Option<&str>,
    overview: &Overview,
    progress: Progress<'_>,
) -> Result<Option<(Manifest, About)>> {
    let (key, stores) = (remote.dir.keyring().server, backups::shared_stores(remote)?);
    let (mut listed, failures) = backups::list(&stores).await;
    match choice {
        Some(Choice::Id(id))
            if listed.iter().all(|(other, _)| other != id) && overview.holders_of(id).next().is_some() =>
        {
            Ok(None)
        }
        Some(Choice::Id(id)) => {
            failures.iter().for_each(|error| say(&format!("warning: {error:#}")));
            backups::read(remote, &listed, id, None, progress).await.map(Some)
        }
        _ => {
            if let Some(Problem { cause, fix }) = failures.first().map(Problem::of) {
                let fix = fix.map(|fix| format!("{fix}; or ")).unwrap_or_default();
                bail!(Problem::new(
                    format!("{cause}, and the newest may be there"),
                    fix + "choose one with `--from`"
                ));
            }
            listed.retain(|(id, _)| cluster.is_none_or(|cluster| id.is_of(cluster)));
            let found = store::first_good(listed, &key, progress, |error| {
                say(&format!("warning: passing over {error:#}"))
            })
            .await?;
            Ok(found.map(|(manifest, about, _)| (manifest, about)))
        }
    }
}

/// Every server that may still run the cluster, or hold its data.
fn awaited(
    current: Option<&OpenedRecords>,
    backup: Option<&(Manifest, About)>,
    servers: &[&ReportedNode],
) -> Vec<Server> {
    let in_ticket =
        current.iter().flat_map(|it| &it.ticket).flat_map(|ticket| &ticket.servers).copied().map(Server::at);
    let of_last_order =
        current.iter().flat_map(|it| &it.orders.restore).flat_map(|order| order.awaited.clone());
    // The seed's records are at least as new as any backup.
    let in_backup =
        backup.filter(|(manifest, _)| current.is_none_or(|it| it.edition.era <= manifest.edition.era));
    let named = Vec::from_iter(
        in_backup.iter().flat_map(|(_, about)| about.servers.clone()).chain(of_last_order).chain(in_ticket),
    );
    let age = backup.map_or(u64::MAX, |(manifest, _)| {
        jiff::Timestamp::now().duration_since(manifest.time).as_secs().unsigned_abs()
    });
    let (left, heard): (Vec<&ReportedNode>, Vec<_>) =
        servers.iter().partition(|node| node.status.progress.step == Activity::Left);
    let is_recent = |node: &&ReportedNode| {
        !node.is_silent()
            || (backup.is_some() && node.seen_seconds_ago < age)
            || named.iter().any(|it| it.is_same(&server(node)))
    };
    let mut all: Vec<Server> = Vec::new();
    for known in heard.into_iter().filter(is_recent).map(server).chain(named.clone()) {
        if all.iter().cloned().chain(left.iter().map(|node| server(node))).all(|other| !other.is_same(&known))
        {
            all.push(known);
        }
    }
    all
}

pub(crate) async fn plan(
    remote: &Remote,
    choice: Option<Choice>,
    gone: &[String],
    progress: Progress<'_>,
) -> Result<Plan> {
    let (spec, keys) = (&remote.dir.spec, remote.dir.keyring());
    ensure!(
        spec.has_embedded_etcd(),
        Problem::new(
            "this cluster's datastore is external, and its content is in no backup of nodeseed's",
            "restore it with its own tools; `nodeseed backup DIR --export` gives the cluster's keys"
        )
    );
    let file = match &choice {
        Some(Choice::File(path)) => Some(store::read_file(path, &keys.server, progress).await?),
        _ => None,
    };
    let (view, heard) = tokio::try_join!(remote.seed.view(None), remote.seed.nodes())?;
    let overview = Overview::new(&spec.name, &keys, &view, heard)?;
    let at_seed = OpenedRecords::open(&view.records, &keys.server)?;
    let known = at_seed.as_ref().and_then(OpenedRecords::subject);
    let backup = if file.is_some() {
        file
    } else {
        find_backup(remote, choice.as_ref(), known, &overview, progress).await?
    };
    let nothing = || {
        Problem::new(
            "there is nothing to restore from: no store has a good backup, and the seed knows no cluster",
            "name a copy with `--from FILE`; if a server survives, start it, and it refills the seed; only if all is \
 lost for good, `nodeseed open --replace` creates a new cluster",
        )
    };
    let cluster = backup.as_ref().map(|(manifest, _)| manifest.cluster.as_str());
    let cluster = cluster.or(known).ok_or_else(nothing)?.to_owned();
    let current = at_seed.as_ref().filter(|it| it.subject() == Some(&cluster));

    let api_answers = match Admin::new(&view.records, &keys.server) {
        Ok(admin) => admin.check_api().await.is_ok(),
        Err(_) => false,
    };
    ensure!(
        current.is_some() || !api_answers,
        Problem::new(
            "the backup is of another cluster than the one that runs under these keys",
            "stop that one's servers first"
        )
    );
    let of_seed = current.map(|it| About {
        spec: it.spec_as_written.clone(),
        orders: it.orders.clone(),
        servers: Vec::new(),
    });
    let mut base = of_seed.or(backup.as_ref().map(|(_, about)| about.clone())).ok_or_else(nothing)?;
    let ran = parse_spec(&base.spec)?;
    ensure!(
        ran.generations.agent <= spec.generations.agent,
        Problem::new(
            "the agents' key has been rotated since this cluster.yaml was written",
            "use the latest cluster.yaml"
        )
    );
    if let Some(problem) =
        backup.iter().find_map(|(manifest, _)| misfit(manifest, spec).or(misfit(manifest, &ran)))
    {
        bail!(problem);
    }
    if current.is_none() {
        // Whoever has been revoked since the backup would be let in again.
        base.orders.holders = Holders { operator: Some(random_id()[..8].into()), ..Holders::default() };
    }
    remote.dir.note_move(&ran, &mut base.orders);
    // The seed and the stores may have moved. Any other change waits for `apply`.
    (base.spec["seed"], base.spec["generations"]) = (json!(spec.seed), json!(spec.generations));
    base.spec["backup"] = json!(spec.backup);
    if let Some(fetched) = base.spec["fetched"].as_array_mut() {
        fetched
            .extend(spec.fetched_keys().into_iter().filter(|key| key.starts_with("backup.")).map(Into::into));
    }

    let is_ours = |node: &&ReportedNode| {
        let progress = &node.status.progress;
        progress.cluster.as_ref() == Some(&cluster) || progress.restore.is_some()
    };
    let servers = Vec::from_iter(overview.servers().filter(is_ours));
    let awaited = awaited(current, backup.as_ref(), &servers);
    let mut gone = Vec::from_iter(gone.iter().map(|word| word.trim().to_lowercase()));
    for word in gone.clone() {
        let meant = Vec::from_iter(awaited.iter().filter(|server| server.is_called(&word)));
        if meant.is_empty() {
            say(&format!("warning: no server is known as {word:?}"));
        }
        gone.extend(meant.iter().filter_map(|server| Some(server.address?.to_string())));
    }
    gone.extend(current.iter().flat_map(|it| &it.orders.restore).flat_map(|order| order.gone.clone()));
    let is_there =
        |node: &&&ReportedNode| !node.is_silent() && !gone.iter().any(|word| server(node).is_called(word));
    let healthy = servers.iter().filter(is_there).filter(|node| node.status.healthy).count();
    let has_data = |node: &&&ReportedNode| {
        node.status.progress.joined
            || node.status.progress.restore.as_ref().is_some_and(|answer| answer.holds.is_some())
    };
    ensure!(
        may_order(choice.is_some(), api_answers, healthy, awaited.len()),
        Problem::new(
            if api_answers {
                "the cluster has a quorum"
            } else {
                "most of the cluster's servers have just said that they have a quorum"
            },
            "to rewind it, choose a backup with `--from`; if servers are lost for good, name them in `--gone`"
        )
    );

    let versions = servers.iter().filter_map(|node| node.status.version.as_ref()?.parse().ok());
    let chosen = if let Some(Choice::Id(id)) = &choice { Some(id.clone()) } else { None };
    let order = RestoreOrder {
        cluster: cluster.clone(),
        backup: backup.as_ref().map(|(manifest, _)| manifest.id()).or(chosen),
        is_shared: backup.is_some(),
        is_chosen: choice.is_some(),
        version: versions.chain(backup.as_ref().map(|(manifest, _)| manifest.version)).max(),
        awaited,
        gone: gone.clone(),
        is_unattended: false,
    };
    let eras = overview.servers().filter_map(|node| node.status.progress.era);
    let eras = eras
        .chain(at_seed.as_ref().map(|it| it.edition.era))
        .chain(order.backup.as_ref().map(|id| id.edition.era));
    let unseen =
        if current.is_none() && ran.backup_settings().auto_restore.is_some() { UNSEEN_ERAS } else { 0 };
    Ok(Plan {
        survivors: servers
            .iter()
            .filter(is_there)
            .filter(has_data)
            .map(|node| node.status.name.clone())
            .collect(),
        is_rewind: api_answers,
        upload: if let Some(Choice::File(path)) = choice { Some(path) } else { None },
        latest_era: eras.max().unwrap_or(0) + unseen,
        order,
        base,
        view,
    })
}

/// Returns the new era.
pub(crate) async fn order(remote: &Remote, plan: Plan) -> Result<u64> {
    let keys = remote.dir.keyring();
    if let Some((path, id)) = plan.upload.as_ref().zip(plan.order.backup.as_ref()) {
        let (file, mut stored) = (File::open(path)?, Vec::new());
        let stores = backups::shared_stores(remote)?;
        for seed in stores.iter().filter(|store| store.place == Place::Seed) {
            stored.push(Store::keep(seed, id, &file, &keys.server).await);
        }
        stored.into_iter().reduce(Result::or).context("there is no seed")??;
    }
    let Plan { base, order, view, latest_era, .. } = plan;
    remote
        .open_restore(&view, latest_era, |era| {
            sealing::seal_order(&keys, era, &base.spec, &base.orders, order.clone())
        })
        .await
}
