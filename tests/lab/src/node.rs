//! A machine in the lab, as a test sees it.

use std::net::IpAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::command::{PATH, clean};
use crate::disk::Disk;
use crate::power::Boot;
use crate::site::Site;
use crate::{Image, Machine, Run, eventually, files, minutes, network};

/// Clones are the same node. It lives until the lab ends.
#[derive(Clone)]
pub struct Node {
    pub(crate) number: u8,
    machine: Arc<Machine>,
    site: Arc<Site>,
    state: Arc<Mutex<State>>,
}

struct State {
    disk: Disk,
    boot: Option<Boot>,
    /// The last part of its address.
    lease: u8,
}

impl Node {
    pub(crate) fn new(machine: Machine, number: u8, site: Arc<Site>) -> Result<Self> {
        let state = State { disk: site.new_disk(&machine, number)?, boot: None, lease: number };
        Ok(Self { number, machine: Arc::new(machine), site, state: Arc::new(Mutex::new(state)) })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn name(&self) -> &str {
        &self.machine.name
    }

    /// Its address on the lab's bridge; the IPv4 one if it has two.
    pub fn address(&self) -> IpAddr {
        self.machine.network.addresses(self.state().lease)[0]
    }

    /// Gives it another IPv4 address, at once if it is on, and at every later boot.
    pub fn change_address(&self) -> Result<()> {
        let mut state = self.state();
        let (from, to) =
            (state.lease, if state.lease == self.number { self.number + 50 } else { self.number });
        state.lease = to;
        state.boot.as_ref().map_or(Ok(()), |_| network::readdress(self.number, from, to))
    }

    /// Now and at every later boot. [`Self::name`] stays.
    pub fn change_host_name(&self, name: &str) -> Result<()> {
        self.write("/etc/cloud/cloud.cfg.d/99-host-name.cfg", 0o644, "preserve_hostname: true\n")?;
        self.write("/etc/hostname", 0o644, format!("{name}\n"))?;
        self.exec(&["hostname", name]).map(drop)
    }

    /// Has its init system stop everything, for `poweroff` or `reboot`. A container ends where a machine would restart.
    pub fn shut_down(&self, verb: &str) -> Result<()> {
        let target = format!("{verb}.target");
        self.command(&["systemctl", "--no-block", "start", "--job-mode=replace-irreversibly", &target])?
            .outcome()?;
        // From outside: at its end systemd stops every process, and an nsenter would then wait for ever.
        eventually(&format!("the {verb} of {}", self.name()), minutes(6), || {
            ensure!(self.has_ended(), "it still runs");
            Ok(())
        })?;
        self.power_cut()
    }

    /// It is on, and its init has shut everything down.
    pub(crate) fn has_ended(&self) -> bool {
        self.state().boot.as_mut().is_some_and(Boot::has_ended)
    }

    /// In this boot, for how long it could do nothing because others had the processors.
    pub fn stalled(&self) -> Result<Duration> {
        self.state().boot.as_ref().map_or(Ok(Duration::ZERO), |boot| boot.cgroup.stalled())
    }

    pub fn is_on(&self) -> bool {
        self.state().boot.is_some()
    }

    /// Starts it from its disk, and does not wait for the boot.
    pub fn power_on(&self) -> Result<()> {
        let mut state = self.state();
        ensure!(state.boot.is_none(), "{} is already on", self.name());
        self.machine.network.plug(self.number)?;
        if state.lease != self.number {
            network::readdress(self.number, self.number, state.lease)?;
        }
        let cgroup = self.site.new_cgroup(self.number)?;
        let boot = Boot::start(self.name(), self.number, &state.disk, cgroup, &self.console_file())?;
        let way_in = format!(
            "#!/bin/bash\nexec nsenter --all --target \"$(pgrep -P {})\" env -i -C / PATH={PATH} HOME=/root \
             TERM=\"$TERM\" \"${{@:-bash}}\"\n",
            boot.nspawn()
        );
        state.boot = Some(boot);
        files::write(&self.site.dir.join(format!("bin/on-{}", self.name())), 0o755, way_in)
    }

    /// Kills all its processes at once. Unlike a real power cut, this keeps writes that were not synced.
    pub fn power_cut(&self) -> Result<()> {
        let boot = self.state().boot.take();
        boot.map_or(Ok(()), |boot| {
            boot.cut()?;
            self.machine.network.unplug(self.number)
        })
    }

    /// A power cut, then a boot from the same disk.
    pub fn reboot(&self) -> Result<()> {
        self.power_cut()?;
        self.power_on()
    }

    /// A power cut, then a boot from a fresh image, with the same name, address and user-data.
    pub fn reimage(&self) -> Result<()> {
        self.power_cut()?;
        self.state().disk = self.site.new_disk(&self.machine, self.number)?;
        self.power_on()
    }

    /// Waits until the init system, and cloud-init with it, has started everything.
    pub fn wait_for_boot(&self) -> Result<()> {
        let check = match self.machine.image {
            Image::OpenRc => {
                "test \"$(cat /run/openrc/softlevel)\" = default -a ! -e /run/openrc/rc.starting"
            }
            _ => "test -e /run/cloud-init/result.json",
        };
        eventually(&format!("the boot of {}", self.name()), minutes(3), || self.sh(check).map(drop))
    }

    /// A command that runs on the node as root. See [`Run`] for what to do with it.
    pub fn command(&self, words: &[&str]) -> Result<Command> {
        let init = self.state().boot.as_mut().with_context(|| format!("{} is off", self.name()))?.init()?;
        let mut command = clean("nsenter");
        command.args(["--all", "--target", &init.to_string()]).args(words).env("HOME", "/root");
        Ok(command)
    }

    /// The standard output of a command that must succeed.
    pub fn exec(&self, words: &[&str]) -> Result<String> {
        self.command(words)?.run().with_context(|| format!("on {}", self.name()))
    }

    pub fn sh(&self, script: &str) -> Result<String> {
        self.exec(&["sh", "-ec", script])
    }

    /// Runs `script` in a login shell. Every image has the user `pi`.
    pub fn sh_as(&self, user: &str, script: &str) -> Result<String> {
        self.exec(&["runuser", "--login", user, "--command", script])
    }

    /// Where a file of the node's disk is, for the lab's host. `/run` and `/tmp` are not on the disk.
    pub fn disk_path(&self, path: &str) -> PathBuf {
        self.state().disk.path(path)
    }

    /// Works also while the node is off.
    pub fn read(&self, path: &str) -> Result<String> {
        if self.is_on() { self.exec(&["cat", path]) } else { files::read(&self.disk_path(path)) }
    }

    pub fn exists(&self, path: &str) -> Result<bool> {
        if self.is_on() {
            Ok(self.command(&["test", "-e", path])?.outcome()?.code == Some(0))
        } else {
            Ok(self.disk_path(path).exists())
        }
    }

    pub fn write(&self, path: &str, mode: u32, contents: impl AsRef<[u8]>) -> Result<()> {
        let install = ["install", "-D", "-m", &format!("{mode:o}"), "/dev/stdin", path];
        self.command(&install)?.feed(contents)?.run().map(drop)
    }

    /// What a service has logged in every boot from this disk. Works also while the node is off.
    pub fn journal(&self, service: &str) -> Result<String> {
        match self.machine.image {
            Image::OpenRc => files::read(&self.disk_path(&format!("/var/log/{service}.log"))),
            _ => self.journalctl(&["--unit", service]),
        }
    }

    /// The same for all services.
    pub fn whole_journal(&self) -> Result<String> {
        match self.machine.image {
            Image::OpenRc => {
                self.on_disk(&["sh", "-c", "tail -n +1 /var/log/nodeseed.log /var/log/k3s*.log; true"])
            }
            _ => self.journalctl(&[]),
        }
    }

    fn journalctl(&self, filter: &[&str]) -> Result<String> {
        let all =
            ["journalctl", "--directory=/var/log/journal", "--all", "--quiet", "--output=short-precise"];
        self.on_disk(&[&all, filter].concat())
    }

    /// Runs one of the node's programs on its disk, with no need for power.
    fn on_disk(&self, words: &[&str]) -> Result<String> {
        let root = self.state().disk.root();
        clean("unshare").args(["--pid", "--fork", "--mount-proc", "--root"]).arg(root).args(words).run()
    }

    /// All that it has written to its console.
    pub fn console(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&std::fs::read(self.console_file())?).into_owned())
    }

    fn console_file(&self) -> PathBuf {
        self.site.dir.join(format!("logs/node{}.console", self.number))
    }
}
