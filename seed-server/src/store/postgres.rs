//! The store in PostgreSQL, which any number of replicas share.

use super::engine::{Access, Engine, Event, Moment, Value};
use super::postgres_connection::{Link, connect, explain};
use crate::config::Database;
use anyhow::{Context, Result, anyhow, bail, ensure};
use nodeseed_protocol::Checkpoint;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row, SimpleQueryMessage};

/// The n-th brings format n - 1 to format n. One that has been released never changes.
const MIGRATIONS: [&str; 3] = [
    r#"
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
"#,
    "
    ALTER TABLE store ADD writes BIGINT NOT NULL DEFAULT 0, ADD place TEXT NOT NULL DEFAULT '',
        ADD boot TEXT NOT NULL DEFAULT '';
",
    "
    CREATE TABLE exchanges (
        root_id TEXT NOT NULL,
        topic TEXT NOT NULL,
        id TEXT NOT NULL,
        node_id TEXT NOT NULL,
        source TEXT NOT NULL,
        standing TEXT NOT NULL,
        stored_ms BIGINT NOT NULL,
        expires_ms BIGINT NOT NULL,
        question TEXT NOT NULL,
        answer TEXT NOT NULL,
        PRIMARY KEY (root_id, topic, id)
    );
",
];

/// Which database this is, and when its server started. A promotion or a point-in-time recovery begins a new
/// timeline, which shows in the recovery's record until the next checkpoint, and then in that.
const SERVER: &str = "
    concat_ws(' ', (pg_control_system()).system_identifier,
              greatest((pg_control_recovery()).min_recovery_end_timeline, (pg_control_checkpoint()).timeline_id),
              (SELECT oid FROM pg_database WHERE datname = current_database())),
    extract(epoch FROM pg_postmaster_start_time()), pg_is_in_recovery()
";
const VERSIONS: &str = "
    (SELECT string_agg(root_id || ':' || version, ' ') FROM (
        SELECT root_id, xmin::text AS version FROM clusters
        UNION ALL SELECT root_id, count(*) || '-' || sum(stored_ms) FROM exchanges GROUP BY root_id
    ) AS versions)
";
/// A pooler may drop the word of other replicas, so a transaction now and then also looks for what has changed.
const COMPARE_EVERY: Duration = Duration::from_secs(1);

/// Behind a pooler each transaction may have another session, and even another server. A replica that freezes in one
/// loses it before the others tire of waiting. A commit is synced, also on a synchronous standby, whatever the
/// database's default; a stricter default stays.
const BEGIN: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL search_path = nodeseed;
    SET LOCAL idle_in_transaction_session_timeout = '5s';
    SET LOCAL lock_timeout = '7s';
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') <> 'remote_apply';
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
    /// The place and boot of the server that has the transaction.
    server: [String; 2],
    /// Each cluster with the transaction that last wrote it, and when that was read.
    versions: (BTreeSet<String>, Instant),
    /// The store's id, and the most writes that this replica has known it to hold.
    seen: (String, u64),
    /// The same, once the transaction under way has committed.
    pending: Option<(String, u64)>,
    /// Its own, so that word from other replicas never waits behind a flood of requests.
    runtime: Runtime,
}

impl Postgres {
    pub fn new(database: Database, events: mpsc::UnboundedSender<Event>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (server, seen) = Default::default();
        Ok(Self {
            database,
            events,
            link: None,
            failed: None,
            server,
            versions: (BTreeSet::new(), Instant::now()),
            seen,
            pending: None,
            runtime,
        })
    }

    fn reconnect(&mut self) -> Result<()> {
        if let Some((_, cause)) = self.failed.as_ref().filter(|(when, _)| when.elapsed() < RECONNECT_AFTER) {
            bail!("{cause}");
        }
        let attempt = self.runtime.block_on(connect(&self.database, &self.events)).and_then(|link| {
            self.link = Some(link);
            self.script("LISTEN nodeseed", ANSWER_TIME)?;
            self.migrate()
        });
        match &attempt {
            Ok(()) => drop(self.events.send(Event::AnyChanged)),
            Err(error) => self.failed = Some((Instant::now(), error.to_string())),
        }
        attempt
    }

    /// One replica at a time, and whole or not at all.
    fn migrate(&mut self) -> Result<()> {
        let found = self.script(
            &format!(
                "{BEGIN} SELECT pg_advisory_xact_lock(hashtext('nodeseed'), 0);
             SELECT (SELECT count(*) FROM pg_namespace WHERE nspname = 'nodeseed'),
                    (SELECT count(*) FROM pg_tables WHERE schemaname = 'nodeseed' AND tablename = 'store')"
            ),
            ANSWER_TIME,
        )?;
        if found[0] == "0" {
            self.script("CREATE SCHEMA nodeseed", ANSWER_TIME).map_err(|error| {
                anyhow!("{error}; let the URL's user own the database, or a schema named nodeseed")
            })?;
        }
        let format = if found[1] == "0" {
            0
        } else {
            known_format(
                self.script("SELECT format FROM store", ANSWER_TIME)?.first().with_context(lost_id)?,
            )?
        };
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

    /// Read after the statements in `first`. All of it may change under a running replica.
    fn identify(&mut self, first: &str) -> Result<Moment> {
        let compares = self.versions.1.elapsed() >= COMPARE_EVERY;
        let select = format!(
            "SELECT id, format, (extract(epoch FROM clock_timestamp()) * 1000)::bigint, writes, place, boot, xmin, \
             {SERVER}, {} FROM store",
            if compares { VERSIONS } else { "''" }
        );
        let row = self.script(&format!("{BEGIN}{first}{select}"), ANSWER_TIME)?;
        let [store_id, format, now_ms, writes, place, boot, writer, server, started, is_standby, versions] =
            row.try_into().ok().with_context(lost_id)?;
        ensure!(is_standby == "f", "PostgreSQL is a standby now");
        self.server = [server, started];
        if compares {
            self.tell_changes(&versions);
        }
        known_format(&format)?;
        let stored = Checkpoint { writes: writes.parse()?, place, boot };
        let writes = if self.seen.0 == store_id { self.seen.1.max(stored.writes) } else { stored.writes };
        self.seen = (store_id.clone(), writes);
        // A row that was restored from a dump has another transaction for its writer.
        let [server, boot] = self.server.clone();
        let found = Checkpoint { writes, place: format!("{server} {writer}"), boot };
        Ok(Moment { store_id, now_ms: now_ms.parse()?, stored, found })
    }

    fn tell_changes(&mut self, versions: &str) {
        let versions = BTreeSet::from_iter(versions.split_whitespace().map(String::from));
        for (root_id, _) in
            versions.symmetric_difference(&self.versions.0).filter_map(|it| it.split_once(':'))
        {
            let _ = self.events.send(Event::Changed(root_id.into()));
        }
        self.versions = (versions, Instant::now());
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
    fn begin(&mut self, access: Access) -> Result<Moment> {
        if self.client().map_or(true, Client::is_closed) {
            self.reconnect()?;
        }
        let lock = match access {
            Access::Read => String::new(),
            // Unlike a row's lock, this needs no row and writes nothing. A root id is just 64 bits.
            Access::Write(root_id) => {
                let key = u64::from_str_radix(root_id, 16)?.cast_signed();
                format!("SELECT pg_advisory_xact_lock('{key}'::bigint);")
            }
            // Every transaction reads this table first.
            Access::Exclusive => "LOCK TABLE store;".into(),
        };
        self.identify(&lock)
    }

    fn query(&mut self, sql: &str, values: &[Value]) -> Result<Vec<Vec<Value>>> {
        let values: Vec<_> = values.iter().map(typed).collect();
        self.wait(ANSWER_TIME, self.client()?.query_typed(sql, &values))?.iter().map(values_of).collect()
    }

    fn announce(&mut self, root_id: Option<&str>) -> Result<()> {
        self.query("SELECT pg_notify('nodeseed', $1)::text", &[root_id.unwrap_or_default().into()]).map(drop)
    }

    fn checkpoint(&mut self) -> Result<()> {
        let update = "UPDATE store SET writes = writes + 1, place = $1 || ' ' || txid_current() % 4294967296, \
                      boot = $2 RETURNING writes, id";
        let row = self.query(update, &self.server.clone().map(Value::Text))?.pop().with_context(lost_id)?;
        self.pending = Some((row[1].text()?.into(), row[0].number()?.cast_unsigned()));
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        self.script("COMMIT", ANSWER_TIME)?;
        if let Some(committed) = self.pending.take() {
            self.seen = committed;
        }
        Ok(())
    }

    /// Hanging up rolls back, and the next connection finds out about a failover or an emptied database.
    fn abandon(&mut self) {
        (self.link, self.pending) = (None, None);
    }
}

fn lost_id() -> String {
    format!("the store has lost its id; {}", super::START_EMPTY)
}

fn known_format(stored: &str) -> Result<usize> {
    let (format, known) = (stored.parse()?, MIGRATIONS.len());
    ensure!(
        format <= known,
        "the database has format {format}, and this nodeseed-server knows only {known}; run a newer one"
    );
    Ok(format)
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
