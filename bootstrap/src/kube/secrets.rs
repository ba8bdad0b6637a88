//! Secrets in `kube-system` that hold one JSON document: in clear, which is format 1, or compressed and sealed,
//! which is 2.

use super::api::{Api, SYSTEM};
use super::objects::{Objects, metadata};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeseed_core::gzip;
use nodeseed_protocol::{RoleKey, seal, unseal};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

/// Each form's key in the Secret, and its format.
const CLEAR: (&str, u32) = ("cluster.json", 1);
const SEALED: (&str, u32) = ("cluster.sealed", 2);

pub(crate) fn of(api: &Api) -> Objects<Secret> {
    api.within(SYSTEM)
}

pub(crate) fn value<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    Some(&secret.data.as_ref()?.get(key)?.0)
}

/// Compressed and sealed.
pub(crate) fn packed(key: &RoleKey, purpose: &str, plain: &[u8]) -> Vec<u8> {
    BASE64_STANDARD.decode(seal(key, purpose, &gzip::pack(plain))).expect("it seals to base64")
}

pub(crate) fn unpacked(key: &RoleKey, purpose: &str, data: &[u8]) -> Option<Vec<u8>> {
    gzip::unpack(&unseal(key, purpose, &BASE64_STANDARD.encode(data))?)
}

#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

/// One version of such a Secret, which may not exist yet.
#[derive(Clone)]
pub struct Slot(pub Secret);

impl Slot {
    pub async fn get(api: &Api, name: &str) -> Result<Self> {
        Ok(of(api).get(name).await?.map_or_else(|| Self::blank(name), Self))
    }

    pub fn blank(name: &str) -> Self {
        Self(Secret { metadata: metadata(name), ..Secret::default() })
    }

    pub fn has_clear(&self) -> bool {
        value(&self.0, CLEAR.0).is_some()
    }

    pub fn read_clear<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.read(CLEAR, |data| Some(data.into()))
    }

    pub fn read_sealed<T: DeserializeOwned>(&self, key: &RoleKey) -> Result<Option<T>> {
        self.read(SEALED, |data| unpacked(key, &self.purpose(), data))
    }

    fn read<T: DeserializeOwned>(
        &self,
        (key, format): (&str, u32),
        open: impl FnOnce(&[u8]) -> Option<Vec<u8>>,
    ) -> Result<Option<T>> {
        let Some(data) = value(&self.0, key) else { return Ok(None) };
        // serde's own message may quote a secret.
        let is_ours =
            |bytes: &Vec<u8>| serde_json::from_slice(bytes).is_ok_and(|it: Versioned| it.format == format);
        let content = open(data).filter(is_ours).and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let name = self.0.name_any();
        content.map(Some).with_context(|| {
            format!("the Secret kube-system/{name} is damaged, or was written by a newer nodeseed")
        })
    }

    pub(crate) fn with_clear(self, content: &impl Serialize) -> Self {
        self.with(CLEAR, content, <[u8]>::to_vec)
    }

    pub fn with_sealed(self, key: &RoleKey, content: &impl Serialize) -> Self {
        let purpose = self.purpose();
        self.with(SEALED, content, |plain| packed(key, &purpose, plain))
    }

    /// The other form is dropped.
    fn with(
        mut self,
        (key, format): (&str, u32),
        content: &impl Serialize,
        encode: impl FnOnce(&[u8]) -> Vec<u8>,
    ) -> Self {
        // Left as text, since a large document would take ten times its size as a `Value`.
        let text = serde_json::to_string(content).expect("it has only strings for keys");
        let mut document: BTreeMap<String, &RawValue> = serde_json::from_str(&text).expect("it is an object");
        let format = to_raw_value(&format).expect("it is a number");
        document.insert("format".into(), &format);
        let plain = serde_json::to_vec(&document).expect("it was JSON");
        self.0.data = Some([(key.into(), ByteString(encode(&plain)))].into());
        self
    }

    /// Keeps anything else that the key has sealed from passing for this Secret.
    fn purpose(&self) -> String {
        json!(["secret", self.0.name_any()]).to_string()
    }

    /// False when another writer was first.
    pub async fn write(self, api: &Api) -> Result<bool> {
        Ok(of(api).write(&self.0).await?.is_some())
    }
}
