//! `seed.yaml`. Every mistake is worded `key: cause; fix`.

mod database;
mod tls;
mod values;

use crate::backups;
use crate::limits::{CONFIG_BYTES, DEFAULT_BACKUP_QUOTA_MIB};
use nodeseed_protocol::{DEFAULT_LEASE_MS, Verifier, text};
use serde::Deserialize;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

pub use database::Database;
pub use tls::tls_provider;

pub struct Config {
    pub fixed: Fixed,
    /// None behind a proxy.
    pub tls: Option<rustls::ServerConfig>,
    pub clusters: Vec<ClusterConfig>,
    pub lease_ms: u64,
    pub max_connections: Option<usize>,
}

/// What a reload cannot change.
#[derive(Clone, PartialEq)]
pub struct Fixed {
    pub listen: SocketAddr,
    pub monitor_listen: Option<SocketAddr>,
    pub behind_proxy: bool,
    pub storage: Storage,
    pub backups: backups::Settings,
}

#[derive(Clone, PartialEq)]
pub enum Storage {
    Sqlite(PathBuf),
    Postgres(Box<Database>),
}

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(directory) => directory.display().fmt(f),
            Self::Postgres(database) => database.fmt(f),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "the keys of a Seed document")]
struct Document {
    #[serde(rename = "apiVersion", deserialize_with = "values::api_version")]
    _api_version: (),
    #[serde(rename = "kind", deserialize_with = "values::kind")]
    _kind: (),
    #[serde(deserialize_with = "values::address")]
    listen: SocketAddr,
    tls: tls::Tls,
    clusters: Vec<ClusterConfig>,
    #[serde(default, deserialize_with = "values::lease_seconds")]
    lease_seconds: Option<u64>,
    data_dir: Option<PathBuf>,
    backup_dir: Option<PathBuf>,
    #[serde(default, deserialize_with = "values::mib")]
    backup_quota_mib: Option<u64>,
    #[serde(default, deserialize_with = "database::url")]
    database: Option<Database>,
    #[serde(default, deserialize_with = "values::some_address")]
    monitor_listen: Option<SocketAddr>,
    #[serde(default, deserialize_with = "values::connections")]
    max_connections: Option<usize>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "the keys of a cluster")]
pub struct ClusterConfig {
    #[serde(deserialize_with = "values::name")]
    pub name: String,
    #[serde(deserialize_with = "values::hex::<_, 16>")]
    pub id: String,
    #[serde(deserialize_with = "values::verifier")]
    pub verifying_key: Verifier,
    #[serde(deserialize_with = "values::hex::<_, 64>")]
    pub admin_bearer_hash: String,
    #[serde(deserialize_with = "values::hex::<_, 64>")]
    pub server_bearer_hash: String,
    #[serde(deserialize_with = "values::hex::<_, 64>")]
    pub agent_bearer_hash: String,
}

const RENDER: &str = "copy it from the seed.yaml that `nodeseed render` writes";
const OTHER_FILE: &str = "give --config the seed.yaml that `nodeseed render` writes";

impl Config {
    /// `data_dir` overrides the file's.
    pub fn read(path: &Path, data_dir: Option<&Path>) -> Result<Self, String> {
        let text = read_text(path).map_err(|cause| format!("{cause}; {OTHER_FILE}"))?;
        // Text copied from a web page has no-break spaces.
        let document: Document = serde_yaml::from_str(&text.replace('\u{a0}', " ")).map_err(explain)?;
        check_clusters(&document.clusters)?;
        let directory = path.with_file_name("");
        let named = document.data_dir.clone().unwrap_or("seed-data".into());
        let data = data_dir.map_or(directory.join(named), Path::to_owned);
        if document.backup_dir.as_ref().is_some_and(|named| named.as_os_str().is_empty()) {
            return Err("backupDir: is empty; name a directory, or remove the key".into());
        }
        let backups = backups::Settings {
            folder: document.backup_dir.map_or(data.join("backups"), |named| directory.join(named)),
            quota_bytes: document.backup_quota_mib.unwrap_or(DEFAULT_BACKUP_QUOTA_MIB) << 20,
        };
        let storage = match (document.database, document.data_dir) {
            (Some(_), Some(_)) => {
                return Err("dataDir: is for SQLite, but there is a database; remove one of the two".into());
            }
            (Some(database), None) => Storage::Postgres(database.with_authorities_from(&directory)?.into()),
            (None, Some(named)) if named.as_os_str().is_empty() => {
                return Err("dataDir: is empty; name a directory, or remove the key".into());
            }
            (None, _) => Storage::Sqlite(data),
        };
        let tls = document.tls.server_config(&directory)?;
        Ok(Self {
            fixed: Fixed {
                listen: document.listen,
                monitor_listen: document.monitor_listen,
                behind_proxy: tls.is_none(),
                storage,
                backups,
            },
            tls,
            clusters: document.clusters,
            lease_ms: document.lease_seconds.map_or(DEFAULT_LEASE_MS, |seconds| seconds * 1000),
            max_connections: document.max_connections,
        })
    }
}

fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(CONFIG_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot be read: {error}"))?;
    if bytes.len() as u64 > CONFIG_BYTES {
        return Err(format!("is larger than {CONFIG_BYTES} bytes"));
    }
    text::decode(&bytes).map(String::from).map_err(|_| "is not UTF-8 text, which it must be saved as".into())
}

fn check_clusters(clusters: &[ClusterConfig]) -> Result<(), String> {
    if clusters.is_empty() {
        return Err(format!("clusters: there is no entry; {RENDER}"));
    }
    for (index, cluster) in clusters.iter().enumerate() {
        if let Some(first) = clusters[..index].iter().position(|other| other.id == cluster.id) {
            return Err(format!("clusters[{index}].id: repeats clusters[{first}].id; remove one entry"));
        }
        let ClusterConfig { admin_bearer_hash: admin, server_bearer_hash: server, .. } = cluster;
        if admin == server || [admin, server].contains(&&cluster.agent_bearer_hash) {
            return Err(format!(
                "clusters[{index}]: two bearer hashes are equal, so one role would have another's rights; {RENDER}"
            ));
        }
    }
    Ok(())
}

/// serde_yaml quotes what it did not expect, and that may be the TLS key.
fn explain(error: serde_yaml::Error) -> String {
    let mut cause = error.to_string();
    let mut line = String::new();
    if let Some(place) = error.location() {
        cause = cause.replace(&format!(" at line {} column {}", place.line(), place.column()), "");
        line = format!("line {}: ", place.line());
    }
    if let (Some(first), Some(last)) = (cause.find(" \""), cause.rfind('"')) {
        cause.replace_range(first..=last, "");
    }
    const LONGEST_WORD: usize = 30;
    let words = cause.split_inclusive([' ', '`', '.']);
    let cause: String = words
        .map(|word| if word.len() > LONGEST_WORD || word.contains('@') { "... " } else { word })
        .collect();
    let fix = match &cause {
        cause if cause.contains("; ") => return line + cause,
        cause if cause.contains("unknown field") => "correct its spelling, or remove it",
        cause if cause.contains("missing field") => RENDER,
        cause if cause.contains("duplicate field") => "remove one of the two",
        cause if cause.contains("cannot start any token") => {
            "indent with spaces, not tabs, and remove any ```"
        }
        _ => "correct the YAML there, or write the file again with `nodeseed render`",
    };
    format!("{line}{cause}; {fix}")
}
