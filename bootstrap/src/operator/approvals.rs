//! The operator's part in admission: a person's word, and the keeper's work while there is no keeper.

use super::overview::Overview;
use super::remote::Remote;
use super::remote::{GLANCE, OPERATOR};
use crate::admission::{Decider, Listing, Waiting};
use crate::host::Host;
use crate::keeper::admissions;
use anyhow::{Result, bail, ensure};
use nodeseed_core::model::admission::{Admission, Code, Decision};
use nodeseed_core::problem::{BadInput, Problem};
use nodeseed_core::rules::admission::{Approval, LiveNode, Verdict, live_nodes};
use nodeseed_core::rules::ledger::Ledger;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

const REFRESH: Duration = Duration::from_millis(300);
/// A machine is not listed while its TPM works on a challenge, which for RSA can take this long.
const UNWRAPPING: Duration = Duration::from_secs(60);
const BETWEEN_APPLICATIONS: Duration = Duration::from_secs(3);

pub(crate) struct Approvals<'a> {
    remote: &'a Remote,

    decider: Decider,
}

impl<'a> Approvals<'a> {
    pub(crate) fn new(remote: &'a Remote) -> Self {
        Self { remote, decider: Decider::default() }
    }

    /// Returns lines for the log.
    pub(crate) async fn decide_by_rules(
        &mut self,
        overview: &Overview,
        listing: &Listing,
    ) -> Result<Vec<String>> {
        if listing.waiting.is_empty() || overview.has_keeper() {
            return Ok(Vec::new());
        }
        let (ledger, live) = self.members(overview, listing).await;
        let (known, mut lines) = (self.remote.known(overview, &ledger, &live), Vec::new());
        for (one, verdict) in
            listing.waiting.iter().zip(self.decider.judge(&Host::new(), &known, &listing.waiting).await)
        {
            lines.extend(
                self.decider.answer(&self.remote.seed, &self.remote.keys, OPERATOR, one, verdict).await?,
            );
        }
        Ok(lines)
    }

    /// Returns the line for the log.
    pub(crate) async fn approve(&mut self, code: &Code, approval: &Approval) -> Result<String> {
        let mut patience = BETWEEN_APPLICATIONS;
        for _ in 0..5 {
            let (overview, listing, one) = self.find(code, patience).await?;
            let (ledger, live) = self.members(&overview, &listing).await;
            let verdict =
                self.remote.known(&overview, &ledger, &live).judge(&one.case(Some(approval.clone())));
            match &verdict {
                Verdict::Blocked(cause) => bail!("{code} cannot be a node yet: {cause}"),
                Verdict::Refuse(cause) => bail!("{code} is refused: {cause}"),
                Verdict::Wait { pool: Some(pool), .. } => bail!(BadInput(format!(
                    "{code} is not listed, and asks to be a server, which is cluster-admin\nfix: if it is to be one, add --pool {pool}"
                ))),
                Verdict::Wait { .. } => bail!(BadInput(format!(
                    "{code} is not listed\nfix: add it to `machines`, or name a --pool"
                ))),
                Verdict::Challenge { .. } | Verdict::Admit(_) => patience = UNWRAPPING,
            }
            if let Some(line) =
                self.decider.answer(&self.remote.seed, &self.remote.keys, OPERATOR, &one, verdict).await?
            {
                return Ok(line);
            }
        }
        bail!("{code} does not pass the challenge of its TPM")
    }

    /// For a decision that needs no evidence.
    pub(crate) async fn tell(&self, code: &Code, decision: &Decision) -> Result<()> {
        while !Decider::send(
            &self.remote.seed,
            &self.remote.keys,
            &self.find(code, BETWEEN_APPLICATIONS).await?.2,
            decision,
        )
        .await?
        {
            sleep(REFRESH).await;
        }
        Ok(())
    }

    /// By a code, a listed name or a TPM's hash.
    pub(crate) async fn forget(&self, machine: &str) -> Result<()> {
        let (admin, (overview, listing)) =
            (self.remote.admin().await?, self.remote.overview_and_listing().await?);
        let ids =
            Vec::from_iter(overview.named(machine).unwrap_or_default().iter().map(|node| &node.status.id));
        let is_meant = |it: &Admission| {
            let mut names = it.name.iter().chain(&it.tpm);
            machine.parse() == Ok(Code::of(&it.node))
                || ids.contains(&&it.node)
                || names.any(|name| name.eq_ignore_ascii_case(machine))
        };
        let forget = async |api: &_| {
            let (mut ledger, slot) = admissions::ledger(api, &self.remote.keys.server).await?;
            // The keeper may have yet to learn of them.
            listing.note_in(&mut ledger, self.remote.seed.time());
            let count = ledger.forget(is_meant);
            ensure!(
                slot.with_sealed(&self.remote.keys.server, &ledger).write(api).await?,
                "the keeper has written meanwhile"
            );
            Ok(count)
        };
        admin.check_api().await?;
        ensure!(admin.insist(forget).await? > 0, BadInput(format!("no approval of {machine} is remembered")));
        Ok(())
    }

    async fn find(&self, code: &Code, patience: Duration) -> Result<(Overview, Listing, Waiting)> {
        let deadline = Instant::now() + patience;
        loop {
            let (overview, mut listing) = self.remote.overview_and_listing().await?;
            let mut found = Vec::from_iter(listing.waiting.extract_if(.., |one| one.code() == *code));
            match (found.pop(), found.is_empty()) {
                (Some(one), true) => return Ok((overview, listing, one)),
                (Some(_), false) => bail!(Problem::new(
                    format!("several machines have the code {code}"),
                    "re-image yours, for a new code"
                )),
                (None, _) if Instant::now() < deadline => sleep(REFRESH).await,
                (None, _) => bail!(BadInput(format!(
                    "no machine waits with the code {code}\nfix: `nodeseed approve DIR` lists those that do"
                ))),
            }
        }
    }

    /// As the cluster knows them, or else as the seed does.
    async fn members(&self, overview: &Overview, listing: &Listing) -> (Ledger, Vec<LiveNode>) {
        let of_cluster = async {
            ensure!(overview.cluster.is_some(), "there is none");
            let admin = self.remote.admin().await?;
            let (ledger, _) =
                admin.call(async |api| admissions::ledger(api, &self.remote.keys.server).await).await?;
            let (state, nodes) = admin.state_and_nodes().await?;
            Ok((ledger, live_nodes(&state.roster, &nodes)))
        };
        timeout(GLANCE, of_cluster).await.ok().and_then(Result::ok).unwrap_or_else(|| {
            let joined =
                overview.nodes.iter().filter(|node| node.status.progress.joined && !node.is_silent());
            let live = joined.map(|node| LiveNode {
                id: node.status.id.clone(),
                name: node.status.name.clone(),
                cards: node.status.ids.cards.clone(),
            });
            let mut ledger = Ledger::default();
            listing.note_in(&mut ledger, self.remote.seed.time());
            // Only the cluster knows which approvals were taken back.
            ledger.forget(|_| true);
            (ledger, live.collect())
        })
    }
}
