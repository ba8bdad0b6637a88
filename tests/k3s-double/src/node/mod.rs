//! The kubelet's part, on servers and agents alike: register, send heartbeats, turn Ready.

pub mod host;
pub mod registration;
pub mod runtime;

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use crate::client::{self, Client, elements, name_of, unless};
use crate::{files, log, switches};

pub const NODES: &str = "/api/v1/nodes";
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const PUBLIC_IP: &str = "flannel.alpha.coreos.com/public-ip";
const HEARTBEAT: Duration = Duration::from_secs(2);

pub fn condition<'a>(node: &'a Value, kind: &str) -> Option<&'a Value> {
    elements(&node["status"]["conditions"]).iter().find(|condition| condition["type"] == kind)
}

pub fn is_ready(node: &Value) -> bool {
    condition(node, "Ready").is_some_and(|ready| ready["status"] == "True")
}

/// Writes the condition unless the Node already has it.
pub async fn set_condition(api: &Client, node: &Value, kind: &str, status: &str, reason: &str) -> Result<()> {
    if condition(node, kind).is_none_or(|found| found["status"] != status || found["reason"] != reason) {
        let now = client::now();
        let condition = json!({
            "type": kind, "status": status, "reason": reason, "lastHeartbeatTime": now, "lastTransitionTime": now,
        });
        api.patch_status(&format!("{NODES}/{}", name_of(node)), json!({"conditions": [condition]})).await?;
    }
    Ok(())
}

pub struct Kubelet {
    /// Holds the kubelet's own certificate.
    pub api: Client,
    pub node: Value,
    /// Whether k3s brings its own network.
    pub flannel: bool,
}

impl Kubelet {
    pub async fn register(&self) {
        switches::hold("hold-registration").await;
        log::retry("Unable to register node with API server", || self.try_register()).await;
    }

    async fn try_register(&self) -> Result<()> {
        let path = self.path();
        if let Some(created) = unless(409, self.api.post(NODES, &self.node).await)? {
            set_condition(&self.api, &created, "Ready", "False", "KubeletNotReady").await?;
        } else {
            // Labels are added at every start. Taints count only at registration.
            self.api.patch(&path, &json!({"metadata": self.node["metadata"]})).await?;
            self.api.patch(&format!("{path}/status"), &json!({"status": self.node["status"]})).await?;
        }
        self.announce_to_flannel().await?;
        self.api.post("/v1-k3s/double/registered", &json!({})).await?;
        Ok(())
    }

    /// flannel takes the first address of its interface, which may not be the node's, unless the Node says otherwise.
    async fn announce_to_flannel(&self) -> Result<()> {
        let own = self.node["status"]["addresses"][0]["address"].as_str().unwrap_or_default();
        if !self.flannel || own.contains(':') {
            return Ok(());
        }
        let told = self.api.get(&self.path()).await?["metadata"]["annotations"]
            [format!("{PUBLIC_IP}-overwrite")]
        .take();
        let address =
            told.as_str().map_or(host::first_address_beside(own.parse()?)?.to_string(), str::to_owned);
        self.api
            .patch(&self.path(), &json!({"metadata": {"annotations": {PUBLIC_IP: address}}}))
            .await
            .map(drop)
    }

    /// Like a kubelet, does not register again if its Node is deleted.
    pub async fn keep_alive(&self) -> Result<()> {
        let started = Instant::now();
        log::repeat("Error updating node status", HEARTBEAT, async || {
            let node = self.api.get(&self.path()).await?;
            self.renew_lease().await?;
            if !self.has_network() || switches::is_on("hold-node-ready") {
                set_condition(&self.api, &node, "Ready", "False", "KubeletNotReady").await?;
            } else if started.elapsed() >= HEARTBEAT {
                set_condition(&self.api, &node, "Ready", "True", "KubeletReady").await?;
            }
            Ok(())
        })
        .await
    }

    async fn renew_lease(&self) -> Result<()> {
        let name = name_of(&self.node);
        let now = format!("{:.6}", jiff::Timestamp::now());
        let lease = json!({
            "metadata": {"name": name},
            "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": now},
        });
        if unless(404, self.api.patch(&format!("{LEASES}/{name}"), &lease).await)?.is_none() {
            self.api.post(LEASES, &lease).await?;
        }
        Ok(())
    }

    fn has_network(&self) -> bool {
        self.flannel || !files::list("/etc/cni/net.d", &["conf", "conflist", "json"]).is_empty()
    }

    fn path(&self) -> String {
        format!("{NODES}/{}", name_of(&self.node))
    }
}
