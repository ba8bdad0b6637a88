//! What a node says of itself: sealed with its role's key, and signed with its own.

use crate::record::{seal, unseal};
use crate::{Role, RoleKey, Verifier, random_bytes, sha256_hex};
use ed25519_dalek::{Signer, SigningKey};
use serde::{Deserialize, Serialize};

/// A node's own key, kept in its journal.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeKey([u8; 32]);

impl NodeKey {
    pub fn generate() -> Self {
        Self(random_bytes())
    }

    pub(crate) fn signer(&self) -> SigningKey {
        SigningKey::from_bytes(&self.0)
    }

    pub(crate) fn public(&self) -> String {
        Verifier(self.signer().verifying_key()).to_string()
    }

    pub fn node_id(&self) -> String {
        node_id(&self.public())
    }
}

impl std::fmt::Debug for NodeKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("<node key>")
    }
}

pub(crate) fn node_id(public_key: &str) -> String {
    sha256_hex(public_key)[..32].to_owned()
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Statement {
    pub public_key: String,
    pub role: Role,
    pub sealed: String,
    pub signature: String,
}

/// Keeps a statement made for one use from being passed off as another.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Status,
    Joining,
}

impl Statement {
    pub fn seal(key: &RoleKey, node: &NodeKey, purpose: Purpose, plain: &[u8]) -> Self {
        let mut statement = Self {
            public_key: node.public(),
            role: key.role(),
            sealed: String::new(),
            signature: String::new(),
        };
        let header = statement.header(&key.root_id(), purpose);
        statement.sealed = seal(key, &header, plain);
        let signature = node.signer().sign((header + &statement.sealed).as_bytes());
        statement.signature = hex::encode(signature.to_bytes());
        statement
    }

    fn header(&self, root_id: &str, purpose: Purpose) -> String {
        let purpose = match purpose {
            Purpose::Status => "status",
            Purpose::Joining => "joining",
        };
        serde_json::json!([purpose, root_id, self.public_key, self.role]).to_string()
    }

    pub fn node_id(&self) -> String {
        node_id(&self.public_key)
    }

    /// Whether the node that it names made it.
    pub fn is_signed(&self, root_id: &str, purpose: Purpose) -> bool {
        let message = self.header(root_id, purpose) + &self.sealed;
        self.public_key.parse::<Verifier>().is_ok_and(|key| key.accepts(message.as_bytes(), &self.signature))
    }

    pub fn open(&self, key: &RoleKey, purpose: Purpose) -> Option<Vec<u8>> {
        let root_id = key.root_id();
        self.is_signed(&root_id, purpose)
            .then(|| unseal(key, &self.header(&root_id, purpose), &self.sealed))?
    }
}
