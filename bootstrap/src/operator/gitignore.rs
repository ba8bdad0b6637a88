//! Keeps keys out of git. Whoever writes one calls this first.

use crate::host::write_atomically;
use anyhow::{Context, Result, ensure};
use nodeseed_core::problem::BadInput;
use nodeseed_protocol::text;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;
use std::process::{Command, Stdio};

/// How `write_atomically` starts the name of a file while it writes it.
pub(crate) const TEMPORARY_PREFIX: &str = ".nodeseed-";

/// Adds the missing patterns to the directory's `.gitignore`, and one for what a killed run leaves.
pub(crate) fn add(dir: &Path, patterns: impl IntoIterator<Item = String>) -> Result<()> {
    let path = dir.join(".gitignore");
    let before = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    if path.is_symlink() {
        // git does not follow it.
        write_atomically(&path, 0o644, &before)?;
    }
    let text = text::lossy(&before);
    // A later `!` line may undo any pattern.
    let mut in_force: std::collections::HashSet<_> =
        text.lines().rev().take_while(|line| !line.starts_with('!')).map(String::from).collect();
    let wanted = patterns.into_iter().chain([format!("{TEMPORARY_PREFIX}*")]);
    let missing: Vec<_> = wanted.filter(|pattern| in_force.insert(pattern.clone())).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    // One appending write, so that two runs at once keep each other's lines.
    let append = || {
        let mut file = File::options().append(true).create(true).open(&path)?;
        if before.is_empty() && nix::unistd::geteuid().is_root() {
            // A run under sudo must not lock out the next one without.
            let owner = dir.metadata()?;
            let _ = fchown(&file, Some(owner.uid()), Some(owner.gid()));
        }
        file.write_all(format!("{gap}# These hold secrets.\n{}\n", missing.join("\n")).as_bytes())?;
        file.sync_all()?;
        File::open(dir)?.sync_all()
    };
    append().with_context(|| format!("cannot write {}", path.display()))
}

/// The pattern for this path below the directory, and for no other.
pub(crate) fn exactly(path: &str) -> String {
    let escape = |c| match c {
        '\\' | '*' | '?' | '[' | ' ' => format!("\\{c}"),
        '\n' | '\r' => "?".into(),
        _ => c.to_string(),
    };
    format!("/{}", path.trim_start_matches('/').chars().map(escape).collect::<String>())
}

/// No pattern hides a file that git tracks. One with a filter, as git-crypt gives it, is there on purpose.
pub(crate) fn refuse_tracked<'a>(dir: &Path, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let mut git = Command::new("git");
    git.arg("-C").arg(dir).args(["-c", "core.fsmonitor=false", "ls-files", "-z", "--", ":(attr:!filter)"]);
    // With no git, or no repository, nothing is tracked.
    let listed = git.stdin(Stdio::null()).output().map(|output| output.stdout).unwrap_or_default();
    let listed: std::collections::HashSet<_> = listed.split(|byte| *byte == 0).collect();
    let tracked = names.into_iter().filter(|name| listed.contains(name.as_bytes()));
    let tracked: Vec<_> = tracked.map(|name| dir.join(name).display().to_string()).collect();
    let tracked = shlex::try_join(tracked.iter().map(String::as_str))?;
    ensure!(
        tracked.is_empty(),
        BadInput(format!(
            "git tracks {tracked}, so it would commit the key that belongs there\n\
             fix: run `git rm --cached {tracked}`, and take any key that was committed for leaked"
        ))
    );
    Ok(())
}
