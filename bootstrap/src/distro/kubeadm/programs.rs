//! Keeps a node's programs until an upgrade has taken effect, so that one which fails before that can be withdrawn.

use super::MANIFESTS;
use crate::distro::LocalNode;
use crate::host::Host;
use anyhow::Result;
use nodeseed_core::model::step::Step;
use std::path::PathBuf;

/// kubeadm last, since its version counts as the node's.
const PROGRAMS: [&str; 3] = ["kubectl", "kubelet", "kubeadm"];
/// The images that the control plane ran. It is written once the programs are kept.
const IMAGES: &str = "images";

fn folder(node: &LocalNode) -> PathBuf {
    node.facts.bin_dir.join(".nodeseed-before-upgrade")
}

fn images(host: &Host) -> Result<String> {
    let mut names = host.list(MANIFESTS);
    names.sort();
    let manifests =
        names.iter().map(|name| host.read(format!("{MANIFESTS}/{name}"))).collect::<Result<Vec<_>>>()?;
    Ok(manifests
        .iter()
        .flatten()
        .flat_map(|text| text.lines())
        .filter(|line| line.contains("image:"))
        .collect())
}

pub(super) fn keep(host: &Host, node: &LocalNode) -> Result<()> {
    let folder = folder(node);
    if host.exists(folder.join(IMAGES)) {
        return Ok(());
    }
    host.put_directory(&folder, 0o755, None)?;
    for (name, path) in PROGRAMS.into_iter().filter_map(|name| Some((name, host.which(name)?))) {
        let (program, kept) = (host.locate(&path)?, host.locate(&folder)?.join(name));
        let _ = std::fs::remove_file(&kept);
        // An install replaces only what is in this node's own folder of programs.
        if program.starts_with(host.locate(&node.facts.bin_dir)?) {
            std::fs::hard_link(program, kept)?;
        } else {
            std::os::unix::fs::symlink(program, kept)?;
        }
    }
    host.write(folder.join(IMAGES), 0o644, &images(host)?)
}

pub(super) async fn restore(host: &Host, node: &LocalNode) -> Result<()> {
    let folder = folder(node);
    if host.read(folder.join(IMAGES))? == Some(images(host)?) {
        for name in PROGRAMS.into_iter().filter(|name| host.exists(folder.join(name))) {
            std::fs::rename(host.locate(&folder)?.join(name), host.locate(&node.facts.bin_dir)?.join(name))?;
        }
    }
    forget(host, node).await
}

pub(super) async fn forget(host: &Host, node: &LocalNode) -> Result<()> {
    host.apply(&[Step::remove(folder(node))]).await.map(drop)
}
