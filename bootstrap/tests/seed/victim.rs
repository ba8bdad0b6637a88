//! The real driver, between a seed that says what it is told to and a machine that only takes notes.

use anyhow::Result;
use nodeseed::net::Retry;
use nodeseed::node::driver::machine::{DriverState, Machine, WakeUp};
use nodeseed::node::driver::state::{Driver, Source};
use nodeseed::seed::{Seed, SeedError, follow};
use nodeseed_core::model::journal::{Identity, Journal};
use nodeseed_core::model::records::{Access, OpenedRecords};
use nodeseed_core::model::status::Progress;
use nodeseed_core::rules::turns::Outcome;
use nodeseed_protocol::{Accepted, Request, RoleKey, View};
use std::cell::RefCell;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// Shows one view, and grants whatever is asked.
#[derive(Clone)]
struct Liar(View);

impl Seed for Liar {
    async fn act(&self, _: Request) -> Result<Accepted, SeedError> {
        sleep(Duration::from_millis(100)).await;
        Ok(Accepted { store_id: "store".into(), claim_id: Some("claim".into()), lease_ms: Some(30_000) })
    }

    async fn view(&self, _: Option<&str>) -> Result<View, SeedError> {
        sleep(Duration::from_secs(1)).await;
        Ok(self.0.clone())
    }
}

/// Something that the machine was asked to do, and on whose word.
#[derive(Debug, PartialEq)]
pub struct Deed {
    pub what: &'static str,
    pub spec: String,
    pub cluster: Option<String>,
}

pub struct Victim {
    key: RoleKey,
    pub journal: RefCell<Journal>,
    pub progress: RefCell<Progress>,
    deeds: RefCell<Vec<Deed>>,
}

impl Victim {
    pub fn blank(key: &RoleKey) -> Self {
        let journal = Journal::new("machine".into()).into();
        Self { key: key.clone(), journal, progress: RefCell::default(), deeds: RefCell::default() }
    }

    /// Boots and runs for half a minute of paused time. Returns all that it did.
    pub async fn meet(&self, view: View) -> Vec<Deed> {
        let (seed, (reporter, mut news)) = (Liar(view), watch::channel(None));
        let drive = async {
            news.changed().await.unwrap();
            let source = Source::Seed { seed: seed.clone(), key: self.key.clone(), news };
            let journal = self.journal.borrow().clone();
            nodeseed::node::driver::run(Driver::new(self, source, journal, 1).unwrap()).await;
        };
        let life = async { tokio::join!(follow(&seed, &reporter, Retry::seeded(1)), drive) };
        timeout(Duration::from_secs(30), life).await.unwrap_err();
        self.deeds.take()
    }

    fn note(&self, what: &'static str, opened: &OpenedRecords) -> Result<()> {
        let (spec, cluster) = (opened.spec.name.clone(), opened.cluster().map(str::to_owned));
        self.deeds.borrow_mut().push(Deed { what, spec, cluster });
        Ok(())
    }
}

impl Machine for Victim {
    fn pool(&self) -> &str {
        self.key.role().name()
    }

    fn save(&self, journal: &Journal) -> Result<()> {
        self.journal.replace(journal.clone());
        Ok(())
    }

    fn report(&self, progress: Progress) {
        self.progress.replace(progress);
    }

    async fn await_disks(&self, _: &OpenedRecords, _: &Journal) -> Result<()> {
        Ok(())
    }

    async fn prepare(&self, opened: &OpenedRecords, _: &Journal) -> Result<Identity> {
        self.note("prepare", opened)
            .map(|()| Identity { name: "victim".into(), address: [192, 0, 2, 1].into() })
    }

    async fn held_back(&self) -> Result<Option<String>> {
        Ok(None)
    }

    async fn endpoint_answers(&self, _: &OpenedRecords) -> bool {
        false
    }

    async fn found(&self, opened: &OpenedRecords) -> Result<()> {
        self.note("found", opened)?;
        std::future::pending().await
    }

    async fn grant(&self, opened: &OpenedRecords) -> Result<Access> {
        self.note("grant", opened)?;
        std::future::pending().await
    }

    async fn has_other_nodes(&self, _: &OpenedRecords) -> Result<bool> {
        Ok(false)
    }

    async fn obstacles(&self, _: &OpenedRecords) -> Result<Vec<u64>> {
        Ok(Vec::new())
    }

    async fn await_name(&self, _: &OpenedRecords) -> Result<Option<String>> {
        Ok(None)
    }

    async fn join(&self, opened: &OpenedRecords) -> Result<()> {
        self.note("join", opened)
    }

    async fn await_vote(&self) {
        std::future::pending().await
    }

    async fn withdraw(&self, opened: &OpenedRecords) -> Result<bool> {
        self.note("withdraw", opened).map(|()| true)
    }

    async fn start(&self, opened: &OpenedRecords, _: &Journal) -> Result<()> {
        self.note("start", opened)
    }

    async fn settle(&self, opened: &OpenedRecords, _: &Journal) -> Result<()> {
        self.note("settle", opened)
    }

    async fn watch(&self, _: &OpenedRecords, _: &Journal, _: DriverState<'_>) -> WakeUp {
        std::future::pending().await
    }

    async fn update(&self, opened: &OpenedRecords, _: &Journal) -> Result<Outcome> {
        self.note("update", opened).map(|()| Outcome::Done)
    }

    async fn leave(&self, opened: &OpenedRecords, _: &Journal) -> Result<bool> {
        self.note("leave", opened).map(|()| true)
    }

    async fn halt(&self, opened: &OpenedRecords) -> Result<()> {
        self.note("halt", opened)
    }

    async fn wipe(&self, opened: &OpenedRecords) -> Result<()> {
        self.note("wipe", opened)
    }
}
