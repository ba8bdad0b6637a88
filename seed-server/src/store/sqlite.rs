//! The store in SQLite, which is one process's alone.

use super::engine::{Engine, Moment, Value};
use super::sqlite_file;
use anyhow::Result;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row, ToSql};
use std::fs::File;
use std::path::Path;
use std::time::SystemTime;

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
}

impl Engine for Sqlite {
    fn begin(&mut self, writing: Option<&str>) -> Result<Moment> {
        self.connection.execute_batch(if writing.is_some() { "BEGIN IMMEDIATE" } else { "BEGIN" })?;
        // Leases outlive the process, so they run on the wall clock.
        let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        Ok(Moment { store_id: self.id.clone(), now_ms })
    }

    fn query(&mut self, sql: &str, values: &[Value]) -> Result<Vec<Vec<Value>>> {
        let mut statement = self.connection.prepare(&sql.replace('$', "?"))?;
        let columns = statement.column_count();
        let read = |row: &Row| (0..columns).map(|column| value_of(row.get_ref(column)?)).collect();
        statement.query_and_then(&*values.iter().map(bound).collect::<Vec<_>>(), read)?.collect()
    }

    fn announce(&mut self, _: &str) -> Result<()> {
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        Ok(self.connection.execute_batch("COMMIT")?)
    }

    fn abandon(&mut self) {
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
