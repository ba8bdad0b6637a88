//! What the seed keeps, in SQL that both SQLite and PostgreSQL speak.

mod engine;
mod postgres;
mod postgres_connection;
mod sqlite;
mod sqlite_file;
mod statuses;
mod thread;

use crate::config::Storage;
use anyhow::{Result, anyhow};
use engine::{Engine, Value};
use nodeseed_protocol::{Cluster, Phase, random_id};
use tokio::sync::mpsc;

pub use engine::{Event, Moment};
pub use statuses::Kept;
pub use thread::StoreThread;

const START_EMPTY: &str = "never restore a backup: move the data directory away or drop the schema, \
                           start the seed empty, and the servers refill it";
/// Stands in for a root id in writes that are no one cluster's.
const HOUSEKEEPING: &str = "0";

pub struct Store(Box<dyn Engine>);

pub struct Snapshot {
    pub moment: Moment,
    pub cluster: Cluster,
}

impl Store {
    pub fn open(storage: &Storage, events: mpsc::UnboundedSender<Event>) -> Result<Self> {
        Ok(Self(match storage {
            Storage::Sqlite(directory) => Box::new(sqlite::Sqlite::open(directory)?),
            Storage::Postgres(database) => Box::new(postgres::Postgres::new(*database.clone(), events)?),
        }))
    }

    /// With a root id it may write, and excludes that cluster's other writers. What it returns is durable.
    fn transaction<T>(
        &mut self,
        writing: Option<&str>,
        work: impl FnOnce(&mut dyn Engine, Moment) -> Result<T>,
    ) -> Result<T> {
        let engine = &mut *self.0;
        let result = engine.begin(writing).and_then(|moment| {
            let done = work(engine, moment)?;
            engine.commit().map(|()| done)
        });
        result.inspect_err(|_| engine.abandon())
    }

    /// Random, and chosen when the store was created.
    pub fn id(&mut self) -> Result<String> {
        self.transaction(None, |_, moment| Ok(moment.store_id))
    }

    pub fn cluster(&mut self, root_id: &str) -> Result<Snapshot> {
        self.transaction(None, |engine, moment| {
            Ok(Snapshot { cluster: read_cluster(engine, root_id)?, moment })
        })
    }

    pub fn update(
        &mut self,
        root_id: &str,
        change: impl FnOnce(Cluster, &Moment) -> Cluster,
    ) -> Result<Snapshot> {
        self.transaction(Some(root_id), |engine, moment| {
            let before = read_cluster(engine, root_id)?;
            let after = change(before.clone(), &moment);
            if after != before {
                engine.query(
                    "INSERT INTO clusters VALUES ($1, $2) ON CONFLICT (root_id) DO UPDATE SET state = excluded.state",
                    &[root_id.into(), Value::Text(serde_json::to_string(&after)?)],
                )?;
                engine.announce(root_id)?;
            }
            if outdates_statuses(&before, &after) {
                engine.query("DELETE FROM nodes WHERE root_id = $1", &[root_id.into()])?;
            }
            Ok(Snapshot { moment, cluster: after })
        })
    }

    /// Writes as much as a large action does: a full disk often still has room for a little.
    pub fn try_writing(&mut self) -> Result<()> {
        let ballast = Value::Text((0..8192).map(|_| random_id()).collect());
        for (sql, values) in
            [("INSERT INTO ballast VALUES ($1)", &[ballast][..]), ("DELETE FROM ballast", &[])]
        {
            self.transaction(Some(HOUSEKEEPING), |engine, _| engine.query(sql, values))?;
        }
        Ok(())
    }
}

fn read_cluster(engine: &mut dyn Engine, root_id: &str) -> Result<Cluster> {
    let rows = engine.query("SELECT state FROM clusters WHERE root_id = $1", &[root_id.into()])?;
    let Some(row) = rows.first() else { return Ok(Cluster::default()) };
    // serde's message could quote a claim id.
    serde_json::from_str(row[0].text()?)
        .map_err(|_| anyhow!("the stored state of cluster {root_id} is unreadable; {START_EMPTY}"))
}

/// A later era has other nodes. Refilling an empty store only tells it the era of those it has heard.
fn outdates_statuses(before: &Cluster, after: &Cluster) -> bool {
    let first_refill = before.records.is_empty() && matches!(after.phase, Phase::Established { .. });
    after.edition.era > before.edition.era && !first_refill
}
