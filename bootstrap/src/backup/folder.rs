//! Backups in a directory of this machine.

use super::check_room;
use crate::host::{commit, stage};
use anyhow::Result;
use nodeseed_protocol::text;
use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Seek};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;
use tokio::task::spawn_blocking;

const UNFINISHED: &str = ".nodeseed-";
/// Another server may be writing to the same directory.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

pub(super) fn names(folder: &Path) -> Result<Vec<String>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => {
            entries?.map(|entry| Ok(text::lossy(entry?.file_name().as_encoded_bytes()).into())).collect()
        }
    }
}

pub(super) async fn put(folder: &Path, name: &str, file: &File) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    for path in
        names(folder)?.iter().filter(|name| name.starts_with(UNFINISHED)).map(|name| folder.join(name))
    {
        let age =
            path.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
        if age > Some(ABANDONED_AFTER) {
            fs::remove_file(path)?;
        }
    }
    check_room(folder, file.metadata()?.len())?;
    let (folder, path, mut file) = (folder.to_owned(), folder.join(name), file.try_clone()?);
    file.rewind()?;
    Ok(spawn_blocking(move || commit(stage(&folder, UNFINISHED, 0o600, None, file)?, &path)).await??)
}
