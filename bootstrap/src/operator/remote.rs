//! A cluster as the operator reaches it: through its seed, or failing that, in another way.

use super::admin::Admin;
use super::change;
use super::directory::ClusterDir;
use super::opening::{self, Found, OPENED_FORMAT, Opened};
use super::overview::Overview;
use super::overview::WaitingMachine;
use super::vetting;
use super::{last_seed, logins};
use crate::admission::Listing;
use crate::documents::ThisMachine;
use crate::documents::directory::SPEC_FILE;
use crate::host::write_atomically;
use crate::keeper::record_cache;
use crate::kube::Api;
use crate::log::say;
use crate::seed::{Seed, SeedClient, SeedError};
use crate::{distro, net};
use anyhow::bail;
use anyhow::{Context, Result};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use nodeseed_core::model::records;
use nodeseed_core::problem::{BadInput, Problem};
use nodeseed_core::rules::admission::Known;
use nodeseed_core::rules::admission::LiveNode;
use nodeseed_core::rules::ledger::Ledger;
use nodeseed_protocol::PublicKey;
use nodeseed_protocol::{Contents, Keyring, State, View, text};
use nodeseed_protocol::{Record, Role, Subject};
use serde_json::Value;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;
use tokio::time::timeout;

/// Fit for git, and meant for it: a checkout without it could open an emptied seed.
const OPENED_FILE: &str = "opened.json";
/// Who has admitted a machine, in the log.
pub(super) const OPERATOR: &str = "the operator";
/// The API may be out of the operator's reach, or a kubeconfig that of an earlier cluster.
pub(super) const GLANCE: Duration = Duration::from_secs(3);

pub(crate) struct Remote {
    pub dir: ClusterDir,
    pub seed: SeedClient,
    pub(super) keys: Keyring,
    /// In place of the usual ones.
    pub kubeconfig: Option<PathBuf>,
}

impl Remote {
    pub(crate) fn new(dir: ClusterDir) -> Result<Self> {
        let seed = SeedClient::at(&dir.seed_location(), dir.root.id(), dir.root.admin_bearer())?;
        Ok(Self { seed, keys: dir.keyring(), dir, kubeconfig: None })
    }

    /// Must come before `open`.
    pub(crate) async fn resolve_secrets(&mut self) -> Result<()> {
        self.dir.spec.resolve_secrets(&ThisMachine).await?;
        distro::of(&self.dir.spec).derive_secrets(&mut self.dir.spec, &self.dir.root);
        let warnings = vetting::check(&self.dir.path.join(SPEC_FILE).display().to_string(), &self.dir.spec)?;
        warnings.iter().for_each(|warning| say(&format!("warning: {warning}")));
        Ok(())
    }

    /// Returns the state in which it leaves the cluster.
    pub(crate) async fn open(&self, replace: bool) -> Result<State> {
        let earlier = self.opened()?;
        let is_closed = self.seed.view(None).await.is_ok_and(|view| view.state == State::Closed);
        if is_closed && !replace && self.runs_elsewhere().await {
            bail!(self.runs_without_seed());
        }
        let remember = |opened: &Opened| self.remember(opened);
        let state =
            opening::open(&self.seed, &self.keys, &self.dir.spec, earlier.as_ref(), replace, remember)
                .await?;
        if earlier.zip(self.opened()?).is_some_and(|(earlier, now)| now.era < earlier.era) {
            say(
                "the seed does not have the era that an earlier `open --replace` asked for, and keeps its earlier one",
            );
        }
        Ok(state)
    }

    /// As `opening::open_restore`.
    pub(crate) async fn open_restore(
        &self,
        view: &View,
        latest: u64,
        seal: impl Fn(u64) -> Result<Contents>,
    ) -> Result<u64> {
        opening::open_restore(&self.seed, view, latest, self.opened()?.as_ref(), seal, |opened| {
            self.remember(opened)
        })
        .await
    }

    fn opened(&self) -> Result<Option<Opened>> {
        let path = self.dir.path.join(OPENED_FILE);
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let opened = serde_json::from_str::<Opened>(&text::lossy(&bytes)).ok();
        let unreadable = || {
            let fix = "restore it from version control, or use the nodeseed that wrote it";
            BadInput(format!("{} is damaged or of a newer format: {fix}", path.display()))
        };
        Ok(Some(opened.filter(|opened| opened.format == OPENED_FORMAT).ok_or_else(unreadable)?))
    }

    fn remember(&self, opened: &Opened) -> Result<()> {
        if self.opened()?.as_ref() == Some(opened) {
            return Ok(());
        }
        let text = format!("{:#}\n", serde_json::json!(opened));
        write_atomically(&self.dir.path.join(OPENED_FILE), 0o644, text.as_bytes())
    }

    /// Also notes in the directory that the cluster is established.
    async fn view(&self) -> Result<View, SeedError> {
        let view = self.seed.view(None).await?;
        if Found::of(&view, &self.keys).is_ok_and(|found| found.state == State::Established) {
            last_seed::note(&self.dir.path, self.dir.seed_location());
        }
        if let Ok(Some(earlier)) = self.opened()
            && let Some(news) = Found::of(&view, &self.keys).ok().and_then(|found| found.news_for(&earlier))
        {
            // Looking must work from a directory that cannot be written.
            let _ = self.remember(&news);
        }
        Ok(view)
    }

    /// A warning if the cluster runs with another spec than the directory's. Needs `resolve_secrets`.
    pub(crate) async fn drift(&self) -> Result<Option<&'static str>> {
        let current = records::OpenedRecords::open(&self.view().await?.records, &self.keys.server)?;
        let differs =
            current.is_some_and(|current| !change::differences(&current.spec, &self.dir.spec).is_empty());
        Ok(differs
            .then_some("warning: cluster.yaml differs from the cluster's spec; `nodeseed apply` shows how\n"))
    }

    pub(crate) async fn admin(&self) -> Result<Admin> {
        let view = self.view().await;
        if let Some(view) =
            view.as_ref().ok().filter(|view| Subject::Kubeconfig.find(&view.records).is_some())
        {
            return Admin::new(&view.records, &self.keys.server);
        }
        match (self.admin_elsewhere().await, view) {
            (Some(admin), _) => Ok(admin),
            (None, Err(error)) => Err(error.into()),
            (None, Ok(_)) => Err(self.not_found().into()),
        }
    }

    /// By the records at the last seed, or by those in the cluster, which one of the user's kubeconfigs may read.
    async fn admin_elsewhere(&self) -> Option<Admin> {
        let (root, own) = (&self.dir.root, self.dir.seed_location());
        let checked = async |records: Vec<Record>| {
            let admin = Admin::new(&records, &self.keys.server)?;
            admin.check_api().await.map(|()| admin)
        };
        let last = last_seed::read(&self.dir.path).filter(|last| *last != own).map(async |last| {
            checked(SeedClient::at(&last, root.id(), root.admin_bearer())?.view(None).await?.records).await
        });
        let logins =
            logins::of(&self.dir.spec.name, self.kubeconfig.as_deref()).into_iter().map(async |login| {
                let cache = record_cache::get(&Api::new(&login)?, Role::Server).await?;
                checked(cache.context("it holds no records")?.records).await
            });
        let ways = last.map(FutureExt::boxed_local).into_iter().chain(logins.map(FutureExt::boxed_local));
        let mut tries = FuturesUnordered::from_iter(ways);
        while let Some(tried) = tries.next().await {
            if let Ok(admin) = tried {
                return Some(admin);
            }
        }
        None
    }

    async fn runs_elsewhere(&self) -> bool {
        timeout(GLANCE, self.admin_elsewhere()).await.is_ok_and(|admin| admin.is_some())
    }

    fn runs_without_seed(&self) -> Problem {
        Problem::new(
            format!("the cluster runs, but the seed at {} does not have it", self.dir.seed_url()),
            "if the seed is new, `nodeseed apply` moves the cluster to it; if it was emptied, the servers refill it",
        )
    }

    fn not_found(&self) -> Problem {
        match self.opened() {
            Ok(Some(Opened { established: true, .. })) => Problem::new(
                "the seed does not have the cluster, and no kubeconfig here reaches it",
                "if the seed was emptied, wait for the servers to refill it; if it is new, run `nodeseed apply` with \
                 an admin's --kubeconfig",
            ),
            _ => Problem::new("the cluster is not established", "`nodeseed up` opens it, and waits for it"),
        }
    }

    /// For a seed that answers, and has no established cluster.
    pub(crate) async fn why_no_cluster(&self) -> Problem {
        if self.runs_elsewhere().await { self.runs_without_seed() } else { self.not_found() }
    }

    /// Without the machines that wait to be admitted.
    pub(crate) async fn overview(&self) -> Result<Overview> {
        let (view, nodes) = tokio::try_join!(self.view(), self.seed.nodes())?;
        Overview::new(&self.dir.spec.name, &self.keys, &view, nodes)
    }

    async fn listing(&self) -> Result<Listing> {
        Listing::fetch(&self.seed, &PublicKey::of(&self.keys.server)).await
    }

    /// As `overview_and_listing`, once any machine waits. Until then it spares the seed the list of all nodes.
    pub(crate) async fn await_applicants(&self) -> Result<(Overview, Listing)> {
        loop {
            let listing = self.listing().await?;
            if !listing.waiting.is_empty() {
                return self.overview_with(listing).await;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// With the machines that wait to be admitted.
    pub(crate) async fn full_overview(&self) -> Result<Overview> {
        Ok(self.overview_and_listing().await?.0)
    }

    pub(crate) async fn overview_and_listing(&self) -> Result<(Overview, Listing)> {
        self.overview_with(self.listing().await?).await
    }

    /// What the rules of admission go by, when the operator applies them.
    pub(crate) fn known<'a>(
        &'a self,
        overview: &'a Overview,
        ledger: &'a Ledger,
        live: &'a [LiveNode],
    ) -> Known<'a> {
        let spec = overview.spec_for_admission(&self.dir.spec);
        Known { spec, ledger, live, server_key: &self.keys.server, now: self.seed.time(), by: OPERATOR }
    }

    async fn overview_with(&self, listing: Listing) -> Result<(Overview, Listing)> {
        let (mut overview, ledger) = (self.overview().await?, Ledger::default());
        let known = self.known(&overview, &ledger, &[]);
        overview.waiting = listing.waiting.iter().map(|one| WaitingMachine::of(&known, one)).collect();
        Ok((overview, listing))
    }

    /// Nodes that have joined get by without the endpoint, so only the operator may be there to miss it.
    pub(crate) async fn endpoint_warning(&self) -> Option<Problem> {
        let endpoint = self.dir.spec.endpoint.as_ref()?;
        (!net::completes_tls(endpoint).await).then(|| {
            Problem::new(
                format!("the API endpoint {endpoint} does not answer this machine"),
                "if it should, check its name, load balancer or floating address",
            )
        })
    }

    /// None until the cluster is established.
    pub(crate) async fn kubeconfig(&self) -> Result<Option<Value>> {
        records::kubeconfig(&self.view().await?.records, &self.keys.server)
    }
}
