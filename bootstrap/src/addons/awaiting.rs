//! Waits for what an add-on needs.

use super::addon::Need;
use super::objects::{self, MANAGER};
use super::reconciliation::Reconciliation;
use super::record::Record;
use super::statuses::Pending;
use super::{discovery, readiness};
use crate::distro;
use crate::kube::{Api, pods, with_field};
use anyhow::{Result, ensure};
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::ResourceExt;
use kube::api::ListParams;
use nodeseed_core::model::addon_status::LEFT_OUT;
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::manifest::Reference;
use std::time::Duration;
use tokio::time::Instant;

/// How often a ready add-on is looked at again, for its status.
pub(crate) const LOOK_AGAIN: Duration = Duration::from_secs(60);

pub(crate) async fn await_need(shared: &Reconciliation<'_>, record: &Record, need: &Need) -> Result<()> {
    match need {
        Need::Object(object, condition) => await_object(shared, record, object, condition.as_deref()).await,
        Need::Workloads => {
            for object in
                record.objects.iter().chain(&record.released).filter(|it| readiness::is_workload(it))
            {
                await_object(shared, record, object, None).await?;
            }
            Ok(())
        }
        Need::Api(endpoint) => {
            let credentials =
                distro::of(&shared.node.spec).credentials(shared.host, shared.node)?.aimed_at(endpoint);
            let answer = Api::new(&credentials)?.ready().await;
            answer.map_err(|_| Pending(format!("the API to answer at {endpoint}")).into())
        }
        Need::NoOtherNetwork => refuse_other_network(shared, record).await,
    }
}

async fn await_object(
    shared: &Reconciliation<'_>,
    record: &Record,
    object: &Reference,
    condition: Option<&str>,
) -> Result<()> {
    let (objects, which) =
        (discovery::require(shared.api, object).await?, with_field("metadata.name", &object.name));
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
            let count = stranded.insert(readiness::pods_on_silent_nodes(shared.api, daemons).await?);
            awaited = readiness::shortfall(object, live, condition, *count)?;
        }
        // A finished Job may delete itself.
        let awaited = awaited.filter(|_| live.is_some() || !is_own_job);
        let Some(awaited) = awaited else { return Ok(()) };
        // The next attempt reads the record again, which the operator may have deleted.
        let patience = LOOK_AGAIN.checked_sub(since.elapsed()).ok_or_else(|| Pending(awaited.clone()))?;
        shared.statuses.waiting(&record.name, &awaited);
        objects.await_change(&which, &list.metadata, patience).await?;
    }
}

/// A cluster may have had its pod network from its user before flannel was the default.
async fn refuse_other_network(shared: &Reconciliation<'_>, record: &Record) -> Result<()> {
    for daemon in shared.api.all::<DaemonSet>().list(&ListParams::default()).await? {
        let mut paths = pods::host_paths(daemon.spec.as_ref().and_then(|spec| spec.template.spec.as_ref()));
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
