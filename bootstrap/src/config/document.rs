//! The node document: `/etc/nodeseed/config.yaml`.

use super::schema::RoleName;
use super::{Artifacts, DistributionName, Endpoint, Pool, Registries, Release, Role, Secret, Spec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const NODE_DOCUMENT_PATH: &str = "/etc/nodeseed/config.yaml";

/// Has exactly one of `seed`, `cluster` and `join`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeDocument {
    #[schemars(with = "RoleName")]
    pub role: Role,
    /// Default: the role's name.
    pub pool: Option<String>,
    pub seed: Option<SeedAccess>,
    /// Makes this a standalone server.
    pub cluster: Option<Spec>,
    pub join: Option<Join>,
    /// With `join` only, as are `version`, `artifacts` and `registries`.
    pub distribution: Option<DistributionName>,
    pub version: Option<Release>,
    pub artifacts: Option<Artifacts>,
    pub registries: Option<Registries>,
    /// Any pool setting, for this machine alone.
    #[serde(default)]
    pub node: Pool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SeedAccess {
    pub url: String,
    /// Other replicas of the same seed, asked in turn when one fails.
    #[serde(default, rename = "fallbackUrls", skip_serializing_if = "Vec::is_empty")]
    pub fallback_urls: Vec<String>,
    /// With none, the seed's certificate is checked the usual way.
    #[serde(default)]
    pub pins: Vec<String>,
    pub key: Secret,
}

/// A way into a cluster that exists.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Join {
    pub endpoint: Endpoint,
    pub token: Secret,
    /// `sha256:` and 64 hex digits. Required, unless a k3s token holds it.
    pub ca_hash: Option<String>,
    /// For a kubeadm server: the key of the uploaded certificates.
    pub certificate_key: Option<Secret>,
}
