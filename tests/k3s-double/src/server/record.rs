//! The bootstrap record: a cluster's CA keys, kept in its datastore under the server password.

use std::num::NonZeroU32;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::pbkdf2;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::etcd::Etcd;
use super::pki::SharedFiles;
use super::settings::Shared;
use crate::log;
use crate::token::{random_bytes, sha256_hex};

const OTHER_TOKEN: &str = "bootstrap data already found and encrypted with different token";

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub files: SharedFiles,
    /// The first server's values, kept only so that the double can report a mismatch.
    pub settings: Shared,
}

/// Waits for the datastore to answer.
pub async fn load(etcd: &Etcd, password: &str) -> Result<Option<Record>> {
    let found =
        log::retry("Failed to test data store connection", || etcd.call("kv/range", every_record())).await;
    let Some(value) = found["kvs"][0]["value"].as_str() else { return Ok(None) };
    open(BASE64_STANDARD.decode(value)?, password).map(Some)
}

/// Stores the record unless there is one already, under whatever password.
pub async fn create(etcd: &Etcd, password: &str, record: &Record) -> Result<()> {
    let mut absent = every_record();
    absent["target"] = "VERSION".into();
    absent["version"] = "0".into();
    let transaction = json!({"compare": [absent], "success": [put(record, password)?]});
    log::retry("Failed to save bootstrap data", || etcd.call("kv/txn", transaction.clone())).await;
    Ok(())
}

pub async fn rotate(etcd: &Etcd, old: &str, new: &str) -> Result<()> {
    let record = load(etcd, old).await?.context("no bootstrap data")?;
    if old != new {
        let steps = [put(&record, new)?, json!({"requestDeleteRange": {"key": key(old)}})];
        etcd.call("kv/txn", json!({"success": steps})).await?;
    }
    Ok(())
}

pub async fn put_file(etcd: &Etcd, password: &str, name: &str, text: String) -> Result<()> {
    let mut record = load(etcd, password).await?.context("no bootstrap data")?;
    record.files.insert(name.into(), text);
    etcd.call("kv/txn", json!({"success": [put(&record, password)?]})).await.map(drop)
}

fn every_record() -> Value {
    json!({"key": BASE64_STANDARD.encode("/bootstrap/"), "range_end": BASE64_STANDARD.encode("/bootstrap0")})
}

fn key(password: &str) -> String {
    BASE64_STANDARD.encode(format!("/bootstrap/{}", &sha256_hex(password)[..12]))
}

fn put(record: &Record, password: &str) -> Result<Value> {
    let nonce = random_bytes::<12>();
    let mut sealed = serde_json::to_vec(record)?;
    cipher(password, &nonce)
        .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed)
        .map_err(|_| anyhow!("cannot encrypt bootstrap data"))?;
    let value = BASE64_STANDARD.encode([&nonce[..], &sealed].concat());
    Ok(json!({"requestPut": {"key": key(password), "value": value}}))
}

fn open(mut value: Vec<u8>, password: &str) -> Result<Record> {
    let (nonce, sealed) = value.split_first_chunk_mut::<12>().context(OTHER_TOKEN)?;
    let plain =
        cipher(password, nonce).open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), sealed);
    Ok(serde_json::from_slice(plain.ok().context(OTHER_TOKEN)?)?)
}

fn cipher(password: &str, salt: &[u8]) -> LessSafeKey {
    let mut key = [0; 32];
    pbkdf2::derive(
        pbkdf2::PBKDF2_HMAC_SHA256,
        NonZeroU32::new(4096).unwrap(),
        salt,
        password.as_bytes(),
        &mut key,
    );
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key).expect("the key has the right length"))
}
