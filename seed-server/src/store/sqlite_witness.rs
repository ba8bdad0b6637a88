//! An empty file beside the database, made anew for each checkpoint, which the database names by its inode and
//! time of birth. A copy of the file has others, and a database that has gone back names one that was deleted.
//!
//! The next file is made before the commit, and the last deleted after it and before anyone is answered. So a
//! crash at any point leaves the one that the database names.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::SystemTime;

const PREFIX: &str = "seed.db-witness-";

/// Empty if there is no such file.
pub fn place(directory: &Path, number: u64) -> io::Result<String> {
    let file = match fs::metadata(directory.join(format!("{PREFIX}{number}"))) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(String::new()),
        file => file?,
    };
    // The time of the last change is the second choice, since chown moves it too.
    let born = match file.created().map(|born| born.duration_since(SystemTime::UNIX_EPOCH)) {
        Ok(Ok(born)) => format!("{}.{}", born.as_secs(), born.subsec_nanos()),
        _ => format!("{}.{}", file.ctime(), file.ctime_nsec()),
    };
    // The directory's inode tells a copy that was made of hard links.
    Ok(format!("{} {} {born}", fs::metadata(directory)?.ino(), file.ino()))
}

/// Returns its place, once it is durable.
pub fn create(directory: &Path, number: u64) -> io::Result<String> {
    let path = directory.join(format!("{PREFIX}{number}"));
    if path.try_exists()? {
        fs::remove_file(&path)?;
    }
    File::options().write(true).create_new(true).mode(0o600).open(path)?.sync_all()?;
    File::open(directory)?.sync_all()?;
    place(directory, number)
}

pub fn keep_only(directory: &Path, number: u64) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let other =
            entry.file_name().to_str().and_then(|name| name.strip_prefix(PREFIX)?.parse::<u64>().ok());
        if other.is_some_and(|other| other != number) {
            fs::remove_file(entry.path())?;
        }
    }
    File::open(directory)?.sync_all()
}
