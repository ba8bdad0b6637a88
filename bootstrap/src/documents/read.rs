//! Reads within the limit of a document's size.

use nodeseed_core::spec::Mistake;
use nodeseed_core::spec::tree::MAX_BYTES;
use nodeseed_protocol::text;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub(crate) fn read_file(path: &Path) -> Result<Vec<u8>, Mistake> {
    File::open(path).and_then(read_limited).map_err(|error| {
        let fix = "check the path, the file's size, and that this user may read it";
        Mistake::new(&path.display().to_string(), None, format!("cannot be read: {error}"), fix)
    })
}

pub(crate) fn read_text(path: impl AsRef<Path>) -> io::Result<String> {
    let bytes = File::open(path).and_then(read_limited)?;
    Ok(text::decode(&bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?.into())
}

/// Reads up to `MAX_BYTES`, and fails if there is more.
pub(crate) fn read_limited(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "larger than the limit of 1 MiB"));
    }
    Ok(bytes)
}
