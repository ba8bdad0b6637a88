//! One boot of a node: a systemd-nspawn container, from power-on to power cut.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::cgroups::Cgroup;
use crate::command::{clean, tail};
use crate::disk::Disk;
use crate::{Background, Run, eventually, minutes};

const NSPAWN: &str = "systemd-nspawn --quiet --register=no --keep-unit --console=read-only --link-journal=no
    --resolv-conf=off --timezone=off --capability=all
    --drop-capability=CAP_SYS_BOOT,CAP_SYS_MODULE,CAP_SYS_TIME,CAP_SYS_RAWIO";

pub(crate) struct Boot {
    nspawn: Background,
    pub(crate) cgroup: Cgroup,
    init: Option<i32>,
}

impl Boot {
    pub(crate) fn start(name: &str, number: u8, disk: &Disk, cgroup: Cgroup, console: &Path) -> Result<Self> {
        let (gate, mut opener) = io::pipe()?;
        let mut command = clean("sh");
        // The shell holds the container back until it is in its cgroups.
        command.args(["-ec", r#"read -r _; exec "$@" </dev/null"#, "sh"]).stdin(gate);
        // Of /proc/sys, only what is private to the node's network may be written.
        command.env("SYSTEMD_NSPAWN_API_VFS_WRITABLE", "network").env("SYSTEMD_SECCOMP", "0");
        command.args(NSPAWN.split_whitespace()).args(disk.nspawn_arguments()).args([
            &format!("--machine=node{number}"),
            &format!("--hostname={name}"),
            &format!("--network-namespace-path=/run/netns/node{number}"),
            "/usr/sbin/lab-init",
        ]);
        let nspawn = Background::start(&mut command, console)?;
        cgroup.add(nspawn.id())?;
        opener.write_all(b"\n")?;
        Ok(Self { nspawn, cgroup, init: None })
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        !self.nspawn.is_running()
    }

    pub(crate) fn nspawn(&self) -> u32 {
        self.nspawn.id()
    }

    /// The node's PID 1, once it is the real init.
    pub(crate) fn init(&mut self) -> Result<i32> {
        eventually("the node's init", minutes(1), || {
            if !self.nspawn.is_running() {
                return Ok(None);
            }
            if self.init.is_none() {
                let found =
                    clean("pgrep").args(["-P", &self.nspawn().to_string(), "-x", "systemd|init"]).run()?;
                self.init = Some(found.trim().parse()?);
            }
            Ok(self.init)
        })?
        .with_context(|| {
            format!("the node has stopped:\n{}", tail(&self.nspawn.log().unwrap_or_default(), 20))
        })
    }

    /// Kills the node's PID 1, and the kernel kills the rest.
    pub(crate) fn cut(mut self) -> Result<()> {
        if self.nspawn.is_running() {
            // A node that is powering off may end by itself at any moment. The wait below is the check.
            let _ = self.init().map(|init| kill(Pid::from_raw(init), Signal::SIGKILL));
        }
        eventually("the end of the node's processes", minutes(1), || {
            self.cgroup.thaw();
            ensure!(!self.nspawn.is_running(), "some are left");
            Ok(())
        })
    }
}
