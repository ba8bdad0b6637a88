//! Restores etcd from a snapshot, and keeps the stand-in for SQLite in a real SQLite file.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use rusqlite::{Connection, OptionalExtension};
use serde_json::{Value, json};

use super::Server;
use super::datastore::Datastore;
use crate::client::send;
use crate::{log, switches};

const SQLITE: &str = "server/db/state.db";

/// As in k3s, the snapshot needs its hash, and its revision stays as it is.
pub(super) fn restore(snapshot: &Path, directory: &Path, member: &[String]) -> Result<()> {
    let fresh = directory.with_extension("restoring");
    let _ = fs::remove_dir_all(&fresh);
    let mut etcdutl = Command::new(switches::binary("etcdutl"));
    let output = etcdutl
        .args(["snapshot", "restore"])
        .arg(snapshot)
        .arg("--data-dir")
        .arg(&fresh)
        .args(member)
        .output()?;
    ensure!(
        output.status.success(),
        "failed to restore the snapshot: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    let _ = fs::remove_dir_all(directory.join("member"));
    fs::create_dir_all(directory)?;
    fs::rename(fresh.join("member"), directory.join("member"))?;
    Ok(fs::remove_dir(fresh)?)
}

fn open(data_dir: &Path) -> Result<Connection> {
    fs::create_dir_all(data_dir.join("server/db"))?;
    let database = Connection::open(data_dir.join(SQLITE))?;
    database.execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS double (id INTEGER PRIMARY KEY, snapshot BLOB)")?;
    Ok(database)
}

/// Gives a stand-in that has no data whatever the SQLite file holds.
pub(super) fn load_sqlite(data_dir: &Path, directory: &Path) -> Result<()> {
    let held: Option<Vec<u8>> =
        open(data_dir)?.query_row("SELECT snapshot FROM double", [], |row| row.get(0)).optional()?;
    let Some(snapshot) = held.filter(|_| !directory.exists()) else { return Ok(()) };
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, snapshot)?;
    restore(file.path(), directory, &[])
}

impl Server {
    /// The file is at most two seconds behind, and most of it is in its write-ahead log.
    pub(super) async fn save_sqlite(&self) -> Result<()> {
        if self.datastore != Datastore::Sqlite {
            return Ok(());
        }
        let database = open(&self.data_dir)?;
        log::repeat("Saving to SQLite", Duration::from_secs(2), async || {
            let lines =
                send(self.etcd.0[0].request(Method::POST, "/v3/maintenance/snapshot").json(&json!({})))
                    .await?;
            let mut snapshot = Vec::new();
            for line in lines.lines() {
                let piece: Value = serde_json::from_str(line)?;
                BASE64_STANDARD
                    .decode_vec(piece["result"]["blob"].as_str().unwrap_or_default(), &mut snapshot)?;
            }
            database.execute("REPLACE INTO double VALUES (1, ?1)", [snapshot])?;
            Ok(())
        })
        .await
    }
}
