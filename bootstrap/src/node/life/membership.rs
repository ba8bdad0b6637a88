//! How a member keeps an eye on its own place in the cluster. A server always does. An agent does after a
//! boot until it is Ready, when it is woken and while it waits for a turn, and otherwise leaves the API alone.

use super::local::LocalMachine;
use super::{names, reporting};
use crate::distro::{self, LocalNode};
use crate::host::Host;
use crate::keeper::{cluster_state, record_cache};
use crate::kube::failover::FailoverApi;
use crate::kube::{nodes, status_of};
use crate::log::say;
use crate::node::driver::machine::{DriverState, WakeUp};
use anyhow::{Context, Result, bail};
use nodeseed_core::model::etcd::EtcdMember;
use nodeseed_core::model::journal::{Departure, Journal};
use nodeseed_core::model::node::Node;
use nodeseed_core::model::node_labels;
use nodeseed_core::model::records::{OpenedRecords, RecordCache, Ticket};
use nodeseed_core::model::reports::Job;
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::member::{
    Assurance, Beginning, Doubt, Member, Standing, Task, confirm_it_has_left_etcd, is_in_quorum,
};
use nodeseed_core::rules::round::NodeVersion;
use nodeseed_core::rules::turns;
use nodeseed_core::spec::Role;
use reqwest::StatusCode;
use serde_json::json;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

const SERVERS_INTERVAL: Duration = Duration::from_secs(10);
const AGENTS_INTERVAL: Duration = Duration::from_secs(300);
const DOUBT_INTERVAL: Duration = Duration::from_secs(3);
/// Somebody may undo each report as soon as it is written.
const AFTER_REPORT: Duration = Duration::from_millis(100);
const CACHE_EVERY: Duration = Duration::from_secs(30);

enum Finding {
    Act(WakeUp),
    Doubtful,
    /// Nothing to do until this Node changes.
    Watch(FailoverApi, Box<Node>, Option<Problem>),
    Rest(Duration),
}

pub(crate) async fn check_membership(
    machine: &LocalMachine,
    opened: &OpenedRecords,
    journal: &Journal,
    driver_state: &DriverState<'_>,
) -> WakeUp {
    loop {
        let finding = look(machine, opened, journal).await;
        if finding.is_err() {
            machine.reporter.confirm(false);
        }
        let of_renewal = machine.check.renewal_failure.borrow().clone();
        let trouble = match &finding {
            Err(error)
                if machine
                    .check
                    .doubts
                    .borrow_mut()
                    .is_certain(Doubt::Unanswered, Instant::now().into_std()) =>
            {
                Some(Problem::of(error))
            }
            Err(_) | Ok(Finding::Doubtful | Finding::Act(_)) => driver_state.trouble.cloned(),
            Ok(Finding::Watch(.., trouble)) => trouble.clone().or(of_renewal),
            Ok(Finding::Rest(_)) => of_renewal,
        };
        if trouble.as_ref() != driver_state.trouble {
            return WakeUp::Trouble(trouble);
        }
        match finding {
            Ok(Finding::Act(wake_up)) => {
                machine.check.doubts.borrow_mut().clear();
                return wake_up;
            }
            Err(_) | Ok(Finding::Doubtful) => sleep(DOUBT_INTERVAL).await,
            Ok(Finding::Rest(pause)) => sleep(pause).await,
            Ok(Finding::Watch(failover, own, _)) => {
                let round =
                    if machine.document.role == Role::Server { SERVERS_INTERVAL } else { AGENTS_INTERVAL };
                if failover.call(async |api| nodes::await_change_of(api, &own, round).await).await.is_err() {
                    sleep(DOUBT_INTERVAL).await;
                }
            }
        }
    }
}

/// Returns later records than those held. It asks the cluster once after a start, and while the seed gives none.
pub(crate) async fn await_cached_records(
    machine: &LocalMachine,
    opened: &OpenedRecords,
    driver_state: &DriverState<'_>,
) -> WakeUp {
    if (driver_state.seed_answers && !machine.check.was_away.get()) || opened.records.is_empty() {
        machine.check.next_cache_read.set(None);
        return std::future::pending().await;
    }
    loop {
        let due = machine.check.next_cache_read.get().unwrap_or_else(|| Instant::now() + DOUBT_INTERVAL);
        machine.check.next_cache_read.set(Some(due));
        sleep_until(due).await;
        let role = machine.document.role;
        let cache = async {
            machine.failover_api(opened)?.call(async |api| record_cache::get(api, role).await).await
        }
        .await;
        machine.check.next_cache_read.set(Some(Instant::now() + CACHE_EVERY));
        let is_later =
            |cache: &RecordCache| cache.records.first().is_some_and(|record| record.edition > opened.edition);
        machine.check.was_away.set(machine.check.was_away.get() && cache.is_err());
        if let Some(cache) = cache.ok().flatten().filter(is_later) {
            return WakeUp::Records(cache);
        } else if driver_state.seed_answers && !machine.check.was_away.get() {
            return std::future::pending().await;
        }
    }
}

async fn look(machine: &LocalMachine, opened: &OpenedRecords, journal: &Journal) -> Result<Finding> {
    let (host, node, distro) = machine.ready()?;
    let member = reporting::member(machine, &node, opened, journal)?;
    if !member.has_seed {
        machine.reporter.update(|status| status.ready = None);
        machine.reporter.confirm(true);
    }
    match member.begin(
        machine.check.assurance.get().is_some_and(|it| it.holds(&node.id, opened.edition, &opened.orders)),
    ) {
        Beginning::RenewAtOnce => return Ok(Finding::Act(WakeUp::Turn { renews: true, keeps_spec: true })),
        Beginning::RebootAtOnce => return Ok(Finding::Act(work(machine, Job::RequiredReboot))),
        Beginning::Rest(time) => return Ok(Finding::Rest(time.min(12 * AGENTS_INTERVAL))),
        Beginning::LookAtNode => machine.check.assurance.set(None),
    }

    let (failover, ticket) =
        (machine.failover_api(opened)?, opened.ticket.as_ref().context("the node holds no ticket")?);
    let (etcd, has_left_etcd) = look_at_etcd(&host, &node, ticket).await?;
    let found = find_node(machine, &node, ticket, &failover).await?;
    let standing = member.standing(
        found.as_ref(),
        has_left_etcd,
        &mut machine.check.doubts.borrow_mut(),
        Instant::now().into_std(),
    );
    machine.reporter.confirm(standing == Standing::Member);
    let finding = match (standing, found) {
        (Standing::Member, Some(own)) => {
            return follow_node(machine, opened, &member, failover, own, &etcd).await;
        }
        (Standing::Member | Standing::Doubtful, _) => Finding::Doubtful,
        (Standing::Troubled(problem), _) => bail!(problem),
        (Standing::Unregistered, _) => {
            distro.restart(&host, &node, Some(ticket)).await?;
            Finding::Doubtful
        }
        (Standing::Removed { has_node }, found) => {
            if let Some(own) = found.filter(|_| has_node) {
                let is_deleted = failover
                    .call(async |api| distro.remove_node(api, &NodeVersion::as_seen(&own)).await)
                    .await?;
                if !is_deleted {
                    return Ok(Finding::Doubtful);
                }
            }
            Finding::Act(WakeUp::Removed)
        }
    };
    machine.reporter.update(|status| status.ready = Some(false));
    Ok(finding)
}

/// Does what the member's own Node asks.
async fn follow_node(
    machine: &LocalMachine,
    opened: &OpenedRecords,
    member: &Member<'_>,
    failover: FailoverApi,
    own: Node,
    etcd: &[EtcdMember],
) -> Result<Finding> {
    machine.reporter.update(|status| status.ready = member.has_pod_network.then_some(own.is_ready));
    let cards = machine.host.cards();
    if own.machine.cards != cards {
        let annotations = json!({node_labels::CARDS: Vec::from_iter(cards).join(" ")});
        failover.mark(member.name, json!({}), annotations).await?;
        return Ok(Finding::Watch(failover, own.into(), None));
    }
    let task = member.task(&own);
    if !matches!(task, Task::TakeTurn { .. } | Task::Work(_)) {
        machine.check.turn_doubts.borrow_mut().clear();
    }
    let wake_up = match task {
        Task::Leave { deadline } => WakeUp::Leave(Departure::ordered(deadline)),
        Task::Settle => WakeUp::Unsettled,
        Task::NoteNode => WakeUp::Registered(own.uid),
        Task::Skip(known) => WakeUp::Skip(known),
        Task::TakeTurn { renews, keeps_spec }
            if !member.is_server || is_safe(machine, &failover, member, etcd, !keeps_spec).await? =>
        {
            WakeUp::Turn { renews, keeps_spec }
        }
        Task::Work(job) if !member.is_server || is_safe(machine, &failover, member, etcd, true).await? => {
            work(machine, job)
        }
        Task::TakeTurn { .. } | Task::Work(_)
            if machine
                .check
                .turn_doubts
                .borrow_mut()
                .is_certain(Doubt::UnsafeTurn, Instant::now().into_std()) =>
        {
            say("giving this server's turn back, as another server is down or busy");
            WakeUp::Skip(0)
        }
        Task::TakeTurn { .. } | Task::Work(_) => return Ok(Finding::Doubtful),
        Task::Rest => {
            machine.check.assurance.set(Some(Assurance::new(opened.edition, &opened.orders)));
            return Ok(Finding::Rest(Duration::ZERO));
        }
        Task::Report | Task::Watch | Task::Stay(_) => {
            if task == Task::Report {
                reporting::report(machine, &failover, member, &own).await?;
                sleep(AFTER_REPORT).await;
            }
            let halted = |failure| {
                Problem::new(
                    format!("its turn failed: {failure}"),
                    "fix the cause, then run `nodeseed apply`, `reboot` or `rotate` again",
                )
            };
            let trouble = member.order(&own).and_then(|order| order.failure).map(halted);
            return Ok(Finding::Watch(failover, own.into(), trouble));
        }
    };
    Ok(Finding::Act(wake_up))
}

fn work(machine: &LocalMachine, job: Job) -> WakeUp {
    WakeUp::Work { job, boot: machine.host.boot_id() }
}

/// A server believes the cluster's Secret and its own look at etcd. The keeper's may be long past.
async fn is_safe(
    machine: &LocalMachine,
    failover: &FailoverApi,
    member: &Member<'_>,
    etcd: &[EtcdMember],
    changes: bool,
) -> Result<bool> {
    let (key, (_, _, distro)) = (machine.key()?, machine.ready()?);
    let roster = failover.call(async |api| cluster_state::get(api, key).await).await?.roster;
    let stops_etcd = changes || distro.renewal_stops_etcd();
    Ok(turns::has_budget(&roster, member.name, member.journal.sequence)
        && turns::may_stop(Some(etcd), member.name, changes, stops_etcd))
}

/// The Node of this node's name.
async fn find_node(
    machine: &LocalMachine,
    node: &LocalNode,
    ticket: &Ticket,
    failover: &FailoverApi,
) -> Result<Option<Node>> {
    match reporting::find_node(machine, failover, &node.name).await {
        // Its certificate has expired, or went with its Node; provided that the API knows anyone at all.
        Err(error) if !node.is_server() && status_of(&error) == Some(StatusCode::UNAUTHORIZED) => {
            names::api_with_token(node, ticket)?.ok_or(error)?.entry(&node.name).await.map(|_| None)
        }
        Err(error) if status_of(&error) == Some(StatusCode::FORBIDDEN) => Err(error.context(Problem::new(
            "the API refuses this node, as it does for a while after it has started",
            "if this lasts, look for a role or a binding that was deleted",
        ))),
        found => found,
    }
}

/// The members as this server knows them, and whether a quorum says that it is no longer one.
async fn look_at_etcd(host: &Host, node: &LocalNode, ticket: &Ticket) -> Result<(Vec<EtcdMember>, bool)> {
    if !node.is_server() || !node.spec.has_embedded_etcd() {
        return Ok((Vec::new(), false));
    }
    let members =
        async |ticket| distro::of(&node.spec).etcd_members(host, node, ticket).await.unwrap_or_default();
    let known = members(None).await;
    if is_in_quorum(&known, node.address()) {
        return Ok((known, false));
    }
    confirm_it_has_left_etcd(&members(Some(ticket)).await, node.address())?;
    Ok((known, true))
}
