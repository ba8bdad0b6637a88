//! How a member keeps an eye on its own place in the cluster. A server always does. An agent does after a
//! boot until it is Ready, when it is summoned and while it waits for a turn, and otherwise leaves the API alone.

use super::local::LocalMachine;
use super::{certificates, names};
use crate::distro::{self, Node};
use crate::host::Host;
use crate::keeper::parcel;
use crate::kube::reach::Reach;
use crate::kube::{nodes, status_of};
use crate::node::driver::machine::{Outlook, Summons};
use anyhow::{Context, Result, bail};
use nodeseed_core::model::journal::{Departure, Journal};
use nodeseed_core::model::marks;
use nodeseed_core::model::node::Entry;
use nodeseed_core::model::records::{Brief, Parcel, Ticket};
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::certificates::renewal;
use nodeseed_core::rules::member::{
    Beginning, Doubt, Member, Standing, Task, confirm_it_has_left_etcd, is_in_quorum,
};
use nodeseed_core::spec::Cni;
use nodeseed_protocol::Edition;
use reqwest::StatusCode;
use serde_json::json;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

const SERVERS_ROUND: Duration = Duration::from_secs(10);
const AGENTS_ROUND: Duration = Duration::from_secs(300);
const DOUBTERS_ROUND: Duration = Duration::from_secs(3);
const PARCEL_EVERY: Duration = Duration::from_secs(30);

enum Finding {
    Act(Summons),
    Doubtful,
    /// Nothing to do until this Node changes.
    Watch(Reach, Box<Entry>, Option<Problem>),
    Rest(Duration),
}

pub async fn keep_vigil(
    machine: &LocalMachine,
    brief: &Brief,
    journal: &Journal,
    outlook: &Outlook<'_>,
) -> Summons {
    loop {
        let finding = look(machine, brief, journal).await;
        let trouble = match &finding {
            Err(error)
                if machine
                    .vigil
                    .doubts
                    .borrow_mut()
                    .is_certain(Doubt::Unanswered, Instant::now().into_std()) =>
            {
                Some(Problem::of(error))
            }
            Err(_) | Ok(Finding::Doubtful | Finding::Act(_)) => outlook.trouble.cloned(),
            Ok(Finding::Watch(.., trouble)) => trouble.clone(),
            Ok(Finding::Rest(_)) => None,
        };
        if trouble.as_ref() != outlook.trouble {
            return Summons::Trouble(trouble);
        }
        match finding {
            Ok(Finding::Act(summons)) => {
                machine.vigil.doubts.borrow_mut().clear();
                return summons;
            }
            Err(_) | Ok(Finding::Doubtful) => sleep(DOUBTERS_ROUND).await,
            Ok(Finding::Rest(pause)) => sleep(pause).await,
            Ok(Finding::Watch(reach, own, _)) => {
                let round = if own.is_server { SERVERS_ROUND } else { AGENTS_ROUND };
                if reach.call(async |api| nodes::await_change_of(api, &own, round).await).await.is_err() {
                    sleep(DOUBTERS_ROUND).await;
                }
            }
        }
    }
}

/// Returns later records than those held, which it asks the cluster for only while the seed gives none.
pub async fn await_parcel(machine: &LocalMachine, brief: &Brief, outlook: &Outlook<'_>) -> Summons {
    if outlook.seed_answers || brief.records.is_empty() {
        machine.vigil.next_parcel.set(None);
        return std::future::pending().await;
    }
    loop {
        let due = machine.vigil.next_parcel.get().unwrap_or_else(|| Instant::now() + DOUBTERS_ROUND);
        machine.vigil.next_parcel.set(Some(due));
        sleep_until(due).await;
        let role = machine.document.role;
        let parcel =
            async { machine.reach(brief)?.call(async |api| parcel::get(api, role).await).await }.await;
        machine.vigil.next_parcel.set(Some(Instant::now() + PARCEL_EVERY));
        let is_later =
            |parcel: &Parcel| parcel.records.first().is_some_and(|record| record.edition > brief.edition);
        if let Some(parcel) = parcel.ok().flatten().filter(is_later) {
            return Summons::Records(parcel);
        }
    }
}

async fn look(machine: &LocalMachine, brief: &Brief, journal: &Journal) -> Result<Finding> {
    let (host, node, distro) = machine.ready()?;
    let since_vain = machine.vigil.renewed_in_vain.get().map(|at| at.elapsed());
    let member = Member {
        name: &node.name,
        id: &node.id,
        is_server: node.is_server(),
        is_adopted: journal.adopted,
        has_seed: !brief.records.is_empty(),
        serial: journal.serial(brief, &node.pool_name),
        is_behind: journal.running.is_some(),
        renewal: renewal(
            certificates::renewable(machine)?.filter(|_| !journal.adopted),
            since_vain,
            certificates::now(machine),
        ),
        has_pod_network: brief.spec.cni != Some(Cni::None),
    };
    if !member.has_seed {
        machine.board.update(|status| status.ready = None);
    }
    let is_summoned = |at: Edition| at != brief.edition && brief.orders.summoned.contains(&node.id);
    match member.begin(machine.vigil.assured_at.get().is_some_and(|at| !is_summoned(at))) {
        Beginning::RenewAtOnce => return Ok(Finding::Act(Summons::Turn { renews: true })),
        Beginning::Rest(time) => return Ok(Finding::Rest(time.min(12 * AGENTS_ROUND))),
        Beginning::LookAtNode => machine.vigil.unsettle(),
    }

    let (reach, ticket) = (machine.reach(brief)?, brief.ticket.as_ref().context("the node holds no ticket")?);
    let has_left_etcd =
        node.is_server() && node.spec.has_embedded_etcd() && has_left_etcd(&host, &node, ticket).await?;
    let found = find_node(&node, ticket, &reach).await?;
    let standing = member.standing(
        found.as_ref(),
        has_left_etcd,
        &mut machine.vigil.doubts.borrow_mut(),
        Instant::now().into_std(),
    );
    let finding = match (standing, found) {
        (Standing::Member, Some(own)) => return follow_node(machine, brief, &member, reach, own).await,
        (Standing::Member | Standing::Doubtful, _) => Finding::Doubtful,
        (Standing::Troubled(problem), _) => bail!(problem),
        (Standing::Unregistered, _) => {
            distro.restart(&host, &node, Some(ticket)).await?;
            Finding::Doubtful
        }
        (Standing::Removed { has_node }, _) => {
            if has_node {
                reach.call(async |api| distro.remove_node(api, &node.name).await).await?;
            }
            Finding::Act(Summons::Removed)
        }
    };
    machine.board.update(|status| status.ready = Some(false));
    Ok(finding)
}

/// Does what the member's own Node asks.
async fn follow_node(
    machine: &LocalMachine,
    brief: &Brief,
    member: &Member<'_>,
    reach: Reach,
    own: Entry,
) -> Result<Finding> {
    machine.board.update(|status| status.ready = member.has_pod_network.then_some(own.is_ready));
    let cards = machine.host.cards();
    if own.machine.cards != cards {
        reach.mark(member.name, json!({}), json!({marks::CARDS: Vec::from_iter(cards).join(" ")})).await?;
    }
    match member.task(&own) {
        Task::Leave { deadline } => {
            return Ok(Finding::Act(Summons::Leave(Departure { deadline, returns: false })));
        }
        Task::Settle => return Ok(Finding::Act(Summons::Unsettled)),
        Task::TakeTurn => return Ok(Finding::Act(Summons::Turn { renews: member.renews() })),
        Task::Rest => {
            machine.vigil.assured_at.set(Some(brief.edition));
            return Ok(Finding::Rest(Duration::ZERO));
        }
        Task::Report { keeps_turn } => {
            let labels = json!({
                marks::SERIAL: member.serial.to_string(),
                marks::RENEWS: member.renews().then_some("true"),
                marks::TURN: own.turn.as_ref().filter(|_| keeps_turn),
            });
            reach.mark(member.name, labels, json!({})).await?;
        }
        Task::Watch => {}
    }
    let halted = |failure| {
        Problem::new(
            format!("its change failed: {failure}"),
            "mend the cause, then run `nodeseed apply` again",
        )
    };
    let trouble = own.failure.as_ref().map(halted);
    Ok(Finding::Watch(reach, own.into(), trouble))
}

/// The Node of this node's name.
async fn find_node(node: &Node, ticket: &Ticket, reach: &Reach) -> Result<Option<Entry>> {
    match reach.entry(&node.name).await {
        // Its certificate has expired, or went with its Node; provided that the API knows anyone at all.
        Err(error) if !node.is_server() && status_of(&error) == Some(StatusCode::UNAUTHORIZED) => {
            names::as_guest(node, ticket)?.ok_or(error)?.entry(&node.name).await.map(|_| None)
        }
        found => found,
    }
}

async fn has_left_etcd(host: &Host, node: &Node, ticket: &Ticket) -> Result<bool> {
    let members =
        async |ticket| distro::of(&node.spec).etcd_members(host, node, ticket).await.unwrap_or_default();
    if is_in_quorum(&members(None).await, node.address()) {
        return Ok(false);
    }
    confirm_it_has_left_etcd(&members(Some(ticket)).await, node.address())?;
    Ok(true)
}
