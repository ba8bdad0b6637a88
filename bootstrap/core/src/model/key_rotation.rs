//! The replacement of the key that encrypts Secrets.

use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// Stands among the digests of keys for no encryption.
pub const NO_KEY: &str = "identity";

/// How far one server is with the new key. No server goes on before all have come as far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum KeyStage {
    #[default]
    Missing,
    Reads,
    Writes,
    /// It has no earlier key.
    Alone,
}

/// It stays when it is done, so that it is carried out again on a backup from before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KeyRotation {
    pub number: u32,
    /// In base64, for a distribution that does not make its own.
    pub key: String,
    /// The digests of all earlier keys.
    pub retired: BTreeSet<String>,
    /// By every server.
    pub reached: KeyStage,
    /// Every Secret has been stored again since all servers write with the new key.
    pub is_rewritten: bool,
}

impl KeyRotation {
    /// `keys` are digests, the one that writes first.
    pub fn stage_of(&self, keys: &[String]) -> KeyStage {
        let is_new = Vec::from_iter(keys.iter().map(|key| !self.retired.contains(key)));
        match is_new[..] {
            _ if !is_new.contains(&true) => KeyStage::Missing,
            [false, ..] => KeyStage::Reads,
            _ if is_new.contains(&false) => KeyStage::Writes,
            _ => KeyStage::Alone,
        }
    }

    pub fn awaits_rewrite(&self) -> bool {
        self.reached >= KeyStage::Writes && !self.is_rewritten
    }

    pub fn is_done(&self) -> bool {
        self.reached == KeyStage::Alone && self.is_rewritten
    }
}
