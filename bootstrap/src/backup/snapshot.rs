//! Takes a backup on a server. Everything on the way is in files without a name, which no power cut leaves behind.

use super::file::{self, Contents};
use super::{OWN_FOLDER, bolt, check_room};
use crate::datastore::snapshot::Etcd;
use crate::distro::{self, Setup};
use crate::host::Host;
use crate::log::say;
use anyhow::{Context, Result};
use jiff::Timestamp;
use nodeseed_core::model::backup::{About, DatastoreKind, FORMAT, Manifest};
use nodeseed_core::spec::Version;
use nodeseed_protocol::{Edition, RoleKey};
use rusqlite::{Connection, OpenFlags};
use std::fs::File;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::task::spawn_blocking;

/// SQLite writes only to a file with a name.
const SQLITE_COPY: &str = ".nodeseed-sqlite";

/// A backup that no place has yet.
pub(crate) struct Taken {
    pub manifest: Manifest,
    pub file: File,
}

/// The server that takes one.
pub(crate) struct Taker<'a> {
    pub host: &'a Host,
    pub setup: &'a Setup,
    pub version: Version,
    pub edition: Edition,
    pub key: &'a RoleKey,
}

impl Taker<'_> {
    fn spool(&self) -> Result<PathBuf> {
        self.host.put_directory(OWN_FOLDER.as_ref(), 0o700, None)?;
        self.host.locate(OWN_FOLDER)
    }

    /// Of the running datastore, which must have a quorum.
    pub(crate) async fn take(&self, address: IpAddr, about: About) -> Result<Taken> {
        let (distro, spool) = (distro::of(&self.setup.spec), self.spool()?);
        let (kind, copy) = match distro.database(self.host, self.setup) {
            None => (DatastoreKind::External, None),
            Some((DatastoreKind::Etcd, _)) => {
                let etcd = Etcd::with_quorum(address, &distro.etcd_login(self.host, self.setup)?).await?;
                check_room(&spool, 2 * etcd.size().await?)?;
                let copy = tempfile::tempfile_in(&spool)?;
                etcd.snapshot(&copy).await.context("cannot take etcd's snapshot")?;
                (DatastoreKind::Etcd, Some(copy))
            }
            Some((kind, path)) => (kind, Some(copy_sqlite(self.host.locate(path)?, spool).await?)),
        };
        self.pack(kind, copy, about).await
    }

    /// Of a datastore that has been stopped. None if it has no data that can be read.
    pub(crate) async fn take_stopped(&self, about: About) -> Result<Option<Taken>> {
        let (spool, database) = (self.spool()?, distro::of(&self.setup.spec).database(self.host, self.setup));
        let Some((kind, path)) = database.filter(|(_, path)| self.host.exists(path)) else { return Ok(None) };
        let real = self.host.locate(&path)?;
        let original = File::open(&real)?;
        check_room(&spool, 2 * original.metadata()?.len())?;
        let copied = match kind {
            DatastoreKind::Sqlite => copy_sqlite(real, spool).await,
            _ if let Err(error) = bolt::revision(&original) => Err(error),
            _ => {
                let copy = tempfile::tempfile_in(spool)?;
                Ok(spawn_blocking(move || file::copy_with_digest(&original, &copy).map(|()| copy)).await??)
            }
        };
        match copied {
            Ok(copy) => self.pack(kind, Some(copy), about).await.map(Some),
            Err(error) => {
                say(&format!("{} is of no use to a restore: {error:#}", path.display()));
                Ok(None)
            }
        }
    }

    async fn pack(&self, datastore: DatastoreKind, copy: Option<File>, about: About) -> Result<Taken> {
        let (spec, distro) = (&self.setup.spec, distro::of(&self.setup.spec));
        let of_etcd = copy.as_ref().filter(|_| datastore == DatastoreKind::Etcd);
        let manifest = Manifest {
            format: FORMAT,
            name: spec.name.clone(),
            cluster: distro.cluster_id(self.host, self.setup)?,
            edition: self.edition,
            revision: of_etcd.map_or(Ok(0), bolt::revision).context("etcd's snapshot")?,
            distribution: spec.distribution,
            version: self.version,
            datastore,
            time: Timestamp::now(),
            sha256: String::new(),
            bytes: 0,
        };
        let contents = Contents { about, keys: distro.shared_keys(self.host, self.setup)?, datastore: copy };
        let (key, file) = (self.key.clone(), tempfile::tempfile_in(self.spool()?)?);
        spawn_blocking(move || Ok(Taken { manifest: file::pack(&key, manifest, contents, &file)?, file }))
            .await?
    }
}

async fn copy_sqlite(database: PathBuf, spool: PathBuf) -> Result<File> {
    let size = |path: &Path| path.metadata().map_or(0, |found| found.len());
    check_room(&spool, 2 * (size(&database) + size(&database.with_extension("db-wal"))))?;
    let copy = move || {
        let name = tempfile::Builder::new().prefix(SQLITE_COPY).tempfile_in(spool)?;
        let connection = Connection::open_with_flags(&database, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        connection.busy_timeout(Duration::from_secs(30))?;
        connection.execute("VACUUM INTO ?1", [name.path().to_string_lossy()])?;
        anyhow::Ok(name.into_file())
    };
    spawn_blocking(copy).await?.context("cannot copy SQLite's database")
}
