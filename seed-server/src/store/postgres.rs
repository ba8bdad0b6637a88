//! The store in PostgreSQL, which any number of replicas share.

use super::engine::{Engine, Event, Moment, Value};
use super::postgres_connection::{Link, connect, explain};
use crate::config::Database;
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::time::{Duration, Instant};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row, SimpleQueryMessage};

/// The n-th brings format n - 1 to format n. One that has been released never changes.
const MIGRATIONS: [&str; 1] = [r#"
    CREATE TABLE store (id TEXT NOT NULL, format BIGINT NOT NULL);
    CREATE TABLE clusters (root_id TEXT PRIMARY KEY, state TEXT NOT NULL);
    CREATE TABLE nodes (
        root_id TEXT NOT NULL,
        node_id TEXT COLLATE "C" NOT NULL,
        role TEXT NOT NULL,
        heard_ms BIGINT NOT NULL,
        status TEXT NOT NULL,
        bytes BIGINT NOT NULL,
        PRIMARY KEY (root_id, node_id)
    );
    CREATE INDEX nodes_by_age ON nodes (heard_ms);
    CREATE INDEX nodes_by_role ON nodes (root_id, role, heard_ms, bytes);
    CREATE TABLE ballast (filler TEXT NOT NULL);
"#];

/// A replica that freezes in a transaction loses it before the others tire of waiting. A commit is synced
/// whatever the database's default, though a stricter default stays.
const SESSION: &str = "
    SET search_path = nodeseed;
    SET idle_in_transaction_session_timeout = '5s';
    SET lock_timeout = '7s';
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    LISTEN nodeseed;
";
const ANSWER_TIME: Duration = Duration::from_secs(9);
const MIGRATION_TIME: Duration = Duration::from_secs(60);
/// Jobs that have queued behind a failed attempt to connect fail with it.
const RECONNECT_AFTER: Duration = Duration::from_millis(250);

pub struct Postgres {
    database: Database,
    events: mpsc::UnboundedSender<Event>,
    link: Option<Link>,
    failed: Option<(Instant, String)>,
    /// Its own, so that word from other replicas never waits behind a flood of requests.
    runtime: Runtime,
}

impl Postgres {
    pub fn new(database: Database, events: mpsc::UnboundedSender<Event>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        Ok(Self { database, events, link: None, failed: None, runtime })
    }

    fn reconnect(&mut self) -> Result<()> {
        if let Some((_, cause)) = self.failed.as_ref().filter(|(when, _)| when.elapsed() < RECONNECT_AFTER) {
            bail!("{cause}");
        }
        let attempt = self.runtime.block_on(connect(&self.database, &self.events)).and_then(|link| {
            self.link = Some(link);
            self.script(SESSION, ANSWER_TIME)?;
            self.migrate()
        });
        match &attempt {
            Ok(()) => drop(self.events.send(Event::Connected)),
            Err(error) => self.failed = Some((Instant::now(), error.to_string())),
        }
        attempt
    }

    /// One replica at a time, and whole or not at all.
    fn migrate(&mut self) -> Result<()> {
        let found = self.script(
            "BEGIN; SELECT pg_advisory_xact_lock(hashtext('nodeseed'), 0);
             SELECT (SELECT count(*) FROM pg_namespace WHERE nspname = 'nodeseed'),
                    (SELECT count(*) FROM pg_tables WHERE schemaname = 'nodeseed' AND tablename = 'store')",
            ANSWER_TIME,
        )?;
        if found[0] == "0" {
            self.script("CREATE SCHEMA nodeseed", ANSWER_TIME).map_err(|error| {
                anyhow!("{error}; let the URL's user own the database, or a schema named nodeseed")
            })?;
        }
        let format = if found[1] == "0" { 0 } else { self.identify("")?.1 };
        for migration in &MIGRATIONS[format..] {
            self.script(migration, MIGRATION_TIME)?;
        }
        if format == 0 {
            self.query("INSERT INTO store VALUES ($1, 0)", &[Value::Text(nodeseed_protocol::random_id())])?;
        }
        if format < MIGRATIONS.len() {
            self.query("UPDATE store SET format = $1", &[(MIGRATIONS.len() as i64).into()])?;
        }
        self.commit()
    }

    /// The moment and the format, read after the statements in `first`. Either may change under a running replica.
    fn identify(&self, first: &str) -> Result<(Moment, usize)> {
        let select = "SELECT id, format, (extract(epoch FROM clock_timestamp()) * 1000)::bigint FROM store";
        let row = self.script(&format!("{first}{select}"), ANSWER_TIME)?;
        let [id, format, now_ms] = &row[..] else {
            bail!("the store has lost its id; {}", super::START_EMPTY)
        };
        let (format, known) = (format.parse()?, MIGRATIONS.len());
        ensure!(
            format <= known,
            "the database has format {format}, and this nodeseed-server knows only {known}; run a newer one"
        );
        Ok((Moment { store_id: id.clone(), now_ms: now_ms.parse()? }, format))
    }

    /// Runs statements in one round trip, and returns the last row of any.
    fn script(&self, sql: &str, patience: Duration) -> Result<Vec<String>> {
        let messages = self.wait(patience, self.client()?.simple_query(sql))?;
        let last = messages.iter().rev().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|column| row.get(column).unwrap_or_default().to_owned()).collect())
            }
            _ => None,
        });
        Ok(last.unwrap_or_default())
    }

    fn client(&self) -> Result<&Client> {
        Ok(&self.link.as_ref().context("there is no connection to PostgreSQL")?.client)
    }

    fn wait<T>(
        &self,
        patience: Duration,
        call: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        let answer = self.runtime.block_on(async { tokio::time::timeout(patience, call).await });
        answer.map_err(|_| anyhow!("PostgreSQL did not answer within {patience:?}"))?.map_err(explain)
    }
}

impl Engine for Postgres {
    fn begin(&mut self, writing: Option<&str>) -> Result<Moment> {
        if self.client().map_or(true, Client::is_closed) {
            self.reconnect()?;
        }
        // Unlike a row's lock, this needs no row and writes nothing. A root id is just 64 bits.
        let key = writing.map(|root_id| u64::from_str_radix(root_id, 16)).transpose()?;
        let lock = key.map(|key| format!("SELECT pg_advisory_xact_lock('{}'::bigint);", key.cast_signed()));
        Ok(self.identify(&format!("BEGIN;{}", lock.unwrap_or_default()))?.0)
    }

    fn query(&mut self, sql: &str, values: &[Value]) -> Result<Vec<Vec<Value>>> {
        let values: Vec<_> = values.iter().map(typed).collect();
        self.wait(ANSWER_TIME, self.client()?.query_typed(sql, &values))?.iter().map(values_of).collect()
    }

    fn announce(&mut self, root_id: &str) -> Result<()> {
        self.query("SELECT pg_notify('nodeseed', $1)::text", &[root_id.into()]).map(drop)
    }

    fn commit(&mut self) -> Result<()> {
        self.script("COMMIT", ANSWER_TIME).map(drop)
    }

    /// Hanging up rolls back, and the next connection finds out about a failover or an emptied database.
    fn abandon(&mut self) {
        self.link = None;
    }
}

fn typed(value: &Value) -> (&(dyn ToSql + Sync), Type) {
    match value {
        Value::Number(number) => (number, Type::INT8),
        Value::Text(text) => (text, Type::TEXT),
    }
}

fn values_of(row: &Row) -> Result<Vec<Value>> {
    let value = |column: usize| match *row.columns()[column].type_() {
        Type::INT8 => row.try_get(column).map(Value::Number),
        _ => row.try_get(column).map(Value::Text),
    };
    (0..row.len()).map(|column| value(column).map_err(explain)).collect()
}
