//! What a node tells the keeper, and the keeper a node. Both travel on the node's Node, signed for its uid.

use super::history::shortened;
use super::key_rotation::KeyStage;
use super::node::is_name;
use crate::spec::{Span, Version};
use jiff::Timestamp;
use nodeseed_protocol::{NodeKey, RoleKey, Signed, Verifier};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::net::IpAddr;

const LONGEST_FAILURE: usize = 1000;
pub const MOST_KEYS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    /// The node raises it when a turn or a departure ends, so that nothing from before can be played again.
    pub sequence: u64,
    /// None for an adopted server, which takes no turns.
    pub pool: Option<String>,
    /// Names the configuration that it runs.
    pub serial: u64,
    pub renews: bool,
    pub address: Option<IpAddr>,
    /// Of the programs that are installed.
    pub version: Option<Version>,
    /// Of the certificates that nodeseed renews.
    pub expires: Option<Timestamp>,
    /// Why its last turn failed.
    pub failure: Option<String>,
    /// It has journalled that it leaves, and will not take its Node's loss for a mishap.
    pub agrees: bool,
    /// It asks to leave.
    pub leaves: Option<Terms>,
    /// Its system wants a reboot, and its window is open.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reboots: bool,
    /// It has done the job of its last turn, and not given that back.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_worked: bool,
    /// The digests of the keys with which this server reads Secrets, the one that writes first. None if unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// After this it goes, whatever its pods' disruption budgets say.
    pub deadline: Span,
    /// With no deadline, how long its drain may be held before it is told to stay.
    pub patience: Option<Span>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct VerifiedReport {
    /// Of the key that signed it.
    pub id: String,
    /// The server key has signed it too.
    pub is_server: bool,
    pub report: Report,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Order {
    /// That of the report which it answers.
    pub sequence: u64,
    pub turn: Option<Grant>,
    /// The deadline by which it is to leave.
    pub leave: Option<Span>,
    /// Why it may not leave.
    pub refusal: Option<String>,
    /// The failure that halts the rollout.
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// The configuration to change to. None if the turn is only for its certificates, or for a job.
    pub serial: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<Job>,
}

/// What a turn is for, when it is for neither the spec nor certificates.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Job {
    OrderedReboot,
    RequiredReboot,
    /// Bring the key of the rotation with this number to this stage.
    Keys(u32, KeyStage),
}

impl Job {
    pub fn is_reboot(self) -> bool {
        !matches!(self, Self::Keys(..))
    }
}

impl Report {
    pub fn sign(&self, uid: &str, own: &NodeKey, role: &RoleKey) -> String {
        json!(Signed::new(&format!("report/{uid}"), json!(self).to_string(), Some(own), role)).to_string()
    }

    pub fn verify(annotation: &str, uid: &str, verifier: Verifier) -> Option<VerifiedReport> {
        let (signed, subject) = (serde_json::from_str::<Signed>(annotation).ok()?, format!("report/{uid}"));
        let report: Self = serde_json::from_str(&signed.text).ok()?;
        // The keeper stores what it is told.
        let is_small = report.pool.as_deref().is_none_or(is_name)
            && report
                .keys
                .as_ref()
                .is_none_or(|keys| signed.is_by_server(&subject, verifier) && keys.len() <= MOST_KEYS)
            && report.failure.as_ref().is_none_or(|failure| failure.len() <= 2 * LONGEST_FAILURE);
        let id = signed.node(&subject).filter(|_| is_small)?;
        Some(VerifiedReport { id, is_server: signed.is_by_server(&subject, verifier), report })
    }
}

/// A failure as a report may hold it.
pub fn failure_text(cause: &str) -> String {
    shortened(cause, LONGEST_FAILURE)
}

impl Order {
    pub fn sign(&self, uid: &str, server: &RoleKey) -> String {
        json!(Signed::new(&format!("order/{uid}"), json!(self).to_string(), None, server)).to_string()
    }

    pub fn verify(annotation: &str, uid: &str, verifier: Verifier) -> Option<Self> {
        let signed = serde_json::from_str::<Signed>(annotation).ok()?;
        signed
            .is_by_server(&format!("order/{uid}"), verifier)
            .then(|| serde_json::from_str(&signed.text).ok())?
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use nodeseed_protocol::RootKey;

    #[test]
    fn a_signature_holds_for_one_text_one_node_and_one_cluster() {
        let [keys, foreign] = [1, 2].map(|byte| RootKey::from_bytes([byte; 32]).keyring(0, 0));
        let (own, verifier) = (NodeKey::generate(), keys.agent.verifier());
        let report = Report { sequence: 7, ..Report::default() };
        let verdict = |text: &str, uid| Report::verify(text, uid, verifier).map(|it| (it.id, it.is_server));
        for (role, is_server) in [(&keys.server, true), (&keys.agent, false), (&foreign.server, false)] {
            let text = report.sign("uid", &own, role);
            assert_eq!(verdict(&text, "uid"), Some((own.node_id(), is_server)));
            assert_eq!(verdict(&text, "other"), None);
            assert_eq!(verdict(&text.replace(":7,", ":8,"), "uid"), None);
            assert_eq!(Order::verify(&text, "uid", verifier), None);

            let text = Order::default().sign("uid", role);
            assert_eq!(Order::verify(&text, "uid", verifier).is_some(), is_server);
            assert_eq!(Order::verify(&text, "other", verifier), None);
        }
        let huge = Report { failure: Some("x".repeat(9999)), ..report };
        assert_eq!(verdict(&huge.sign("uid", &own, &keys.agent), "uid"), None);
    }
}
