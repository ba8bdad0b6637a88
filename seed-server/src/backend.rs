//! The store as the rest of the seed meets it: jobs that may fail, and how it is doing.

use crate::log;
use crate::metrics::METRICS;
use crate::seed::refusal;
use crate::store::{Store, StoreThread};
use anyhow::Result;
use nodeseed_protocol::{Refusal, RefusalKind};
use serde_json::json;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

const CHECK_EVERY: Duration = Duration::from_secs(2);
const CHECK_AT_MOST_EVERY: Duration = Duration::from_millis(500);
const SWEEP_EVERY: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    Well,
    /// As on a full disk. What is stored can still be served.
    ReadOnly(String),
    /// Another replica may have changed anything, so nothing is served.
    CutOff(String),
}

impl Condition {
    pub fn allows_serving(&self) -> Result<(), Refusal> {
        let Self::CutOff(cause) = self else { return Ok(()) };
        Err(refusal(RefusalKind::Unavailable, format!("the seed cannot reach its store: {cause}")))
    }
}

pub struct Backend {
    store: StoreThread,
    pub condition: watch::Sender<Condition>,
    doubt: Notify,
}

impl Backend {
    pub fn start(store: StoreThread) -> Arc<Self> {
        let backend =
            Arc::new(Self { store, condition: watch::Sender::new(Condition::Well), doubt: Notify::new() });
        METRICS.ready.set(1);
        tokio::spawn(backend.clone().watch_over());
        tokio::spawn(backend.clone().sweep());
        backend
    }

    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Store) -> Result<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        let began = Instant::now();
        let result = self.store.run(job).await;
        METRICS.store_seconds.observe(began.elapsed().as_secs_f64());
        result.map_err(|error| {
            METRICS.store_failures.inc();
            // A store that is known to be ill has said so once.
            if *self.condition.borrow() == Condition::Well {
                log::warn("store-failed", json!({"cause": error.to_string()}));
            }
            self.doubt();
            refusal(RefusalKind::Unavailable, format!("the seed's store failed: {error}"))
        })
    }

    /// Has the store checked at once.
    pub fn doubt(&self) {
        self.doubt.notify_one();
    }

    async fn watch_over(self: Arc<Self>) {
        loop {
            sleep(CHECK_AT_MOST_EVERY).await;
            let ill = *self.condition.borrow() != Condition::Well;
            let doubted = ill || timeout(CHECK_EVERY, self.doubt.notified()).await.is_ok();
            let check = move |store: &mut Store| {
                store.id()?;
                let written = if doubted { store.try_writing() } else { Ok(()) };
                Ok(written.map_or_else(|error| Condition::ReadOnly(error.to_string()), |()| Condition::Well))
            };
            let found =
                self.store.run(check).await.unwrap_or_else(|error| Condition::CutOff(error.to_string()));
            if found != *self.condition.borrow() {
                match &found {
                    Condition::Well => log::info("ready", json!({})),
                    Condition::ReadOnly(cause) | Condition::CutOff(cause) => {
                        log::warn("not-ready", json!({"cause": cause}));
                    }
                }
                METRICS.ready.set((found == Condition::Well).into());
                self.condition.send_replace(found);
            }
        }
    }

    async fn sweep(self: Arc<Self>) {
        loop {
            // A failure is logged, and lists leave out what has expired anyway.
            let _ = self.run(Store::drop_expired).await;
            sleep(SWEEP_EVERY).await;
        }
    }
}
