//! What a machine with no key says to its cluster, and what it is told. The seed can read all of it but the key.

use crate::spec::{Hardware, Role};
use jiff::Timestamp;
use nodeseed_protocol::{NodeKey, PublicKey, Question, Reply, RoleKey, Signed, Topic};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Application {
    /// By the seed's clock, since a new machine's may be wrong.
    pub made: Timestamp,
    /// The age recipient to which the role's key is sealed. Each application has its own.
    pub recipient: String,
    /// The one that its user-data names.
    pub pool: Option<String>,
    pub hostname: String,
    pub hardware: Hardware,
    pub tpm: Option<TpmClaim>,
    pub aws: Option<AwsClaim>,
    /// Why it cannot be a node yet.
    pub obstacle: Option<String>,
    /// Why it was last refused. It is not told that again, and so stays listed.
    pub refused: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TpmClaim {
    /// Its endorsement keys, each a SubjectPublicKeyInfo in hex.
    pub keys: Vec<String>,
    /// The name, in hex, of an object in that TPM, which a challenge must be made for.
    pub object: String,
    /// What it has unwrapped from the last challenge.
    pub proof: Option<String>,
}

/// A secret that only the TPM with this endorsement key can unwrap. All three are in hex.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TpmChallenge {
    pub key: String,
    pub credential: String,
    pub secret: String,
}

/// What varies in a signed `GetCallerIdentity`. It has no URL: whoever checks it builds the request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AwsClaim {
    pub region: String,
    pub signed_at: Timestamp,
    pub access_key: String,
    pub token: String,
    pub signature: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Decision {
    Challenge(TpmChallenge),
    Refused {
        cause: String,
    },
    /// By a person.
    Denied,
    /// It is to write the image to its disk, whatever that holds.
    Reinstall,
    Admitted {
        admission: Box<Admission>,
        sealed_key: String,
    },
}

/// Who was let in as what, by whom, and on what evidence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Admission {
    pub node: String,
    /// That of the application.
    pub made: Timestamp,
    pub role: Role,
    pub pool: String,
    pub name: Option<String>,
    pub address: Option<IpAddr>,
    /// The hash of the endorsement key that it has proved to have.
    pub tpm: Option<String>,
    pub evidence: Evidence,
    pub by: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Evidence {
    Code,
    /// A person has approved it before.
    Remembered,
    ListedTpm,
    /// The ARN of the instance's session.
    Aws(String),
}

impl fmt::Display for Admission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { role, pool, by, .. } = self;
        let name = self.name.as_ref().map(|name| format!(" as {name}")).unwrap_or_default();
        write!(f, "{by} admitted {}{name} to the {} pool {pool}, by ", Code::of(&self.node), role.name())?;
        match (&self.evidence, &self.tpm) {
            (Evidence::Code, _) => write!(f, "its code"),
            (Evidence::Aws(session), _) => write!(f, "its AWS role, {session}"),
            (Evidence::ListedTpm, Some(tpm)) => write!(f, "its listed TPM, {tpm}"),
            (_, Some(tpm)) => write!(f, "an earlier approval of its TPM, {tpm}"),
            (_, None) => write!(f, "an earlier approval of its code"),
        }
    }
}

impl Application {
    pub fn signed(&self, cluster: &PublicKey, key: &NodeKey) -> Question {
        let (node, text) = (key.node_id(), json!(self).to_string());
        let subject = Topic::Admissions.question_subject(&cluster.root_id(), &node);
        Question { node, signed: Signed::by_node(&subject, text, key) }
    }

    /// None unless the machine that it names has made it for this cluster.
    pub fn verified(question: &Question, cluster: &PublicKey) -> Option<Self> {
        let signer =
            question.signed.node(&Topic::Admissions.question_subject(&cluster.root_id(), &question.node))?;
        serde_json::from_str(&question.signed.text).ok().filter(|_| signer == question.node)
    }
}

impl Decision {
    /// `question` is the id of the application.
    pub fn signed(&self, question: &str, server_key: &RoleKey) -> Reply {
        let signed = Signed::new(
            &Topic::Admissions.answer_subject(question),
            json!(self).to_string(),
            None,
            server_key,
        );
        Reply { signed, admits: matches!(self, Self::Admitted { .. }) }
    }
}

/// What a person compares: 60 bits of a machine's id, which is the hash of its key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Code(String);

/// Crockford's, which has no two that look alike.
const DIGITS: &[u8; 32] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";

impl Code {
    pub fn of(node: &str) -> Self {
        let bits = node.get(..15).and_then(|digits| u64::from_str_radix(digits, 16).ok()).unwrap_or(0);
        Self(Self::grouped(&String::from_iter(
            (0..12).rev().map(|place| char::from(DIGITS[(bits >> (5 * place)) as usize % 32])),
        )))
    }

    fn grouped(digits: &str) -> String {
        format!("{}-{}-{}", &digits[..4], &digits[4..8], &digits[8..])
    }
}

impl FromStr for Code {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits =
            text.trim().to_uppercase().replace(['-', ' '], "").replace('O', "0").replace(['I', 'L'], "1");
        let is_code = digits.len() == 12 && digits.bytes().all(|digit| DIGITS.contains(&digit));
        is_code
            .then(|| Self(Self::grouped(&digits)))
            .ok_or("write the 12 letters and digits on its console, like 7KQ2-M9XD-04TB")
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_has_sixty_bits_and_is_read_as_people_type_it() {
        let code = Code::of("00443214c74254bfffffffffffffffff");
        assert_eq!(code.to_string(), "0123-4567-89AB");
        assert_ne!(code, Code::of("00443214c74254afffffffffffffffff"));
        for typed in ["0123-4567-89AB", " ol23 4567 89ab\r\n", "OI23456789ab"] {
            assert_eq!(typed.parse(), Ok(code.clone()));
        }
        for typed in ["0123-4567-89A", "0123-4567-89AU", "0123-4567-89é", ""] {
            assert!(typed.parse::<Code>().is_err(), "{typed}");
        }
    }
}
