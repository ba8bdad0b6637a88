//! The thread on which the store runs.

use super::Store;
use anyhow::{Context, Result};
use std::sync::mpsc;
use std::thread::JoinHandle;
use tokio::sync::oneshot;

type Job = Box<dyn FnOnce(&mut Store) + Send>;

/// Runs jobs one at a time. A job runs to its end even if its caller has gone.
pub struct StoreThread(mpsc::Sender<Job>);

impl StoreThread {
    /// The thread closes the store and ends once this is dropped.
    pub fn start(mut store: Store) -> (Self, JoinHandle<()>) {
        let (jobs, queue) = mpsc::channel::<Job>();
        (Self(jobs), std::thread::spawn(move || queue.into_iter().for_each(|job| job(&mut store))))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (done, result) = oneshot::channel();
        let _ = self.0.send(Box::new(|store| drop(done.send(job(store)))));
        result.await.context("the store's thread has ended")?
    }
}
