//! `backup` in `cluster.yaml`.

use super::schema::Address;
use super::{Secret, Span, Spec};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backup {
    Off,
    #[serde(untagged)]
    On(Box<BackupSettings>),
}

impl JsonSchema for Backup {
    fn schema_name() -> Cow<'static, str> {
        "Backup".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "title": "Backup",
            "type": ["string", "object"],
            "pattern": "^off$",
            "properties": BackupSettings::json_schema(generator).get("properties"),
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BackupSettings {
    /// Where copies go: `servers`, `seed`, `s3://BUCKET/PREFIX`, or a directory on the servers. Default:
    /// `[servers, seed]`, and `[servers]` on a standalone server.
    #[schemars(extend("title" = "Places", "type" = ["array", "string", "null"]))]
    pub to: Option<Vec<Place>>,
    /// The time between backups. With `never`, they are taken only on request and before upgrades. Default: `1h`.
    pub every: Option<Span>,
    /// How many stay in each place.
    pub keep: Keep,
    /// How the buckets in `to` are reached.
    pub s3: S3,
    /// Restores the cluster with no command. See docs/backups.md#restoring-unattended. Default: off.
    pub auto_restore: Option<AutoRestore>,
    /// Only on a standalone server: at least 32 random characters, with which its backups are encrypted. Default:
    /// a key that the server makes.
    pub key: Option<Secret>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Keep {
    /// This many of the newest. Default: 24.
    pub last: Option<u32>,
    /// Beside those, the newest of each of this many days. Default: 7.
    pub daily: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct S3 {
    /// The URL of a compatible store. Default: AWS.
    pub endpoint: Option<String>,
    /// The bucket's region. Default: `AWS_REGION`, the instance's region, or `us-east-1`.
    pub region: Option<String>,
    /// The authority of the endpoint's certificate, as PEM text. Default: the system's.
    pub ca: Option<Secret>,
    /// The access key's id. Default: `AWS_ACCESS_KEY_ID`, or the instance's role.
    pub access_key: Option<Secret>,
    /// Its secret.
    pub secret_key: Option<Secret>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AutoRestore {
    /// How long every listed machine must have been without a quorum. Default: `10m`.
    pub after: Option<Span>,
    /// The address of every server machine that exists. A machine that is not listed counts as destroyed.
    pub servers: ServerList,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ServerList {
    Fixed(Vec<IpAddr>),
    Printed { exec: Vec<String> },
}

impl JsonSchema for ServerList {
    fn schema_name() -> Cow<'static, str> {
        "ServerList".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "title": "ServerList",
            "type": ["array", "object"],
            "items": generator.subschema_for::<Address>(),
            "properties": {"exec": {
                "title": "Command",
                "type": ["array", "string"],
                "items": {"type": "string"},
                "description": "A command that each server runs, and that prints those addresses.",
            }},
            "required": ["exec"],
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Servers,
    Seed,
    /// A prefix that is not empty ends with a slash.
    S3 {
        bucket: String,
        prefix: String,
    },
    Directory(PathBuf),
}

impl Place {
    /// Whether one copy serves the whole cluster. Elsewhere each server keeps its own.
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Seed | Self::S3 { .. })
    }
}

impl FromStr for Place {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let is_plain = |path: &str| !path.contains(char::is_control) && path.split('/').all(|it| it != "..");
        match text.split_once("://") {
            None if text.eq_ignore_ascii_case("servers") => Ok(Self::Servers),
            None if text.eq_ignore_ascii_case("seed") => Ok(Self::Seed),
            None if text.starts_with('/') && is_plain(text) => Ok(Self::Directory(text.into())),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("s3") && is_plain(rest) => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                if bucket.len() < 3 || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
                {
                    return Err(
                        "not a bucket's name; write s3://BUCKET/PREFIX, and any host in `s3.endpoint`".into(),
                    );
                }
                let folders = prefix.split('/').filter(|folder| !matches!(*folder, "" | "."));
                Ok(Self::S3 { bucket: bucket.into(), prefix: folders.map(|it| format!("{it}/")).collect() })
            }
            _ => {
                Err("not a place for backups; write servers, seed, s3://BUCKET/PREFIX or an absolute path"
                    .into())
            }
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Servers => f.write_str("servers"),
            Self::Seed => f.write_str("seed"),
            Self::S3 { bucket, prefix } => write!(f, "s3://{bucket}/{prefix}"),
            Self::Directory(path) => path.display().fmt(f),
        }
    }
}

impl BackupSettings {
    pub fn every(&self) -> Span {
        self.every.unwrap_or(Span::Seconds(3600))
    }
}

impl AutoRestore {
    pub fn after(&self) -> Span {
        self.after.unwrap_or(Span::Seconds(600))
    }
}

impl Spec {
    pub fn takes_backups(&self) -> bool {
        self.backup != Some(Backup::Off)
    }

    /// With `backup: off`, the defaults: earlier backups can still be read.
    pub fn backup_settings(&self) -> BackupSettings {
        match &self.backup {
            Some(Backup::On(settings)) => BackupSettings::clone(settings),
            _ => BackupSettings::default(),
        }
    }

    pub fn backup_places(&self) -> Vec<Place> {
        let usual = || [Place::Servers].into_iter().chain(self.seed.as_ref().map(|_| Place::Seed)).collect();
        self.backup_settings().to.unwrap_or_else(usual)
    }
}
