//! Failures that say what to do about them.

use crate::secret::scrub;
use serde::{Deserialize, Serialize};

/// A cause and its remedy. Travels inside an `anyhow::Error`, and in a node's status.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{cause}")]
pub struct Problem {
    pub cause: String,
    pub fix: Option<String>,
}

impl Problem {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: Some(fix.into()) }
    }

    /// The whole chain of causes and the remedy in it, with secrets removed.
    pub fn of(error: &anyhow::Error) -> Self {
        let fix = error.downcast_ref::<Self>().and_then(|problem| problem.fix.as_deref());
        Self { cause: scrub(&format!("{error:#}")), fix: fix.map(scrub) }
    }
}

/// Bad input or usage: exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

/// A `--timeout` ran out: exit status 3.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TimedOut(pub String);
