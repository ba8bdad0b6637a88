//! Secrets in `kube-system` that hold one JSON document: in clear, which is format 1, or sealed, which is 2.

use super::tokens::SYSTEM_SECRETS;
use super::{Api, nodes};
use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeseed_protocol::{RoleKey, seal, unseal};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Each form's key in the Secret, and its format.
const CLEAR: (&str, u32) = ("cluster.json", 1);
const SEALED: (&str, u32) = ("cluster.sealed", 2);

/// One version of such a Secret, which may not exist yet.
pub struct Slot(pub Value);

impl Slot {
    pub async fn get(api: &Api, name: &str) -> Result<Self> {
        let blank = || json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}});
        Ok(Self(api.get(&format!("{SYSTEM_SECRETS}/{name}")).await?.unwrap_or_else(blank)))
    }

    pub fn has_clear(&self) -> bool {
        self.0["data"][CLEAR.0].is_string()
    }

    pub fn read_clear<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.read(CLEAR, |data| BASE64_STANDARD.decode(data).ok())
    }

    pub fn read_sealed<T: DeserializeOwned>(&self, key: &RoleKey) -> Result<Option<T>> {
        self.read(SEALED, |data| unseal(key, &self.purpose(), data))
    }

    fn read<T: DeserializeOwned>(
        &self,
        (key, format): (&str, u32),
        open: impl FnOnce(&str) -> Option<Vec<u8>>,
    ) -> Result<Option<T>> {
        let Some(data) = self.0["data"][key].as_str() else { return Ok(None) };
        // serde's own message may quote a secret.
        let document = open(data).and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
        let content = document.filter(|it| it["format"] == format).and_then(|it| T::deserialize(it).ok());
        let name = nodes::name(&self.0);
        content.map(Some).with_context(|| {
            format!("the Secret kube-system/{name} is damaged, or was written by a newer nodeseed")
        })
    }

    pub fn with_clear(self, content: &impl Serialize) -> Self {
        self.with(CLEAR, content, |plain| BASE64_STANDARD.encode(plain))
    }

    pub fn with_sealed(self, key: &RoleKey, content: &impl Serialize) -> Self {
        let purpose = self.purpose();
        self.with(SEALED, content, |plain| seal(key, &purpose, plain))
    }

    /// The other form is dropped.
    fn with(
        mut self,
        (key, format): (&str, u32),
        content: &impl Serialize,
        to_base64: impl FnOnce(&[u8]) -> String,
    ) -> Self {
        let mut document = json!(content);
        document["format"] = json!(format);
        self.0["data"] = json!({key: to_base64(document.to_string().as_bytes())});
        self
    }

    /// Keeps anything else that the key has sealed from passing for this Secret.
    fn purpose(&self) -> String {
        json!(["secret", nodes::name(&self.0)]).to_string()
    }

    /// False when another writer was first.
    pub async fn write(self, api: &Api) -> Result<bool> {
        Ok(api.write(SYSTEM_SECRETS, &self.0).await?.is_some())
    }
}
