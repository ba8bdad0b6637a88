//! Finds the node document wherever it is, in whatever carried it.

mod cmdline;
mod drive;
mod iso;
pub(crate) mod origins;
mod sources;
pub mod unwrap;

pub(crate) use cmdline::{SHA256_PARAMETER, URL_PARAMETER};
pub use sources::{KEPT_PATH, Located, Sources};

use crate::documents;
use nodeseed_core::spec::tree::{self, Item};
use nodeseed_core::spec::{self, MAX_USER_DATA, Mistake, Mistakes, NodeDocument};
use std::io::Read;
use std::path::Path;
use unwrap::{Piece, Unwrapped};

/// More lines than a file within the limits can have, so that one number holds a file and a line of it.
const LINES_PER_FILE: usize = MAX_USER_DATA + 2;

/// A document of ours with its drop-ins, not yet judged.
pub(crate) struct Found {
    /// What to call the document and each drop-in in a mistake.
    files: Vec<String>,
    pub tree: Item,
    /// Whether its wrapping says that it is for a node.
    pub carried: bool,
}

impl Found {
    /// With no document, the drop-ins are one if they give both a role and a cluster.
    pub(crate) fn of(unwrapped: Unwrapped) -> Option<Self> {
        let has_document = unwrapped.document.is_some();
        let drop_ins = unwrapped.drop_ins.into_values().filter(|piece| !piece.tree.is_null());
        let mut pieces = unwrapped.document.into_iter().chain(drop_ins);
        let Piece { file, tree, carried } = pieces.next()?;
        let mut found = Self { files: vec![file], tree, carried };
        for Piece { file, mut tree, .. } in pieces {
            tree.relocate(&|line| Some(found.files.len() * LINES_PER_FILE + line));
            found.files.push(file);
            found.tree.overlay(tree);
        }
        let has = |key| found.tree.get(key).is_some();
        (has_document || has("role") && ["seed", "cluster", "join"].into_iter().any(has)).then_some(found)
    }

    pub(crate) fn read_node(self, sets: &[String], has_begun: bool) -> Result<NodeDocument, Mistakes> {
        spec::read_node(&self.files[0], self.tree, sets, has_begun).map_err(|mut mistakes| {
            for mistake in &mut mistakes.0 {
                let Some(line) = mistake.line else { continue };
                mistake.file = self.files.get(line / LINES_PER_FILE).unwrap_or(&mistake.file).clone();
                mistake.line = Some(line % LINES_PER_FILE);
            }
            mistakes
        })
    }
}

/// Reads the node document in a file. None when the file is missing or holds nothing for us.
pub fn load(path: &Path) -> anyhow::Result<Option<NodeDocument>> {
    load_for(path, false)
}

/// See `spec::read_node` for `has_begun`.
pub(crate) fn load_for(path: &Path, has_begun: bool) -> anyhow::Result<Option<NodeDocument>> {
    if !path.try_exists().unwrap_or(true) {
        return Ok(None);
    }
    let found = Found::of(open(path).map_err(Mistakes::from)?);
    Ok(found.map(|found| found.read_node(&[], has_begun)).transpose()?)
}

/// What a file holds for us; for a `config.yaml`, also what the `config.d` beside it holds.
pub fn open(path: &Path) -> Result<Unwrapped, Mistake> {
    let file = path.display().to_string();
    let bytes = read(path, &file)?;
    let mut unwrapped = unwrap::unwrap(&file, iso::user_data(&file, &bytes)?.unwrap_or(&bytes))?;
    if path.ends_with("config.yaml") {
        let directory = path.with_file_name("config.d");
        unwrapped.drop_ins.extend(drop_ins(&directory, &directory)?);
    }
    Ok(unwrapped)
}

/// Reads just past the limit, so that unwrapping refuses a larger file.
pub(crate) fn read(path: &Path, file: &str) -> Result<Vec<u8>, Mistake> {
    let mut bytes = Vec::new();
    let most = MAX_USER_DATA as u64 + 1;
    std::fs::File::open(path).and_then(|opened| opened.take(most).read_to_end(&mut bytes)).map_err(
        |error| {
            let fix = "check the path, and that this user may read it";
            Mistake::new(file, None, format!("cannot be read: {error}"), fix)
        },
    )?;
    Ok(bytes)
}

fn drop_ins(directory: &Path, shown_as: &Path) -> Result<Vec<(String, Piece)>, Mistake> {
    let entries = match std::fs::read_dir(directory) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(|error| {
            let fix = "make it a directory that this user may read";
            Mistake::new(&shown_as.display().to_string(), None, format!("cannot be read: {error}"), fix)
        })?,
    };
    let mut budget = tree::Budget::default();
    let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let read = |name: String| {
        let file = shown_as.join(&name).display().to_string();
        let tree = tree::parse_within(&file, &documents::read_file(&directory.join(&name))?, &mut budget)?;
        Ok((name, Piece { file, tree, carried: true }))
    };
    names.filter(|name| unwrap::is_drop_in(name)).map(read).collect()
}
