//! One cluster's views, serialised once and served from memory to any number of waiters.

use crate::now_ms;
use axum::body::Bytes;
use nodeseed_protocol::{Caller, Cluster};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;
use tokio::sync::{Notify, watch};

#[derive(Default)]
pub struct Page {
    pub tag: String,
    pub json: Bytes,
}

#[derive(Default)]
struct Shown {
    cluster: Cluster,
    until_ms: Option<u64>,
}

pub struct Board {
    store_id: String,
    shown: Mutex<Shown>,
    pages: [(Caller, watch::Sender<Page>); 3],
    changed: Notify,
}

impl Board {
    pub fn new(store_id: &str, cluster: Cluster) -> Self {
        let pages = [Caller::Admin, Caller::Server, Caller::Agent].map(|caller| (caller, Default::default()));
        let board =
            Self { store_id: store_id.into(), shown: Mutex::default(), pages, changed: Notify::new() };
        board.show(cluster);
        board
    }

    /// Takes only what is already durable.
    pub fn show(&self, cluster: Cluster) {
        let mut shown = self.shown();
        shown.cluster = cluster;
        self.draw(&mut shown);
        self.changed.notify_one();
    }

    /// The page as it is now, and every later one.
    pub fn subscribe(&self, caller: Caller) -> watch::Receiver<Page> {
        self.catch_up();
        let (_, page) = self.pages.iter().find(|(kind, _)| *kind == caller).expect("each caller has a page");
        page.subscribe()
    }

    pub fn agent_bearer_hash(&self) -> Option<String> {
        self.shown().cluster.agent_bearer_hash.clone()
    }

    /// Redraws whenever a lease, slot or `open` runs out. Never returns.
    pub async fn follow_expiries(&self) {
        loop {
            let left = self.catch_up().map(|until| Duration::from_millis(until.saturating_sub(now_ms())));
            let _ = tokio::time::timeout(left.unwrap_or(Duration::MAX), self.changed.notified()).await;
        }
    }

    /// Shows what has run out, and returns when that next happens.
    fn catch_up(&self) -> Option<u64> {
        let mut shown = self.shown();
        if shown.until_ms.is_some_and(|until| until <= now_ms()) {
            self.draw(&mut shown);
        }
        shown.until_ms
    }

    fn draw(&self, shown: &mut Shown) {
        let now = now_ms();
        shown.until_ms = shown.cluster.next_expiry_ms(now);
        for (caller, page) in &self.pages {
            let view = shown.cluster.view(*caller, &self.store_id, now);
            if page.borrow().tag != view.tag {
                let json = serde_json::to_vec(&view).expect("a view is plain data").into();
                page.send_replace(Page { tag: view.tag, json });
            }
        }
    }

    fn shown(&self) -> MutexGuard<'_, Shown> {
        self.shown.lock().expect("drawing does not panic")
    }
}
