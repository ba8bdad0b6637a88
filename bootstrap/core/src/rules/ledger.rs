//! Whom the cluster has admitted, and what it remembers of that.

use crate::model::admission::{Admission, Evidence};
use crate::rules::clauses::AdmissionClause;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// In `kube-system`, sealed with the server key.
pub const SECRET: &str = "nodeseed-admissions";
/// How long an approval holds for a machine that has no TPM to be remembered by.
pub const APPROVAL_LASTS: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// The latest admission of each node, by its id.
    pub nodes: BTreeMap<String, Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub admission: Admission,
    /// When a person approved this machine. None if nobody has, or once that is taken back.
    pub approved: Option<Timestamp>,
}

impl Ledger {
    /// Those of this node, or of this TPM.
    pub fn of<'a>(&'a self, node: &'a str, tpm: Option<&'a str>) -> impl Iterator<Item = &'a Entry> {
        let fits = move |it: &Admission| it.node == node || (tpm.is_some() && it.tpm.as_deref() == tpm);
        self.nodes.values().filter(move |entry| fits(&entry.admission))
    }

    /// False if it is no news. The seed can show any earlier admission again.
    pub fn note(&mut self, admission: &Admission, now: Timestamp) -> bool {
        let earlier = Vec::from_iter(self.of(&admission.node, admission.tpm.as_deref()));
        let is_old = now.duration_since(admission.made) >= APPROVAL_LASTS
            || earlier.iter().any(|entry| entry.admission.made >= admission.made);
        if is_old && AdmissionClause::ApprovalsCountOnce.holds() {
            return false;
        }
        let approved = match admission.evidence {
            Evidence::Code => Some(admission.made),
            Evidence::Remembered => earlier.iter().filter_map(|entry| entry.approved).max(),
            Evidence::ListedTpm | Evidence::Aws(_) => None,
        };
        self.forget(|other| other.tpm.is_some() && other.tpm == admission.tpm);
        self.nodes.insert(admission.node.clone(), Entry { admission: admission.clone(), approved });
        true
    }

    /// Takes approvals back, and counts them.
    pub fn forget(&mut self, is_meant: impl Fn(&Admission) -> bool) -> usize {
        self.nodes
            .values_mut()
            .filter(|entry| is_meant(&entry.admission))
            .filter_map(|entry| entry.approved.take())
            .count()
    }

    /// Drops what no rule will ask for again.
    pub fn prune(&mut self, has_node: impl Fn(&str) -> bool, now: Timestamp) {
        self.nodes.retain(|node, Entry { admission, approved }| {
            let is_remembered = approved.is_some() && admission.tpm.is_some();
            // An autoscaling group may admit thousands in a day.
            let kept = if matches!(admission.evidence, Evidence::Aws(_)) {
                APPROVAL_LASTS / 24
            } else {
                APPROVAL_LASTS
            };
            is_remembered || has_node(node) || now.duration_since(admission.made) < kept
        });
    }
}
