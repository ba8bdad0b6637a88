//! What the seed keeps, in SQL that both SQLite and PostgreSQL speak.

mod engine;
mod exchanges;
mod postgres;
mod postgres_connection;
mod recovery;
mod sqlite;
mod sqlite_file;
mod sqlite_witness;
mod statuses;
mod thread;

use crate::config::Storage;
use anyhow::{Result, anyhow, bail};
use engine::{Access, Engine, Value};
use nodeseed_protocol::{Cluster, Continuity, Phase, random_id};
use tokio::sync::mpsc;

pub use engine::{Event, Moment};
pub use exchanges::{Entry, Standing, Write, objection};
pub use statuses::Kept;
pub use thread::StoreThread;

const START_EMPTY: &str =
    "move the data directory away or drop the schema, start the seed empty, and the servers refill it";
/// Stands in for a root id in writes that are no one cluster's.
const HOUSEKEEPING: &str = "0";

pub struct Store {
    engine: Box<dyn Engine>,
    /// The boot that this process has recovered from.
    boot: Option<String>,
}

pub struct Snapshot {
    pub moment: Moment,
    pub cluster: Cluster,
}

impl Store {
    pub fn open(storage: &Storage, events: mpsc::UnboundedSender<Event>) -> Result<Self> {
        let engine: Box<dyn Engine> = match storage {
            Storage::Sqlite(directory) => Box::new(sqlite::Sqlite::open(directory)?),
            Storage::Postgres(database) => Box::new(postgres::Postgres::new(*database.clone(), events)?),
        };
        Ok(Self { engine, boot: None })
    }

    /// With a root id it may write, and excludes that cluster's other writers. What it returns is durable.
    fn transaction<T>(
        &mut self,
        writing: Option<&str>,
        work: impl FnOnce(&mut dyn Engine, Moment) -> Result<T>,
    ) -> Result<T> {
        let result = self.begin(writing.map_or(Access::Read, Access::Write)).and_then(|moment| {
            let done = work(&mut *self.engine, moment)?;
            self.engine.commit().map(|()| done)
        });
        result.inspect_err(|_| self.engine.abandon())
    }

    /// Looks every time, since a backup can be restored under a seed that runs.
    fn begin(&mut self, access: Access) -> Result<Moment> {
        for _ in 0..2 {
            let moment = self.engine.begin(access)?;
            match Continuity::of(&moment.stored, &moment.found) {
                Continuity::Whole => return Ok(moment),
                Continuity::Rebooted if self.boot.as_ref() == Some(&moment.found.boot) => return Ok(moment),
                _ => self.engine.commit()?,
            }
            recovery::recover(&mut *self.engine)?;
            self.boot = Some(moment.found.boot);
        }
        bail!("the store does not keep what is written to it; use a local file system")
    }

    /// Random, and chosen anew whenever the store may have forgotten something.
    pub fn id(&mut self) -> Result<String> {
        self.transaction(None, |_, moment| Ok(moment.store_id))
    }

    pub fn cluster(&mut self, root_id: &str) -> Result<Snapshot> {
        let read = self.transaction(None, |engine, moment| {
            Ok(Snapshot { cluster: read_cluster(engine, root_id)?, moment })
        })?;
        let Snapshot { cluster, moment } = &read;
        if cluster.phase == Phase::Closed || cluster.at(moment.now_ms).phase != Phase::Closed {
            return Ok(read);
        }
        // A lapse is stored, so that it holds when the clock goes back. A full disk still gives its views.
        Ok(self.update(root_id, |cluster, moment| cluster.at(moment.now_ms)).unwrap_or(read))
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
                write_cluster(engine, root_id, &after)?;
                engine.announce(Some(root_id))?;
            }
            if before.differs_in_founding(&after) {
                engine.checkpoint()?;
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

fn write_cluster(engine: &mut dyn Engine, root_id: &str, cluster: &Cluster) -> Result<()> {
    let sql =
        "INSERT INTO clusters VALUES ($1, $2) ON CONFLICT (root_id) DO UPDATE SET state = excluded.state";
    engine.query(sql, &[root_id.into(), Value::Text(serde_json::to_string(cluster)?)]).map(drop)
}

/// A later era has other nodes. Refilling an empty store only tells it the era of those it has heard.
fn outdates_statuses(before: &Cluster, after: &Cluster) -> bool {
    let first_refill = before.records.is_empty() && after.is_established();
    after.edition.era > before.edition.era && !first_refill
}
