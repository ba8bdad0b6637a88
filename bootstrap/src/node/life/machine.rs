//! Answers the driver's requests with this machine.

use super::local::LocalMachine;
use super::{boot, change, found, join, leave, membership, prepare, settle};
use crate::distro::{self, Setup};
use crate::node::disks;
use crate::node::driver::machine::{Machine, Outlook, Summons};
use anyhow::Result;
use nodeseed_core::model::journal::{Departure, Identity, JOURNAL_PATH, Journal};
use nodeseed_core::model::records::{Access, Brief};
use nodeseed_core::model::status::Progress;

impl Machine for LocalMachine {
    fn pool(&self) -> &str {
        self.document.pool.as_deref().unwrap_or(self.document.role.name())
    }

    fn save(&self, journal: &Journal) -> Result<()> {
        self.host.write(JOURNAL_PATH, 0o600, &serde_json::to_string(journal)?)
    }

    fn report(&self, progress: Progress) {
        self.board.report(progress);
    }

    async fn await_disks(&self, brief: &Brief, journal: &Journal) -> Result<()> {
        boot::ready_disks(self, brief, journal).await
    }

    async fn prepare(&self, brief: &Brief, journal: &Journal) -> Result<Identity> {
        prepare::prepare(self, brief, journal).await
    }

    async fn held_back(&self) -> Result<Option<String>> {
        prepare::held_back(self).await
    }

    async fn endpoint_answers(&self, brief: &Brief) -> bool {
        found::endpoint_answers(brief).await
    }

    async fn check_datastore(&self, brief: &Brief) -> Result<()> {
        found::refuse_foreign_datastore(self, brief).await
    }

    async fn found(&self, brief: &Brief) -> Result<()> {
        found::found(self, brief).await
    }

    async fn grant(&self, _: &Brief) -> Result<Access> {
        found::grant(self).await
    }

    async fn has_company(&self, _: &Brief) -> Result<bool> {
        found::has_company(self).await
    }

    async fn obstacles(&self, brief: &Brief) -> Result<Vec<u64>> {
        join::obstacles(self, brief).await
    }

    async fn await_vote(&self) {
        join::await_vote(self).await
    }

    async fn await_name(&self, brief: &Brief) -> Result<()> {
        join::await_name(self, brief).await
    }

    async fn join(&self, brief: &Brief) -> Result<()> {
        join::join(self, brief).await
    }

    async fn withdraw(&self, brief: &Brief) -> Result<bool> {
        join::withdraw(self, brief).await
    }

    async fn start(&self, brief: &Brief, journal: &Journal) -> Result<()> {
        settle::start(self, brief, journal).await
    }

    async fn settle(&self, brief: &Brief, journal: &Journal) -> Result<()> {
        settle::settle(self, brief, journal).await
    }

    async fn watch(&self, brief: &Brief, journal: &Journal, outlook: Outlook<'_>) -> Summons {
        tokio::select! {
            summons = membership::keep_vigil(self, brief, journal, &outlook) => summons,
            summons = membership::await_parcel(self, brief, &outlook) => summons,
            summons = leave::await_reason_to_leave(self, brief) => summons,
        }
    }

    async fn update(&self, brief: &Brief, journal: &Journal, renews: bool) -> Result<bool> {
        change::take_turn(self, brief, journal, renews).await
    }

    async fn leave(&self, brief: &Brief, departure: Departure) -> Result<bool> {
        leave::depart(self, brief, departure).await
    }

    async fn halt(&self, brief: &Brief) -> Result<()> {
        self.duty.send_replace(None);
        self.held.send_replace(None);
        distro::of(&brief.spec).halt(&self.host, &Setup::new(&self.document, &brief.spec)?).await
    }

    async fn wipe(&self, brief: &Brief) -> Result<()> {
        self.duty.send_replace(None);
        self.held.send_replace(None);
        distro::of(&brief.spec).wipe(&self.host, &Setup::new(&self.document, &brief.spec)?).await?;
        disks::forget(&self.host).await
    }
}
