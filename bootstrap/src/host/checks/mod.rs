//! Whether a machine can run Kubernetes, and mending it where it cannot yet.

mod cgroups;
mod firewall;
mod kernel;
mod machine;
mod resolver;
mod swap;

use super::{Host, Needs};
use anyhow::{Result, bail};
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::names::CHECKS;
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub verdict: Verdict,
    pub detail: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// `Host::prepare` will put it right.
    Mendable,
    Warning,
    Broken,
}

enum State {
    Ok(String),
    Mendable(String),
    Warning(Problem),
    Broken(Problem),
}

impl Host {
    /// One finding for each check. Changes nothing.
    pub async fn examine(&self, needs: &Needs) -> Vec<Finding> {
        let mut findings = Vec::new();
        for check in CHECKS {
            let (verdict, Problem { cause: detail, fix }) = match self.state(check, needs).await {
                State::Ok(cause) => (Verdict::Ok, Problem { cause, fix: None }),
                State::Mendable(cause) => (Verdict::Mendable, Problem { cause, fix: None }),
                State::Broken(problem) if !needs.waives(check) => (Verdict::Broken, problem),
                State::Broken(Problem { cause, fix }) => {
                    (Verdict::Warning, Problem { cause: format!("{cause} (ignored)"), fix })
                }
                State::Warning(problem) => (Verdict::Warning, problem),
            };
            findings.push(Finding { check, verdict, detail, fix });
        }
        findings
    }

    /// Of the checks that cost nothing, and that a running node may come to fail.
    pub(crate) fn passing_problem(&self, needs: &Needs) -> Option<Problem> {
        let clock = machine::clock(jiff::Timestamp::now(), needs.seeds_time);
        [("clock", clock), ("resolver", resolver::state(self, needs))].into_iter().find_map(|found| {
            match found {
                (check, State::Broken(problem)) if !needs.waives(check) => Some(problem),
                _ => None,
            }
        })
    }

    /// Mends what it can, then fails naming all that is still broken and not waived.
    pub async fn prepare(&self, needs: &Needs) -> Result<()> {
        let (mut causes, mut fixes) = (Vec::new(), Vec::new());
        for check in CHECKS {
            let state = match self.state(check, needs).await {
                State::Mendable(_) | State::Broken(_) => self.mend_and_look_again(check, needs).await,
                settled => settled,
            };
            match state {
                State::Broken(Problem { cause, fix }) if !needs.waives(check) => {
                    causes.push(format!("{check}: {cause}"));
                    let waive = || format!("put that right, or add {check} to host.ignoreChecks");
                    fixes.push(fix.unwrap_or_else(waive));
                }
                State::Broken(problem) | State::Warning(problem) => {
                    self.report(format!("warning: {check}: {problem}"));
                }
                State::Ok(_) | State::Mendable(_) => {}
            }
        }
        if !causes.is_empty() {
            bail!(Problem::new(format!("this host is not ready: {}", causes.join("; ")), fixes.join("; ")));
        }
        cgroups::forget_reboot(self, needs).await
    }

    async fn state(&self, check: &str, needs: &Needs) -> State {
        let state = match check {
            "clock" => Ok(machine::clock(jiff::Timestamp::now(), needs.seeds_time)),
            "hostname" => Ok(machine::name(self, needs)),
            "programs" => Ok(machine::programs(self, needs)),
            "storage" => machine::storage(self, needs),
            "selinux" => Ok(machine::selinux(self, needs)),
            "modules" => Ok(kernel::modules(self, needs)),
            "sysctls" => Ok(kernel::sysctls(self, needs)),
            "swap" => Ok(swap::state(self, needs).await),
            "resolver" => Ok(resolver::state(self, needs)),
            "firewall" => firewall::state(self, needs).await,
            _ => Ok(cgroups::state(self, needs)),
        };
        state.unwrap_or_else(|error| State::Broken(Problem::of(&error)))
    }

    async fn mend_and_look_again(&self, check: &str, needs: &Needs) -> State {
        let mended = match check {
            "modules" => kernel::load_modules(self, needs).await,
            "sysctls" => kernel::set_sysctls(self, needs).await,
            "swap" => swap::turn_off(self).await,
            "resolver" => resolver::mend(self, needs),
            "firewall" => self.mend_firewall(needs).await,
            "cgroups" => cgroups::mend(self, needs).await,
            _ => Ok(()),
        };
        match mended {
            Ok(()) => self.state(check, needs).await,
            Err(error) => State::Broken(Problem::of(&error)),
        }
    }
}

fn listed<Item: ToString>(items: impl IntoIterator<Item = Item>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
