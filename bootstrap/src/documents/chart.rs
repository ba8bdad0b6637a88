//! Packs a local Helm chart, so that it can travel in the spec.

use super::read::read_limited;
use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use nodeseed_core::spec::size::MAX_SPEC;
use std::fs::{self, File};
use std::path::Path;

const MOST_FILES: usize = 2000;

/// The same files give the same bytes, so that a fresh checkout is no change.
pub(super) fn pack(path: &Path) -> Result<Vec<u8>> {
    if !path.is_dir() {
        let archive = read(path)?;
        let is_gzip = archive.starts_with(&[0x1f, 0x8b]);
        ensure!(is_gzip, "{} is not a chart; name its directory or its .tgz", path.display());
        return Ok(archive);
    }
    ensure!(path.join("Chart.yaml").is_file(), "{} holds no Chart.yaml; name a chart", path.display());
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::best()));
    let (mut pending, mut count) = (vec![path.to_owned()], 0);
    while let Some(next) = pending.pop() {
        count += 1;
        let is_small = count <= MOST_FILES && archive.get_ref().get_ref().len() <= MAX_SPEC;
        ensure!(is_small, "{} is too large; publish it, and use `chartUrl`", path.display());
        if next.is_dir() {
            let listed = fs::read_dir(&next).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            let mut entries = listed.with_context(|| format!("cannot read {}", next.display()))?;
            entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
            entries.sort_by_key(fs::DirEntry::file_name);
            pending.extend(entries.iter().map(fs::DirEntry::path));
        } else {
            let (bytes, mut header) = (read(&next)?, tar::Header::new_gnu());
            header.set_size(bytes.len() as u64);
            header.set_mode(0o644);
            archive.append_data(
                &mut header,
                Path::new("chart").join(next.strip_prefix(path)?),
                &bytes[..],
            )?;
        }
    }
    Ok(archive.into_inner()?.finish()?)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    File::open(path)
        .and_then(|file| read_limited(file, MAX_SPEC))
        .with_context(|| format!("cannot read {}", path.display()))
}
