//! A lab's cgroups. They nest under the caller's own, so that the caller's limits keep applying.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::{Run, files};

const ROOT: &str = "/sys/fs/cgroup";

fn is_v2() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

/// This process's cgroup in each hierarchy.
fn own() -> Result<Vec<PathBuf>> {
    let mut groups = Vec::new();
    for line in files::read(Path::new("/proc/self/cgroup"))?.lines() {
        let mut fields = line.splitn(3, ':').skip(1);
        let (controller, path) = fields.next().zip(fields.next()).context("unreadable /proc/self/cgroup")?;
        let hierarchy = match controller.trim_start_matches("name=") {
            "" if is_v2() => "",
            "" => "unified",
            controller => controller,
        };
        groups.push(files::below(&Path::new(ROOT).join(hierarchy), path));
    }
    groups.retain(|group| group.exists());
    Ok(groups)
}

/// The words to put before a lab's command line, and the cgroups that are to be removed after it.
pub(crate) fn plan(lab: &str) -> Result<(Vec<String>, Vec<PathBuf>)> {
    let own = own()?;
    if !is_v2() {
        return Ok((Vec::new(), own.iter().map(|group| group.join(lab)).collect()));
    }
    // Version 2 gives no controllers to the children of a cgroup that has processes, as the caller's does.
    // So systemd makes a scope in the caller's slice, and removes it when the lab has ended.
    let names = own.iter().flatten().filter_map(|name| name.to_str());
    let slice = names.take_while(|name| !name.ends_with(".service")).filter(|name| name.ends_with(".slice"));
    let scope = format!(
        "systemd-run --quiet --scope --collect --property=Delegate=yes --property=TasksMax=infinity \
         --unit={lab} --slice={}",
        slice.last().unwrap_or("system.slice")
    );
    Ok((scope.split(' ').map(str::to_owned).collect(), Vec::new()))
}

/// One cgroup in each hierarchy.
#[derive(Clone)]
pub(crate) struct Cgroup(Vec<PathBuf>);

impl Cgroup {
    /// Creates the parent of all the nodes' cgroups, from inside the lab.
    pub(crate) fn of_lab(lab: &str) -> Result<Self> {
        let own = Self(own()?);
        if !is_v2() {
            return own.child(lab);
        }
        let (scope, leaf) = (&own.0[0], own.child("lab-host")?);
        for process in files::read(&scope.join("cgroup.procs"))?.lines() {
            leaf.add(process.parse()?)?;
        }
        for controller in files::read(&scope.join("cgroup.controllers"))?.split_whitespace() {
            fs::write(scope.join("cgroup.subtree_control"), format!("+{controller}")).with_context(|| {
                format!("cannot enable the controller {controller} in {}", scope.display())
            })?;
        }
        Ok(own)
    }

    pub(crate) fn child(&self, name: &str) -> Result<Self> {
        for parent in &self.0 {
            files::make_dir(&parent.join(name))?;
            // In version 1 a new cpuset is empty, and takes no process.
            for file in
                ["cpuset.cpus", "cpuset.mems"].iter().filter(|file| !is_v2() && parent.join(file).exists())
            {
                fs::write(parent.join(name).join(file), files::read(&parent.join(file))?)?;
            }
        }
        Ok(Self(self.0.iter().map(|parent| parent.join(name)).collect()))
    }

    pub(crate) fn add(&self, process: u32) -> Result<()> {
        self.0.iter().try_for_each(|group| {
            fs::write(group.join("cgroup.procs"), process.to_string())
                .with_context(|| format!("cannot move a process to {}", group.display()))
        })
    }

    /// For how long all of its processes that had work were waiting for a processor.
    pub(crate) fn stalled(&self) -> Result<Duration> {
        let pressure = self.0.iter().find_map(|group| fs::read_to_string(group.join("cpu.pressure")).ok());
        let full = pressure.iter().flat_map(|text| text.lines()).find(|line| line.starts_with("full"));
        let total =
            full.and_then(|line| line.split_once("total=")).context("this kernel has no pressure figures")?.1;
        Ok(Duration::from_micros(total.parse()?))
    }

    pub(crate) fn thaw(&self) {
        thaw(&self.0);
    }
}

/// runc freezes a container for a moment while it changes its limits. In version 1, killing runc just then
/// leaves processes that cannot die.
pub(crate) fn thaw(groups: &[PathBuf]) {
    for group in groups.iter().filter(|group| group.join("freezer.state").exists()) {
        let _ = fs::write(group.join("freezer.state"), "THAWED");
        thaw(&files::list(group).unwrap_or_default());
    }
}

/// Fails while any process is left in them.
pub(crate) fn remove(groups: &[PathBuf]) -> Result<()> {
    for group in groups.iter().filter(|group| group.exists()) {
        Command::new("find").arg(group).args(["-depth", "-type", "d", "-delete"]).run()?;
    }
    Ok(())
}
