//! The store in SQLite.

use super::sqlite_file::{self, START_EMPTY};
use super::{Change, Kept, Store, outdates_statuses};
use crate::limits::{NODES_PER_CLUSTER, STATUS_KEPT_MS};
use crate::now_ms;
use anyhow::{Result, anyhow};
use nodeseed_protocol::{Cluster, Heard, Role, Statement};
use rusqlite::{Connection, OptionalExtension, Transaction, TransactionBehavior};
use std::fs::File;
use std::path::Path;

pub struct Sqlite {
    connection: Connection,
    id: String,
    _lock: File,
}

impl Sqlite {
    pub fn open(directory: &Path) -> Result<Self> {
        let lock = sqlite_file::lock(directory)?;
        let (connection, id) = sqlite_file::open(directory)?;
        Ok(Self { connection, id, _lock: lock })
    }

    fn begin(&mut self, synchronous: &str) -> rusqlite::Result<Transaction<'_>> {
        self.connection.pragma_update(None, "synchronous", synchronous)?;
        self.connection.transaction_with_behavior(TransactionBehavior::Immediate)
    }

    /// A transaction whose commit is not synced, with expired statuses gone; and the time.
    fn begin_on_statuses(&mut self) -> rusqlite::Result<(Transaction<'_>, i64)> {
        let transaction = self.begin("NORMAL")?;
        let now = now_ms() as i64;
        transaction.execute("DELETE FROM nodes WHERE heard_ms <= ?", [now - STATUS_KEPT_MS])?;
        Ok((transaction, now))
    }
}

fn read_cluster(connection: &Connection, root_id: &str) -> Result<Cluster> {
    let state: Option<String> = connection
        .query_row("SELECT state FROM clusters WHERE root_id = ?", [root_id], |row| row.get(0))
        .optional()?;
    // serde's message could quote a claim id.
    let parsed = state.map_or(Ok(Cluster::default()), |state| serde_json::from_str(&state));
    parsed.map_err(|_| anyhow!("the stored state of cluster {root_id} is unreadable; {START_EMPTY}"))
}

impl Store for Sqlite {
    fn id(&self) -> &str {
        &self.id
    }

    fn cluster(&mut self, root_id: &str) -> Result<Cluster> {
        read_cluster(&self.connection, root_id)
    }

    fn update(&mut self, root_id: &str, change: Change<'_>) -> Result<Cluster> {
        let transaction = self.begin("FULL")?;
        let before = read_cluster(&transaction, root_id)?;
        let after = change(&before, now_ms());
        if after != before {
            transaction
                .execute("REPLACE INTO clusters VALUES (?, ?)", (root_id, serde_json::to_string(&after)?))?;
        }
        if outdates_statuses(&before, &after) {
            transaction.execute("DELETE FROM nodes WHERE root_id = ?", [root_id])?;
        }
        transaction.commit()?;
        Ok(after)
    }

    fn put_status(&mut self, root_id: &str, status: &Statement) -> Result<Kept> {
        let (transaction, now) = self.begin_on_statuses()?;
        let node_id = status.node_id();
        let known_as: Option<String> = transaction
            .query_row(
                "SELECT role FROM nodes WHERE root_id = ? AND node_id = ?",
                (root_id, &node_id),
                |row| row.get(0),
            )
            .optional()?;
        let count = || {
            let query = "SELECT count(*) FROM nodes WHERE root_id = ?";
            transaction.query_row(query, [root_id], |row| row.get::<_, i64>(0))
        };
        let kept = match known_as {
            Some(role) if role == Role::Server.name() && status.role != Role::Server => Kept::BelongsToServer,
            None if count()? >= NODES_PER_CLUSTER => Kept::ClusterFull,
            _ => {
                let row = (root_id, node_id, status.role.name(), now, serde_json::to_string(status)?);
                transaction.execute("REPLACE INTO nodes VALUES (?, ?, ?, ?, ?)", row)?;
                Kept::Yes
            }
        };
        transaction.commit()?;
        Ok(kept)
    }

    fn statuses(&mut self, root_id: &str) -> Result<Vec<Heard>> {
        let (transaction, now) = self.begin_on_statuses()?;
        let heard = transaction
            .prepare("SELECT status, max(0, ? - heard_ms) FROM nodes WHERE root_id = ? ORDER BY node_id")?
            .query_and_then((now, root_id), |row| {
                let status = serde_json::from_str(row.get_ref(0)?.as_str()?)?;
                Ok(Heard { status, age_ms: row.get::<_, i64>(1)? as u64 })
            })?
            .collect::<Result<_>>()?;
        transaction.commit()?;
        Ok(heard)
    }
}
