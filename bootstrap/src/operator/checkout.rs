//! What a copy of the cluster directory can show of the changes that it has seen.

use crate::host::write_atomically;
use anyhow::{Context, Result};
use nodeseed_core::model::changes::ChangeHistory;
use nodeseed_core::problem::BadInput;
use nodeseed_protocol::text;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Stdio};

/// Fit for git: whoever pulls it has the change too.
const APPLIED_FILE: &str = "applied.json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Applied {
    format: u32,
    change: String,
}

#[derive(Default)]
pub(crate) struct Checkout {
    /// The id of the last change that `apply` made or found here.
    change: Option<String>,
    /// Its git commit, if that holds all that is applied.
    pub commit: Option<String>,
    ancestors: BTreeSet<String>,
}

impl Checkout {
    /// `sets` are this run's `--set`s.
    pub(crate) fn read(dir: &Path, sets: &[String]) -> Result<Self> {
        // The raw form names the parents of a shallow clone's oldest commit too.
        let log = git(dir, &["log", "--pretty=raw", "--no-color", "--no-decorate", "--max-count=5000"]);
        let log = log.unwrap_or_default();
        let commits =
            || log.lines().filter_map(|line| line.strip_prefix("commit ").or(line.strip_prefix("parent ")));
        let is_committed = sets.is_empty()
            && git(dir, &["ls-files", "--error-unmatch", crate::documents::directory::SPEC_FILE]).is_some()
            && git(dir, &["diff", "--quiet", "HEAD", "--", ":/", &format!(":!{APPLIED_FILE}")]).is_some();
        Ok(Self {
            change: read_applied(&dir.join(APPLIED_FILE))?,
            commit: commits().next().filter(|_| is_committed).map(String::from),
            ancestors: commits().map(String::from).collect(),
        })
    }

    pub(crate) fn has_seen(&self, history: &ChangeHistory) -> bool {
        self.change == history.latest || history.commits.iter().any(|commit| self.ancestors.contains(commit))
    }

    pub(crate) fn note(&self, dir: &Path, change: String) -> Result<()> {
        if self.change.as_ref() == Some(&change) {
            return Ok(());
        }
        let text = format!("{:#}\n", serde_json::json!(Applied { format: FORMAT, change }));
        write_atomically(&dir.join(APPLIED_FILE), 0o644, text.as_bytes())
    }
}

fn read_applied(path: &Path) -> Result<Option<String>> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let applied = serde_json::from_str::<Applied>(&text::lossy(&bytes)).ok();
    let unreadable = || {
        let fix = "delete it, or use the nodeseed that wrote it";
        BadInput(format!("{} is damaged or of a newer format: {fix}. Nothing was changed", path.display()))
    };
    Ok(Some(applied.filter(|applied| applied.format == FORMAT).ok_or_else(unreadable)?.change))
}

/// None if it says no, and where there is no repository or no git.
fn git(dir: &Path, arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").current_dir(dir).args(arguments).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| text::lossy(&output.stdout).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn history(commit: Option<String>) -> ChangeHistory {
        let mut history = ChangeHistory::default();
        (history.latest, history.commits) = (Some("latest".into()), Vec::from_iter(commit));
        history
    }

    #[test]
    fn a_clone_has_seen_the_commits_that_it_comes_after() {
        let home = tempfile::tempdir().unwrap();
        let run = |dir: &str, line: &str| {
            let line = format!("-c user.name=t -c user.email=t@example.net -c commit.gpgsign=false {line}");
            git(&home.path().join(dir), &Vec::from_iter(line.split(' '))).expect(&line);
        };
        let read = |dir: &str| Checkout::read(&home.path().join(dir), &[]).unwrap();
        let edit = |text: &str| std::fs::write(home.path().join("origin/cluster.yaml"), text).unwrap();
        let commit = |text: &str| {
            edit(text);
            assert_eq!(read("origin").commit, None, "{text} is not committed yet");
            run("origin", "add cluster.yaml");
            run("origin", "commit --message=edit");
        };
        run("", "init origin");
        commit("first");
        run("", "clone origin stale");
        commit("second");
        let applied = history(read("origin").commit);
        commit("third");
        run("", "clone origin fresh");
        run("", "clone --no-local --depth=1 origin shallow");
        assert_eq!(
            ["stale", "fresh", "shallow"].map(|dir| read(dir).has_seen(&applied)),
            [false, true, true]
        );
        assert_eq!(Checkout::read(&home.path().join("fresh"), &["a=b".into()]).unwrap().commit, None);
    }

    #[test]
    fn a_directory_remembers_its_change_however_the_file_is_saved() {
        let dir = tempfile::tempdir().unwrap();
        let has_seen = || Checkout::read(dir.path(), &[]).map(|checkout| checkout.has_seen(&history(None)));
        Checkout::default().note(dir.path(), "earlier".into()).unwrap();
        assert!(!has_seen().unwrap());
        Checkout::default().note(dir.path(), "latest".into()).unwrap();
        assert!(has_seen().unwrap());
        let path = dir.path().join(APPLIED_FILE);
        std::fs::write(&path, "\u{feff}{\"format\": 1,\r\n\r\n\"change\": \"latest\"}\r\n").unwrap();
        assert!(has_seen().unwrap());
        for text in ["<<<<<<< HEAD", "", r#"{"format": 2, "change": "latest"}"#] {
            std::fs::write(&path, text).unwrap();
            assert!(has_seen().unwrap_err().to_string().contains("applied.json is damaged"), "{text}");
        }
    }
}
