//! Creating, locking, recognising and migrating the SQLite file.

use super::START_EMPTY;
use anyhow::{Context, Result, bail, ensure};
use nodeseed_protocol::text;
use rusqlite::{Connection, OpenFlags, Transaction};
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

/// The n-th brings format n - 1 to format n. One that has been released never changes.
const MIGRATIONS: [&str; 4] = [
    "
    CREATE TABLE store (id TEXT NOT NULL) STRICT;
    CREATE TABLE clusters (root_id TEXT PRIMARY KEY, state TEXT NOT NULL) STRICT;
    CREATE TABLE nodes (
        root_id TEXT NOT NULL,
        node_id TEXT NOT NULL,
        role TEXT NOT NULL,
        heard_ms INTEGER NOT NULL,
        status TEXT NOT NULL,
        PRIMARY KEY (root_id, node_id)
    ) STRICT;
    CREATE INDEX nodes_by_age ON nodes (heard_ms);
",
    "
    ALTER TABLE nodes ADD COLUMN bytes INTEGER NOT NULL DEFAULT 0;
    UPDATE nodes SET bytes = octet_length(status);
    CREATE INDEX nodes_by_role ON nodes (root_id, role, heard_ms, bytes);
    CREATE TABLE ballast (filler TEXT NOT NULL) STRICT;
",
    "
    ALTER TABLE store ADD COLUMN writes INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE store ADD COLUMN place TEXT NOT NULL DEFAULT '';
    ALTER TABLE store ADD COLUMN boot TEXT NOT NULL DEFAULT '';
",
    "
    CREATE TABLE exchanges (
        root_id TEXT NOT NULL,
        topic TEXT NOT NULL,
        id TEXT NOT NULL,
        node_id TEXT NOT NULL,
        source TEXT NOT NULL,
        standing TEXT NOT NULL,
        stored_ms INTEGER NOT NULL,
        expires_ms INTEGER NOT NULL,
        question TEXT NOT NULL,
        answer TEXT NOT NULL,
        PRIMARY KEY (root_id, topic, id)
    ) STRICT;
",
];
const FORMAT: i64 = MIGRATIONS.len() as i64;

/// The directory is this process's alone for as long as the result is kept.
pub fn lock(directory: &Path) -> Result<File> {
    let shown = directory.display();
    let lock = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory)
        .and_then(|()| File::open(directory))
        .with_context(|| format!("cannot use {shown}; choose another with dataDir or --data-dir"))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => {
            bail!("another nodeseed-server is using {shown}; stop it, or choose another with --data-dir")
        }
        Err(TryLockError::Error(error)) => bail!("cannot lock {shown}: {error}; use a local file system"),
    }
}

/// Names only the store's own files, since the directory may hold the user's too.
pub fn keep_out_of_git(directory: &Path) -> Result<()> {
    const STORE: &str = "/seed.db*";
    let path = directory.join(".gitignore");
    let add = || {
        let text = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            text => text?,
        };
        if text::lossy(&text).lines().any(|line| line == STORE) {
            return Ok(());
        }
        let start = match text.last() {
            None => "/.gitignore\n",
            Some(b'\n') => "",
            Some(_) => "\n",
        };
        let mut file = File::options().append(true).create(true).mode(0o600).open(&path)?;
        file.write_all(format!("{start}{STORE}\n").as_bytes())?;
        file.sync_all()
    };
    add().with_context(|| format!("cannot write {}; check its owner and the free space", path.display()))
}

pub fn open(directory: &Path) -> Result<Connection> {
    let path = directory.join("seed.db");
    let shown = path.display();
    if !path.try_exists().with_context(|| format!("cannot reach {shown}"))? {
        create(directory, &path).with_context(|| format!("cannot create {shown}"))?;
    }
    let mut connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)
        .with_context(|| format!("cannot open {shown}; check its owner and mode"))?;
    let unreadable = |error| anyhow::anyhow!("{shown} is unreadable ({error}); {START_EMPTY}");
    let format: i64 = connection
        .pragma_query_value(None, "user_version", |row| row.get(0))
        .map_err(|e| unreadable(e.into()))?;
    ensure!(
        format <= FORMAT,
        "{shown} has format {format}, and this nodeseed-server knows only {FORMAT}; run a newer one"
    );
    recognise(&connection, format).map_err(unreadable)?;
    // A killed process may have left a commit that is visible but not yet on disk. The checkpoint syncs it.
    connection
        .execute_batch(
            "PRAGMA synchronous = FULL; PRAGMA wal_checkpoint(TRUNCATE); PRAGMA journal_mode = WAL;",
        )
        .with_context(|| format!("cannot write to {shown}; check its owner and the free space"))?;
    if format < FORMAT {
        let migrated = connection.transaction().and_then(|transaction| migrate(transaction, format));
        migrated.with_context(|| {
            format!("cannot bring {shown} from format {format} to {FORMAT}; it is as it was")
        })?;
    }
    Ok(connection)
}

fn migrate(transaction: Transaction, from: i64) -> rusqlite::Result<()> {
    MIGRATIONS[from as usize..].iter().try_for_each(|migration| transaction.execute_batch(migration))?;
    if from == 0 {
        transaction.execute("INSERT INTO store (id) VALUES (?)", [nodeseed_protocol::random_id()])?;
    }
    transaction.pragma_update(None, "user_version", FORMAT)?;
    transaction.commit()
}

fn recognise(connection: &Connection, format: i64) -> Result<()> {
    ensure!(format > 0, "it is not a seed's store");
    let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    ensure!(verdict == "ok", "{verdict}");
    Ok(connection.query_row("SELECT id FROM store", [], |_| Ok(()))?)
}

/// The store appears whole or not at all, so a file with nothing in it is always damage.
fn create(directory: &Path, path: &Path) -> Result<()> {
    // SQLite would replay a deleted store's log into the new one.
    for leftover in ["seed.db-wal", "seed.db-shm", "seed.db.new", "seed.db.new-journal"] {
        match fs::remove_file(directory.join(leftover)) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
    }
    let draft = directory.join("seed.db.new");
    File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    let mut connection = Connection::open_with_flags(&draft, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    migrate(connection.transaction()?, 0)?;
    drop(connection);
    fs::rename(&draft, path)?;
    File::open(directory)?.sync_all()?;
    // The directory may be new too. Its parent need not be readable.
    let _ = File::open(directory.join("..")).and_then(|parent| parent.sync_all());
    Ok(())
}
