//! Changes the keys of Secrets on this server's disk and in the bootstrap record. No API has them before it restarts.

use super::pki::{ENCRYPTION, new_encryption};
use super::{Server, record};
use crate::{files, token};
use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

const KEYS: &str = "/resources/0/providers/0/aescbc/keys";

impl Server {
    pub(super) async fn change_keys(&self, stage: &str) -> Result<()> {
        let path = self.pki.0.join(ENCRYPTION);
        let mut config: Value = serde_json::from_str(&files::read(&path)?)?;
        let keys = config.pointer_mut(KEYS).and_then(Value::as_array_mut).context("there are no keys")?;
        match (stage, keys.len()) {
            ("prepare", 1) => {
                let secret = serde_json::from_str::<Value>(&new_encryption())?
                    .pointer(KEYS)
                    .map(|it| it[0]["secret"].clone());
                keys.push(json!({"name": format!("aescbckey-{}", token::random_hex(8)), "secret": secret}));
            }
            ("rotate", 2) => keys.rotate_right(1),
            ("reencrypt", 2) => {
                for secret in self.api.admin.list("/api/v1/secrets").await? {
                    let [namespace, name] =
                        ["namespace", "name"].map(|key| secret["metadata"][key].as_str().unwrap_or_default());
                    self.api
                        .admin
                        .patch(&format!("/api/v1/namespaces/{namespace}/secrets/{name}"), &json!({}))
                        .await?;
                }
                keys.pop();
            }
            _ => bail!("incorrect stage: {stage}"),
        }
        files::write(&path, config.to_string())?;
        record::put_file(&self.etcd, &self.passwords().server, ENCRYPTION, config.to_string()).await
    }
}
