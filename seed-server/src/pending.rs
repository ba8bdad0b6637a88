//! What waits among one cluster's exchanges, held in memory for those who wait for it. Each kind of waiter has a
//! channel of its own, so that strangers' questions wake no agent.

use crate::store::{Entry, Standing};
use nodeseed_protocol::{Caller, Topic, sha256_hex};
use std::collections::{BTreeSet, HashMap, HashSet};
use tokio::sync::watch;

#[derive(Default)]
pub struct Pending {
    pub entries: watch::Sender<Vec<Entry>>,
    /// The ids of the questions that have no answer.
    unanswered: watch::Sender<HashSet<String>>,
    /// By node, a tag of its requests.
    requests: watch::Sender<HashMap<String, String>>,
    /// A tag of the list of admissions.
    admissions: watch::Sender<String>,
}

fn tag(ids: BTreeSet<&str>) -> String {
    if ids.is_empty() { String::new() } else { sha256_hex(String::from_iter(ids))[..16].into() }
}

fn set<T: PartialEq>(channel: &watch::Sender<T>, value: T) {
    if *channel.borrow() != value {
        channel.send_replace(value);
    }
}

impl Pending {
    /// Takes only what is already durable, and only on the store's thread, so that it never goes back.
    pub fn show(&self, entries: Vec<Entry>) {
        let waiting = || entries.iter().filter(|entry| entry.standing == Standing::Waiting);
        let mut requests: HashMap<&str, BTreeSet<&str>> = HashMap::new();
        for entry in waiting().filter(|entry| entry.topic == Topic::Requests) {
            requests.entry(&entry.node).or_default().insert(&entry.id);
        }
        set(&self.requests, requests.into_iter().map(|(node, ids)| (node.into(), tag(ids))).collect());
        // An approval keeps its question's id, so it counts by its node.
        let listed = entries.iter().filter_map(|entry| match (entry.topic, entry.standing) {
            (Topic::Admissions, Standing::Waiting) => Some(entry.id.as_str()),
            (Topic::Admissions, Standing::Approved) => Some(entry.node.as_str()),
            _ => None,
        });
        set(&self.admissions, tag(listed.collect()));
        set(&self.unanswered, waiting().map(|entry| entry.id.clone()).collect());
        self.entries.send_replace(entries);
    }

    pub fn has_requests(&self, node: &str) -> bool {
        self.requests.borrow().contains_key(node)
    }

    pub fn inbox_tag(&self, caller: Caller, node: &str) -> String {
        let own = self.requests.borrow().get(node).cloned().unwrap_or_default();
        if caller == Caller::Agent { own } else { own + &self.admissions.borrow() }
    }

    /// Returns once the node's inbox has another tag than `heard`.
    pub async fn await_inbox(&self, caller: Caller, node: &str, heard: &str) {
        let (mut requests, mut admissions) = (self.requests.subscribe(), self.admissions.subscribe());
        while self.inbox_tag(caller, node) == heard {
            tokio::select! {
                _ = requests.changed() => {}
                _ = admissions.changed(), if caller != Caller::Agent => {}
            }
        }
    }

    pub fn is_unanswered(&self, id: &str) -> bool {
        self.unanswered.borrow().contains(id)
    }

    /// Also returns if there is no such question.
    pub async fn await_answer(&self, id: &str) {
        let _ = self.unanswered.subscribe().wait_for(|unanswered| !unanswered.contains(id)).await;
    }
}
