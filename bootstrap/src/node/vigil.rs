//! How a member keeps an eye on its own place in the cluster. A server always does. An agent does after a
//! boot until it is Ready, when it is summoned and while it waits for a turn, and otherwise leaves the API alone.

use super::certificates::Validity;
use super::local::LocalMachine;
use super::machine::{Outlook, Summons};
use super::naming;
use crate::distro::Node;
use crate::keeper::members::has_quorum;
use crate::keeper::parcel::Parcel;
use crate::kube::reach::Reach;
use crate::kube::{nodes, status_of};
use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use nodeseed_core::model::etcd::EtcdMember;
use nodeseed_core::model::journal::{Departure, Journal};
use nodeseed_core::model::marks;
use nodeseed_core::model::records::Brief;
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::Cni;
use nodeseed_protocol::Edition;
use reqwest::StatusCode;
use serde_json::{Value, json};
use std::cell::Cell;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

const SERVERS_ROUND: Duration = Duration::from_secs(10);
const AGENTS_ROUND: Duration = Duration::from_secs(300);
const DOUBTERS_ROUND: Duration = Duration::from_secs(3);
/// Nothing is concluded, or said, from one look: a kubelet registers a moment after it boots, and APIs restart.
const CERTAINTY: Duration = Duration::from_secs(15);
const PARCEL_EVERY: Duration = Duration::from_secs(30);
/// A renewal that did not help is not tried again at once.
const RENEWALS_APART: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, PartialEq)]
enum Doubt {
    Unanswered,
    Removed,
    Unregistered,
}

/// What outlasts one wait.
#[derive(Default)]
pub struct Vigil {
    /// The records that it held when all was last seen to be well.
    assured_at: Cell<Option<Edition>>,
    doubt: Cell<Option<(Doubt, Instant)>>,
    next_parcel: Cell<Option<Instant>>,
    renewed_in_vain: Cell<Option<Instant>>,
}

impl Vigil {
    pub fn unsettle(&self) {
        self.assured_at.set(None);
    }

    pub fn note_vain_renewal(&self) {
        self.renewed_in_vain.set(Some(Instant::now()));
    }

    fn is_certain(&self, doubt: Doubt) -> bool {
        let since = self
            .doubt
            .get()
            .filter(|(earlier, _)| *earlier == doubt)
            .map_or_else(Instant::now, |(_, since)| since);
        self.doubt.set(Some((doubt, since)));
        since.elapsed() >= CERTAINTY
    }
}

enum Finding {
    Act(Summons),
    Doubtful,
    /// Nothing to do until this Node changes.
    Watch(Reach, Value, Option<Problem>),
    Rest(Duration),
}

impl LocalMachine {
    pub(super) async fn keep_vigil(
        &self,
        brief: &Brief,
        journal: &Journal,
        outlook: &Outlook<'_>,
    ) -> Summons {
        loop {
            let finding = self.look(brief, journal).await;
            let trouble = match &finding {
                Err(error) if self.vigil.is_certain(Doubt::Unanswered) => Some(Problem::of(error)),
                Err(_) | Ok(Finding::Doubtful | Finding::Act(_)) => outlook.trouble.cloned(),
                Ok(Finding::Watch(.., trouble)) => trouble.clone(),
                Ok(Finding::Rest(_)) => None,
            };
            if trouble.as_ref() != outlook.trouble {
                return Summons::Trouble(trouble);
            }
            match finding {
                Ok(Finding::Act(summons)) => {
                    self.vigil.doubt.set(None);
                    return summons;
                }
                Err(_) | Ok(Finding::Doubtful) => sleep(DOUBTERS_ROUND).await,
                Ok(Finding::Rest(pause)) => sleep(pause).await,
                Ok(Finding::Watch(reach, own, _)) => {
                    let round = if nodes::entry(&own).is_server { SERVERS_ROUND } else { AGENTS_ROUND };
                    if reach
                        .call(async |api| api.await_change_of(nodes::NODES, &own, round).await)
                        .await
                        .is_err()
                    {
                        sleep(DOUBTERS_ROUND).await;
                    }
                }
            }
        }
    }

    /// Returns later records than those held, which it asks the cluster for only while the seed gives none.
    pub(super) async fn await_parcel(&self, brief: &Brief, outlook: &Outlook<'_>) -> Summons {
        if outlook.seed_answers || brief.records.is_empty() {
            self.vigil.next_parcel.set(None);
            return std::future::pending().await;
        }
        loop {
            let due = self.vigil.next_parcel.get().unwrap_or_else(|| Instant::now() + DOUBTERS_ROUND);
            self.vigil.next_parcel.set(Some(due));
            sleep_until(due).await;
            let role = self.document.role;
            let parcel =
                async { self.reach(brief)?.call(async |api| Parcel::get(api, role).await).await }.await;
            self.vigil.next_parcel.set(Some(Instant::now() + PARCEL_EVERY));
            let is_later =
                |parcel: &Parcel| parcel.records.first().is_some_and(|record| record.edition > brief.edition);
            if let Some(parcel) = parcel.ok().flatten().filter(is_later) {
                return Summons::Records(parcel);
            }
        }
    }

    /// By the seed's clock too, since certificates made under a clock that runs ahead are not valid yet.
    pub(super) fn time_to(&self, moment: Timestamp) -> Duration {
        let now = Timestamp::now().min(self.seeds_clock.now().unwrap_or(Timestamp::MAX));
        moment.duration_since(now).try_into().unwrap_or_default()
    }

    /// Shows the dates, and returns those of the certificates that nodeseed must renew.
    pub(super) fn certificates(&self) -> Result<Option<Validity>> {
        let (host, node, distro) = self.ready()?;
        let credentials = distro.credentials(&host, &node)?;
        let (own, authority) =
            (Validity::of(&credentials.certificate)?, Validity::of(&credentials.authority)?);
        self.board.update(|status| {
            (status.certificates_expire, status.authority_expires) = (Some(own.until), Some(authority.until));
        });
        Ok((node.is_server() || !distro.requests_certificates()).then_some(own))
    }

    async fn look(&self, brief: &Brief, journal: &Journal) -> Result<Finding> {
        let (_, node, _) = self.ready()?;
        let may_renew = self.vigil.renewed_in_vain.get().is_none_or(|at| at.elapsed() >= RENEWALS_APART);
        let validity = self.certificates()?.filter(|_| may_renew && !journal.adopted);
        let time_left = validity.map_or(Duration::MAX, |validity| self.time_to(validity.renewal()));
        let renews = time_left.is_zero();
        // With no keeper there are no turns, and with an expired certificate no way to ask for one.
        let has_expired = validity.is_some_and(|validity| self.time_to(validity.until).is_zero());
        if renews && (brief.records.is_empty() || (has_expired && node.is_server())) {
            return Ok(Finding::Act(Summons::Turn { renews }));
        }
        let is_due = renews || journal.running.is_some();
        let is_summoned = |at: Edition| at != brief.edition && brief.orders.summoned.contains(&node.id);
        let is_idle =
            !node.is_server() && !is_due && self.vigil.assured_at.get().is_some_and(|at| !is_summoned(at));
        if brief.records.is_empty() {
            self.board.update(|status| status.ready = None);
        }
        if is_idle || brief.records.is_empty() {
            return Ok(Finding::Rest(time_left.min(12 * AGENTS_ROUND)));
        }
        self.vigil.unsettle();
        let reach = self.reach(brief)?;
        let own = match self.standing(brief, journal, &node, &reach).await? {
            Ok(own) => own,
            Err(finding) => {
                self.board.update(|status| status.ready = Some(false));
                return Ok(finding);
            }
        };
        self.vigil.doubt.set(None);
        let entry = nodes::entry(&own);
        // Without a pod network of ours it may never be Ready, and nobody waits for that.
        let ready = (brief.spec.cni != Some(Cni::None)).then_some(entry.is_ready);
        self.board.update(|status| status.ready = ready);
        let cards = self.host.cards();
        if entry.machine.cards != cards {
            reach.mark(&node.name, json!({}), json!({marks::CARDS: Vec::from_iter(cards).join(" ")})).await?;
        }
        let serial = super::updating::serial(brief, journal, &node);
        if let Some(deadline) = entry.leaving {
            return Ok(Finding::Act(Summons::Leave(Departure { deadline, returns: false })));
        } else if entry.serial.is_none() {
            return Ok(Finding::Act(Summons::Unsettled));
        } else if entry.serial != Some(serial) || entry.renews != renews {
            // This ends a turn, too.
            let turn = entry.turn.as_ref().filter(|_| renews && !entry.renews);
            let labels = json!({marks::SERIAL: serial.to_string(), marks::RENEWS: renews.then_some("true"), marks::TURN: turn});
            reach.mark(&node.name, labels, json!({})).await?;
        } else if is_due && entry.turn.as_deref() == Some(marks::GRANTED) {
            return Ok(Finding::Act(Summons::Turn { renews }));
        } else if !node.is_server() && !is_due && ready != Some(false) {
            self.vigil.assured_at.set(Some(brief.edition));
            return Ok(Finding::Rest(Duration::ZERO));
        }
        let halted = |failure| {
            Problem::new(
                format!("its change failed: {failure}"),
                "mend the cause, then run `nodeseed apply` again",
            )
        };
        Ok(Finding::Watch(reach, own, entry.failure.map(halted)))
    }

    /// This node's own Node, if all is well with it.
    async fn standing(
        &self,
        brief: &Brief,
        journal: &Journal,
        node: &Node,
        reach: &Reach,
    ) -> Result<Result<Value, Finding>> {
        let (host, _, distro) = self.ready()?;
        let ticket = brief.ticket.as_ref().context("the node holds no ticket")?;
        let mut is_member = node.is_server();
        if node.is_server() && node.spec.has_embedded_etcd() {
            is_member = self.is_in_etcd(brief, node).await?;
        }
        let found = match reach.call(async |api| api.get(&nodes::path(&node.name)).await).await {
            // Its certificate has expired, or went with its Node; provided that the API knows anyone at all.
            Err(error) if !node.is_server() && status_of(&error) == Some(StatusCode::UNAUTHORIZED) => {
                let guest = naming::as_guest(node, ticket)?.ok_or(error)?;
                guest.entry(&node.name).await.map(|_| None)?
            }
            found => found?,
        };
        let entry = found.as_ref().map(nodes::entry);
        let own = entry.as_ref().filter(|entry| entry.id.as_ref().is_none_or(|id| *id == node.id));
        // A removed server's kubelet may register again, but cannot call itself a server.
        let is_removed = !is_member && own.is_none_or(|own| node.is_server() && !own.is_server);
        if is_removed {
            if !self.vigil.is_certain(Doubt::Removed) {
                return Ok(Err(Finding::Doubtful));
            }
            if own.is_some() {
                reach.call(async |api| distro.remove_node(api, &node.name).await).await?;
            }
            return Ok(Err(Finding::Act(Summons::Removed)));
        }
        if own.is_none() && entry.is_some() {
            bail!(Problem::new(
                format!("another machine has taken the name {}", node.name),
                "run `nodeseed node reset` on one of the two"
            ));
        }
        if node.is_server() && !is_member {
            bail!(Problem::new(
                "etcd no longer counts this server as a member",
                "take it out with `nodeseed remove`, and re-image it"
            ));
        }
        match found.filter(|_| own.is_some_and(|own| own.is_live() || node.is_server())) {
            Some(found) => Ok(Ok(found)),
            None => {
                if self.vigil.is_certain(Doubt::Unregistered) {
                    let theirs =
                        Problem::new("this adopted server's Node is gone", "restart its kubelet, or k3s");
                    ensure!(!journal.adopted, theirs);
                    self.vigil.doubt.set(None);
                    distro.restart(&host, node, Some(ticket)).await?;
                }
                Ok(Err(Finding::Doubtful))
            }
        }
    }

    /// False only on the word of a quorum.
    async fn is_in_etcd(&self, brief: &Brief, node: &Node) -> Result<bool> {
        let (host, _, distro) = self.ready()?;
        let is_own = |member: &EtcdMember| member.address.is_none_or(|address| address == node.address());
        let local = distro.etcd_members(&host, node, None).await;
        if local.as_ref().is_ok_and(|members| has_quorum(members) && members.iter().any(is_own)) {
            return Ok(true);
        }
        match distro
            .etcd_members(&host, node, brief.ticket.as_ref())
            .await
            .ok()
            .filter(|members| has_quorum(members))
        {
            Some(members) if !members.iter().any(is_own) => Ok(false),
            Some(_) => bail!(Problem::new(
                "the other servers have a quorum, but this server's etcd is not part of it",
                "if that lasts beyond a boot, read etcd's log here, or re-image this server",
            )),
            None => bail!(Problem::new(
                "etcd has no quorum: most servers are down, or cut off from this one",
                "bring them back or mend the network; if they are lost for good, restore etcd from a snapshot. \
                 Until then nothing is removed or wiped",
            )),
        }
    }
}
