//! Our marked lines in a file that others write too.

use super::Host;
use super::apply::Intent;
use super::atomic::Owner;
use super::files::unless_gone;
use super::paths::LastLink;
use anyhow::{Result, ensure};
use std::path::Path;

const BEGIN: &str = "# BEGIN nodeseed";
const PODS: &str = "/var/lib/kubelet/pods";
const END: &str = "# END nodeseed";

impl Host {
    pub(super) fn put_block(
        &self,
        path: &Path,
        owner: Option<Owner>,
        text: &str,
        intent: Intent,
    ) -> Result<bool> {
        ensure!(!text.lines().any(|line| [BEGIN, END].contains(&line.trim())), "the text holds a marker");
        self.edit(path, owner, intent, |old| with_block(old, text))
    }

    /// A pod on the host's network gets a copy of /etc/hosts when it starts. The copy is mounted, so it is
    /// written in place.
    pub(crate) fn put_block_in_pods(&self, text: &str) -> Result<()> {
        for pod in self.list(PODS) {
            let path = Path::new(PODS).join(pod).join("etc-hosts");
            let old = self.text(&path);
            let new = with_block(format!("{old}\n").as_bytes(), text);
            if old.contains(BEGIN) && new.trim_ascii_end() != old.as_bytes() {
                unless_gone(std::fs::write(self.resolve(&path, LastLink::Keep)?, new))?;
            }
        }
        Ok(())
    }
}

/// The block stays where it was. A marker that lost its partner goes alone, so no line of the user's does.
fn with_block(old: &[u8], text: &str) -> Vec<u8> {
    let mut kept: Vec<&[u8]> = Vec::new();
    let (mut first, mut open) = (None, None);
    for line in old.split_inclusive(|byte| *byte == b'\n') {
        if line.trim_ascii() == BEGIN.as_bytes() {
            first.get_or_insert(kept.len());
            open = Some(kept.len());
        } else if line.trim_ascii() == END.as_bytes() {
            kept.truncate(open.take().unwrap_or(kept.len()));
        } else {
            kept.push(line);
        }
    }
    let (before, after) = kept.split_at(first.unwrap_or(kept.len()));
    let mut new = before.concat();
    if !text.is_empty() {
        if new.last().is_some_and(|byte| *byte != b'\n') {
            new.push(b'\n');
        }
        new.extend(format!("{BEGIN}\n{}\n{END}\n", text.trim_end_matches('\n')).bytes());
    }
    new.extend(after.concat());
    new
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_lines_change() {
        let expand = |text: &str| text.replace('<', BEGIN).replace('>', END).into_bytes();
        for (old, text, new) in [
            ("", "x", "<\nx\n>\n"),
            ("a", "x\n", "a\n<\nx\n>\n"),
            ("a\r\n<\r\nold\r\n>\r\nb", "x", "a\r\n<\nx\n>\nb"),
            ("a\n<\nold\n>\nb\n<\nold\n>\n", "", "a\nb\n"),
            ("a\n<\ntheirs\n", "x", "a\n<\nx\n>\ntheirs\n"),
            ("a\n>\n<\ntheirs\n<\nold\n>\n", "", "a\ntheirs\n"),
            ("a", "", "a"),
        ] {
            assert_eq!(with_block(&expand(old), text), expand(new), "{old:?}");
            assert_eq!(with_block(&expand(new), text), expand(new), "{new:?}");
        }
    }
}
