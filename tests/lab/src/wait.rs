use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

pub const fn minutes(count: u64) -> Duration {
    Duration::from_secs(60 * count)
}

/// Repeats `check` until it succeeds. Past the deadline, the error names `what` and the last failure.
pub fn eventually<T>(what: &str, deadline: Duration, mut check: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        let attempt = Instant::now();
        match check() {
            Ok(value) => return Ok(value),
            Err(error) if start.elapsed() > deadline => {
                return Err(error.context(format!("waited {deadline:?} in vain for {what}")));
            }
            // A costly check, such as a run of kubectl, would otherwise starve the nodes it waits for.
            Err(_) => sleep((attempt.elapsed() * 4).clamp(Duration::from_millis(50), Duration::from_secs(2))),
        }
    }
}
