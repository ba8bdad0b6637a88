//! What a lab makes its nodes from.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};

use crate::cgroups::Cgroup;
use crate::disk::Disk;
use crate::image::layers;
use crate::{Image, Machine, Parts, files};

pub(crate) struct Site {
    pub(crate) dir: PathBuf,
    pub(crate) parts: Parts,
    cgroup: Cgroup,
    serial: AtomicU32,
    laying: Mutex<()>,
}

impl Site {
    pub(crate) fn new(dir: &Path, parts: Parts, cgroup: Cgroup) -> Self {
        Self { dir: dir.to_owned(), parts, cgroup, serial: AtomicU32::new(0), laying: Mutex::new(()) }
    }

    /// Makes `name` in the lab's directory the first time that it is asked for.
    fn once(&self, name: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let _laying = self.laying.lock().expect("laying files does not panic");
        let path = self.dir.join(name);
        if !path.exists() {
            make(&path)?;
        }
        Ok(path)
    }

    /// A copy, so that a rebuild does not change a running lab.
    pub(crate) fn product(&self, program: &str) -> Result<PathBuf> {
        self.once(&format!("bin/{program}"), |copy| files::copy(&layers::product_dir().join(program), copy))
            .context("run images/build-static, or name another directory in NODESEED_LAB_BIN")
    }

    pub(crate) fn new_disk(&self, machine: &Machine, number: u8) -> Result<Disk> {
        let image = machine.image;
        let mut stack = Vec::new();
        if machine.has_nodeseed {
            let nodeseed = self.product("nodeseed")?;
            stack.push(self.once(&format!("layers/nodeseed-{image:?}"), |root| {
                layers::product(root, image, &nodeseed)
            })?);
        }
        if machine.has_provisioners {
            stack.push(self.parts.provisioners.clone());
        }
        if machine.has_resolved {
            stack.push(self.parts.resolved()?);
        }
        if machine.has_firewalls {
            stack.push(self.parts.firewalls()?);
        }
        if machine.has_ssh_server {
            stack.push(self.parts.ssh_server()?);
        }
        if machine.has_k3s {
            stack.push(self.once("layers/k3s", layers::k3s)?);
        }
        stack.push(self.once(&format!("layers/{image:?}"), |root| layers::system(root, image, &self.parts))?);
        stack.push(
            if image == Image::OpenRc { &self.parts.openrc_root } else { &self.parts.systemd_root }.clone(),
        );
        Disk::create(self.dir.join("disks").join(self.unique(number)), &stack, machine, number, &self.parts)
    }

    pub(crate) fn new_cgroup(&self, number: u8) -> Result<Cgroup> {
        self.cgroup.child(&self.unique(number))
    }

    fn unique(&self, number: u8) -> String {
        format!("node{number}-{}", self.serial.fetch_add(1, Ordering::Relaxed))
    }
}
