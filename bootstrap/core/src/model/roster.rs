//! The part of the cluster state that says who the nodes are, and what the keeper has decided about each.

use super::node::{Node, Nodes};
use super::reports::{Job, Report, Terms};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Roster {
    /// Each keeper raises it before it looks at anything, and stops when it finds another value.
    pub term: u64,
    /// The one server that may be disturbed.
    pub budget: Option<String>,
    /// By the Node's name.
    pub nodes: BTreeMap<String, Entry>,
    pub removals: Vec<Removal>,
    /// A keeper of the first release has been at work, and its decisions are still only in labels.
    pub is_inherited: bool,
    /// What a newer keeper wrote.
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    pub uid: String,
    /// As first seen. None for a machine without nodeseed.
    pub id: Option<String>,
    pub is_server: bool,
    /// False for a node of the first release, which speaks through labels.
    pub signs: bool,
    /// The latest. None until the node has settled.
    pub report: Option<Report>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<Turn>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub departure: Option<Leaving>,
    /// The operator has ordered a reboot, which has yet to end.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reboots: bool,
    /// It halts changes until `apply` takes it away.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Kept until the next departure, since the node may move on before `remove` has looked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Refusal>,
    /// The keeper has cordoned it, or has tried to when its Node had this version. It undoes no other cordon.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cordon: Option<String>,
    /// The servers that had this Node before it was re-imaged.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_ids: Vec<String>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Turn {
    /// Until then the keeper may take it back.
    pub is_granted: bool,
    /// False if it is only for certificates, or for a job.
    pub changes: bool,
    pub drains: bool,
    pub is_woken: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Job>,
}

impl Turn {
    /// Unlike a renewal, it needs every other server well, and halts the others if it fails.
    pub fn disturbs(&self) -> bool {
        self.changes || self.job.is_some()
    }

    pub fn reboots(&self) -> bool {
        self.job.is_some_and(Job::is_reboot)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Leaving {
    pub terms: Terms,
    pub is_woken: bool,
    /// What holds it up, for `remove` to show.
    pub hold: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub reason: String,
    /// Only a later report is a new request.
    pub sequence: u64,
}

/// A server that is being taken out. This is never taken back, so a keeper that carries it out late does no harm.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Removal {
    pub name: String,
    pub member: Option<u64>,
    pub uid: Option<String>,
    /// The name of the server that waits for its place.
    pub replacement: Option<String>,
}

impl Leaving {
    pub fn new(terms: Terms) -> Self {
        Self { terms, is_woken: false, hold: None }
    }
}

impl Entry {
    pub fn sequence(&self) -> u64 {
        self.report.as_ref().map_or(0, |report| report.sequence)
    }

    pub fn pool(&self) -> Option<&str> {
        self.report.as_ref()?.pool.as_deref()
    }

    pub fn agrees(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.agrees)
    }

    pub fn is_granted(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.is_granted)
    }

    /// It runs the first release.
    pub fn is_released(&self) -> bool {
        !self.signs && self.id.is_some()
    }

    /// Its Node, and not another of the same name.
    pub fn node<'a>(&self, name: &str, nodes: &'a Nodes) -> Option<&'a Node> {
        nodes.get(name).map(|node| &**node).filter(|node| node.uid == self.uid)
    }

    pub fn is_live(&self, name: &str, nodes: &Nodes) -> bool {
        self.node(name, nodes).is_some_and(Node::is_live)
    }

    pub fn refuse(&mut self, reason: String) {
        (self.departure, self.refusal) = (None, Some(Refusal { reason, sequence: self.sequence() }));
    }
}

impl Roster {
    pub fn servers(&self) -> impl Iterator<Item = (&String, &Entry)> {
        self.nodes.iter().filter(|(_, entry)| entry.is_server)
    }

    pub fn is_server(&self, name: &str) -> bool {
        self.nodes.get(name).is_some_and(|entry| entry.is_server)
    }

    pub fn is_removing(&self, name: &str) -> bool {
        self.removals.iter().any(|removal| removal.name == name)
    }

    pub fn has_budget(&self, name: &str) -> bool {
        self.budget.as_deref() == Some(name)
    }

    /// Whether the node's pods are to go.
    pub fn drains(&self, name: &str) -> bool {
        self.nodes.get(name).is_some_and(|entry| {
            entry.turn.as_ref().is_some_and(|turn| turn.drains)
                || (entry.departure.is_some() && (!entry.is_server || self.has_budget(name)))
        })
    }
}
