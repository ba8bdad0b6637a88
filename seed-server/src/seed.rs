//! What the seed does for a caller, apart from HTTP.

use crate::backend::Backend;
use crate::config::ClusterConfig;
use crate::hosted::{Action, Hosted, Room};
use crate::limits::quota;
use crate::metrics::METRICS;
use crate::store::{Event, Kept};
use futures_util::{Stream, StreamExt, stream};
use nodeseed_protocol::RefusalKind::{Forbidden, Malformed, TooMany};
use nodeseed_protocol::{Accepted, Caller, Purpose, Refusal, RefusalKind, Request, Role, Statement};
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use subtle::ConstantTimeEq;
use tokio::sync::{mpsc, watch};

pub struct Seed {
    pub backend: Arc<Backend>,
    served: watch::Sender<Served>,
}

#[derive(Default)]
struct Served {
    clusters: HashMap<String, (Arc<ClusterConfig>, Arc<Hosted>)>,
    lease_ms: u64,
}

/// A caller that has shown one of a cluster's bearers.
pub struct Access {
    pub config: Arc<ClusterConfig>,
    pub cluster: Arc<Hosted>,
    pub caller: Caller,
}

/// A refusal that the rules of founding had no part in, and so names no store.
pub fn refusal(kind: RefusalKind, message: impl Into<String>) -> Refusal {
    Refusal { kind, message: message.into(), store_id: None }
}

impl Seed {
    /// It serves no cluster until it is configured.
    pub fn start(backend: Arc<Backend>, events: mpsc::UnboundedReceiver<Event>) -> Arc<Self> {
        let seed = Arc::new(Self { backend, served: Default::default() });
        tokio::spawn(seed.clone().follow(events));
        seed
    }

    async fn follow(self: Arc<Self>, mut events: mpsc::UnboundedReceiver<Event>) {
        while let Some(event) = events.recv().await {
            let served = self.served.borrow();
            let outdate = |(_, cluster): &(_, Arc<Hosted>)| cluster.views.mark_outdated();
            match event {
                Event::Changed(root_id) => served.clusters.get(&root_id).into_iter().for_each(outdate),
                Event::AnyChanged => served.clusters.values().for_each(outdate),
                Event::Disconnected => self.backend.doubt(),
            }
        }
    }

    /// Serves just these clusters from now on. The waiters of one that stays as it is notice nothing.
    pub async fn configure(&self, configs: Vec<ClusterConfig>, lease_ms: u64) -> Result<(), Refusal> {
        let mut clusters = HashMap::new();
        for config in configs {
            let known = self.served.borrow().clusters.get(&config.id).map(|(_, cluster)| cluster.clone());
            let cluster = match known {
                Some(cluster) => cluster,
                None => Arc::new(Hosted::start(&config.id, &self.backend).await?),
            };
            clusters.insert(config.id.clone(), (Arc::new(config), cluster));
        }
        METRICS.clusters.set(clusters.len() as i64);
        let before = self.served.send_replace(Served { clusters: clusters.clone(), lease_ms });
        for (id, (config, cluster)) in &before.clusters {
            if clusters.get(id).is_none_or(|(now, _)| now != config) {
                cluster.views.wake_all();
            }
        }
        // Word of a change may have come between loading a cluster and listing it.
        let added = clusters.iter().filter(|(id, _)| !before.clusters.contains_key(*id));
        added.for_each(|(_, (_, cluster))| cluster.views.mark_outdated());
        Ok(())
    }

    /// For the routes that need no key.
    pub fn hosted(&self, root_id: &str) -> Option<Arc<Hosted>> {
        self.served.borrow().clusters.get(root_id).map(|(_, cluster)| cluster.clone())
    }

    pub fn authenticate(&self, root_id: &str, bearer_hash: &str) -> Option<Access> {
        let (config, cluster) = self.served.borrow().clusters.get(root_id)?.clone();
        let stored = cluster.views.agent_bearer_hash();
        let hashes = [
            (Caller::Admin, &config.admin_bearer_hash),
            (Caller::Server, &config.server_bearer_hash),
            (Caller::Agent, stored.as_ref().unwrap_or(&config.agent_bearer_hash)),
        ];
        let (caller, _) =
            hashes.into_iter().find(|(_, hash)| hash.as_bytes().ct_eq(bearer_hash.as_bytes()).into())?;
        Some(Access { config, cluster, caller })
    }

    pub async fn act(
        &self,
        access: Access,
        address: IpAddr,
        request: Request,
        room: Room,
    ) -> Result<Accepted, Refusal> {
        let (Access { config, cluster, caller }, lease_ms) = (access, self.served.borrow().lease_ms);
        cluster.act(Action { config, caller, address, lease_ms, request }, room).await
    }

    pub async fn hear(&self, access: Access, status: Statement, room: Room) -> Result<(), Refusal> {
        let role = status.role;
        if !matches!((access.caller, role), (Caller::Server, Role::Server) | (Caller::Agent, Role::Agent)) {
            return Err(refusal(Forbidden, "the status is not of this key's role"));
        }
        if !status.is_signed(&access.config.id, Purpose::Status) {
            return Err(refusal(Malformed, "the status is not signed by the node that it names"));
        }
        match access.cluster.hear(status, room).await? {
            Kept::Yes => Ok(()),
            Kept::BelongsToServer => Err(refusal(Forbidden, "that node is a server")),
            Kept::NoRoom => {
                let (role, (nodes, bytes)) = (role.name(), quota(role));
                let mib = bytes >> 20;
                Err(refusal(
                    TooMany,
                    format!("the cluster's {role}s have {nodes} statuses or {mib} MiB already"),
                ))
            }
        }
    }

    /// The JSON of `Nodes`, in pieces: the whole may be larger than the seed's memory.
    pub async fn nodes(
        &self,
        access: Access,
    ) -> Result<impl Stream<Item = Result<String, Refusal>> + use<>, Refusal> {
        if access.caller == Caller::Agent {
            return Err(refusal(Forbidden, "this key may not list nodes"));
        }
        let (backend, room) = (self.backend.clone(), Arc::new(access.cluster.room_for_listing().await?));
        let piece_after = move |after: String| {
            let (backend, root_id, room) = (backend.clone(), access.config.id.clone(), room.clone());
            async move {
                let is_first = after.is_empty();
                let (heard, last) = backend.run(move |store| store.statuses(&root_id, &after)).await?;
                drop(room);
                let start = match (is_first, heard.is_empty()) {
                    (true, _) => r#"{"nodes":["#,
                    (false, true) => "",
                    (false, false) => ",",
                };
                let end = if last.is_none() { "]}" } else { "" };
                Ok::<_, Refusal>((format!("{start}{}{end}", heard.join(",")), last))
            }
        };
        // Read now, so that a failing store gets a refusal and not half an answer.
        let (first, last) = piece_after(String::new()).await?;
        let rest = stream::try_unfold(last, move |last| {
            let next = last.map(&piece_after);
            async move { Ok(if let Some(next) = next { Some(next.await?) } else { None }) }
        });
        Ok(stream::iter([Ok(first)]).chain(rest))
    }
}
