//! One cluster's views, serialised once and served from memory to any number of waiters.

use crate::backend::Backend;
use crate::pending::Pending;
use crate::store::{Snapshot, Store};
use axum::body::Bytes;
use nodeseed_protocol::{Caller, Refusal};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};

/// Makes up for a clock that was set, or word from another replica that was lost.
const READ_AGAIN_AFTER: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Page {
    pub tag: String,
    pub json: Bytes,
}

pub struct Views {
    pub pending: Pending,
    root_id: String,
    pages: [(Caller, watch::Sender<Page>); 3],
    agent_bearer_hash: watch::Sender<Option<String>>,
    /// When to read the store again: a lease runs out on its clock, never on this one.
    good_until: watch::Sender<Instant>,
    outdated: Notify,
}

impl Views {
    pub async fn load(root_id: &str, backend: &Backend) -> Result<Arc<Self>, Refusal> {
        let views = Arc::new(Self {
            pending: Pending::default(),
            root_id: root_id.into(),
            pages: [Caller::Admin, Caller::Server, Caller::Agent].map(|caller| (caller, Default::default())),
            agent_bearer_hash: Default::default(),
            good_until: watch::Sender::new(Instant::now()),
            outdated: Notify::new(),
        });
        views.clone().read(backend).await?;
        Ok(views)
    }

    /// Takes only what is already durable, and only on the store's thread, so that it never goes back.
    pub fn show(&self, Snapshot { moment, cluster }: &Snapshot) {
        // Before the pages: whoever sees new records then also sees that the old key has gone.
        self.agent_bearer_hash.send_replace(cluster.agent_bearer_hash.clone());
        for (caller, page) in &self.pages {
            let view = cluster.view(*caller, &moment.store_id, moment.now_ms);
            if page.borrow().tag != view.tag {
                let json = serde_json::to_vec(&view).expect("a view is plain data").into();
                page.send_replace(Page { tag: view.tag, json });
            }
        }
        let left =
            cluster.next_expiry_ms(moment.now_ms).map(|end| Duration::from_millis(end - moment.now_ms));
        self.good_until.send_replace(Instant::now() + left.unwrap_or(Duration::MAX).min(READ_AGAIN_AFTER));
    }

    /// The page as it is now, and every later one.
    pub fn subscribe(&self, caller: Caller) -> watch::Receiver<Page> {
        let (_, page) = self.pages.iter().find(|(kind, _)| *kind == caller).expect("each caller has a page");
        page.subscribe()
    }

    /// Ends every wait, so that each caller's key is looked at again.
    pub fn wake_all(&self) {
        self.pages.iter().for_each(|(_, page)| page.send_modify(|_| {}));
    }

    pub fn agent_bearer_hash(&self) -> Option<String> {
        self.agent_bearer_hash.borrow().clone()
    }

    pub fn mark_outdated(&self) {
        self.outdated.notify_one();
    }

    /// Never returns.
    pub async fn keep_current(self: Arc<Self>, backend: Arc<Backend>) {
        let mut good_until = self.good_until.subscribe();
        loop {
            let end = *good_until.borrow_and_update();
            tokio::select! {
                _ = good_until.changed() => continue,
                () = sleep_until(end) => {}
                () = self.outdated.notified() => {}
            }
            while self.clone().read(&backend).await.is_err() {
                sleep(RETRY_AFTER).await;
            }
        }
    }

    async fn read(self: Arc<Self>, backend: &Backend) -> Result<(), Refusal> {
        let read = move |store: &mut Store| {
            self.show(&store.cluster(&self.root_id)?);
            store.exchange_entries(&self.root_id).map(|entries| self.pending.show(entries))
        };
        backend.run(read).await
    }
}
