//! Whether a cluster's Secrets are encrypted at rest. Its founder decides, and the servers' tickets pass that on.

use super::Setup;
use nodeseed_core::model::records::{OpenedRecords, Ticket};
use nodeseed_core::spec::{Role, Spec};
use serde::{Deserialize, Serialize};

/// The API server's flag.
pub(super) const PROVIDER_FLAG: &str = "encryption-provider-config";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Encryption {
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
    opened.ticket.as_ref().map(|ticket| !Encryption::of(&opened.spec, ticket).is_off())
}
