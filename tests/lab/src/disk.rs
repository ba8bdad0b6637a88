//! A node's disk: an overlay on its image. It stays mounted, powered or not, until the lab ends.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};

use crate::files::{self, below};
use crate::{Image, Machine, Parts};

pub(crate) struct Disk {
    dir: PathBuf,
    /// Directories that hold overlays of their own, or that the kubelet measures, so cannot be on an overlay.
    volumes: &'static [&'static str],
}

impl Disk {
    /// `layers` are listed from the top down.
    pub(crate) fn create(
        dir: PathBuf,
        layers: &[PathBuf],
        machine: &Machine,
        number: u8,
        parts: &Parts,
    ) -> Result<Self> {
        let volumes: &[&str] = match machine.image {
            Image::Kubeadm | Image::Bare => &["/var/lib/containerd", "/var/lib/kubelet"],
            Image::K3s | Image::OpenRc => &["/var/lib/rancher", "/var/lib/kubelet"],
        };
        let disk = Self { dir, volumes };
        let [root, upper, work] = ["root", "upper", "work"].map(|name| disk.dir.join(name));
        for dir in
            [&root, &upper, &work].into_iter().cloned().chain(volumes.iter().map(|path| disk.path(path)))
        {
            files::make_dir(&dir)?;
        }
        let lower = layers.iter().map(|layer| layer.to_string_lossy()).collect::<Vec<_>>().join(":");
        // `volatile` skips syncs, so that etcd does not wait for a disk that it shares with a compiler.
        let options =
            format!("lowerdir={lower},upperdir={},workdir={},volatile", upper.display(), work.display());
        mount(Some("overlay"), &root, Some("overlay"), MsFlags::empty(), Some(options.as_str()))
            .with_context(|| format!("cannot mount an overlay with {options}"))?;

        if machine.image == Image::Kubeadm {
            parts.clone_containerd_store(&disk.path("/var/lib/containerd"))?;
        }
        disk.provision(machine, number)?;
        Ok(disk)
    }

    fn provision(&self, machine: &Machine, number: u8) -> Result<()> {
        let write = |path: &str, mode, contents: &[u8]| files::write(&self.path(path), mode, contents);
        if machine.image == Image::OpenRc {
            write("/etc/hostname", 0o644, format!("{}\n", machine.name).as_bytes())?;
            write("/etc/nodeseed/config.yaml", 0o600, &machine.user_data)?;
        } else {
            let meta_data = format!("instance-id: node{number}\nlocal-hostname: {:?}\n", machine.name);
            write("/var/lib/cloud/seed/nocloud/meta-data", 0o600, meta_data.as_bytes())?;
            write("/var/lib/cloud/seed/nocloud/user-data", 0o600, &machine.user_data)?;
        }
        if matches!(machine.image, Image::Kubeadm | Image::Bare) {
            write(
                "/etc/cni/net.d/10-lab.conflist",
                0o644,
                machine.network.cni(number).to_string().as_bytes(),
            )?;
        }
        machine.files.iter().try_for_each(|(path, mode, contents)| write(path, *mode, contents))
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.dir.join("root")
    }

    /// Where the node's `path` is, for the lab's host.
    pub(crate) fn path(&self, path: &str) -> PathBuf {
        let on_volume = self.volumes.iter().any(|volume| Path::new(path).starts_with(volume));
        below(&self.dir.join(if on_volume { "volumes" } else { "root" }), path)
    }

    pub(crate) fn nspawn_arguments(&self) -> Vec<String> {
        let binds =
            self.volumes.iter().map(|volume| format!("--bind={}:{volume}", self.path(volume).display()));
        binds.chain([format!("--directory={}", self.root().display())]).collect()
    }
}
