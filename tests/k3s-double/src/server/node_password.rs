//! Binds a node name to the first password it is used with, for as long as the Node exists.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::client::{Client, name_of, unless};
use crate::node::NODES;
use crate::token::sha256_hex;
use crate::token_command::{SECRETS, secret_field};

pub const ALL: &str =
    "/api/v1/namespaces/kube-system/secrets?fieldSelector=type%3Dk3s.cattle.io/node-password";
const SUFFIX: &str = ".node-password.k3s";

/// Whether `password` is the one for this name, which it becomes if there is none yet.
pub async fn claim(api: &Client, node: &str, password: &str) -> Result<bool> {
    let hash = sha256_hex(password);
    let secret = json!({
        "metadata": {"name": format!("{node}{SUFFIX}")},
        "type": "k3s.cattle.io/node-password",
        "stringData": {"hash": hash},
    });
    if unless(409, api.post(SECRETS, &secret).await)?.is_some() {
        return Ok(true);
    }
    Ok(secret_field(&api.get(&format!("{SECRETS}/{node}{SUFFIX}")).await?, "hash") == Some(hash))
}

pub async fn tie_to_node(api: &Client, node: &str) -> Result<()> {
    let uid = api.get(&format!("{NODES}/{node}")).await?["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid});
    let patch = json!({"metadata": {"ownerReferences": [owner]}});
    unless(404, api.patch(&format!("{SECRETS}/{node}{SUFFIX}"), &patch).await).map(drop)
}

/// True once the Node is gone, or if it has not appeared in ten minutes.
pub fn is_orphan(secret: &Value, nodes: &[Value]) -> bool {
    let metadata = &secret["metadata"];
    let has_node = nodes.iter().any(|node| name_of(secret).strip_suffix(SUFFIX) == Some(name_of(node)));
    let created = metadata["creationTimestamp"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    let is_old = created.is_some_and(|time| time + SignedDuration::from_mins(10) < Timestamp::now());
    !has_node && (is_old || metadata["ownerReferences"].is_array())
}
