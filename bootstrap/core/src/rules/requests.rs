//! Which requests a node heeds. The seed that carries them, and every agent, may be hostile.

use crate::model::requests::NodeRequest;
use crate::problem::Problem;
use nodeseed_protocol::{PublicKey, Question, Topic};
use std::collections::BTreeMap;

/// How long the operator lets a request hold.
pub const LIFETIME_MS: u64 = 60_000;
/// Within that time.
const MOST_HEEDED: usize = 120;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unheeded {
    Forged,
    /// It was for an earlier run of nodeseed, or its time is over.
    Lapsed,
    /// The seed repeats a request until it has the answer.
    Repeated,
    TooMany,
}

/// What one run of nodeseed remembers.
pub struct Requests {
    cluster: PublicKey,
    node: String,
    process: String,
    /// By id, when each lapses.
    heeded: BTreeMap<String, u64>,
}

impl Requests {
    pub fn new(cluster: PublicKey, node: String, process: String) -> Self {
        Self { cluster, node, process, heeded: BTreeMap::new() }
    }

    pub fn judge(&mut self, question: &Question, now_ms: u64) -> Result<NodeRequest, Unheeded> {
        let subject = Topic::Requests.question_subject(&self.cluster.root_id(), &self.node);
        if question.node != self.node || !question.signed.is_by_server(&subject, self.cluster.verifier) {
            return Err(Unheeded::Forged);
        }
        let request: NodeRequest = serde_json::from_str(&question.signed.text).or(Err(Unheeded::Forged))?;
        self.heeded.retain(|_, lapses_ms| *lapses_ms > now_ms);
        if request.process != self.process || request.lapses_ms <= now_ms {
            Err(Unheeded::Lapsed)
        } else if self.heeded.contains_key(&question.id()) {
            Err(Unheeded::Repeated)
        } else if self.heeded.len() >= MOST_HEEDED {
            Err(Unheeded::TooMany)
        } else {
            self.heeded.insert(question.id(), request.lapses_ms);
            Ok(request)
        }
    }
}

/// A node that the cluster may count on reboots in a turn, unless the operator insists.
pub fn may_reboot(has_begun: bool, is_adopted: bool, forced: bool) -> Result<(), Problem> {
    match (has_begun && !forced, is_adopted) {
        (_, true) => {
            Err(Problem::new("it is adopted, so nodeseed never restarts it", "reboot it as you did before"))
        }
        (true, _) => Err(Problem::new(
            "the cluster may count on it",
            "to reboot it with no drain and no turn, add --now",
        )),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::requests::Ask;
    use nodeseed_protocol::{RoleKey, RootKey, Signed};

    fn question(key: &RoleKey, node: &str, process: &str, recipient: &str) -> Question {
        let ask = Ask::Reboot { forced: true };
        let request =
            NodeRequest { ask, process: process.into(), lapses_ms: 1000, recipient: recipient.into() };
        let subject = Topic::Requests.question_subject(&key.root_id(), node);
        Question {
            node: node.into(),
            signed: Signed::new(&subject, serde_json::json!(request).to_string(), None, key),
        }
    }

    #[test]
    fn a_request_counts_once_for_one_run_of_one_node_and_only_from_the_operator() {
        let [keys, others] = [1, 2].map(|byte| RootKey::from_bytes([byte; 32]).keyring(0, 0));
        let mut requests = Requests::new(PublicKey::of(&keys.agent), "n1".into(), "p1".into());
        let true_one = question(&keys.server, "n1", "p1", "ours");
        let mut redirected = true_one.clone();
        redirected.signed.text = redirected.signed.text.replace("ours", "theirs");
        for (question, now_ms, unheeded) in [
            (question(&keys.agent, "n1", "p1", ""), 0, Some(Unheeded::Forged)),
            (question(&others.server, "n1", "p1", ""), 0, Some(Unheeded::Forged)),
            (
                Question { node: "n1".into(), ..question(&keys.server, "n2", "p1", "") },
                0,
                Some(Unheeded::Forged),
            ),
            (redirected, 0, Some(Unheeded::Forged)),
            (question(&keys.server, "n1", "p0", ""), 0, Some(Unheeded::Lapsed)),
            (true_one.clone(), 0, None),
            (true_one.clone(), 999, Some(Unheeded::Repeated)),
            (Question { node: "n2".into(), ..true_one.clone() }, 999, Some(Unheeded::Forged)),
            (true_one, 1000, Some(Unheeded::Lapsed)),
        ] {
            assert_eq!(requests.judge(&question, now_ms).err(), unheeded, "{question:?}");
        }
        let heeded = (0..200)
            .filter(|n| requests.judge(&question(&keys.server, "n1", "p1", &n.to_string()), 0).is_ok());
        assert_eq!(heeded.count(), MOST_HEEDED);
    }

    #[test]
    fn only_a_node_that_nothing_counts_on_reboots_out_of_turn_unforced() {
        let allowed = [(false, false, false), (true, false, false), (true, false, true), (true, true, true)];
        assert_eq!(
            allowed.map(|(begun, adopted, forced)| may_reboot(begun, adopted, forced).is_ok()),
            [true, false, true, false]
        );
    }
}
