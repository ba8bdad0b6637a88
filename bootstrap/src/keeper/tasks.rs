//! The keeper's tasks, side by side. Each is repeated for as long as this server holds the Lease.

use super::admissions;
use super::context::{INTERVAL, KeeperContext, LONGEST_WATCH, view_in};
use super::drains::Drains;
use super::etcd_watch::EtcdWatch;
use super::failures::FailureLog;
use super::large_values::SECRET;
use super::name_owners::AgentNames;
use super::node_cache::{self, NodeCache};
use super::peers::Addresses;
use super::round::Rounds;
use super::term::Term;
use super::{certificates, firewalls, labels, names, rights, serving, tickets};
use super::{rewriting, summary};
use crate::admission::Decider;
use crate::distro;
use crate::kube::secrets;
use crate::seed::{News, SeedClient};
use anyhow::Result;
use nodeseed_core::model::node::Nodes;
use nodeseed_core::rules::certificates::Reservations;
use nodeseed_protocol::Inbox;
use nodeseed_protocol::View;
use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;
use std::time::Instant;
use tokio::sync::watch;
use tokio::time::sleep;

/// Lets changes gather, however many Nodes send them.
const BETWEEN_ROUNDS: Duration = Duration::from_millis(50);
/// A machine may wait for its earlier Node to fall silent.
const ADMISSIONS_INTERVAL: Duration = Duration::from_secs(5);
const NAMES_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Tasks<'a> {
    pub seed: &'a SeedClient,
    pub term: &'a Term<'a>,
    pub first: &'a KeeperContext,
    pub contexts: &'a watch::Receiver<Option<KeeperContext>>,
    pub news: &'a watch::Receiver<News>,
    pub inbox: &'a watch::Receiver<Inbox>,
}

/// What one round of a task knows, and what ends its wait.
struct Attempt {
    context: KeeperContext,
    view: Option<View>,
    contexts: watch::Receiver<Option<KeeperContext>>,
    news: watch::Receiver<News>,
}

impl Attempt {
    /// Cuts `wait` short when the spec or the seed has changed since the round began.
    async fn until_news(&mut self, wait: impl Future<Output = Result<()>>) -> Result<()> {
        tokio::select! {
            result = wait => result,
            _ = self.contexts.changed() => Ok(()),
            _ = self.news.changed() => Ok(()),
        }
    }

    async fn pause(&mut self, at_most: Duration) -> Result<()> {
        self.until_news(async {
            sleep(at_most).await;
            Ok(())
        })
        .await
    }
}

impl Tasks<'_> {
    /// Never returns.
    pub(super) async fn work(&self) {
        let (seed, term, api) = (self.seed, self.term, self.term.api);
        let (cache, etcd, memory) = (NodeCache::default(), EtcdWatch::default(), RefCell::default());
        let mut rounds = Rounds { term, seed, etcd: &etcd, memory: &memory, drains: Drains::default() };
        let (reservations, mut addresses, mut agent_names) =
            (RefCell::<Reservations>::default(), Addresses::default(), AgentNames::default());
        let mut decider = Decider::default();
        let await_state = async |version: Option<String>, at_most| {
            secrets::of(api).await_change_of(SECRET, version.as_deref(), at_most).await
        };
        let mend = |task, kind| {
            self.repeat(task, async move |mut attempt| {
                let context = attempt.context.clone();
                attempt.until_news(labels::apply_and_wait(kind, &context, term)).await
            })
        };
        tokio::join!(
            self.repeat("follow the Nodes", async |_| node_cache::follow(term, &cache).await),
            self.repeat("look at etcd", async |attempt| {
                let nodes = cache.borrow().as_ref().map_or(0, |nodes| nodes.len());
                etcd.look(&attempt.context, &memory, nodes).await
            }),
            self.repeat("look after the nodes", async |mut attempt| {
                let (mut nodes, mut views) = (cache.subscribe(), etcd.view.subscribe());
                let (known, began) = (current(&mut nodes).await?, Instant::now());
                let slot = attempt.view.as_ref().and_then(|view| view.slot.as_ref());
                let (version, pause) = rounds.run(&attempt.context, &known, slot).await?;
                drop(known);
                sleep(BETWEEN_ROUNDS + began.elapsed().min(INTERVAL / 10)).await;
                tokio::select! {
                    biased;
                    _ = nodes.changed() => Ok(()),
                    _ = views.changed() => Ok(()),
                    waited = attempt.until_news(await_state(version, pause)) => waited,
                }
            }),
            self.repeat("keep the tickets fresh", async |mut attempt| {
                let nodes = current(&mut cache.subscribe()).await?;
                let version =
                    tickets::refresh(seed, &attempt.context, term, &nodes, attempt.view.as_ref()).await?;
                drop(nodes);
                attempt.until_news(await_state(version, INTERVAL)).await
            }),
            mend("label nodes", labels::Kind::Labels),
            mend("taint nodes", labels::Kind::Taints),
            self.repeat("tell firewalls where the nodes are", async |mut attempt| {
                let context = attempt.context.clone();
                attempt.until_news(firewalls::publish_and_wait(&context, term, &mut addresses)).await
            }),
            self.repeat("pass on names", async |attempt| names::settle_claims(&attempt.context, term).await),
            self.repeat("note the agents' names", async |attempt| {
                sleep(NAMES_INTERVAL).await;
                agent_names.note(term, &attempt.context.node).await
            }),
            self.repeat("answer certificate requests", async |mut attempt| {
                if distro::of(&attempt.context.node.spec).requests_certificates() {
                    certificates::answer_requests(term, &reservations).await
                } else {
                    attempt.pause(LONGEST_WATCH).await
                }
            }),
            self.repeat("answer requests for serving certificates", async |attempt| {
                let members = async || {
                    let (nodes, state) = (current(&mut cache.subscribe()).await?, term.state().await?);
                    Ok(serving::Members {
                        nodes,
                        servers: state.roster.servers().map(|(name, _)| name.clone()).collect(),
                        servers_addresses: state.servers.clone(),
                    })
                };
                serving::answer_requests(api, &attempt.context.node, members).await
            }),
            self.repeat("keep the rights of new nodes", async |attempt| {
                sleep(rights::CHECK_EVERY).await;
                rights::grant(api, &attempt.context.node).await?;
                // The records may be behind, and would give a revoked holder its rights back.
                let locked = term.lock().await?;
                super::access::bind(api, &locked.state.orders.holders).await
            }),
            self.repeat("store the Secrets under a new key", async |mut attempt| {
                if attempt.context.opened.orders.key_rotation.as_ref().is_some_and(|it| it.awaits_rewrite()) {
                    rewriting::rewrite_if_due(term).await?;
                }
                attempt.pause(LONGEST_WATCH).await
            }),
            self.repeat("admit machines", async |mut attempt| {
                let (mut inbox, began, mut any_waits) = (self.inbox.clone(), Instant::now(), false);
                if !inbox.borrow_and_update().tag.is_empty() {
                    let nodes = current(&mut cache.subscribe()).await?;
                    any_waits = admissions::decide(&mut decider, seed, &attempt.context, term, &nodes).await?;
                    // So a flood takes at most a fifth of the keeper's time.
                    sleep(BETWEEN_ROUNDS + (4 * began.elapsed()).min(3 * INTERVAL)).await;
                }
                tokio::select! {
                    _ = inbox.changed() => Ok(()),
                    paused = attempt.pause(if any_waits { ADMISSIONS_INTERVAL } else { LONGEST_WATCH }) => paused,
                }
            }),
            self.repeat("show a summary", async |mut attempt| {
                let context = attempt.context.clone();
                let mut shown = summary::of(&context)?;
                let keep_current = async {
                    loop {
                        summary::publish(api, &context, &mut shown).await?;
                        sleep(INTERVAL).await;
                    }
                };
                attempt.until_news(keep_current).await
            }),
        );
    }

    async fn repeat(&self, task: &'static str, mut work: impl AsyncFnMut(Attempt) -> Result<()>) {
        let mut failures = FailureLog::default();
        loop {
            let (mut contexts, mut news) = (self.contexts.clone(), self.news.clone());
            let context = contexts.borrow_and_update().clone().unwrap_or_else(|| self.first.clone());
            let view = view_in(&news.borrow_and_update()).cloned();
            // Together on the stack, the tasks would overflow it.
            let result = Box::pin(work(Attempt { context, view, contexts, news })).await;
            failures.note(task, result).await;
        }
    }
}

async fn current(cache: &mut watch::Receiver<Option<Rc<Nodes>>>) -> Result<Rc<Nodes>> {
    Ok(cache.wait_for(Option::is_some).await?.clone().unwrap_or_default())
}
