//! Agents that are no machines. They make the requests of nodeseed and a kubelet, through nodeseed's own clients.

use anyhow::{Context, Result};
use nodeseed::kube::failover::FailoverApi;
use nodeseed::kube::kubelet_key::KubeletKey;
use nodeseed::kube::{Api, Credentials, nodes};
use nodeseed::operator::directory::ClusterDir;
use nodeseed::seed::{Seed, SeedClient};
use nodeseed_core::model::node_labels;
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::model::reports::Report;
use nodeseed_core::spec::Endpoint;
use nodeseed_protocol::{NodeKey, RoleKey};
use serde_json::{Value, json};
use std::time::Duration;

const TRIES: u32 = 100;

/// As a node would, when a busy server has turned it away.
pub async fn persist<T>(attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    for _ in 1..TRIES {
        if let Ok(value) = attempt().await {
            return Ok(value);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    attempt().await
}

/// Asks for a kubelet's certificate, and returns the API as that kubelet has it.
pub async fn certified(name: &str, endpoint: &Endpoint, authority: &str, token: &str) -> Result<Api> {
    let (key, guest) = (
        KubeletKey::generate(name)?,
        FailoverApi::with_token(authority, token, std::slice::from_ref(endpoint))?,
    );
    persist(async || guest.entry(name).await).await?;
    let certificate = persist(async || key.request(&guest).await).await?;
    let server = format!("https://{endpoint}");
    Api::new(&Credentials { server, authority: authority.into(), certificate, key: key.pem() })
}

/// Returns the Node's uid. It names no system, so no DaemonSet makes it a pod.
pub async fn register(api: &Api, name: &str, labels: Value, status: &Value) -> Result<String> {
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status});
    let node = serde_json::from_value(node)?;
    let registered = persist(async || match nodes::of(api).write(&node).await? {
        Some(written) => Ok(written),
        None => nodes::get(api, name).await,
    });
    registered.await?.metadata.uid.context("it has no uid")
}

/// What every agent of a pool has in its user-data.
pub struct Pool {
    name: &'static str,
    dir: ClusterDir,
    key: RoleKey,
}

impl Pool {
    pub fn of(cluster: &nodeseed_lab::Cluster, name: &'static str) -> Result<Self> {
        let dir = ClusterDir::load(&cluster.dir(), &[])?;
        Ok(Self { name, key: dir.keyring().agent, dir })
    }

    /// From the seed, over a connection of its own.
    pub async fn records(&self) -> Result<OpenedRecords> {
        let seed = SeedClient::new(
            self.dir.seed_url(),
            &self.dir.seed_pins(),
            self.key.root_id(),
            self.key.bearer(),
        )?;
        let view = persist(async || Ok(seed.view(None).await?)).await?;
        OpenedRecords::open(&view.records, &self.key)?.context("the seed has no records")
    }

    /// Registers a Node, and reports on it as an agent that has settled.
    pub async fn settle(&self, api: &Api, name: &str, opened: &OpenedRecords, status: &Value) -> Result<()> {
        let (own, serial) = (NodeKey::generate(), opened.orders.serial(self.name));
        let labels = json!({
            node_labels::POOL: self.name,
            node_labels::ID: own.node_id(),
            node_labels::SIGNS: "true",
            node_labels::LABELS: node_labels::digest(self.name, json!({})),
            node_labels::TAINTS: node_labels::digest(self.name, json!([])),
        });
        let uid = register(api, name, labels, status).await?;
        let report =
            Report { pool: Some(self.name.into()), serial, ..Report::default() }.sign(&uid, &own, &self.key);
        let (labels, annotations) =
            (json!({node_labels::SERIAL: serial.to_string()}), json!({node_labels::REPORT: report}));
        persist(async || nodes::mark(api, name, labels.clone(), annotations.clone()).await).await.map(drop)
    }
}
