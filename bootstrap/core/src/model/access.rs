//! Who has a kubeconfig of the cluster. A certificate names no group, so all its rights go with its binding.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The holder of the kubeconfig that `up` and `kubeconfig` merge.
pub const OPERATOR: &str = "operator";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum AccessRole {
    /// Kubernetes' cluster-admin
    Admin,
    /// Kubernetes' edit, in every namespace
    Edit,
    /// Kubernetes' view, in every namespace
    View,
}

impl AccessRole {
    pub fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Edit => "edit",
            Self::View => "view",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holders {
    /// The id of the operator's identity, once it has been revoked.
    pub operator: Option<String>,
    pub granted: BTreeMap<String, Holder>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    /// Random, so that a name which is granted again revives no earlier certificate.
    pub id: String,
    pub role: AccessRole,
    pub expires: Timestamp,
    /// In base64. Its private half never leaves the machine that asked.
    pub public_key: String,
}

/// As the API server, and so its audit log, knows a holder.
pub fn user_name(name: &str, id: &str) -> String {
    format!("nodeseed:{name}:{id}")
}

impl Holders {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn operators_user(&self) -> String {
        user_name(OPERATOR, self.operator.as_deref().unwrap_or("0"))
    }

    /// The operator's first.
    pub fn users(&self) -> impl Iterator<Item = (String, AccessRole)> {
        let granted = self.granted.iter().map(|(name, holder)| (user_name(name, &holder.id), holder.role));
        [(self.operators_user(), AccessRole::Admin)].into_iter().chain(granted)
    }
}
