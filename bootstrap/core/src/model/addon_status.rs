//! Where each add-on stands, as the keeper reports it.

use crate::problem::Problem;
use crate::secret::scrub;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Applying,
    Waiting,
    Ready,
    Removing,
    /// It is tried again, for ever.
    Failed,
    /// Reported by a newer nodeseed.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AddonStatus {
    pub name: String,
    pub state: State,
    pub waiting_for: Option<String>,
    pub problem: Option<Problem>,
}

/// Ends the cause of the one failure that leaves nothing undone.
pub const LEFT_OUT: &str = "is a pod network already, so flannel is left out";

impl AddonStatus {
    pub fn is_well(&self) -> bool {
        self.state == State::Ready || self.problem.as_ref().is_some_and(|it| it.cause.ends_with(LEFT_OUT))
    }
}

impl fmt::Display for AddonStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = format!("add-on {}: {}", self.name, format!("{:?}", self.state).to_lowercase());
        text.extend(self.waiting_for.iter().map(|awaited| format!(" for {awaited}")));
        text.extend(self.problem.as_ref().map(Problem::indented));
        f.write_str(&scrub(&text))
    }
}
