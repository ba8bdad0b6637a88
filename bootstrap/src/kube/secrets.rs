//! Secrets in `kube-system` that hold one JSON document with a format number.

use super::Api;
use super::tokens::SYSTEM_SECRETS;
use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const KEY: &str = "cluster.json";
const FORMAT: u32 = 1;

/// One version of such a Secret, which may not exist yet.
pub struct Slot {
    name: &'static str,
    object: Value,
}

impl Slot {
    pub async fn get(api: &Api, name: &'static str) -> Result<Self> {
        let blank = || json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}});
        Ok(Self { name, object: api.get(&format!("{SYSTEM_SECRETS}/{name}")).await?.unwrap_or_else(blank) })
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let Some(data) = self.object["data"][KEY].as_str() else { return Ok(None) };
        // serde's own message may quote a secret.
        let document = serde_json::from_slice::<Value>(&BASE64_STANDARD.decode(data)?).ok();
        let content = document.filter(|it| it["format"] == FORMAT).and_then(|it| T::deserialize(it).ok());
        let unreadable =
            || format!("the Secret kube-system/{} is damaged, or was written by a newer nodeseed", self.name);
        content.map(Some).with_context(unreadable)
    }

    /// False when another writer was first.
    pub async fn write(mut self, api: &Api, content: &impl Serialize) -> Result<bool> {
        let mut document = json!(content);
        document["format"] = json!(FORMAT);
        self.object["data"][KEY] = json!(BASE64_STANDARD.encode(document.to_string()));
        Ok(api.write(SYSTEM_SECRETS, &self.object).await?.is_some())
    }

    pub fn object(&self) -> &Value {
        &self.object
    }
}
