//! Whether a cluster's Secrets are encrypted at rest. Its founder decides, and the servers' tickets pass that on.

use super::Setup;
use crate::host::Host;
use anyhow::{Context, Result};
use nodeseed_core::model::key_rotation::NO_KEY;
use nodeseed_core::model::records::{OpenedRecords, Ticket};
use nodeseed_core::secret::conceal;
use nodeseed_core::spec::yaml;
use nodeseed_core::spec::{Role, Spec};
use nodeseed_protocol::sha256_hex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The API server's flag.
pub(super) const PROVIDER_FLAG: &str = "encryption-provider-config";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encryption {
    #[default]
    Off,
    /// nodeseed turned it on, and must on every server that joins.
    Default,
    /// The user's own settings did.
    Custom,
}

impl Encryption {
    pub(crate) fn is_off(&self) -> bool {
        *self == Self::Off
    }

    pub(crate) fn of(spec: &Spec, servers_ticket: &Ticket) -> Self {
        let is_custom = |pool: String| {
            spec.role_of(&pool) == Some(Role::Server)
                && super::of(spec).custom_encryption(&Setup::of_pool(spec, &pool)) == Some(true)
        };
        match Self::deserialize(&servers_ticket.join_credentials["encryption"]).unwrap_or_default() {
            Self::Off if spec.pools_or_default().into_keys().any(is_custom) => Self::Custom,
            seen => seen,
        }
    }
}

/// Whether Secrets are encrypted at rest. Only servers' records tell, once there is a cluster.
pub fn encrypts_secrets(opened: &OpenedRecords) -> Option<bool> {
    opened.ticket.as_ref().map(|ticket| {
        // While it is being turned on, some are not.
        let is_partial = opened
            .orders
            .key_rotation
            .as_ref()
            .is_some_and(|it| it.number == 1 && it.retired.contains(NO_KEY) && !it.is_done());
        !Encryption::of(&opened.spec, ticket).is_off() && !is_partial
    })
}

/// The keys of an EncryptionConfiguration in their order. None stands for no encryption, unless that only reads
/// what was never encrypted.
pub(super) fn keys_in(configuration: &Value) -> Vec<Option<&Value>> {
    let providers = configuration["resources"][0]["providers"].as_array().into_iter().flatten();
    let mut keys = Vec::new();
    for (index, provider) in providers.enumerate() {
        keys.extend((index == 0 && provider.get("identity").is_some()).then_some(None));
        let listed = provider
            .as_object()
            .into_iter()
            .flat_map(|it| it.values())
            .filter_map(|it| it["keys"].as_array());
        keys.extend(listed.flatten().map(Some));
    }
    keys
}

pub(super) fn digest(key: Option<&Value>) -> String {
    let secret = key.and_then(|key| key["secret"].as_str()).inspect(|secret| conceal(secret));
    secret.map_or(NO_KEY.into(), |secret| sha256_hex(secret)[..16].into())
}

/// Those that this server's API runs with. None if they are the user's own.
pub(crate) fn key_digests(host: &Host, setup: &Setup) -> Result<Option<Vec<String>>> {
    let (whose, path) = super::of(&setup.spec).encryption(host, setup)?;
    Ok(match whose {
        Encryption::Off => Some(vec![NO_KEY.into()]),
        Encryption::Custom => None,
        Encryption::Default => Some(keys_in(&read(host, &path)?).into_iter().map(digest).collect()),
    })
}

pub(super) fn read(host: &Host, path: &str) -> Result<Value> {
    // The parser's message may quote a key.
    host.read(path)?
        .and_then(|text| yaml::read(text.as_bytes()).ok())
        .with_context(|| format!("{path} is missing or damaged"))
}
