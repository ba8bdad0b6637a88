//! Finds the node document in whatever carried it.

mod cloud_config;

use crate::config::tree::{self, Node};
use crate::config::{self, Mistake, Mistakes, NODE_DOCUMENT_PATH, NodeDocument};
use std::path::Path;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// A document of ours, not yet judged.
pub struct Found {
    /// What to call it in a mistake.
    pub file: String,
    pub tree: Node,
    /// Whether it came inside a cloud-config.
    pub carried: bool,
    /// Faults of the carrier that do not stop us, but would trouble cloud-init.
    pub warnings: Vec<Mistake>,
}

/// Reads a bare node document or a cloud-config. None when the file is missing or holds nothing for us.
pub fn load(path: &Path) -> anyhow::Result<Option<NodeDocument>> {
    if !path.try_exists().unwrap_or(true) {
        return Ok(None);
    }
    let bytes = config::read_file(path).map_err(Mistakes::from)?;
    let found = find(&path.display().to_string(), &bytes).map_err(Mistakes::from)?;
    Ok(found.map(|found| config::read_node(&found.file, found.tree, &[])).transpose()?)
}

/// User-data that is broken counts as ours only if it mentions us.
pub fn find(file: &str, bytes: &[u8]) -> Result<Option<Found>, Mistake> {
    let refuse = |cause: String, fix: &str| Mistake::new(file, None, cause, fix);
    let inflated = (bytes.starts_with(&GZIP_MAGIC).then(|| inflate(bytes)).transpose())
        .map_err(|error| refuse(format!("cannot be unpacked: {error}"), "compress it again with gzip"))?;
    let bytes = inflated.as_deref().unwrap_or(bytes);
    let text = encoding_rs::UTF_8.decode(bytes).0.to_lowercase();
    let mentions_us = ["nodeseed", "nsk1-"].iter().any(|word| text.replace('\0', "").contains(word));
    if text.trim_start().starts_with("#!") {
        return Ok(None);
    }
    let mut header = text.lines().take_while(|line| !line.is_empty());
    if header.any(|line| line.starts_with("mime-version:") || line.starts_with("#cloud-config-archive"))
        || text.contains("\"ignition\"") && text.trim_start().starts_with('{')
    {
        let fix = "give the node document itself, or the one cloud-config that writes it";
        let unread = refuse("multipart, archive and Ignition user-data are not read".into(), fix);
        return if text.contains(NODE_DOCUMENT_PATH) { Err(unread) } else { Ok(None) };
    }
    let tree = match tree::parse(file, bytes) {
        Ok(tree) => tree,
        Err(mistake) => return if mentions_us { Err(mistake) } else { Ok(None) },
    };
    if let Some(files) = tree.get("write_files") {
        return cloud_config::find(file, bytes, files);
    }
    let has = |key| tree.get(key).is_some();
    let is_ours = match tree.get("apiVersion").and_then(Node::text) {
        Some(version) if version.to_lowercase().contains("nodeseed") => true,
        _ => has("role") && ["kind", "seed", "cluster", "join"].into_iter().any(has) || has("distribution"),
    };
    Ok(is_ours.then(|| Found { file: file.into(), tree, carried: false, warnings: Vec::new() }))
}

fn inflate(bytes: &[u8]) -> std::io::Result<Vec<u8>> {
    tree::read_limited(flate2::read::MultiGzDecoder::new(bytes))
}
