//! Log lines in the format of k3s, and the retry loop that produces most of them.

use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

use anyhow::Result;

pub fn line(level: &str, message: impl Display) {
    let line =
        format!("time=\"{:.0}\" level={level} msg={:?}\n", jiff::Timestamp::now(), message.to_string());
    // A service outlives whatever reads its log.
    let _ = std::io::stderr().write_all(line.as_bytes());
}

pub fn info(message: impl Display) {
    line("info", message);
}

pub fn warning(message: impl Display) {
    line("warning", message);
}

/// Tries until it works, quickly at first, logging every fifth failure after `prefix`.
pub async fn retry<T, F: Future<Output = Result<T>>>(prefix: &str, mut attempt: impl FnMut() -> F) -> T {
    let mut failures = 0;
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) if failures % 5 == 0 => info(format!("{prefix}: {error:#}")),
            Err(_) => {}
        }
        failures += 1;
        tokio::time::sleep(Duration::from_millis(if failures < 40 { 250 } else { 1000 })).await;
    }
}

/// Repeats `pass` for ever, logging a failure when it differs from the one before.
pub async fn repeat(name: &str, pause: Duration, mut pass: impl AsyncFnMut() -> Result<()>) -> Result<()> {
    let mut previous = None;
    loop {
        let failure = pass().await.err().map(|error| format!("{name}: {error:#}"));
        if let Some(message) = failure.as_ref().filter(|_| failure != previous) {
            line("error", message);
        }
        previous = failure;
        tokio::time::sleep(pause).await;
    }
}
