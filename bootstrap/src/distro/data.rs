//! Where a node keeps its data, and the settings that locate or identify it.

use nodeseed_core::model::backup::{DatastoreKind, Keys};
use serde_json::Value;
use std::path::PathBuf;

pub struct DataLayout {
    /// Each may have a disk of its own.
    pub folders: Vec<PathBuf>,
    /// None where the distribution runs its own, or the runtime is one that we do not know.
    pub runtime: Option<Runtime>,
    /// None on an agent, and where the datastore is external.
    pub datastore: Option<LocalDatastore>,
}

pub struct Runtime {
    pub service: &'static str,
    pub folder: PathBuf,
}

pub struct LocalDatastore {
    /// Where a file may lie beside the data, and would move with it.
    pub folder: PathBuf,
    /// One of these has data: a folder of write-ahead logs, or a database's file. The usual one is first.
    pub contents: Vec<PathBuf>,
    /// What a copy of the data is useless without.
    pub keys: Vec<PathBuf>,
    /// A file that only etcd reads, and at each start, where something else than its service starts etcd.
    pub startup_file: Option<PathBuf>,
}

/// A backup that has been unpacked on this machine.
pub struct Source {
    pub keys: Keys,
    pub kind: DatastoreKind,
    /// In a folder of its own. The restore uses it up.
    pub database: PathBuf,
    pub revision_bump: u64,
}

/// What a node would run with, wherever in the spec it was written. It never changes once the node has begun.
#[derive(Debug, PartialEq)]
pub struct FixedSetting {
    pub name: String,
    /// It may be secret.
    pub value: Value,
    /// Every server must have the same.
    pub is_shared: bool,
}

impl FixedSetting {
    pub(super) fn of_node(name: impl Into<String>, value: impl serde::Serialize) -> Self {
        Self { name: name.into(), value: serde_json::json!(value), is_shared: false }
    }

    pub(super) fn of_cluster(name: impl Into<String>, value: impl serde::Serialize) -> Self {
        Self { is_shared: true, ..Self::of_node(name, value) }
    }
}
