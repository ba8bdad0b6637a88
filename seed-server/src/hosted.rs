//! One cluster's way to the store.
//!
//! Its writes wait in lanes: actions, servers' statuses, agents' statuses, members' exchanges and strangers'
//! questions. A lane has one job at the store at a time, which takes all that has gathered. So writes share
//! transactions, and a busy lane delays any other by one transaction at most.

use crate::backend::Backend;
use crate::config::ClusterConfig;
use crate::limits::{ADMISSIONS_AT_ONCE, LISTINGS_AT_ONCE, QUEUE_TIME, bodies_kib};
use crate::log;
use crate::metrics::METRICS;
use crate::seed::refusal;
use crate::store::{self, Kept, Store};
use crate::views::Views;
use nodeseed_protocol::RefusalKind::{TooMany, Unavailable};
use nodeseed_protocol::{Accepted, Caller, Context, Refusal, Request, Role, Statement, decide, random_id};
use serde_json::{Value, json};
use std::net::IpAddr;
use std::sync::Arc;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::AbortHandle;
use tokio::time::timeout;

const WRITES_PER_TRANSACTION: usize = 128;

pub struct Hosted {
    pub views: Arc<Views>,
    actions: Lane<Action, Result<Accepted, Refusal>>,
    servers: Lane<Statement, Kept>,
    agents: Lane<Statement, Kept>,
    exchanges: Lane<store::Write, Result<(), Refusal>>,
    strangers: Lane<store::Write, Result<(), Refusal>>,
    room_for_strangers: Arc<Semaphore>,
    /// Bounds the lanes too, since a write holds its room until it is answered.
    room: [Arc<Semaphore>; 3],
    listings: Arc<Semaphore>,
    refresher: AbortHandle,
}

pub struct Action {
    pub config: Arc<ClusterConfig>,
    pub caller: Caller,
    pub address: IpAddr,
    pub lease_ms: u64,
    pub request: Request,
}

/// A share of what one cluster may use, given back when it is dropped.
pub type Room = OwnedSemaphorePermit;

impl Hosted {
    pub async fn start(root_id: &str, backend: &Arc<Backend>) -> Result<Self, Refusal> {
        let views = Views::load(root_id, backend).await?;
        let statuses = |role| {
            let root_id = root_id.to_owned();
            Lane::start(backend, move |store, statuses: Vec<Statement>| {
                METRICS.status_transactions.inc();
                METRICS.statuses.inc_by(statuses.len() as u64);
                store.put_statuses(&root_id, role, &statuses)
            })
        };
        let exchanges = || {
            let (root_id, views) = (root_id.to_owned(), views.clone());
            Lane::start(backend, move |store, writes| {
                let (outcomes, entries) = store.put_exchanges(&root_id, writes)?;
                views.pending.show(entries);
                Ok(outcomes)
            })
        };
        let shown = views.clone();
        Ok(Self {
            actions: Lane::start(backend, move |store, actions| carry_out(store, &shown, actions)),
            servers: statuses(Role::Server),
            agents: statuses(Role::Agent),
            exchanges: exchanges(),
            strangers: exchanges(),
            room_for_strangers: Arc::new(Semaphore::new(ADMISSIONS_AT_ONCE)),
            room: [Caller::Admin, Caller::Server, Caller::Agent]
                .map(|it| Arc::new(Semaphore::new(bodies_kib(it)))),
            listings: Arc::new(Semaphore::new(LISTINGS_AT_ONCE)),
            refresher: tokio::spawn(views.clone().keep_current(backend.clone())).abort_handle(),
            views,
        })
    }

    pub async fn room_for_body(&self, caller: Caller, bytes: usize) -> Result<Room, Refusal> {
        let kib = bytes.div_ceil(1024).max(1) as u32;
        take(&self.room[caller as usize], kib, "this key has too many writes under way").await
    }

    pub async fn room_for_listing(&self) -> Result<Room, Refusal> {
        take(&self.listings, 1, "too many lists of this cluster's nodes are being read").await
    }

    pub async fn act(&self, action: Action, room: Room) -> Result<Accepted, Refusal> {
        self.actions.write(action, room).await?
    }

    pub async fn exchange(&self, write: store::Write, room: Room) -> Result<(), Refusal> {
        self.exchanges.write(write, room).await?
    }

    /// A question from someone who has shown no key.
    pub async fn ask_for_admission(&self, write: store::Write) -> Result<(), Refusal> {
        let room = take(&self.room_for_strangers, 1, "too many machines are asking to be admitted").await?;
        self.strangers.write(write, room).await?
    }

    pub async fn hear(&self, status: Statement, room: Room) -> Result<Kept, Refusal> {
        let lane = if status.role == Role::Server { &self.servers } else { &self.agents };
        lane.write(status, room).await
    }
}

impl Drop for Hosted {
    fn drop(&mut self) {
        self.refresher.abort();
    }
}

async fn take(stock: &Arc<Semaphore>, amount: u32, otherwise: &str) -> Result<Room, Refusal> {
    let taken = timeout(QUEUE_TIME, stock.clone().acquire_many_owned(amount)).await;
    taken.ok().and_then(Result::ok).ok_or_else(|| refusal(TooMany, otherwise))
}

/// Where a write's answer goes, and the room that it holds until then.
type Sender<Answer> = (oneshot::Sender<Result<Answer, Refusal>>, Room);

struct Lane<Write, Answer>(mpsc::UnboundedSender<(Write, Sender<Answer>)>);

impl<Write: Send + 'static, Answer: Send + 'static> Lane<Write, Answer> {
    /// `job` gives one answer for each write.
    fn start(
        backend: &Arc<Backend>,
        job: impl Fn(&mut Store, Vec<Write>) -> anyhow::Result<Vec<Answer>> + Clone + Send + 'static,
    ) -> Self {
        let (backend, (lane, mut waiting)) = (backend.clone(), mpsc::unbounded_channel());
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while waiting.recv_many(&mut batch, WRITES_PER_TRANSACTION).await > 0 {
                let (writes, senders): (Vec<Write>, Vec<Sender<Answer>>) = batch.drain(..).unzip();
                let job = job.clone();
                let senders = senders.into_iter();
                match backend.run(move |store| job(store, writes)).await {
                    Ok(answers) => {
                        senders.zip(answers).for_each(|((to, _), answer)| drop(to.send(Ok(answer))))
                    }
                    Err(failure) => senders.for_each(|(to, _)| drop(to.send(Err(failure.clone())))),
                }
            }
        });
        Self(lane)
    }

    /// The write goes ahead even if its caller then hangs up.
    async fn write(&self, write: Write, room: Room) -> Result<Answer, Refusal> {
        let (sender, answer) = oneshot::channel();
        let _ = self.0.send((write, (sender, room)));
        answer.await.unwrap_or_else(|_| Err(refusal(Unavailable, "the seed is stopping")))
    }
}

/// Storing, showing and logging are one job, so that nothing can part them.
fn carry_out(
    store: &mut Store,
    views: &Views,
    actions: Vec<Action>,
) -> anyhow::Result<Vec<Result<Accepted, Refusal>>> {
    let root_id = actions[0].config.id.clone();
    let entries: Vec<_> = actions.iter().map(Action::audit_entry).collect();
    let (mut replies, mut editions) = (Vec::new(), Vec::new());
    let stored = store.update(&root_id, |mut cluster, moment| {
        for Action { config, caller, lease_ms, request, .. } in actions {
            let context = Context {
                root_id: config.id.clone(),
                verifier: config.verifying_key,
                store_id: moment.store_id.clone(),
                now_ms: moment.now_ms,
                lease_ms,
                fresh_id: random_id(),
            };
            let (after, reply) = decide(&cluster, caller, request, &context);
            editions.push(after.edition);
            replies.push(reply);
            cluster = after;
        }
        cluster
    });
    if let Ok(snapshot) = &stored {
        views.show(snapshot);
    }
    for (index, (name, entry)) in entries.into_iter().enumerate() {
        let (outcome, detail) = match stored.as_ref().map(|_| &replies[index]) {
            Ok(Ok(_)) => ("accepted", ("edition", json!(editions[index]))),
            Ok(Err(refusal)) => ("refused", ("kind", json!(refusal.kind))),
            Err(failure) => ("failed", ("cause", json!(failure.to_string()))),
        };
        METRICS.actions.get_or_create(&[("action", name), ("outcome", outcome)]).inc();
        if let Some(mut entry) = entry {
            (entry["action"], entry["outcome"]) = (name.into(), outcome.into());
            entry[detail.0] = detail.1;
            log::info("audit", entry);
        }
    }
    stored.map(|_| replies)
}

impl Action {
    /// Its name, and the start of its audit line if it gets one.
    fn audit_entry(&self) -> (&'static str, Option<Value>) {
        let (name, mut entry) = match &self.request {
            Request::Open { replace, .. } => ("open", Some(json!({"replace": replace}))),
            Request::Restore { .. } => ("restore", Some(json!({}))),
            Request::Close { .. } => ("close", Some(json!({}))),
            Request::Claim { node, .. } => ("claim", Some(json!({"node": format!("{node:.64}")}))),
            Request::Publish { .. } => ("publish", Some(json!({}))),
            Request::Refill { .. } => ("refill", Some(json!({}))),
            Request::Renew { .. } => ("renew", None),
            Request::Release { .. } => ("release", None),
            Request::TakeSlot { .. } => ("takeSlot", None),
            Request::FreeSlot { .. } => ("freeSlot", None),
        };
        if let Some(entry) = &mut entry {
            (entry["cluster"], entry["id"]) = (json!(self.config.name), json!(self.config.id));
            entry["caller"] = format!("{:?}", self.caller).to_lowercase().into();
            entry["address"] = json!(self.address);
        }
        (name, entry)
    }
}
