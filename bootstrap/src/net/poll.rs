//! Asks again and again, within a time limit.

use anyhow::{Context, Result};
use std::time::Duration;
use tokio::time::{Instant, sleep_until, timeout_at};

const POLL: Duration = Duration::from_millis(200);

/// On a slow machine, the asking must leave the processor to what is awaited.
pub(crate) fn pause_after(began: Instant) -> Duration {
    (4 * began.elapsed()).clamp(POLL, 10 * POLL)
}

/// Polls something local until it succeeds. When time runs out, its last failure is the cause.
pub(crate) async fn poll<T>(
    awaited: &str,
    patience: Duration,
    mut check: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let deadline = Instant::now() + patience;
    let (mut last, mut began) = (anyhow::anyhow!("no answer"), Instant::now());
    while let Ok(attempt) = timeout_at(deadline, check()).await {
        match attempt {
            Ok(value) => return Ok(value),
            Err(error) => last = error,
        }
        let next = Instant::now() + pause_after(began);
        if next >= deadline {
            break;
        }
        sleep_until(next).await;
        began = next;
    }
    Err(last).with_context(|| format!("waited {} s for {awaited}", patience.as_secs()))
}
