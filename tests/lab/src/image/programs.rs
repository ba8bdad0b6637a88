//! Gathers the programs that nodes and containers run.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};

use super::KUBERNETES_VERSION;
use crate::{Run, files};

const KUBERNETES: [&str; 7] = [
    "kubeadm",
    "kubelet",
    "kubectl",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kube-proxy",
];
const COREDNS: &str =
    "https://github.com/coredns/coredns/releases/download/v1.12.1/coredns_1.12.1_linux_amd64.tgz";
const HELM: &str = "https://get.helm.sh/helm-v4.2.0-linux-amd64.tar.gz";
const FROM_DEBIAN: [(&str, &str); 8] = [
    ("etcd/usr/bin", "etcdutl"),
    ("etcd/usr/bin", "etcd"),
    ("etcd/usr/bin", "etcdctl"),
    ("runtime/usr/bin", "containerd"),
    ("runtime/usr/bin", "containerd-shim-runc-v2"),
    ("runtime/usr/bin", "ctr"),
    ("runtime/usr/sbin", "runc"),
    ("openrc/bin", "busybox"),
];

pub(super) fn build(dir: &Path, debian: &Path, given: Option<&str>) -> Result<()> {
    gather(dir, KUBERNETES_VERSION, &["coredns", "helm"], given)?;
    for (folder, name) in FROM_DEBIAN {
        files::copy(&debian.join(folder).join(name), &dir.join(name))?;
    }
    for name in ["bridge", "host-local", "loopback", "portmap"] {
        files::copy(&debian.join("runtime/usr/lib/cni").join(name), &dir.join("cni").join(name))?;
    }
    Ok(())
}

/// One release of Kubernetes, and the `others` named.
pub(super) fn gather(dir: &Path, release: &str, others: &[&str], given: Option<&str>) -> Result<()> {
    let scratch = tempfile::tempdir_in(dir)?;
    let has_micromamba = Command::new("micromamba").arg("--version").run().is_ok();
    for name in KUBERNETES.into_iter().chain(others.iter().copied()) {
        let source = match given.map(|given| Path::new(given).join(name)) {
            Some(source) if KUBERNETES.contains(&name) || source.exists() => source,
            _ => {
                let source = scratch.path().join("bin").join(name);
                match (source.exists(), has_micromamba) {
                    (true, _) => {}
                    (false, true) => from_conda_forge(scratch.path(), release)?,
                    (false, false) => from_its_makers(name, release, &scratch.path().join("bin"))?,
                }
                source
            }
        };
        files::copy(&source, &dir.join(name))?;
        fs::set_permissions(dir.join(name), Permissions::from_mode(0o755))?;
    }
    let version = Command::new(dir.join("kubeadm")).args(["version", "-o", "short"]).run()?;
    ensure!(version.trim() == release, "kubeadm is {}, not {release}", version.trim());
    Ok(())
}

fn from_conda_forge(scratch: &Path, release: &str) -> Result<()> {
    let kubernetes = format!("kubernetes={}", release.trim_start_matches('v'));
    Command::new("micromamba")
        .args(["create", "--yes", "--quiet", "--channel=conda-forge", &kubernetes, "coredns"])
        .args(["kubernetes-helm=4.2.0", "--prefix"])
        .arg(scratch.join("conda"))
        .run()?;
    files::symlink("conda/bin", &scratch.join("bin"))
}

fn from_its_makers(name: &str, release: &str, bin: &Path) -> Result<()> {
    files::make_dir(bin)?;
    if let Some((_, url)) = [("coredns", COREDNS), ("helm", HELM)].iter().find(|(packed, _)| *packed == name)
    {
        let archive = bin.join("archive.tgz");
        download(url, &archive)?;
        Command::new("tar")
            .args(["--transform=s|.*/||", "-xzf"])
            .arg(archive)
            .arg("-C")
            .arg(bin)
            .run()
            .map(drop)
    } else {
        download(&format!("https://dl.k8s.io/release/{release}/bin/linux/amd64/{name}"), &bin.join(name))
    }
}

/// Fetches `url`, and checks it against the checksum published beside it.
fn download(url: &str, to: &Path) -> Result<()> {
    let curl = |url: &str| {
        let mut curl = Command::new("curl");
        curl.args(["--fail", "--silent", "--show-error", "--location", "--retry", "5", url]);
        curl
    };
    curl(url).arg("--output").arg(to).run()?;
    let published = curl(&format!("{url}.sha256")).run()?;
    let found = hex::encode(Sha256::digest(fs::read(to)?));
    ensure!(published.split_whitespace().next() == Some(&found), "{url} does not match its checksum");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_download_must_match_its_checksum() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let (served, fetched) = (dir.path().join("kubelet"), dir.path().join("fetched"));
        let url = format!("file://{}", served.display());
        fs::write(served.with_extension("sha256"), hex::encode(Sha256::digest("whole")) + "  kubelet\n")?;

        fs::write(&served, "whole")?;
        download(&url, &fetched)?;
        fs::write(&served, "who")?;
        assert!(download(&url, &fetched).unwrap_err().to_string().contains("does not match"));
        Ok(())
    }
}
