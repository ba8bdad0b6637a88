//! Brings the cluster to one list of add-ons. Each goes its own way, so that one that fails holds up no other.

use super::addon::{Addon, Manifest, Need, Source, Stage};
use super::helm::Release;
use super::objects::{self, MANAGER};
use super::record::Record;
use super::report::{Pending, Report, Show};
use super::{Supply, edit, readiness};
use crate::distro::{self, Node};
use crate::host::Host;
use crate::kube::{Api, metadata, pods, with_field};
use crate::log::say;
use crate::net::Retry;
use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use kube::api::ListParams;
use nodeseed_core::model::addon_status::{LEFT_OUT, State};
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::manifest::{self, Object, Reference};
use nodeseed_protocol::Edition;
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep};

/// How often a ready add-on is looked at again, for its status.
const LOOK_AGAIN: Duration = Duration::from_secs(60);
/// In the status, for what concerns every add-on.
const ALL: &str = "(all)";

pub struct Round<'a> {
    api: &'a Api,
    host: &'a Host,
    node: &'a Node,
    addons: &'a [Addon],
    report: &'a Report<'a>,
    edition: Cell<Edition>,
    progress: watch::Sender<Progress>,
}

/// What the add-ons know of one another.
#[derive(Default)]
struct Progress {
    /// The objects of each add-on whose manifests have been read.
    claims: BTreeMap<String, Vec<Reference>>,
    /// Those that have been ready, or are removed.
    finished: BTreeSet<String>,
}

/// For each stage by its index, the objects that are yet to be applied.
type Unapplied = BTreeMap<usize, Vec<Object>>;

/// One at a time, since all of them stage their files in one directory.
pub async fn fetch(host: &Host, node: &Node, supply: &Supply) -> Result<()> {
    static TURN: Mutex<()> = Mutex::const_new(());
    let _turn = TURN.lock().await;
    host.apply(&supply.steps(&node.spec.artifacts)).await.map(drop)
}

/// Runs for as long as this server is the keeper, and may be dropped at any point. `edition` gives that of the
/// records which this server holds now.
pub async fn reconcile(
    api: &Api,
    host: &Host,
    node: &Node,
    addons: &[Addon],
    edition: &dyn Fn() -> Edition,
    show: Show<'_>,
) -> Infallible {
    let (report, progress) = (&Report::new(addons, show), watch::Sender::default());
    Round { api, host, node, addons, report, edition: Cell::default(), progress }.run(edition).await
}

impl Round<'_> {
    async fn run(&self, edition: &dyn Fn() -> Edition) -> Infallible {
        let survey = async || {
            let records = Record::all(self.api).await?;
            self.edition.set(edition());
            // Or it would undo what the keeper before it did.
            let is_current = records.iter().all(|record| record.edition <= self.edition.get());
            ensure!(is_current, Pending("this server to learn of the latest spec".into()));
            Ok(records)
        };
        let mut dropped = self.persist(ALL, survey).await;
        self.report.forget(ALL);
        dropped.retain(|record| self.addons.iter().all(|addon| addon.name != record.name));
        dropped.sort_by_key(|record| std::cmp::Reverse(record.position));

        let mut tasks: Vec<Pin<Box<dyn Future<Output = ()>>>> = Vec::new();
        for (position, addon) in self.addons.iter().enumerate() {
            tasks.push(Box::pin(self.tend(position, addon)));
        }
        for (index, record) in dropped.iter().enumerate() {
            tasks.push(Box::pin(self.remove(&record.name, &dropped[..index])));
        }
        poll_fn(|context| {
            tasks.retain_mut(|task| task.as_mut().poll(context).is_pending());
            if tasks.is_empty() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        pending().await
    }

    async fn persist<T>(&self, name: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> T {
        let mut retry = Retry::new();
        loop {
            match attempt().await {
                Ok(value) => return value,
                Err(error) => self.report.setback(name, &error),
            }
            sleep(retry.next_delay()).await;
        }
    }

    async fn tend(&self, position: usize, addon: &Addon) {
        loop {
            let mut unapplied = Unapplied::new();
            self.persist(&addon.name, async || self.converge(position, addon, &mut unapplied).await).await;
            self.report.state(&addon.name, State::Ready);
            sleep(LOOK_AGAIN).await;
        }
    }

    async fn converge(&self, position: usize, addon: &Addon, unapplied: &mut Unapplied) -> Result<()> {
        let (name, mut record) = (&addon.name, Record::of(self.api, &addon.name).await?);
        if record.digest != addon.digest() {
            unapplied.clear();
            for (index, stage) in addon.stages.iter().enumerate() {
                if let Stage::Apply(manifest) = stage {
                    unapplied.insert(index, self.read(manifest).await?);
                }
            }
            let objects = unapplied.values().flatten().map(|object| object.reference.clone());
            record.replace_objects(addon.digest(), objects.collect());
            (record.edition, record.position, record.stays) = (self.edition.get(), position, addon.stays);
            record.write(self.api).await?;
        }
        self.progress
            .send_modify(|progress| drop(progress.claims.insert(name.clone(), record.objects.clone())));
        if record.done < addon.stages.len() {
            self.await_others(name, addon.after.iter(), State::Applying).await;
            self.settle_release(&mut record, addon.chart().map(|chart| &chart.namespace)).await?;
        }
        for (index, stage) in addon.stages.iter().enumerate().skip(record.done) {
            match stage {
                Stage::Namespace(name) => {
                    self.api
                        .all()
                        .write(&Namespace { metadata: metadata(name), ..Namespace::default() })
                        .await?;
                }
                Stage::Apply(manifest) => {
                    let objects = match unapplied.remove(&index) {
                        Some(objects) => objects,
                        None => self.read(manifest).await?,
                    };
                    objects::apply(self.api, unapplied.entry(index).or_insert(objects)).await?;
                }
                Stage::Install(chart) => {
                    if let Source::Download(supply) = &chart.source {
                        fetch(self.host, self.node, supply).await?;
                    }
                    record.released = self.release(name, &chart.namespace).install(chart).await?;
                }
                Stage::Prune if record.stale.is_empty() => {}
                Stage::Prune => {
                    objects::prune(self.api, &record.stale, &self.claims(name).await, Some(MANAGER)).await?;
                    record.stale.clear();
                }
                Stage::Await(need) => self.await_need(&record, need).await?,
            }
            record.done = index + 1;
            record.write(self.api).await?;
            if matches!(addon.stages.get(record.done), Some(Stage::Apply(_) | Stage::Install(_))) {
                self.report.state(name, State::Applying);
            }
        }
        self.finish(name);
        // From here on only the status follows its health: a node that is down holds up no later add-on.
        for stage in &addon.stages {
            match stage {
                Stage::Await(need) if *need != Need::NoOtherNetwork => self.await_need(&record, need).await?,
                _ => {}
            }
        }
        Ok(())
    }

    async fn remove(&self, name: &str, first: &[Record]) {
        self.report.state(name, State::Removing);
        self.await_others(name, first.iter().map(|record| &record.name), State::Removing).await;
        self.persist(name, async || {
            let mut record = Record::of(self.api, name).await?;
            if !record.stays {
                record.replace_objects(String::new(), Vec::new());
                record.edition = self.edition.get();
                record.write(self.api).await?;
                self.settle_release(&mut record, None).await?;
                let wanted = if record.stale.is_empty() { Vec::new() } else { self.claims(name).await };
                // Its finalizers may need an add-on that is removed next.
                if let Some(object) = objects::prune(self.api, &record.stale, &wanted, Some(MANAGER)).await? {
                    bail!(Pending(format!("{object} to be deleted")));
                }
            }
            record.delete(self.api).await?;
            say(&format!("add-on {name}: {}", if record.stays { "left in place" } else { "removed" }));
            Ok(())
        })
        .await;
        self.report.forget(name);
        self.finish(name);
    }

    fn finish(&self, name: &str) {
        self.progress.send_if_modified(|progress| progress.finished.insert(name.into()));
    }

    async fn await_others(&self, name: &str, others: impl Iterator<Item = &String>, then: State) {
        for other in others {
            if !self.progress.borrow().finished.contains(other) {
                self.report.waiting(name, &format!("add-on {other}"));
                let _ =
                    self.progress.subscribe().wait_for(|progress| progress.finished.contains(other)).await;
                self.report.state(name, then);
            }
        }
    }

    /// Every object that any add-on wants. One that has moved between add-ons must not be deleted on its way.
    async fn claims(&self, name: &str) -> Vec<Reference> {
        for Addon { name: other, .. } in self.addons {
            if !self.progress.borrow().claims.contains_key(other) {
                self.report.waiting(name, &format!("the manifest of add-on {other}, to know what to prune"));
                let _ =
                    self.progress.subscribe().wait_for(|progress| progress.claims.contains_key(other)).await;
            }
        }
        self.progress.borrow().claims.values().flatten().cloned().collect()
    }

    fn release<'b>(&'b self, name: &'b str, namespace: &'b str) -> Release<'b> {
        Release { host: self.host, node: self.node, api: self.api, name, namespace }
    }

    /// Uninstalls a release that is not the wanted one, and records that one before it is made.
    async fn settle_release(&self, record: &mut Record, wanted: Option<&String>) -> Result<()> {
        if record.release.as_ref() == wanted {
            return Ok(());
        }
        if let Some(namespace) = &record.release {
            self.release(&record.name, namespace).uninstall(&self.claims(&record.name).await).await?;
        }
        (record.release, record.released) = (wanted.cloned(), Vec::new());
        record.write(self.api).await
    }

    /// Namespaces and CRDs come first, and the rest as written.
    async fn read(&self, Manifest { sources, namespace, edits }: &Manifest) -> Result<Vec<Object>> {
        let mut objects = Vec::new();
        for source in sources {
            let (text, origin) = match source {
                Source::Inline(text) => (text.clone(), "its manifest"),
                Source::Download(supply) => {
                    fetch(self.host, self.node, supply).await?;
                    (self.host.read(supply.stored())?.context("the download is gone")?, supply.file.as_str())
                }
            };
            // On another thread, so that the keeper's lease is renewed meanwhile.
            let namespace = namespace.clone();
            let read = tokio::task::spawn_blocking(move || manifest::read(&text, &namespace)).await?;
            objects.extend(read.with_context(|| format!("cannot read {origin}"))?);
        }
        edits
            .iter()
            .try_for_each(|edit| edit::edit(&mut objects, edit))
            .context("this version does not fit")?;
        objects.sort_by_key(|object| !object.reference.holds_others());
        Ok(objects)
    }

    async fn await_need(&self, record: &Record, need: &Need) -> Result<()> {
        match need {
            Need::Object(object, condition) => self.await_object(record, object, condition.as_deref()).await,
            Need::Workloads => {
                for object in
                    record.objects.iter().chain(&record.released).filter(|it| readiness::is_workload(it))
                {
                    self.await_object(record, object, None).await?;
                }
                Ok(())
            }
            Need::Api(endpoint) => {
                let credentials =
                    distro::of(&self.node.spec).credentials(self.host, self.node)?.aimed_at(endpoint);
                let answer = Api::new(&credentials)?.ready().await;
                answer.map_err(|_| Pending(format!("the API to answer at {endpoint}")).into())
            }
            Need::NoOtherNetwork => self.refuse_other_network(record).await,
        }
    }

    async fn await_object(&self, record: &Record, object: &Reference, condition: Option<&str>) -> Result<()> {
        let (objects, which) =
            (objects::require(self.api, object).await?, with_field("metadata.name", &object.name));
        let is_own_job =
            object.kind == "Job" && record.objects.iter().chain(&record.released).any(|it| it == object);
        let (since, mut stranded) = (Instant::now(), None);
        loop {
            let list = objects.list(&which).await?;
            let live = list.items.first();
            let mut awaited = readiness::shortfall(object, live, condition, stranded.unwrap_or(0))?;
            if let Some(daemons) = live.filter(|_| object.kind == "DaemonSet" && awaited.is_some())
                && stranded.is_none()
            {
                let count = stranded.insert(readiness::pods_on_silent_nodes(self.api, daemons).await?);
                awaited = readiness::shortfall(object, live, condition, *count)?;
            }
            // A finished Job may delete itself.
            let awaited = awaited.filter(|_| live.is_some() || !is_own_job);
            let Some(awaited) = awaited else { return Ok(()) };
            // The next attempt reads the record again, which the operator may have deleted.
            let patience = LOOK_AGAIN.checked_sub(since.elapsed()).ok_or_else(|| Pending(awaited.clone()))?;
            self.report.waiting(&record.name, &awaited);
            objects.await_change(&which, &list.metadata, patience).await?;
        }
    }

    /// A cluster may have had its pod network from its user before flannel was the default.
    async fn refuse_other_network(&self, record: &Record) -> Result<()> {
        for daemon in self.api.all::<DaemonSet>().list(&ListParams::default()).await? {
            let mut paths =
                pods::host_paths(daemon.spec.as_ref().and_then(|spec| spec.template.spec.as_ref()));
            let is_own = record.objects.iter().any(|own| own.name == daemon.name_any())
                && objects::is_managed_by(&daemon, MANAGER);
            ensure!(
                is_own || !paths.any(|path| path.starts_with("/etc/cni")),
                Problem::new(
                    format!("the DaemonSet {} {LEFT_OUT}", daemon.name_any()),
                    "write `cni: none` to keep it, or `cni: flannel` to install flannel all the same"
                )
            );
        }
        Ok(())
    }
}
