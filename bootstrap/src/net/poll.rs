//! Asks again and again, within a time limit.

use anyhow::{Context, Result};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout_at};

const POLL: Duration = Duration::from_millis(200);

/// Polls something local until it succeeds. When time runs out, its last failure is the cause.
pub(crate) async fn poll<T>(
    awaited: &str,
    patience: Duration,
    mut check: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let deadline = Instant::now() + patience;
    let mut last = anyhow::anyhow!("no answer");
    while let Ok(attempt) = timeout_at(deadline, check()).await {
        match attempt {
            Ok(value) => return Ok(value),
            Err(error) => last = error,
        }
        if Instant::now() + POLL >= deadline {
            break;
        }
        sleep(POLL).await;
    }
    Err(last).with_context(|| format!("waited {} s for {awaited}", patience.as_secs()))
}
