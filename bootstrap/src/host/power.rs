//! Reboots, and whether the system wants one.

use super::Host;
use anyhow::Result;
use nodeseed_core::model::facts::Init;
use nodeseed_core::model::step::{Command, Step};
use nodeseed_protocol::text;
use std::time::Duration;
use tokio::time::timeout;

/// Debian's and Ubuntu's, and SUSE's.
const FLAGS: [&str; 3] = ["/run/reboot-required", "/var/run/reboot-required", "/run/reboot-needed"];
const PATIENCE: Duration = Duration::from_secs(120);

impl Host {
    pub(crate) fn boot_id(&self) -> String {
        self.text("/proc/sys/kernel/random/boot_id")
    }

    /// Returns once the init system has been told.
    pub(crate) async fn reboot(&self) -> Result<()> {
        let command = match self.init() {
            Init::Systemd => Command::new("systemctl", &["reboot"]),
            Init::OpenRc => Command::new("reboot", &[]),
        };
        self.apply(&[Step::Run(command)]).await.map(drop)
    }

    pub fn has_reboot_flag(&self) -> bool {
        FLAGS.iter().any(|flag| self.exists(flag))
    }

    /// Asks the tools of Red Hat's family, and Flatcar's. That costs a process or two.
    pub async fn tools_want_reboot(&self) -> bool {
        let says = async |program: &str, args: &[&str], code: i32, words: &str| {
            let mut command = Command::new(program, args);
            command.env.insert("LC_ALL".into(), "C".into());
            let output = timeout(PATIENCE, self.output(&command)).await.ok().and_then(Result::ok);
            // Their errors have the same exit status as their answers.
            output.is_some_and(|it| it.status.code() == Some(code) && text::lossy(&it.stdout).contains(words))
        };
        says("needs-restarting", &["-r"], 1, "Reboot is required").await
            || (self.which("needs-restarting").is_none()
                && says("dnf", &["--cacheonly", "needs-restarting", "-r"], 1, "Reboot is required").await)
            || says("update_engine_client", &["-status"], 0, "UPDATE_STATUS_UPDATED_NEED_REBOOT").await
    }
}
