//! The store in SQLite, which is one process's alone.

use super::engine::{Access, Engine, Moment, Value};
use super::{sqlite_file, sqlite_witness};
use anyhow::{Context, Result};
use nodeseed_protocol::Checkpoint;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row, ToSql};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub struct Sqlite {
    connection: Connection,
    directory: PathBuf,
    boot: String,
    /// Whether the transaction under way has made a witness.
    witnessed: bool,
    /// Whether a commit may have left earlier witnesses behind, as a crash does.
    untidy: bool,
    _lock: File,
}

impl Sqlite {
    pub fn open(directory: &Path) -> Result<Self> {
        let lock = sqlite_file::lock(directory)?;
        sqlite_file::keep_out_of_git(directory)?;
        let connection = sqlite_file::open(directory)?;
        // Without /proc, each start counts as a reboot.
        let boot = fs::read("/proc/sys/kernel/random/boot_id").map_or_else(
            |_| nodeseed_protocol::random_id(),
            |id| nodeseed_protocol::text::lossy(&id).trim().into(),
        );
        Ok(Self {
            connection,
            directory: directory.into(),
            boot,
            witnessed: false,
            untidy: true,
            _lock: lock,
        })
    }

    fn identify(&self) -> Result<(String, Checkpoint)> {
        let mut select = self.connection.prepare("SELECT id, writes, place, boot FROM store")?;
        Ok(select.query_row([], |row| {
            let writes = row.get::<_, i64>(1)?.cast_unsigned();
            Ok((row.get(0)?, Checkpoint { writes, place: row.get(2)?, boot: row.get(3)? }))
        })?)
    }

    fn cannot_write(&self) -> String {
        format!("cannot write to {}", self.directory.display())
    }
}

impl Engine for Sqlite {
    fn begin(&mut self, access: Access) -> Result<Moment> {
        self.connection.execute_batch(if access == Access::Read { "BEGIN" } else { "BEGIN IMMEDIATE" })?;
        // Leases outlive the process, so they run on the wall clock.
        let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let (store_id, stored) = self.identify()?;
        let place = sqlite_witness::place(&self.directory, stored.writes)?;
        let found = Checkpoint { writes: stored.writes, place, boot: self.boot.clone() };
        Ok(Moment { store_id, now_ms, stored, found })
    }

    fn query(&mut self, sql: &str, values: &[Value]) -> Result<Vec<Vec<Value>>> {
        let mut statement = self.connection.prepare(&sql.replace('$', "?"))?;
        let columns = statement.column_count();
        let read = |row: &Row| (0..columns).map(|column| value_of(row.get_ref(column)?)).collect();
        statement.query_and_then(&*values.iter().map(bound).collect::<Vec<_>>(), read)?.collect()
    }

    fn announce(&mut self, _: Option<&str>) -> Result<()> {
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<()> {
        let writes = self.identify()?.1.writes + 1;
        self.witnessed = true;
        let place = sqlite_witness::create(&self.directory, writes).with_context(|| self.cannot_write())?;
        let values = [writes.cast_signed().into(), Value::Text(place), Value::Text(self.boot.clone())];
        self.query("UPDATE store SET writes = $1, place = $2, boot = $3", &values).map(drop)
    }

    fn commit(&mut self) -> Result<()> {
        self.connection.execute_batch("COMMIT")?;
        self.untidy |= std::mem::take(&mut self.witnessed);
        if self.untidy {
            let writes = self.identify()?.1.writes;
            sqlite_witness::keep_only(&self.directory, writes).with_context(|| self.cannot_write())?;
            self.untidy = false;
        }
        Ok(())
    }

    fn abandon(&mut self) {
        // A commit that failed may yet be found in the log, so its witness stays.
        self.witnessed = false;
        // After some failures SQLite has rolled back by itself.
        let _ = self.connection.execute_batch("ROLLBACK");
    }
}

fn value_of(stored: ValueRef) -> Result<Value> {
    Ok(match stored {
        ValueRef::Integer(number) => number.into(),
        text => text.as_str()?.into(),
    })
}

fn bound(value: &Value) -> &dyn ToSql {
    match value {
        Value::Number(number) => number,
        Value::Text(text) => text,
    }
}
