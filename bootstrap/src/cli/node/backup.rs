use super::{Document, await_joined, status};
use crate::backup::OWN_FOLDER;
use crate::cli::backup::reading_progress;
use crate::cli::commentary::Commentary;
use crate::cli::{Timeout, confirm, print};
use crate::documents::read_file;
use crate::host::Host;
use crate::node::{backup_key, by_hand};
use anyhow::Result;
use nodeseed_core::model::status::STATUS_PATH;
use nodeseed_core::model::step::{ServiceState, Step};
use nodeseed_core::spec::{Mistakes, Place};
use nodeseed_protocol::text;
use std::path::PathBuf;
use std::time::Duration;

const SERVICE: &str = "nodeseed";
const REFRESH: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(super) struct RestoreArgs {
    /// The backup's file
    file: PathBuf,
    /// The backup.key of the machine that took it, if that was another. It becomes this machine's
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    #[command(flatten)]
    document: Document,
    /// Do not ask
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    timeout: Timeout,
}

pub(super) async fn back_up(host: &Host, document: &Document) -> Result<()> {
    let document = document.read().await?;
    let (id, places) = by_hand::back_up(host, &document, &status(host)?).await?;
    for place in places {
        let folder = if place == Place::Servers { OWN_FOLDER.into() } else { place.to_string() };
        print(format!("{}/{}\n", folder.trim_end_matches('/'), id.file_name()))?;
    }
    if document.cluster.is_some_and(|spec| spec.backup_settings().key.is_none()) {
        crate::log::say(&format!("a copy opens on another machine only with {}", backup_key::PATH));
    }
    Ok(())
}

pub(super) async fn restore(host: &Host, args: RestoreArgs) -> Result<()> {
    let document = args.document.read().await?;
    let key = args.key.as_deref().map(read_file).transpose().map_err(Mistakes::from)?;
    let key = key.map(|bytes| text::lossy(&bytes).into());
    let checked = by_hand::check(host, &document, &args.file, key, &reading_progress()).await?;
    let time = checked.manifest.time;
    print(format!("the backup {} is good\n", checked.manifest.id()))?;
    if !args.yes {
        let warning =
            format!("This takes the cluster back to {time}. What it holds now is kept as another backup.");
        confirm(&warning, &host.hostname())?;
    }
    let has_service = host.has_service(SERVICE);
    let service = |state| Vec::from_iter(has_service.then(|| Step::service(SERVICE, state)));
    host.apply(&service(ServiceState::Stopped)).await?;
    let ordered = by_hand::order(host, checked).await;
    host.apply(&[vec![Step::remove(STATUS_PATH)], service(ServiceState::Running)].concat()).await?;
    ordered?;
    if !has_service {
        return print("`nodeseed node run` carries the restore out\n");
    }
    let commentary = Commentary::new();
    let comment = async {
        loop {
            status(host).map_or(Ok(()), |status| commentary.say("step", status.standing()))?;
            tokio::time::sleep(REFRESH).await;
        }
    };
    tokio::select! {
        joined = await_joined(host, &args.timeout) => joined?,
        failed = comment => return failed,
    }
    print(format!("the cluster is back as it was at {time}\n"))
}
