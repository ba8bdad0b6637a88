//! Answers the driver's requests with this machine.

use super::local::LocalMachine;
use super::{address, boot, change, found, join, leave, membership, outage, prepare, restore, settle};
use super::{jobs, patching};
use crate::distro::{self, Setup};
use crate::node::driver::machine::{DriverState, Machine, WakeUp};
use crate::node::{disks, set_aside};
use anyhow::Result;
use nodeseed_core::model::backup::{BackupId, Server};
use nodeseed_core::model::journal::{Identity, Journal};
use nodeseed_core::model::records::{Access, OpenedRecords};
use nodeseed_core::model::restore::Answer;
use nodeseed_core::model::status::Progress;
use nodeseed_core::rules::turns::Outcome;
use std::net::IpAddr;

impl Machine for LocalMachine {
    fn pool(&self) -> &str {
        self.document.pool.as_deref().unwrap_or(self.document.role.name())
    }

    fn save(&self, journal: &Journal) -> Result<()> {
        super::local::save_journal(&self.host, journal)
    }

    fn report(&self, progress: Progress) {
        self.reporter.report(progress);
    }

    async fn await_disks(&self, opened: &OpenedRecords, journal: &Journal) -> Result<()> {
        boot::ready_disks(self, opened, journal).await
    }

    async fn prepare(&self, opened: &OpenedRecords, journal: &Journal) -> Result<Identity> {
        prepare::prepare(self, opened, journal).await
    }

    async fn held_back(&self) -> Result<Option<String>> {
        prepare::held_back(self).await
    }

    async fn endpoint_answers(&self, opened: &OpenedRecords) -> bool {
        found::endpoint_answers(opened).await
    }

    async fn check_datastore(&self, opened: &OpenedRecords) -> Result<()> {
        found::refuse_foreign_datastore(self, opened).await
    }

    async fn found(&self, opened: &OpenedRecords) -> Result<()> {
        found::found(self, opened).await
    }

    async fn grant(&self, opened: &OpenedRecords) -> Result<Access> {
        found::grant(self, opened).await
    }

    async fn has_other_nodes(&self, _: &OpenedRecords) -> Result<bool> {
        found::has_other_nodes(self).await
    }

    async fn back_up_stopped(&self, opened: &OpenedRecords, journal: &Journal) -> Result<()> {
        restore::back_up_stopped(self, opened, journal).await
    }

    async fn holdings(&self, opened: &OpenedRecords) -> Result<Option<(BackupId, Vec<Server>)>> {
        restore::holdings(self, opened).await
    }

    async fn answers(&self) -> Result<Vec<Answer>> {
        outage::answers(self).await
    }

    async fn listed_servers(&self, opened: &OpenedRecords) -> Result<Vec<IpAddr>> {
        outage::listed_servers(self, opened).await
    }

    async fn restore(&self, opened: &OpenedRecords, source: &BackupId) -> Result<()> {
        restore::restore(self, opened, source).await
    }

    async fn obstacles(&self, opened: &OpenedRecords) -> Result<Vec<u64>> {
        join::obstacles(self, opened).await
    }

    async fn await_vote(&self) {
        join::await_vote(self).await
    }

    async fn await_name(&self, opened: &OpenedRecords) -> Result<Option<String>> {
        join::await_name(self, opened).await
    }

    async fn join(&self, opened: &OpenedRecords) -> Result<()> {
        join::join(self, opened).await
    }

    async fn withdraw(&self, opened: &OpenedRecords) -> Result<bool> {
        join::withdraw(self, opened).await
    }

    async fn start(&self, opened: &OpenedRecords, journal: &Journal) -> Result<()> {
        settle::start(self, opened, journal).await
    }

    async fn settle(&self, opened: &OpenedRecords, journal: &Journal) -> Result<()> {
        settle::settle(self, opened, journal).await
    }

    async fn watch(
        &self,
        opened: &OpenedRecords,
        journal: &Journal,
        driver_state: DriverState<'_>,
    ) -> WakeUp {
        tokio::select! {
            wake_up = membership::check_membership(self, opened, journal, &driver_state) => wake_up,
            wake_up = membership::await_cached_records(self, opened, &driver_state) => wake_up,
            wake_up = leave::await_reason_to_leave(self, opened) => wake_up,
            wake_up = address::await_move(self, opened, journal) => wake_up,
            () = patching::await_other_need(self, journal) => WakeUp::Trouble(driver_state.trouble.cloned()),
        }
    }

    async fn new_address(&self, opened: &OpenedRecords, journal: &Journal) -> Option<IpAddr> {
        address::new_address(self, opened, journal).await
    }

    async fn readdress(&self, opened: &OpenedRecords, journal: &Journal) -> Result<()> {
        address::readdress(self, opened, journal).await
    }

    async fn update(&self, opened: &OpenedRecords, journal: &Journal) -> Result<Outcome> {
        match &journal.job {
            Some((job, boot)) => Ok(jobs::carry_out(self, opened, *job, boot).await),
            None => change::take_turn(self, opened, journal).await,
        }
    }

    async fn leave(&self, opened: &OpenedRecords, journal: &Journal) -> Result<bool> {
        leave::depart(self, opened, journal).await
    }

    async fn halt(&self, opened: &OpenedRecords) -> Result<()> {
        self.keeper_context.send_replace(None);
        self.held.send_replace(None);
        distro::of(&opened.spec).halt(&self.host, &Setup::new(&self.document, &opened.spec)?).await
    }

    async fn wipe(&self, opened: &OpenedRecords) -> Result<()> {
        self.keeper_context.send_replace(None);
        self.held.send_replace(None);
        let (distro, setup) = (distro::of(&opened.spec), Setup::new(&self.document, &opened.spec)?);
        distro.halt(&self.host, &setup).await?;
        set_aside::keep_datastore(&self.host, &setup, jiff::Timestamp::now()).await?;
        self.reporter.update(|status| status.set_aside = set_aside::list(&self.host));
        distro.wipe(&self.host, &setup).await?;
        disks::forget(&self.host).await
    }
}
