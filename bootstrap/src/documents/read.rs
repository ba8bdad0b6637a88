//! Reads within the limit of a document's size.

use nodeseed_core::spec::Mistake;
use nodeseed_core::spec::size::MAX_SPEC;
use nodeseed_core::spec::tree::{self, Item, MAX_BYTES};
use nodeseed_protocol::text;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub(crate) fn read_file(path: &Path) -> Result<Vec<u8>, Mistake> {
    read_up_to(path, MAX_BYTES)
}

/// `cluster.yaml` has comments and indents beside the spec.
pub(crate) fn read_spec_file(path: &Path) -> Result<Vec<u8>, Mistake> {
    read_up_to(path, 2 * MAX_SPEC)
}

pub(crate) fn parse_spec_file(path: &Path) -> Result<Item, Mistake> {
    tree::parse_spec(&path.display().to_string(), &read_spec_file(path)?)
}

fn read_up_to(path: &Path, limit: usize) -> Result<Vec<u8>, Mistake> {
    File::open(path).and_then(|file| read_limited(file, limit)).map_err(|error| {
        let fix = "check the path, the file's size, and that this user may read it";
        Mistake::new(&path.display().to_string(), None, format!("cannot be read: {error}"), fix)
    })
}

pub(crate) fn read_text(path: impl AsRef<Path>) -> io::Result<String> {
    let bytes = read_limited(File::open(path)?, MAX_BYTES)?;
    Ok(text::decode(&bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?.into())
}

/// Fails if there is more than `limit`, which is in whole MiB.
pub(super) fn read_limited(source: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("larger than the limit of {} MiB", limit >> 20),
        ));
    }
    Ok(bytes)
}
