//! What the seed needs of a database, and the thread on which it runs.

mod sqlite;
mod sqlite_file;

use anyhow::{Context, Result};
use nodeseed_protocol::{Cluster, Heard, Phase, Statement};
use std::sync::mpsc;
use std::thread::JoinHandle;
use tokio::sync::oneshot;

pub use sqlite::Sqlite;

pub trait Store: Send {
    /// Random, and chosen when the store was created.
    fn id(&self) -> &str;

    fn cluster(&mut self, root_id: &str) -> Result<Cluster>;

    /// Runs `change` on the cluster and the store's time in one transaction. What it returns is durable.
    fn update(&mut self, root_id: &str, change: Change<'_>) -> Result<Cluster>;

    /// Keeps a node's latest status. A power cut may lose it.
    fn put_status(&mut self, root_id: &str, status: &Statement) -> Result<Kept>;

    fn statuses(&mut self, root_id: &str) -> Result<Vec<Heard>>;
}

pub type Change<'a> = Box<dyn FnOnce(&Cluster, u64) -> Cluster + 'a>;

pub enum Kept {
    Yes,
    BelongsToServer,
    ClusterFull,
}

/// A later era has other nodes. Refilling an empty store only tells it the era of those it has heard.
fn outdates_statuses(before: &Cluster, after: &Cluster) -> bool {
    let first_refill = before.records.is_empty() && matches!(after.phase, Phase::Established { .. });
    after.edition.era > before.edition.era && !first_refill
}

type Job = Box<dyn FnOnce(&mut dyn Store) + Send>;

/// Runs jobs one at a time. A job runs to its end even if its caller has gone.
pub struct StoreThread(mpsc::Sender<Job>);

impl StoreThread {
    /// The thread closes the store and ends once this is dropped.
    pub fn start(mut store: Box<dyn Store>) -> (Self, JoinHandle<()>) {
        let (jobs, queue) = mpsc::channel::<Job>();
        (Self(jobs), std::thread::spawn(move || queue.into_iter().for_each(|job| job(&mut *store))))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut dyn Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (done, result) = oneshot::channel();
        let _ = self.0.send(Box::new(|store| drop(done.send(job(store)))));
        result.await.context("the store's thread has ended")?
    }
}
