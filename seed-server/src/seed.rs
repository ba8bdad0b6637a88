//! What the seed does for a caller, apart from HTTP.

use crate::board::Board;
use crate::config::ClusterConfig;
use crate::limits::NODES_PER_CLUSTER;
use crate::log;
use crate::store::{Kept, Store, StoreThread};
use nodeseed_protocol::RefusalKind::{Forbidden, Malformed, TooMany, Unauthorized, Unavailable};
use nodeseed_protocol::{
    Accepted, Caller, Context, Nodes, Purpose, Refusal, RefusalKind, Request, Role, Statement,
    bearer_matches, decide, random_id,
};
use std::collections::HashMap;
use std::sync::Arc;
use std::thread::JoinHandle;

pub struct Seed {
    clusters: HashMap<String, Arc<Hosted>>,
    store: StoreThread,
    lease_ms: u64,
}

pub struct Hosted {
    config: ClusterConfig,
    pub board: Board,
}

/// A caller that has shown one of a cluster's bearers.
pub struct Access {
    pub cluster: Arc<Hosted>,
    pub caller: Caller,
}

/// A refusal that the rules of founding had no part in, and so names no store.
pub fn refusal(kind: RefusalKind, message: impl Into<String>) -> Refusal {
    Refusal { kind, message: message.into(), store_id: None }
}

impl Seed {
    pub fn start(
        mut store: Box<dyn Store>,
        configs: Vec<ClusterConfig>,
        lease_ms: u64,
    ) -> anyhow::Result<(Self, JoinHandle<()>)> {
        let mut clusters = HashMap::new();
        for config in configs {
            let stored = store.cluster(&config.id)?;
            let board = Board::new(store.id(), stored);
            clusters.insert(config.id.clone(), Arc::new(Hosted { config, board }));
        }
        let (store, thread) = StoreThread::start(store);
        Ok((Self { clusters, store, lease_ms }, thread))
    }

    pub fn follow_expiries(&self) {
        for cluster in self.clusters.values().cloned() {
            tokio::spawn(async move { cluster.board.follow_expiries().await });
        }
    }

    pub fn authenticate(&self, root_id: &str, bearer: Option<&str>) -> Result<Access, Refusal> {
        let access = self.clusters.get(root_id).zip(bearer).and_then(|(cluster, bearer)| {
            let (config, stored) = (&cluster.config, cluster.board.agent_bearer_hash());
            let hashes = [
                (Caller::Admin, &config.admin_bearer_hash),
                (Caller::Server, &config.server_bearer_hash),
                (Caller::Agent, stored.as_ref().unwrap_or(&config.agent_bearer_hash)),
            ];
            let (caller, _) = hashes.into_iter().find(|(_, hash)| bearer_matches(bearer, hash))?;
            Some(Access { cluster: cluster.clone(), caller })
        });
        access.ok_or_else(|| refusal(Unauthorized, "this seed knows no such cluster and key"))
    }

    /// Storing, showing and logging are one job, so a caller that hangs up cannot part them.
    pub async fn act(&self, access: Access, request: Request) -> Result<Accepted, Refusal> {
        let (Access { cluster, caller }, lease_ms) = (access, self.lease_ms);
        self.in_store(move |store| {
            let ClusterConfig { name, id, verifying_key, .. } = &cluster.config;
            let (audited, store_id) = (audited(&request), store.id().to_owned());
            let mut reply = None;
            let stored = store.update(
                id,
                Box::new(|before, now_ms| {
                    let (root_id, verifier, fresh_id) = (id.clone(), *verifying_key, random_id());
                    let context = Context { root_id, verifier, store_id, now_ms, lease_ms, fresh_id };
                    let (after, decided) = decide(before, caller, request, &context);
                    reply = Some(decided);
                    after
                }),
            )?;
            let reply = reply.expect("an update that succeeds has run its change");
            let edition = stored.edition;
            cluster.board.show(stored);
            if let Some(action) = audited {
                let outcome = match &reply {
                    Ok(_) => format!("accepted era={} revision={}", edition.era, edition.revision),
                    Err(refusal) => format!("refused: {refusal}"),
                };
                log(format!("{action} cluster={name:?} id={id} caller={caller:?} {outcome}"));
            }
            Ok(reply)
        })
        .await?
    }

    pub async fn hear(&self, access: Access, status: Statement) -> Result<(), Refusal> {
        let root_id = access.cluster.config.id.clone();
        if !matches!(
            (access.caller, status.role),
            (Caller::Server, Role::Server) | (Caller::Agent, Role::Agent)
        ) {
            return Err(refusal(Forbidden, "the status is not of this key's role"));
        }
        if !status.is_signed(&root_id, Purpose::Status) {
            return Err(refusal(Malformed, "the status is not signed by the node that it names"));
        }
        match self.in_store(move |store| store.put_status(&root_id, &status)).await? {
            Kept::Yes => Ok(()),
            Kept::BelongsToServer => Err(refusal(Forbidden, "that node is a server")),
            Kept::ClusterFull => {
                Err(refusal(TooMany, format!("the cluster has {NODES_PER_CLUSTER} nodes already")))
            }
        }
    }

    pub async fn nodes(&self, access: Access) -> Result<Nodes, Refusal> {
        if access.caller == Caller::Agent {
            return Err(refusal(Forbidden, "this key may not list nodes"));
        }
        self.in_store(move |store| Ok(Nodes { nodes: store.statuses(&access.cluster.config.id)? })).await
    }

    async fn in_store<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut dyn Store) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.store.run(job).await.map_err(|error| {
            log(format!("the store failed: {error:#}"));
            refusal(Unavailable, format!("the seed's store failed: {error}"))
        })
    }
}

/// How the log begins its line for a request, if it has one.
fn audited(request: &Request) -> Option<String> {
    match request {
        Request::Open { replace, .. } => Some(format!("open replace={replace}")),
        Request::Claim { node, .. } => Some(format!("claim node={:?}", format!("{node:.64}"))),
        Request::Publish { .. } => Some("publish".into()),
        Request::Refill { .. } => Some("refill".into()),
        _ => None,
    }
}
