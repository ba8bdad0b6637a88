//! What a backup says of itself, and what servers say of their backups.

use super::orders::Orders;
use crate::problem::Problem;
use crate::spec::{DistributionName, Place, Version};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use nodeseed_protocol::{Edition, sha256_hex};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

pub const FORMAT: u32 = 1;
const ENDING: &str = ".backup";
const TIME: &str = "%Y%m%dT%H%M%SZ";
const CLUSTER_DIGITS: usize = 8;

/// A backup's name, such as `20270301T120000Z-1a2b3c4d-e1.7-r48210`. It has all that orders and prunes backups.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct BackupId {
    pub time: Timestamp,
    /// The start of a digest of the cluster's identity.
    cluster: String,
    /// Of the records that its server held.
    pub edition: Edition,
    /// etcd's. 0 for any other datastore.
    pub revision: u64,
}

impl BackupId {
    pub fn new(time: Timestamp, cluster: &str, edition: Edition, revision: u64) -> Self {
        let time = Timestamp::from_second(time.as_second()).unwrap_or(time);
        Self { time, cluster: sha256_hex(cluster)[..CLUSTER_DIGITS].into(), edition, revision }
    }

    pub fn is_of(&self, cluster: &str) -> bool {
        sha256_hex(cluster).starts_with(&self.cluster)
    }

    pub fn has_cluster_of(&self, other: &Self) -> bool {
        self.cluster == other.cluster
    }

    /// How new its data is. No clock has a part in this.
    pub fn rank(&self) -> (u64, u64) {
        (self.edition.era, self.revision)
    }

    pub fn file_name(&self) -> String {
        format!("{self}{ENDING}")
    }

    pub fn of_file(name: &str) -> Option<Self> {
        name.strip_suffix(ENDING)?.parse().ok().filter(|id: &Self| id.file_name() == name)
    }
}

impl fmt::Display for BackupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { time, cluster, edition, revision } = self;
        write!(f, "{}-{cluster}-e{}.{}-r{revision}", time.strftime(TIME), edition.era, edition.revision)
    }
}

impl FromStr for BackupId {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let parse = || {
            let parts = Vec::from_iter(text.strip_suffix(ENDING).unwrap_or(&text).split('-'));
            let [time, cluster, edition, revision] = parts[..] else { return None };
            let time =
                TimeZone::UTC.to_timestamp(DateTime::strptime(TIME, time.to_uppercase()).ok()?).ok()?;
            let (era, of_records) = edition.strip_prefix('e')?.split_once('.')?;
            let edition = Edition { era: era.parse().ok()?, revision: of_records.parse().ok()? };
            let revision = revision.strip_prefix('r')?.parse().ok()?;
            let is_digest =
                cluster.len() == CLUSTER_DIGITS && cluster.bytes().all(|it| it.is_ascii_hexdigit());
            is_digest.then(|| Self { time, cluster: cluster.into(), edition, revision })
        };
        parse().ok_or("not a backup's id, as `nodeseed backup DIR --list` shows them")
    }
}

impl TryFrom<String> for BackupId {
    type Error = &'static str;
    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<BackupId> for String {
    fn from(id: BackupId) -> Self {
        id.to_string()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DatastoreKind {
    Etcd,
    Sqlite,
    /// Its content is its owner's to back up.
    External,
}

/// Signed, and readable without a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub format: u32,
    pub name: String,
    pub cluster: String,
    pub edition: Edition,
    pub revision: u64,
    pub distribution: DistributionName,
    pub version: Version,
    pub datastore: DatastoreKind,
    pub time: Timestamp,
    /// Of the encrypted part.
    pub sha256: String,
    pub bytes: u64,
}

impl Manifest {
    pub fn id(&self) -> BackupId {
        BackupId::new(self.time, &self.cluster, self.edition, self.revision)
    }
}

/// What a restore must know before it has a datastore.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct About {
    pub spec: Value,
    pub orders: Orders,
    pub servers: Vec<Server>,
}

/// The files that all servers of a cluster share, by their paths below the distribution's folder for them.
pub type Keys = BTreeMap<String, String>;

/// A server machine, as far as it is known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Server {
    pub id: Option<String>,
    pub name: Option<String>,
    pub address: Option<IpAddr>,
}

impl Server {
    pub fn at(address: IpAddr) -> Self {
        Self { address: Some(address), ..Self::default() }
    }

    /// A machine that was re-imaged has another id, but keeps its name and address.
    pub fn is_same(&self, other: &Self) -> bool {
        let has_name = self.name.as_ref().zip(other.name.as_ref()).is_none_or(|(one, other)| one == other);
        (self.id.is_some() && self.id == other.id)
            || (has_name && self.address.is_some() && self.address == other.address)
    }

    /// Whether the operator may mean it by this word.
    pub fn is_called(&self, word: &str) -> bool {
        self.name.as_deref() == Some(word) || self.address.is_some_and(|address| word.parse() == Ok(address))
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.address.map(|address| address.to_string());
        f.write_str(self.name.as_ref().or(address.as_ref()).map_or("a server", String::as_str))
    }
}

/// What a server knows of one place that it writes backups to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PlaceStatus {
    pub place: String,
    /// It has been read back whole.
    pub newest: Option<BackupId>,
    pub problem: Option<Problem>,
    /// The newest few on the server's own disk, where the operator cannot list them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub held: Vec<BackupId>,
}

impl PlaceStatus {
    /// Stands for every place, when a server cannot even begin.
    pub const ANY: &str = "any place";

    /// Each replica of the seed has a status of its own.
    pub fn is_of(&self, place: &Place) -> bool {
        [Self::ANY, &place.to_string()].contains(&self.place.as_str())
            || (*place == Place::Seed && self.place.starts_with("seed at "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_reads_back_as_it_is_typed_and_a_file_only_by_its_exact_name() {
        let id = BackupId::new(
            "2027-03-01T12:00:00.7Z".parse().unwrap(),
            "ca",
            Edition { era: 2, revision: 7 },
            48,
        );
        assert_eq!(id.to_string(), "20270301T120000Z-69590970-e2.7-r48");
        for typed in [id.to_string(), id.file_name(), format!(" {}\r\n", id.to_string().to_uppercase())] {
            assert_eq!(typed.parse(), Ok(id.clone()));
        }
        assert!(id.is_of("ca") && !id.is_of("other"));
        assert_eq!(BackupId::of_file(&id.file_name()), Some(id.clone()));
        for name in
            [id.to_string(), id.file_name().replace("r48", "r048"), id.file_name().replace("69", "..")]
        {
            assert_eq!(BackupId::of_file(&name), None, "{name}");
        }
    }
}
