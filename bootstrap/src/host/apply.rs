//! Carries out steps in order.

use super::Host;
use super::install::Fetched;
use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use nodeseed_core::model::step::{Content, ServiceState, Step};
use std::path::Path;
use tokio::sync::mpsc;

const DOWNLOADS_AT_ONCE: usize = 3;

/// A step calls this once it knows that it will change something, and before it does.
pub(super) type Intent<'a> = &'a dyn Fn() -> Result<()>;
/// One for each `Install` step, in their order.
type Arrivals = mpsc::UnboundedReceiver<Result<Option<Fetched>>>;

impl Host {
    /// True if anything had to be changed. A `Run` step does not count. Downloads go on beside the earlier steps.
    pub async fn apply(&self, steps: &[Step]) -> Result<bool> {
        let (arrived, arrivals) = mpsc::unbounded_channel();
        let artifacts =
            steps.iter().filter_map(|step| if let Step::Install(it) = step { Some(it) } else { None });
        let fetching = async {
            let mut all = stream::iter(artifacts).map(|it| self.fetch(it)).buffered(DOWNLOADS_AT_ONCE);
            while let Some(fetched) = all.next().await {
                let _ = arrived.send(fetched);
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            changed = Box::pin(self.apply_in_order(steps, arrivals)) => changed,
            never = Box::pin(fetching) => never,
        }
    }

    /// Writes units, and leaves it to a later reload that systemd reads them. One takes it half a second.
    pub(crate) async fn write_unread(&self, files: &[Step]) -> Result<()> {
        for file in files {
            if self.carry_out(file, &mut mpsc::unbounded_channel().1, &|| Ok(())).await? {
                self.report(file);
                self.relabel(file).await?;
            }
        }
        Ok(())
    }

    async fn apply_in_order(&self, steps: &[Step], mut arrivals: Arrivals) -> Result<bool> {
        let mut changed = false;
        for (index, step) in steps.iter().enumerate() {
            let intent = || self.note_consequences(step, &steps[index + 1..]);
            if let Step::Run(command) = step {
                self.reload_units_if_due().await?;
                self.report(step);
                let _task = self.begin(format!("running {}", command.title()));
                self.run(command).await?;
            } else if self
                .carry_out(step, &mut arrivals, &intent)
                .await
                .with_context(|| format!("cannot {step}"))?
            {
                self.report(step);
                self.relabel(step).await?;
                changed = true;
            }
        }
        self.reload_units_if_due().await?;
        Ok(changed)
    }

    async fn carry_out(&self, step: &Step, arrivals: &mut Arrivals, intent: Intent<'_>) -> Result<bool> {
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
            Step::Install(artifact) => match arrivals.recv().await.context("it was not fetched")?? {
                Some(fetched) => self.install(artifact, fetched, intent).await,
                None => Ok(false),
            },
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
