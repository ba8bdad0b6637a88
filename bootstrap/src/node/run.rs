//! `node run`: finds the document, then runs the lifecycle, the keeper and the status side by side.

use super::admission;
use super::document::inline_records;
use super::driver::machine::Machine;
use super::driver::state::{Driver, Source};
use super::life::local;
use super::life::local::LocalMachine;
use super::life::{backups, firewall, outage, symptoms};
use super::requests::Responder;
use super::{blocking, disks, driver, readiness};
use crate::documents::ThisMachine;
use crate::host::Host;
use crate::keeper;
use crate::log::say;
use crate::net::Retry;
use crate::report::StatusReporter;
use crate::seed::{self, SeedClient};
use crate::userdata::Sources;
use anyhow::{Context, Result};
use nodeseed_core::model::activity::Activity;
use nodeseed_core::model::journal::{JOURNAL_PATH, Journal, Stage};
use nodeseed_core::model::status::Progress;
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::requests::Requests;
use nodeseed_protocol::{Inbox, PublicKey, random_id};
use nodeseed_protocol::{RoleKey, random_bytes};
use std::path::Path;
use std::rc::Rc;
use tokio::sync::watch;

/// Never returns: a node with nobody watching says what is wrong, and keeps trying.
pub(crate) async fn run(host: Host, path: &Path) {
    let reporter = Rc::new(StatusReporter::new(host.clone()));
    reporter.update(|status| status.set_aside = super::set_aside::list(&host));
    let shown = reporter.clone();
    let host = host.with_progress(Rc::new(|line| say(&line)));
    let host = host.with_tasks(Rc::new(move |task| shown.update(|status| status.task = task)));
    let mut retry = Retry::new();
    let mut sources = Sources::new(&host, path);
    loop {
        let progress = match live(&host, path, &mut sources, &reporter).await {
            Ok(Ending::Again) => continue,
            Ok(Ending::NoDocument) => Progress {
                waiting_for: Some(format!("a node document at {} or in user-data", path.display())),
                step: Activity::Waiting,
                ..Progress::default()
            },
            Err(error) => Progress {
                problem: Some(Problem::of(&error)),
                step: Activity::Stopped,
                ..Progress::default()
            },
        };
        reporter.report(progress);
        tokio::time::sleep(retry.next_delay()).await;
    }
}

enum Ending {
    NoDocument,
    /// With another key, or another seed.
    Again,
}

/// Returns only when the node cannot begin, or must begin again.
async fn live(
    host: &Host,
    path: &Path,
    sources: &mut Sources,
    reporter: &Rc<StatusReporter>,
) -> Result<Ending> {
    let stored = host.read(JOURNAL_PATH)?;
    if stored.is_none() {
        disks::check_without_journal(host)?;
    }
    let has_begun = stored
        .as_deref()
        .is_some_and(|text| Journal::parse(text).map_or(true, |it| it.stage != Stage::Blank));
    let Some(mut found) = sources.find(has_begun).await? else { return Ok(Ending::NoDocument) };
    let user_data = found.user_data().filter(|_| found.document.install.is_some()).map(Vec::from);
    found.keep(host)?;
    reporter.update(|status| status.source = Some(found.source));
    let mut document = found.document;
    document.resolve_secrets(&ThisMachine).await?;
    let mut journal = Journal::resume(stored.as_deref(), host.fingerprint())?;
    admission::take_stored(host, &mut document, Some(&journal.key.node_id()))?;
    if document.public_key().is_some() {
        // Its code must outlast a reboot.
        local::save_journal(host, &journal)?;
        reporter.update(|status| status.id = journal.key.node_id());
        Box::pin(admission::apply(host, &document, user_data.as_deref(), &journal, reporter)).await?;
        return Ok(Ending::Again);
    }
    drop(user_data);
    let given =
        document.seed.as_ref().map(|access| access.key.expose().parse::<RoleKey>().context("seed.key"));
    let key = given.transpose()?.map(|given| journal.take_key(&given));
    // Only a node with a seed holds records, and it holds them before it begins anything.
    if journal.stage != Stage::Blank && journal.records.is_empty() == document.seed.is_some() {
        let cause = "this node has begun with another kind of document: `seed` was added or taken out";
        return Err(Problem::new(cause, "put the earlier document back, or run `nodeseed node reset`").into());
    }
    let (keeper_context, contexts) = watch::channel(None);
    let machine = LocalMachine::new(
        host.clone(),
        document.clone(),
        reporter.clone(),
        keeper_context,
        key.clone(),
        &journal,
    )?;
    if stored.is_none_or(|stored| Journal::parse(&stored).is_ok_and(|stored| stored != journal)) {
        machine.save(&journal)?;
    }
    reporter.update(|status| {
        status.id = journal.key.node_id();
        status.name =
            journal.identity.as_ref().map_or_else(|| host.hostname(), |identity| identity.name.clone());
        status.address = journal.identity.as_ref().map(|identity| identity.address);
        status.role = Some(document.role);
        status.pool = document.pool.clone().unwrap_or_else(|| document.role.name().into());
    });
    let jitter = u64::from_le_bytes(random_bytes());
    let Some((client, key)) = machine.seed.clone().zip(key) else {
        let opened = inline_records(&document)?.context("the document has none of seed, cluster and join")?;
        let source = Source::<SeedClient>::Document { role: document.role, opened };
        tokio::join!(
            driver::run(Driver::new(&machine, source, journal, jitter)?),
            keeper::run_alone(contexts.clone()),
            backups::keep_coming(&machine, None),
            readiness::serve(contexts),
            firewall::follow_peers(&machine, None, None),
            blocking::keep_current(host),
            symptoms::watch_symptoms(&machine),
        );
        return Ok(Ending::Again);
    };
    anyhow::ensure!(
        key.role() == document.role,
        "seed.key is not a key for the role {}",
        document.role.name()
    );
    let (latest, news) = watch::channel(None);
    let node_key = journal.key.clone();
    let source = Source::Seed { seed: client.clone(), key: key.clone(), news: news.clone() };
    let (mail, inbox) = watch::channel(Inbox::default());
    let listener = client.clone().receiving(node_key.node_id(), mail);
    reporter.process.replace(random_id());
    let requests = Requests::new(PublicKey::of(&key), node_key.node_id(), reporter.process.borrow().clone());
    let responder = Responder { machine: &machine, seed: &client, key: &node_key, document_path: path };
    let beside = async {
        tokio::join!(
            seed::follow(&listener, &latest, Retry::new()),
            responder.serve(requests, inbox.clone()),
            reporter.tell(&client, &key, &node_key, news.clone()),
            keeper::run(&client, contexts.clone(), news.clone(), inbox.clone()),
            backups::keep_coming(&machine, Some(news.clone())),
            outage::watch(&machine, news.clone()),
            readiness::serve(contexts.clone()),
            firewall::follow_peers(&machine, Some(&key), Some(news.clone())),
            blocking::keep_current(host),
            symptoms::watch_symptoms(&machine),
        )
    };
    tokio::select! {
            () = driver::run(Driver::new(&machine, source, journal, jitter)?) => {}
            _ = beside => {}
    () = admission::drop_when_outdated(host, news.clone()) => {}
        }
    Ok(Ending::Again)
}
