//! A Node, as far as it matters to nodeseed.

use super::reports::{Order, Terms, VerifiedReport};
use crate::spec::Version;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::rc::Rc;

/// What tells one machine from another, also after it has been re-imaged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub address: Option<IpAddr>,
    /// The firmware's UUID, in lower case and without dashes.
    pub board: Option<String>,
    pub cards: BTreeSet<String>,
}

/// The little that matters of a Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub resource_version: Option<String>,
    pub is_ready: bool,
    /// Since when Kubernetes has missed its kubelet.
    pub silent_since: Option<Timestamp>,
    pub version: Option<Version>,
    pub is_unschedulable: bool,
    pub machine: Machine,
    pub labels: Labels,
    /// Absent unless its signatures hold for this Node, as is `order`.
    pub report: Option<VerifiedReport>,
    pub order: Option<Order>,
}

/// What a Node's labels and annotations say. Anybody may have written them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labels {
    pub id: Option<String>,
    pub pool: Option<String>,
    pub is_server: bool,
    pub signs: bool,
    pub labels_digest: Option<String>,
    pub taints_digest: Option<String>,
    pub serial: Option<u64>,
    pub renews: bool,
    pub agrees: bool,
    pub progress: ProgressLabels,
}

/// Those that show what the keeper is doing with the node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProgressLabels {
    pub turn: Option<String>,
    pub is_cordoned: bool,
    pub leaving: Option<Terms>,
    pub failure: Option<String>,
    pub refusal: Option<String>,
}

/// A copy shares them with the original, since a keeper holds several copies of thousands.
pub type Nodes = BTreeMap<String, Rc<Node>>;

impl Node {
    pub fn is_live(&self) -> bool {
        self.silent_since.is_none()
    }
}

/// As nodeseed allows them: also fit for a label's value and a URL's path.
pub fn is_name(text: &str) -> bool {
    let is_label = |part: &str| {
        let inner =
            part.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
        inner && !part.is_empty() && !part.starts_with('-') && !part.ends_with('-')
    };
    text.len() <= 63 && text.split('.').all(is_label)
}

/// A pod that has yet to go.
#[derive(Clone, Debug)]
pub struct Remaining {
    /// As `namespace/name`.
    pub pod: String,
    /// Why it was not evicted. None when it was, and is stopping.
    pub hold: Option<String>,
}

impl std::fmt::Display for Remaining {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the pod {} {}", self.pod, self.hold.as_deref().unwrap_or("is stopping"))
    }
}
