//! The Helm controller's part. A chart is never rendered: its Job completes once it could have run.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::Server;
use crate::client::{self, Client, elements, name_of, unless};
use crate::log;
use crate::node::{NODES, is_ready};

const GROUP: &str = "/apis/helm.cattle.io/v1";
const BOOTSTRAP_TOLERATES: [&str; 5] = [
    "node.kubernetes.io/not-ready",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "CriticalAddonsOnly",
    "node-role.kubernetes.io/etcd",
    "node-role.kubernetes.io/control-plane",
];

impl Server {
    pub(super) async fn install_charts(&self) -> Result<()> {
        if self.config.is_on("disable-helm-controller") {
            return Ok(());
        }
        let api = &self.api.admin;
        for kind in ["HelmChart", "HelmChartConfig"] {
            log::retry("Creating CRDs", || define(api, kind)).await;
        }
        log::repeat("Syncing Helm charts", Duration::from_secs(2), async || {
            if self.is_in_charge().await? {
                for chart in unless(404, api.list(&format!("{GROUP}/helmcharts")).await)?.unwrap_or_default()
                {
                    install(api, &chart).await?;
                }
            }
            Ok(())
        })
        .await
    }
}

async fn define(api: &Client, kind: &str) -> Result<()> {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "metadata": {"name": format!("{plural}.helm.cattle.io")},
        "spec": {
            "group": "helm.cattle.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
        },
    });
    unless(409, api.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition).await)
        .map(drop)
}

async fn install(api: &Client, chart: &Value) -> Result<()> {
    let namespace = chart["metadata"]["namespace"].as_str().unwrap_or_default();
    let name = format!("helm-install-{}", name_of(chart));
    let jobs = format!("/apis/batch/v1/namespaces/{namespace}/jobs");
    let Some(job) = unless(404, api.get(&format!("{jobs}/{name}")).await)? else {
        let pod =
            json!({"restartPolicy": "OnFailure", "containers": [{"name": "helm", "image": "klipper-helm"}]});
        api.post(&jobs, &json!({"metadata": {"name": name}, "spec": {"template": {"spec": pod}}})).await?;
        let status = format!("{GROUP}/namespaces/{namespace}/helmcharts/{}/status", name_of(chart));
        return api.patch(&status, &json!({"status": {"jobName": name}})).await.map(drop);
    };
    let bootstrap = chart["spec"]["bootstrap"] == true;
    if job["status"]["succeeded"] != 1 && api.list(NODES).await?.iter().any(|node| can_run(bootstrap, node)) {
        let now = client::now();
        let conditions =
            ["SuccessCriteriaMet", "Complete"].map(|kind| json!({"type": kind, "status": "True"}));
        let status =
            json!({"succeeded": 1, "startTime": now, "completionTime": now, "conditions": conditions});
        api.patch_status(&format!("{jobs}/{name}"), status).await?;
    }
    Ok(())
}

fn can_run(bootstrap: bool, node: &Value) -> bool {
    let mut taints =
        elements(&node["spec"]["taints"]).iter().filter(|taint| taint["effect"] != "PreferNoSchedule");
    if bootstrap {
        node["metadata"]["labels"]["node-role.kubernetes.io/control-plane"] == "true"
            && taints.all(|taint| BOOTSTRAP_TOLERATES.iter().any(|key| taint["key"] == *key))
    } else {
        is_ready(node) && taints.next().is_none()
    }
}
