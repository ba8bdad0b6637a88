//! Sealed and signed records. The seed can check who wrote one, and cannot read it.

use crate::{Keyring, Role, RoleKey, Verifier, random_bytes};
use base64::prelude::{BASE64_STANDARD, Engine};
use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use ed25519_dalek::Signer;
use serde::{Deserialize, Serialize};

/// Orders records. `open --replace` raises the era; revision 0 is the operator's, the rest the cluster's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Edition {
    pub era: u64,
    pub revision: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Spec(Role),
    Ticket(Role),
    Kubeconfig,
}

impl Subject {
    pub fn name(self) -> String {
        match self {
            Self::Spec(role) => format!("{}/spec", role.name()),
            Self::Ticket(role) => format!("{}/ticket", role.name()),
            Self::Kubeconfig => "server/kubeconfig".into(),
        }
    }

    fn reader(self) -> Role {
        match self {
            Self::Spec(role) | Self::Ticket(role) => role,
            Self::Kubeconfig => Role::Server,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub name: String,
    pub edition: Edition,
    pub key_id: String,
    /// Features without which a reader must stop rather than half understand.
    #[serde(default)]
    pub requires: Vec<String>,
    pub sealed: String,
    pub signature: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("the record {0} was not signed by this cluster's operator or servers")]
    Forged(String),
    #[error("the record {0} was sealed for another key")]
    OtherKey(String),
    #[error("the cluster needs the feature {0}, which this nodeseed lacks")]
    Unsupported(String),
}

impl Record {
    pub fn seal(keys: &Keyring, subject: Subject, edition: Edition, requires: &[&str], plain: &[u8]) -> Self {
        let key = keys.of(subject.reader());
        let mut record = Self {
            name: subject.name(),
            edition,
            key_id: key.id(),
            requires: requires.iter().map(|&feature| feature.into()).collect(),
            sealed: String::new(),
            signature: String::new(),
        };
        let header = record.header(&key.root_id());
        record.sealed = seal(key, &header, plain);
        record.signature = hex::encode(keys.signer().sign((header + &record.sealed).as_bytes()).to_bytes());
        record
    }

    fn header(&self, root_id: &str) -> String {
        let Edition { era, revision } = self.edition;
        serde_json::json!(["record", root_id, self.name, era, revision, self.key_id, self.requires])
            .to_string()
    }

    pub fn verify(&self, root_id: &str, verifier: Verifier) -> Result<(), RecordError> {
        let signed = verifier.accepts((self.header(root_id) + &self.sealed).as_bytes(), &self.signature);
        if signed { Ok(()) } else { Err(RecordError::Forged(self.name.clone())) }
    }

    /// The plain text, for a reader that has the `features` given.
    pub fn open(&self, key: &RoleKey, features: &[&str]) -> Result<Vec<u8>, RecordError> {
        self.verify(&key.root_id(), key.verifier())?;
        if let Some(lacking) = self.requires.iter().find(|feature| !features.contains(&feature.as_str())) {
            return Err(RecordError::Unsupported(lacking.clone()));
        }
        unseal(key, &self.header(&key.root_id()), &self.sealed)
            .ok_or_else(|| RecordError::OtherKey(self.name.clone()))
    }

    pub fn is_for_agents(&self) -> bool {
        self.name.starts_with("agent/")
    }
}

impl Subject {
    pub fn find(self, records: &[Record]) -> Option<&Record> {
        let name = self.name();
        records.iter().find(|record| record.name == name)
    }
}

fn cipher(key: &RoleKey) -> XChaCha20Poly1305 {
    XChaCha20Poly1305::new((&*key.sealing_key()).into())
}

/// In base64. It opens only with the same `bound_to`.
pub fn seal(key: &RoleKey, bound_to: &str, plain: &[u8]) -> String {
    let nonce = random_bytes::<24>();
    let payload = Payload { msg: plain, aad: bound_to.as_bytes() };
    let sealed =
        cipher(key).encrypt(&nonce.into(), payload).expect("records are far below the cipher's limit");
    BASE64_STANDARD.encode([&nonce[..], &sealed].concat())
}

pub fn unseal(key: &RoleKey, bound_to: &str, sealed: &str) -> Option<Vec<u8>> {
    let bytes = BASE64_STANDARD.decode(sealed).ok()?;
    let (nonce, msg) = bytes.split_first_chunk::<24>()?;
    cipher(key).decrypt(nonce.into(), Payload { msg, aad: bound_to.as_bytes() }).ok()
}
