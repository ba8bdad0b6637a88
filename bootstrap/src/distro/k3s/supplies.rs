//! What a node would download, for images and air-gapped sites.

use super::release::{self, IMAGE_FORMATS};
use crate::distro::supplies::{self, BAKED_IMAGES, Images};
use crate::distro::{Installed, LocalNode, Setup};
use crate::host::Host;
use nodeseed_core::model::step::{Placement, Step};
use std::path::{Path, PathBuf};

const IMAGE_LIST: &str = "k3s-images.txt";

/// A node's own steps, and the release's images, which a node with a registry would pull.
pub(crate) fn steps(node: &LocalNode, installed: &Installed) -> Vec<Step> {
    let file =
        release::archive(node, installed).unwrap_or_else(|| release::archive_name(node, IMAGE_FORMATS[0]));
    let placement = Placement::File { path: Path::new(BAKED_IMAGES).join(&file), mode: 0o644 };
    let without_archive = Installed { version: installed.version, ..Installed::default() };
    [release::steps(node, &without_archive), vec![release::install(node, &file, placement)]].concat()
}

pub(crate) fn foreseen_images(node: &LocalNode) -> Images {
    let archive = release::archive_name(node, IMAGE_FORMATS[0]);
    let note = format!("k3s's own images are in {archive}, and the release's {IMAGE_LIST} names them");
    Images { note: Some(note), ..Images::default() }
}

/// The archive is whole without the list, so a mirror need not have that.
pub(crate) async fn stocked_images(site: &Host, node: &LocalNode) -> Images {
    let path = PathBuf::from(format!("/k3s/{}/{IMAGE_LIST}", node.version));
    match site.stock_list(&release::source(node, IMAGE_LIST), &path).await.and_then(|()| site.read(&path)) {
        Ok(Some(list)) => {
            Images { included: list.split_whitespace().map(String::from).collect(), ..Images::default() }
        }
        _ => foreseen_images(node),
    }
}

/// The archives, baked or in the air-gap directory, that k3s is to load.
pub(crate) fn archives(host: &Host, setup: &Setup) -> Vec<PathBuf> {
    let site = setup.spec.artifacts.directory.iter().flat_map(|it| supplies::archives_in(host, it));
    supplies::archives(host, BAKED_IMAGES.as_ref(), &IMAGE_FORMATS).into_iter().chain(site).collect()
}
