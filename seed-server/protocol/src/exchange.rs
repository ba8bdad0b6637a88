//! Questions and answers that the seed carries, and can neither forge nor, where they are sealed, read.

use crate::{Signed, sha256_hex};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Topic {
    /// The operator asks, and a node answers.
    Requests,
    /// A machine with no key asks, and the operator or a server answers.
    Admissions,
}

impl Topic {
    /// In routes, and in the store.
    pub fn name(self) -> &'static str {
        match self {
            Self::Requests => "requests",
            Self::Admissions => "admissions",
        }
    }

    /// What a question to or from this node is signed for.
    pub fn question_subject(self, root_id: &str, node: &str) -> String {
        format!("{}/{root_id}/{node}", self.name())
    }

    /// What the answer to this one question is signed for.
    pub fn answer_subject(self, question: &str) -> String {
        format!("{}/answers/{question}", self.name())
    }
}

/// The body of `POST /v1/clusters/{rootId}/{topic}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    /// The id of the node that is asked, or of the machine that asks.
    pub node: String,
    pub signed: Signed,
}

impl Question {
    pub fn id(&self) -> String {
        sha256_hex(format!("{} {}", self.node, self.signed.text))[..32].into()
    }
}

/// The body of `POST /v1/clusters/{rootId}/{topic}/{id}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reply {
    pub signed: Signed,
    /// A machine that is let in no longer counts against its address.
    #[serde(default)]
    pub admits: bool,
}

/// The answer to a `GET` there, which is held while there is none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Awaited {
    pub answer: Option<Signed>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exchange {
    pub question: Question,
    pub answer: Option<Signed>,
    /// Where the question came from, as the seed saw it.
    pub address: String,
}

/// The answer to `GET /v1/clusters/{rootId}/admissions`: who waits, and whom the operator has lately admitted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exchanges {
    pub exchanges: Vec<Exchange>,
}

/// What waits for one node. It comes with that node's view, so that it costs an idle node no request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inbox {
    /// Changes with `requests` and, for a server, with the list of admissions. Empty if there is neither.
    pub tag: String,
    pub requests: Vec<Question>,
}
