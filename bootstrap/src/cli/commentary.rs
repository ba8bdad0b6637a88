//! A running account of a wait, in plain lines.

use super::print;
use anyhow::Result;
use nodeseed_core::secret::scrub;
use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Instant;

pub(crate) struct Commentary {
    start: Instant,
    said: RefCell<HashMap<String, String>>,
    /// What to blame if time runs out.
    pub awaited: RefCell<String>,
}

impl Commentary {
    pub(crate) fn new() -> Self {
        Self { start: Instant::now(), said: RefCell::default(), awaited: RefCell::default() }
    }

    /// Whether the line differs from what was last said of the subject, which it now is.
    pub(crate) fn is_news(&self, subject: &str, line: &str) -> bool {
        self.said.borrow_mut().insert(subject.into(), line.into()).as_deref() != Some(line)
    }

    pub(crate) fn say(&self, subject: &str, line: String) -> Result<()> {
        if self.is_news(subject, &line) { self.print(&line) } else { Ok(()) }
    }

    pub(crate) fn print(&self, line: &str) -> Result<()> {
        print(format!(
            "{:>4} s  {}\n",
            self.start.elapsed().as_secs(),
            scrub(line).replace('\n', "\n        ")
        ))
    }

    pub(crate) fn has_mentioned(&self, subject: &str) -> bool {
        self.said.borrow().contains_key(subject)
    }
}
