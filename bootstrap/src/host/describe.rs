//! Steps' files, written where people can inspect them.

use super::Host;
use anyhow::{Context, Result};
use nodeseed_core::model::step::{Content, Step};
use std::path::Path;

/// Writes the steps' files and blocks under `directory`, owned by the caller, and does nothing else.
pub fn write_under(directory: &Path, steps: &[Step]) -> Result<()> {
    std::fs::create_dir_all(directory).with_context(|| format!("cannot create {}", directory.display()))?;
    let host = Host::at(directory);
    for step in steps {
        let written = match step {
            Step::File { path, mode, body: Content::Public(text) | Content::Private(text), .. } => {
                host.put_file(path, *mode, None, text, &|| Ok(()))
            }
            Step::Block { path, text, .. } => host.put_block(path, None, text, &|| Ok(())),
            _ => continue,
        };
        written.with_context(|| format!("cannot {step} under {}", directory.display()))?;
    }
    Ok(())
}
