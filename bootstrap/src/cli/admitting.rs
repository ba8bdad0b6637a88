//! Admits machines for as long as `up` or `approve --watch` runs.

use super::print;
use super::status::Screen;
use crate::log::say;
use crate::net::Retry;
use crate::operator::approvals::Approvals;
use crate::operator::overview::Overview;
use crate::operator::remote::Remote;
use anyhow::Result;
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::admission::Approval;
use nodeseed_core::secret::scrub;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;
use tokio::time::sleep;

const REFRESH: Duration = Duration::from_secs(1);

/// `show` gets the lines for the log.
pub(super) async fn admit_by_rules(
    remote: &Remote,
    show: impl Fn(&Overview, &[String]) -> Result<()>,
) -> Result<Infallible> {
    let (mut approvals, mut retry, mut failures) = (Approvals::new(remote), Retry::new(), 0);
    loop {
        let round = async {
            let (overview, listing) = remote.await_applicants().await?;
            anyhow::Ok((approvals.decide_by_rules(&overview, &listing).await?, overview))
        };
        match round.await {
            Ok((lines, overview)) => {
                show(&overview, &Vec::from_iter(lines.iter().map(|line| scrub(line))))?;
                retry.reset();
                failures = 0;
            }
            Err(error) => {
                failures += 1;
                if failures == 3 {
                    say(&format!("warning: cannot admit machines: {}", Problem::of(&error).cause));
                }
                sleep(retry.next_delay()).await;
            }
        }
        sleep(REFRESH).await;
    }
}

/// Asks once about each machine that only a person can let in.
pub(super) async fn ask_about_machines(remote: &Remote, screen: &Screen) -> Result<Infallible> {
    let (mut approvals, mut asked) = (Approvals::new(remote), BTreeSet::new());
    loop {
        let waiting =
            remote.await_applicants().await.map(|(overview, _)| overview.waiting).unwrap_or_default();
        let Some(machine) = waiting.into_iter().find(|it| it.is_approvable && asked.insert(it.code.clone()))
        else {
            sleep(REFRESH).await;
            continue;
        };
        let _held = screen.hold()?;
        print(format!(
            "{}, asks to be admitted.\nDoes its console show the code {}? [y/N] ",
            machine.described(),
            machine.code
        ))?;
        if ["y", "yes"].contains(&typed_line().await.trim().to_lowercase().as_str()) {
            let outcome = approvals.approve(&machine.code, &Approval { pool: machine.pool }).await;
            print(outcome.unwrap_or_else(|error| Problem::of(&error).cause) + "\n")?;
        }
    }
}

/// On a thread of its own, for which the program's end does not wait.
async fn typed_line() -> String {
    let (sender, line) = tokio::sync::oneshot::channel();
    std::thread::spawn(|| {
        sender.send(std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default())
    });
    line.await.unwrap_or_default()
}
