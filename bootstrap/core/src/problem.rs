//! Failures that say what to do about them.

use crate::secret::scrub;
use serde::{Deserialize, Serialize};

/// How the kernel's refusals read, from us or from a program that we ran, and their remedies.
const OF_ANY_MACHINE: [(&str, &str); 7] = [
    ("no space left on device", "free some space there, or give the machine a larger disk"),
    ("disk quota exceeded", "free some space there, or raise the quota"),
    (
        "read-only file system",
        "mount something writable there; if the disk has failed, `nodeseed logs DIR NODE --unit kernel` says so",
    ),
    ("exec format error", "that program is for another architecture: correct the image or the mirror"),
    ("cannot allocate memory", "give the machine more memory"),
    ("too many open files", "raise the limit on open files, and fs.inotify.max_user_instances"),
    ("input/output error", "check the disk: `nodeseed logs DIR NODE --unit kernel` says more"),
];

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
        let cause = scrub(&format!("{error:#}"));
        let lower = cause.to_lowercase();
        let usual = OF_ANY_MACHINE.iter().find(|(words, _)| lower.contains(words)).map(|(_, fix)| *fix);
        Self { cause, fix: fix.or(usual).map(scrub) }
    }

    /// As lines that go below another. None of them can pass for anything else.
    pub fn indented(&self) -> String {
        let part = |label: &str, text: &str| format!("\n  {label}: {}", text.replace('\n', "\n    "));
        part("problem", &self.cause) + &self.fix.as_ref().map(|fix| part("fix", fix)).unwrap_or_default()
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

/// The cluster is not as its directory says, and `--exit-code` asked: exit status 4.
#[derive(Debug, thiserror::Error)]
#[error("the cluster differs from cluster.yaml")]
pub struct Drift;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_gets_its_remedy_unless_a_better_one_is_known() {
        let full = || anyhow::Error::from(std::io::Error::from_raw_os_error(28));
        assert!(Problem::of(&full().context("cannot write /etc/x")).fix.unwrap().contains("larger disk"));
        assert_eq!(Problem::of(&full().context(Problem::new("no", "ours"))).fix.unwrap(), "ours");
    }
}
