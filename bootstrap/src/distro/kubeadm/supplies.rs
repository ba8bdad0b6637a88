//! What a node would download, for images and air-gapped sites.

pub(crate) use super::install::steps;
use super::{config, containerd};
use crate::distro::supplies::{self, BAKED_IMAGES, Images};
use crate::distro::{LocalNode, Setup};
use crate::host::{Host, this_arch};
use anyhow::{Context, Result};
use nodeseed_core::model::step::Command;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

const CONTROL_PLANE: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

fn image(node: &LocalNode, name: &str) -> String {
    format!("{}/{name}:{}", containerd::image_repository(node), node.version)
}

pub(super) fn of_every_node(node: &LocalNode) -> Vec<String> {
    let images = [image(node, "kube-proxy"), containerd::sandbox_image(node)];
    images.into_iter().filter(|image| is_used(node, image)).collect()
}

pub(crate) fn foreseen_images(node: &LocalNode) -> Images {
    let to_pull = CONTROL_PLANE.iter().map(|name| image(node, name)).chain(of_every_node(node)).collect();
    let note = "kubeadm itself chooses the images of etcd and CoreDNS; with --out it is fetched and asked";
    Images { to_pull, note: Some(note.into()), ..Images::default() }
}

/// A site of another architecture also gets the kubeadm that runs here.
pub(crate) async fn stocked_images(site: &Host, node: &LocalNode) -> Result<Images> {
    let mut here = node.clone();
    here.facts.arch = this_arch()?;
    let mut files = supplies::files(&here)?.into_iter();
    let (from, to) = files.find(|(_, to)| to.source.ends_with("/kubeadm")).context("it has no kubeadm")?;
    site.stock_list(&from.checksums, to.checksums.as_ref()).await?;
    site.stock(&from.source, &site.published_checksum(&to).await?, to.source.as_ref(), 0o755).await?;
    Ok(Images { to_pull: images(site, node, &to.source).await?, ..Images::default() })
}

pub(crate) async fn images(host: &Host, node: &LocalNode, kubeadm: &str) -> Result<Vec<String>> {
    // The datastore's address is a secret, and only a placeholder here.
    let mut stacked = node.clone();
    stacked.setup.spec.datastore = None;
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, config::init(&stacked, false))?;
    let list =
        Command::new(kubeadm, &["config", "images", "list", "--config", &file.path().to_string_lossy()]);
    let listed = host.run(&list).await?;
    let all = listed.split_whitespace().map(String::from).chain([containerd::sandbox_image(node)]);
    Ok(all.filter(|image| is_used(node, image)).collect::<BTreeSet<_>>().into_iter().collect())
}

fn is_used(node: &LocalNode, image: &str) -> bool {
    !(image.contains("/etcd:") && node.spec.datastore.is_some()
        || image.contains("/kube-proxy:") && node.spec.kube_proxy == Some(false))
}

/// The baked archives that this node has a use for.
pub(crate) fn baked_archives(host: &Host, setup: &Setup) -> Vec<PathBuf> {
    let repository = containerd::image_repository(setup).replace(['/', ':'], "_");
    let is_for_servers = |archive: &Path| {
        let file = archive.file_name().unwrap_or_default().to_string_lossy();
        CONTROL_PLANE.iter().chain(&["etcd"]).any(|name| file.starts_with(&format!("{repository}_{name}_")))
    };
    let mut archives = supplies::archives(host, BAKED_IMAGES.as_ref(), &[".tar"]);
    archives.retain(|archive| setup.is_server() || !is_for_servers(archive));
    archives
}
