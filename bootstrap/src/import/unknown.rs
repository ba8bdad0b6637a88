//! What only Ansible could know: a fact of a machine, an encrypted value, the result of a lookup.
//!
//! Each goes through templates, shell words and nested YAML as a marker of plain letters and digits.

use serde::{Deserialize, Serialize};

const START: &str = "nodeseedunknown";
const END: char = 'x';

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Unknown {
    DefaultInterface,
    /// With no interface: the default route's.
    Address {
        host: String,
        interface: Option<String>,
    },
    Hostname {
        host: String,
    },
    Env(String),
    File(String),
    /// With a fingerprint that tells it from others, as has the next.
    Encrypted(String),
    OtherLookup(String),
    /// A marker that a filter has changed.
    Mangled,
}

pub(crate) fn fingerprint(source: &str) -> String {
    nodeseed_protocol::sha256_hex(source)[..16].into()
}

impl Unknown {
    pub(crate) fn marker(&self) -> String {
        format!("{START}{}{END}", hex::encode(serde_json::json!(self).to_string()))
    }

    /// The text is one marker and no more.
    pub(crate) fn exactly(text: &str) -> Option<Self> {
        Self::decode(text.trim().strip_prefix(START)?.strip_suffix(END)?)
    }

    /// The first in the text.
    pub(crate) fn within(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let (_, rest) = text.split_once(START)?;
        Some(rest.split(END).next().and_then(Self::decode).unwrap_or(Self::Mangled))
    }

    fn decode(digits: &str) -> Option<Self> {
        serde_json::from_slice(&hex::decode(digits).ok()?).ok()
    }

    pub(crate) fn is_fact(&self) -> bool {
        matches!(self, Self::DefaultInterface | Self::Address { .. } | Self::Hostname { .. })
    }

    pub(crate) fn cause(&self) -> &'static str {
        match self {
            _ if self.is_fact() => "depends on a fact that Ansible gathers from the machine",
            Self::Mangled => "depends on something that only Ansible could know",
            Self::Encrypted(_) => "depends on a value that ansible-vault has encrypted",
            _ => "depends on a lookup, and import runs none",
        }
    }
}
