//! The node document: `/etc/nodeseed/config.yaml`.

use super::Install;
use super::schema::RoleName;
use super::{Artifacts, DistributionName, Endpoint, Pool, Registries, Release, Role, Secret, Spec};
use nodeseed_protocol::PublicKey;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most user-data that is read, packed or unpacked.
pub const MAX_USER_DATA: usize = 4 << 20;
pub const NODE_DOCUMENT_PATH: &str = "/etc/nodeseed/config.yaml";

/// Has exactly one of `seed`, `cluster` and `join`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeDocument {
    /// Control plane or worker. Required, unless the machine is to be admitted.
    #[serde(default = "agent")]
    #[schemars(with = "RoleName")]
    pub role: Role,
    /// The pool whose settings it takes. Default: the role's name.
    pub pool: Option<String>,
    /// The seed from which it gets the spec, as `render` writes it.
    pub seed: Option<SeedAccess>,
    /// The disk to install to, as `render` writes it for PXE.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub install: Option<Install>,
    /// The keys of `cluster.yaml`, without `seed`. Makes this a standalone server.
    pub cluster: Option<Spec>,
    /// A way into a cluster that exists. Needs `distribution` and `version` beside it.
    pub join: Option<Join>,
    /// With `join` only: that cluster's distribution.
    pub distribution: Option<DistributionName>,
    /// With `join` only: the release to install.
    pub version: Option<Release>,
    /// With `join` only: where programs come from.
    pub artifacts: Option<Artifacts>,
    /// With `join` only: mirrors and credentials for container images.
    pub registries: Option<Registries>,
    /// Any pool setting but `role`, `count`, `admit`, `key`, `disk`, `removeAfter`, `replaceAfter` and `batch`, for this machine
    /// alone. An agent may have here only labels that a kubelet may set on itself; put others, such as
    /// `node-role.kubernetes.io/worker`, in its pool.
    #[serde(default)]
    pub node: Pool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SeedAccess {
    /// The seed's https URL.
    pub url: String,
    /// Other replicas of the same seed, asked in turn when one fails.
    #[serde(default, rename = "fallbackUrls", skip_serializing_if = "Vec::is_empty")]
    pub fallback_urls: Vec<String>,
    /// `sha256:` hashes of its public key. With none, its certificate is checked the usual way.
    #[serde(default)]
    pub pins: Vec<String>,
    /// The key of this node's role; or the cluster's public key, with which the machine asks to be admitted.
    pub key: Secret,
}

/// A way into a cluster that exists.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Join {
    /// `HOST[:PORT]` of its API.
    pub endpoint: Endpoint,
    /// Its join token.
    pub token: Secret,
    /// `sha256:` and 64 hex digits. Required, unless the token is a k3s one that starts with `K10`.
    pub ca_hash: Option<String>,
    /// The key of the uploaded certificates. Required for a kubeadm server.
    pub certificate_key: Option<Secret>,
}

fn agent() -> Role {
    Role::Agent
}

impl NodeDocument {
    /// Some if the machine has yet to be admitted. The document's secrets must be resolved.
    pub fn public_key(&self) -> Option<PublicKey> {
        self.seed.as_ref()?.key.expose().parse().ok()
    }
}
