//! Text that anybody may read, and that only a node's own key or the server key can have written.

use crate::status::node_id;
use crate::{NodeKey, RoleKey, Verifier};
use ed25519_dalek::{Signer, SigningKey};
use serde::{Deserialize, Serialize};

/// It counts only for the `subject` that it was signed for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Signed {
    pub text: String,
    node_key: Option<String>,
    by_node: Option<String>,
    by_server: Option<String>,
}

impl Signed {
    /// An agents' key signs nothing.
    pub fn new(subject: &str, text: String, node: Option<&NodeKey>, role: &RoleKey) -> Self {
        Self::by(subject, text, node, role.signer())
    }

    pub fn by_node(subject: &str, text: String, node: &NodeKey) -> Self {
        Self::by(subject, text, Some(node), None)
    }

    fn by(subject: &str, text: String, node: Option<&NodeKey>, server: Option<SigningKey>) -> Self {
        let unsigned = Self { text, node_key: node.map(NodeKey::public), by_node: None, by_server: None };
        let message = unsigned.message(subject);
        let sign = |key: SigningKey| hex::encode(key.sign(message.as_bytes()).to_bytes());
        Self { by_node: node.map(NodeKey::signer).map(sign), by_server: server.map(sign), ..unsigned }
    }

    fn message(&self, subject: &str) -> String {
        serde_json::json!(["signed", subject, self.node_key, self.text]).to_string()
    }

    /// The id of the node that signed it.
    pub fn node(&self, subject: &str) -> Option<String> {
        let (key, signature) = self.node_key.as_ref().zip(self.by_node.as_ref())?;
        key.parse::<Verifier>()
            .ok()?
            .accepts(self.message(subject).as_bytes(), signature)
            .then(|| node_id(key))
    }

    pub fn is_by_server(&self, subject: &str, verifier: Verifier) -> bool {
        self.by_server.as_ref().is_some_and(|it| verifier.accepts(self.message(subject).as_bytes(), it))
    }
}
