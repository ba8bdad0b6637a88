//! Says each of the keeper's failures once, and paces the attempts that follow it.

use crate::kube::pause_asked_by;
use crate::log::say;
use crate::net::Retry;
use anyhow::Result;
use tokio::time::sleep;

/// By task: what was last said, and the next pause.
#[derive(Default)]
pub(crate) struct FailureLog(std::collections::BTreeMap<&'static str, (String, Retry)>);

impl FailureLog {
    /// Whether it failed.
    pub(crate) async fn note(&mut self, task: &'static str, result: Result<()>) -> bool {
        let Err(error) = result else {
            self.0.remove(task);
            return false;
        };
        let (said, retry) = self.0.entry(task).or_insert_with(|| (String::new(), Retry::new()));
        let complaint = format!("keeper: cannot {task}: {error:#}");
        if *said != complaint {
            say(&complaint);
            *said = complaint;
        }
        sleep(retry.next_delay().max(pause_asked_by(&error).unwrap_or_default())).await;
        true
    }
}
