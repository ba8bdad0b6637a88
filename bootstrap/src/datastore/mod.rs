//! Asks an external datastore what it holds, before Kubernetes is started on it.

mod etcd;
mod grpc;
pub(crate) mod members;
mod mysql;
mod postgres;
pub(crate) mod snapshot;
mod sql;
mod tls;

use crate::net;
use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::datastore::{Contents, Founder, Owner, Verdict, decide};
use nodeseed_protocol::{Record, RoleKey, text};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::net::TcpStream;

const DEFAULT_PREFIX: &str = "/registry";
/// Where k3s keeps a cluster's keys, whatever the prefix.
const BOOTSTRAP: &str = "/bootstrap/";
const MARKER_FORMAT: u32 = 1;
/// How many Secrets are looked at to tell whether they are encrypted.
const SAMPLE: u32 = 20;
const PATIENCE: Duration = Duration::from_secs(60);
/// For one host, so that the next gets its turn.
const CONNECT_TIME: Duration = Duration::from_secs(10);

/// A datastore, as the distribution is told to reach it.
#[derive(Clone, Default)]
pub struct Target {
    pub endpoint: String,
    /// These three are PEM text.
    pub ca: Option<String>,
    pub cert: Option<String>,
    pub key: Option<String>,
    /// The API server's `etcd-prefix`.
    pub prefix: Option<String>,
    /// The service's environment, in which PostgreSQL's client finds its `PG` variables.
    pub env: BTreeMap<String, String>,
}

impl Target {
    fn key(&self, rest: &str) -> String {
        let parts = self.prefix.as_deref().unwrap_or(DEFAULT_PREFIX).split('/').filter(|it| !it.is_empty());
        parts.chain([rest]).map(|part| format!("/{part}")).collect()
    }

    /// kine, through which k3s uses a database, takes NATS too. Nothing here speaks it.
    fn can_be_asked(&self) -> bool {
        !self.endpoint.starts_with("nats://")
    }
}

/// Kubernetes' keys, and beside them a marker that says whose they are.
#[async_trait(?Send)]
trait Store {
    /// Of the keys that begin with `prefix` and are not deleted.
    async fn values(&mut self, prefix: &str, limit: u32) -> Result<Vec<Vec<u8>>>;
    async fn marker(&mut self) -> Result<Option<Vec<u8>>>;
    /// Leaves a marker that is there already as it is.
    async fn create_marker(&mut self, marker: &str) -> Result<()>;
    /// As in "delete the table nodeseed_owner".
    fn markers_place(&self) -> String;
}

#[derive(Serialize, Deserialize)]
struct Marker {
    format: u32,
    /// The id of the directory's root key.
    root: String,
}

/// Fails unless `founder` may found there. Writes nothing.
pub async fn check(target: &Target, founder: &Founder<'_>) -> Result<Verdict> {
    if !target.can_be_asked() {
        return Ok(Verdict::Unknown);
    }
    in_time(async { judge(open(target).await?.as_mut(), target, founder).await }).await
}

/// The same, and marks an empty datastore as the founder's directory's. Of two that race, one is refused.
pub async fn reserve(target: &Target, founder: &Founder<'_>) -> Result<Verdict> {
    let (Some(key), true) = (founder.key, target.can_be_asked()) else { return check(target, founder).await };
    in_time(async {
        let mut store = open(target).await?;
        let verdict = judge(store.as_mut(), target, founder).await?;
        if verdict != Verdict::Empty {
            return Ok(verdict);
        }
        let marker = serde_json::to_string(&Marker { format: MARKER_FORMAT, root: key.root_id() })?;
        let refused = format!("cannot write {} in the datastore", store.markers_place());
        let created = store.create_marker(&marker).await;
        created.context(Problem::new(refused, "give the datastore's user the right to create it"))?;
        judge(store.as_mut(), target, founder).await
    })
    .await
}

/// A k3s server founds a cluster in an empty datastore, even if it is told to join one.
pub async fn expect_cluster(target: &Target) -> Result<()> {
    if !target.can_be_asked() {
        return Ok(());
    }
    let keys = in_time(async { open(target).await?.values(BOOTSTRAP, 1).await }).await?;
    let cause = "the datastore holds no cluster, so this server would start a second one";
    ensure!(!keys.is_empty(), Problem::new(cause, "restore the datastore, or check where its address leads"));
    Ok(())
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late =
        Problem::new("the datastore did not answer in time", "check that it is well, and has a quorum");
    tokio::time::timeout(PATIENCE, work).await.map_err(|_| late)?
}

async fn open(target: &Target) -> Result<Box<dyn Store>> {
    let opened = async {
        anyhow::Ok::<Box<dyn Store>>(match target.endpoint.split_once("://") {
            Some(("postgres" | "postgresql", rest)) => Box::new(postgres::open(rest, target).await?),
            Some(("mysql", rest)) => Box::new(mysql::open(rest, target).await?),
            _ => Box::new(etcd::open(target).await?),
        })
    };
    let fix =
        "check that it runs and that this machine reaches it, and the login and certificates in `datastore`";
    opened.await.context(Problem::new("cannot ask the datastore whether it holds a cluster", fix))
}

async fn judge(store: &mut dyn Store, target: &Target, founder: &Founder<'_>) -> Result<Verdict> {
    let contents = read(store, target, founder).await.context("cannot read the datastore")?;
    decide(&contents, founder).map_err(|refusal| refusal.explain(founder, &store.markers_place()).into())
}

async fn read(store: &mut dyn Store, target: &Target, founder: &Founder<'_>) -> Result<Contents> {
    let mut has = async |prefix: &str| anyhow::Ok(!store.values(prefix, 1).await?.is_empty());
    let has_cluster = has(&target.key("namespaces/")).await? || (founder.is_k3s && has(BOOTSTRAP).await?);
    let takes_token = match &founder.token {
        Some(token) => has(&format!("{BOOTSTRAP}{}", &nodeseed_protocol::sha256_hex(token)[..12])).await?,
        None => false,
    };
    let records = store.values(&target.key("secrets/kube-system/nodeseed-servers"), 1).await?.pop();
    let mut secrets = store.values(&target.key("secrets/"), SAMPLE).await?;
    // It is written twice an hour, so it also shows encryption that was turned on later.
    secrets.extend(records.clone());
    Ok(Contents {
        has_cluster,
        takes_token,
        encrypted: (!secrets.is_empty()).then(|| secrets.iter().any(|secret| is_encrypted(secret))),
        marker: store.marker().await?.map(|marker| owner_of_marker(&marker, founder.key)),
        records: records.map(|secret| owner_of_records(&secret, founder.key)),
    })
}

fn is_encrypted(value: &[u8]) -> bool {
    value.starts_with(b"k8s:enc:")
}

fn owner_of_marker(marker: &[u8], key: Option<&RoleKey>) -> Owner {
    match serde_json::from_slice::<Marker>(marker).ok().filter(|marker| marker.format == MARKER_FORMAT) {
        Some(marker) if key.is_some_and(|key| key.root_id() == marker.root) => Owner::We,
        Some(_) => Owner::Other,
        None => Owner::Unreadable,
    }
}

/// The API server stores a Secret as protobuf, in which its JSON document stands as it is.
fn owner_of_records(secret: &[u8], key: Option<&RoleKey>) -> Owner {
    if is_encrypted(secret) {
        return Owner::Unreadable;
    }
    let text = text::lossy(secret);
    let list = text.split_once(r#""records":"#).map_or("", |(_, rest)| rest);
    let records =
        Vec::<Record>::deserialize(&mut serde_json::Deserializer::from_str(list)).unwrap_or_default();
    match records.first().zip(key) {
        Some((record, key)) if record.verify(&key.root_id(), key.verifier()).is_ok() => Owner::We,
        _ => Owner::Other,
    }
}

/// With our own resolver, as glibc's would crash a static binary.
async fn connect(host: &str, port: u16) -> Result<TcpStream> {
    let addresses: Vec<_> =
        net::resolve(host).await?.into_iter().map(|ip| SocketAddr::new(ip, port)).collect();
    TcpStream::connect(&addresses[..]).await.with_context(|| format!("cannot connect to {host}, port {port}"))
}

async fn first_to_answer<C, T>(
    choices: impl IntoIterator<Item = C>,
    attempt: impl AsyncFn(C) -> Result<T>,
) -> Result<T> {
    let mut causes = Vec::new();
    for choice in choices {
        match tokio::time::timeout(CONNECT_TIME, attempt(choice)).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => causes.push(format!("{error:#}")),
            Err(_) => causes.push(format!("no answer within {CONNECT_TIME:?}")),
        }
    }
    causes.dedup();
    bail!("{}", causes.join(", then "))
}
