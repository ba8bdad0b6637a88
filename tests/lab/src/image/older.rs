//! What a node needs to install the earlier minor version, and then to upgrade.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::containers::{Tags, import, write_archives};
use super::{KUBERNETES_VERSION, Parts, cached, lock, programs};
use crate::{Node, Run, files};

pub const OLDER_VERSION: &str = "v1.33.4";
/// An air-gap directory, on the one file system of a node that the cache can be linked into.
pub const TWO_RELEASES: &str = "/var/lib/containerd/air-gap";
const PROGRAMS: [&str; 3] = ["kubeadm", "kubelet", "kubectl"];

impl Parts {
    /// Needs the network the first time, so a test calls it before it enters its lab, too.
    pub fn two_releases(&self) -> Result<PathBuf> {
        let _lock = lock("build.lock")?;
        let recipe = [include_str!("older.rs"), &self.archives.to_string_lossy()];
        cached("two-releases", &recipe, |dir| {
            let older = tempfile::tempdir_in(dir)?;
            programs::gather(older.path(), OLDER_VERSION, &[], None)?;
            for name in ["etcd", "etcdutl", "coredns", "busybox"] {
                files::hard_link(&self.programs.join(name), &older.path().join(name))?;
            }
            let tags = Tags { kubernetes: OLDER_VERSION, coredns: "v1.12.0", pause: "3.10" };
            write_archives(&dir.join("archives"), &self.systemd_root, older.path(), &tags)?;
            Command::new("cp").arg("-aT").args([&self.containerd_store, &dir.join("store")]).run()?;
            import(dir, &self.programs)?;
            fs::remove_dir_all(dir.join("archives"))?;
            lay_out(&dir.join("store/air-gap"), OLDER_VERSION, older.path())?;
            lay_out(&dir.join("store/air-gap"), KUBERNETES_VERSION, &self.programs)
        })
    }

    /// Takes Kubernetes' programs off a new kubeadm node, and gives it [`TWO_RELEASES`] and both releases' images.
    pub fn stock_with_two_releases(&self, node: &Node) -> Result<()> {
        PROGRAMS.iter().try_for_each(|name| fs::remove_file(node.disk_path("/usr/bin").join(name)))?;
        let store = node.disk_path("/var/lib/containerd");
        fs::remove_dir_all(&store)?;
        Self { containerd_store: self.two_releases()?.join("store"), ..self.clone() }
            .clone_containerd_store(&store)
    }
}

fn lay_out(dir: &Path, version: &str, programs: &Path) -> Result<()> {
    for name in PROGRAMS {
        let path = dir.join(format!("kubernetes/{version}/amd64/{name}"));
        files::hard_link(&programs.join(name), &path)?;
        files::write(&path.with_extension("sha256"), 0o644, hex::encode(Sha256::digest(fs::read(&path)?)))?;
    }
    Ok(())
}
