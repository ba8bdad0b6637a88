//! An air-gap directory from which a node installs the earlier minor version, and then upgrades.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::containers::{Tags, write_archives};
use super::{KUBERNETES_VERSION, Parts, cached, lock, programs};
use crate::files;

pub const OLDER_VERSION: &str = "v1.33.4";

impl Parts {
    /// Needs the network the first time, so a test calls it before it enters its lab, too.
    pub fn two_releases(&self) -> Result<PathBuf> {
        let _lock = lock("build.lock")?;
        let recipe = [include_str!("older.rs"), &self.archives.to_string_lossy()];
        cached("two-releases", &recipe, |dir| {
            let older = tempfile::tempdir_in(dir)?;
            programs::gather(older.path(), OLDER_VERSION, &[], None)?;
            for name in ["etcd", "coredns", "busybox"] {
                files::hard_link(&self.programs.join(name), &older.path().join(name))?;
            }
            let tags = Tags { kubernetes: OLDER_VERSION, coredns: "v1.12.0", pause: "3.10" };
            write_archives(&dir.join("images"), &self.systemd_root, older.path(), &tags)?;
            ["etcd.tar", "busybox.tar"]
                .iter()
                .try_for_each(|same| fs::remove_file(dir.join("images").join(same)))?;
            lay_out(dir, OLDER_VERSION, older.path())?;
            lay_out(dir, KUBERNETES_VERSION, &self.programs)
        })
    }
}

fn lay_out(dir: &Path, version: &str, programs: &Path) -> Result<()> {
    for name in ["kubeadm", "kubelet", "kubectl"] {
        let path = dir.join(format!("kubernetes/{version}/amd64/{name}"));
        files::hard_link(&programs.join(name), &path)?;
        files::write(&path.with_extension("sha256"), 0o644, hex::encode(Sha256::digest(fs::read(&path)?)))?;
    }
    Ok(())
}
