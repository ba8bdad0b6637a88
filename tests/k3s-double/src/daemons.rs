//! The real programs behind the double. In k3s they are part of the one process, so they die with it.

use std::cell::RefCell;
use std::fs::{self, File};
use std::os::unix::process::{CommandExt, parent_id};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::Child;

use crate::switches;

/// The hidden command through which a daemon is started.
pub const WRAPPER: &str = "double-daemon";

#[derive(Default)]
pub struct Daemons(RefCell<Vec<Daemon>>);

struct Daemon {
    name: &'static str,
    child: Child,
    log: PathBuf,
}

impl Daemons {
    pub fn start(&self, name: &'static str, args: &[String], data_dir: &Path) -> Result<()> {
        let log = data_dir.join(format!("server/double/{name}.log"));
        fs::create_dir_all(data_dir.join("server/double"))?;
        let output = File::create(&log)?;
        // An inherited NOTIFY_SOCKET would let the daemon report readiness for us.
        let child = tokio::process::Command::new("/proc/self/exe")
            .args([WRAPPER, &std::process::id().to_string()])
            .arg(switches::binary(name))
            .args(args)
            .env_clear()
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()?;
        self.0.borrow_mut().push(Daemon { name, child, log });
        Ok(())
    }

    /// Waits for any daemon to end, and returns its name and its log.
    pub async fn first_exit(&self) -> (&'static str, String) {
        loop {
            for daemon in self.0.borrow_mut().iter_mut() {
                if !matches!(daemon.child.try_wait(), Ok(None)) {
                    return (daemon.name, fs::read_to_string(&daemon.log).unwrap_or_default());
                }
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// Frees the daemons' ports. Only etcd gets notice, so that it can hand over its leadership.
    pub async fn stop(&self) {
        for mut daemon in self.0.take().into_iter().rev() {
            if let ("etcd", Some(id)) = (daemon.name, daemon.child.id()) {
                let _ = kill(Pid::from_raw(id.cast_signed()), Signal::SIGTERM);
                let _ = tokio::time::timeout(Duration::from_secs(3), daemon.child.wait()).await;
            }
            let _ = daemon.child.kill().await;
        }
    }
}

/// Becomes the daemon, which the kernel then kills when the double ends, however it ends.
pub fn exec_tied_to_parent(args: &[String]) -> Result<()> {
    let [parent, program, args @ ..] = args else { anyhow::bail!("{WRAPPER} needs a parent and a program") };
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    ensure!(parent_id().to_string() == *parent, "the double has already ended");
    Err(Command::new(program).args(args).exec()).with_context(|| format!("running {program}"))
}
