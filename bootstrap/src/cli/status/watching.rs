//! Asks the seed again and again, and outlasts its silences.

use super::Screen;
use crate::net::Retry;
use crate::operator::overview::Overview;
use crate::operator::remote::Remote;
use anyhow::Result;
use nodeseed_core::problem::Problem;
use nodeseed_protocol::State;
use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};
use tokio::time::sleep;

const REFRESH: Duration = Duration::from_millis(250);
const ENDPOINT_EVERY: Duration = Duration::from_secs(3);

pub(crate) async fn await_seed(screen: &Screen, problem: Problem, retry: &mut Retry) -> Result<()> {
    screen.show_silence(&problem)?;
    screen.awaited().replace(problem.cause);
    sleep(retry.next_delay()).await;
    Ok(())
}

/// Returns the first overview of which `is_enough` says so.
pub(crate) async fn watch(
    remote: &Remote,
    screen: &Screen,
    mut is_enough: impl FnMut(&Overview) -> Result<bool>,
) -> Result<Overview> {
    let (is_established, warning) = (Cell::new(false), RefCell::new(None));
    let probe = async {
        loop {
            sleep(ENDPOINT_EVERY).await;
            warning.replace(if is_established.get() { remote.endpoint_warning().await } else { None });
        }
    };
    let ask = async {
        let mut retry = Retry::new();
        loop {
            let asked = Instant::now();
            let mut overview = match remote.full_overview().await {
                Ok(overview) => overview,
                Err(error) => {
                    await_seed(screen, Problem::of(&error), &mut retry).await?;
                    continue;
                }
            };
            retry.reset();
            is_established.set(overview.state == State::Established);
            overview.warnings.extend(warning.borrow().clone());
            if is_enough(&overview)? {
                return Ok(overview);
            }
            // The list of a large fleet takes a while, and is then asked for less often.
            sleep(REFRESH.max(4 * asked.elapsed())).await;
        }
    };
    tokio::select! {
        overview = ask => overview,
        never = probe => never,
    }
}
