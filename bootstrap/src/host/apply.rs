//! Carries out steps in order.

use super::Host;
use anyhow::{Context, Result};
use nodeseed_core::model::step::{Content, ServiceState, Step};
use std::path::Path;

/// A step calls this once it knows that it will change something, and before it does.
pub(super) type Intent<'a> = &'a dyn Fn() -> Result<()>;

impl Host {
    /// True if anything had to be changed. A `Run` step does not count.
    pub async fn apply(&self, steps: &[Step]) -> Result<bool> {
        let mut changed = false;
        for (index, step) in steps.iter().enumerate() {
            let intent = || self.note_consequences(step, &steps[index + 1..]);
            if let Step::Run(command) = step {
                self.reload_units_if_due().await?;
                self.report(step);
                let _task = self.begin(format!("running {}", command.title()));
                self.run(command).await?;
            } else if self.carry_out(step, &intent).await.with_context(|| format!("cannot {step}"))? {
                self.report(step);
                self.relabel(step).await?;
                changed = true;
            }
        }
        self.reload_units_if_due().await?;
        Ok(changed)
    }

    async fn carry_out(&self, step: &Step, intent: Intent<'_>) -> Result<bool> {
        let ids = |name: &Option<String>| {
            name.as_deref().map(|name| self.user(name).map(|user| (user.uid, user.gid))).transpose()
        };
        match step {
            Step::File { path, mode, owner, body: Content::Public(text) | Content::Private(text) } => {
                self.put_file(path, *mode, ids(owner)?, text, intent)
            }
            Step::Block { path, owner, text } => self.put_block(path, ids(owner)?, text, intent),
            Step::Directory { path, mode, owner } => self.put_directory(path, *mode, ids(owner)?),
            Step::Link { path, target } => self.put_link(path, target),
            Step::Remove { path } => self.remove(path, intent),
            Step::Install(artifact) => self.install(artifact, intent).await,
            Step::SystemUser { name } => self.add_system_user(name).await,
            Step::Service { name, state } => self.set_service(name, *state).await,
            Step::Run(_) => Ok(false),
        }
    }

    /// Written down first, so that a run that dies after the change is finished by the next.
    fn note_consequences(&self, step: &Step, later: &[Step]) -> Result<()> {
        if step.path().is_some_and(is_systemd_unit) {
            self.note_reload_due()?;
        }
        later.iter().try_for_each(|step| match step {
            Step::Service { name, state: ServiceState::Current } => self.note_restart_due(name),
            _ => Ok(()),
        })
    }

    /// A file that is renamed into place has its directory's SELinux label, not its own.
    async fn relabel(&self, step: &Step) -> Result<()> {
        let Some(path) = step.path().filter(|path| self.selinux_enforcing() && self.exists(path)) else {
            return Ok(());
        };
        if self.which("restorecon").is_some() {
            self.call("restorecon", &[&path.to_string_lossy()]).await?;
        }
        Ok(())
    }
}

fn is_systemd_unit(path: &Path) -> bool {
    path.ancestors().any(|directory| directory.ends_with("systemd/system"))
}
