//! The files that follow from `cluster.yaml` and the root key, and from nothing else.

use super::directory::ClusterDir;
use crate::config::schema::API_VERSION;
use crate::config::{NODE_DOCUMENT_PATH, Role, yaml};
use crate::host::write_atomically;
use anyhow::Context;
use nodeseed_protocol::sha256_hex;
use serde_json::{Value, json};
use std::path::PathBuf;

const SEED_CONFIG_PATH: &str = "/etc/nodeseed-server/seed.yaml";

/// Each file's name and text.
pub fn files(cluster: &ClusterDir) -> anyhow::Result<Vec<(String, String)>> {
    let seed = yaml::write(&seed_config(cluster)?);
    let mut seed_user_data = writing(SEED_CONFIG_PATH, &seed);
    // cloud-init must not wait for a unit that may itself be ordered after cloud-init.
    seed_user_data["runcmd"] =
        json!([["systemctl", "enable", "--now", "--no-block", "nodeseed-server.service"]]);
    let mut files =
        vec![("seed.yaml".into(), seed), ("seed.user-data".into(), cloud_config(&seed_user_data))];
    for pool in cluster.spec.pools_or_default().keys() {
        let role = cluster.spec.role_of(pool).unwrap_or(Role::Agent);
        let document = yaml::write(&node_document(cluster, pool, role));
        files.push((format!("{pool}.user-data"), cloud_config(&writing(NODE_DOCUMENT_PATH, &document))));
    }
    Ok(files)
}

/// Writes them into the directory, for its owner alone.
pub fn write(cluster: &ClusterDir) -> anyhow::Result<Vec<PathBuf>> {
    let write = |(name, text): (String, String)| {
        let path = cluster.path.join(name);
        write_atomically(&path, 0o600, text.as_bytes()).map(|()| path)
    };
    files(cluster)?.into_iter().map(write).collect()
}

fn seed_config(cluster: &ClusterDir) -> anyhow::Result<Value> {
    let url = url::Url::parse(cluster.seed_url()).context("seed.url")?;
    let keyring = cluster.keyring();
    Ok(json!({
        "apiVersion": API_VERSION,
        "kind": "Seed",
        "listen": format!("[::]:{}", url.port().unwrap_or(443)),
        "tls": {"key": cluster.seed_tls_key().serialize_pem().replace('\r', "")},
        "clusters": [{
            "name": cluster.spec.name,
            "id": cluster.root.id(),
            "verifyingKey": keyring.server.verifier().to_string(),
            "adminBearerHash": sha256_hex(cluster.root.admin_bearer()),
            "serverBearerHash": keyring.server.bearer_hash(),
            "agentBearerHash": keyring.agent.bearer_hash(),
        }],
    }))
}

fn node_document(cluster: &ClusterDir, pool: &str, role: Role) -> Value {
    json!({
        "apiVersion": API_VERSION,
        "kind": "Node",
        "role": role,
        "pool": pool,
        "seed": {"url": cluster.seed_url(), "pins": cluster.seed_pins(), "key": cluster.keyring().of(role).expose()},
    })
}

fn writing(path: &str, content: &str) -> Value {
    json!({"write_files": [{"path": path, "permissions": "0600", "content": content}]})
}

fn cloud_config(config: &Value) -> String {
    format!("#cloud-config\n{}", yaml::write(config))
}
