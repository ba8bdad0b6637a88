//! What a node would download, for images and air-gapped sites. It is read off the node's own steps.

use super::{Installed, LocalNode, Setup, k3s, kubeadm};
use crate::host::{Host, this_arch};
use anyhow::Result;
use nodeseed_core::model::facts::{Arch, Facts};
use nodeseed_core::model::step::{Artifact, Step};
use nodeseed_core::spec::{Artifacts, DistributionName, Spec, Version};
use serde_json::json;
use std::path::{Path, PathBuf};

/// Where `node bake` leaves container images.
pub(crate) const BAKED_IMAGES: &str = "/opt/nodeseed/images";

/// The container images that a distribution runs.
#[derive(Default)]
pub(crate) struct Images {
    /// Those that must come from a registry.
    pub to_pull: Vec<String>,
    /// Those that are among its files.
    pub included: Vec<String>,
    /// Says which could not be named.
    pub note: Option<String>,
}

/// A server with no settings of its own and no secret, which needs all that any node does.
pub fn setup(spec: &Spec, artifacts: &Artifacts) -> Result<Setup> {
    let mut spec = Spec { artifacts: artifacts.clone(), ..spec.clone() };
    spec.pools.clear();
    spec.hide_secrets();
    Setup::new(&serde_json::from_value(json!({"role": "server"}))?, &spec)
}

pub fn node(setup: Setup, version: Version, facts: Facts) -> Result<LocalNode> {
    LocalNode::new(setup, facts, String::new(), version, Some("example".into()))
}

/// The released files that `node` lacks.
pub(crate) fn artifacts(node: &LocalNode, installed: &Installed) -> Result<Vec<Artifact>> {
    let steps = match node.spec.distribution {
        DistributionName::K3s => k3s::supplies::steps(node, installed),
        DistributionName::Kubeadm => kubeadm::supplies::steps(node, installed)?,
    };
    Ok(steps
        .into_iter()
        .filter_map(|step| if let Step::Install(it) = step { Some(it) } else { None })
        .collect())
}

/// Each file as `node` would download it, and with its two places in a directory that is a machine's root.
pub(crate) fn files(node: &LocalNode) -> Result<Vec<(Artifact, Artifact)>> {
    let mut offline = node.clone();
    offline.setup.spec.artifacts = Artifacts { directory: Some("/".into()), ..Artifacts::default() };
    let nothing = Installed::default();
    Ok(artifacts(node, &nothing)?.into_iter().zip(artifacts(&offline, &nothing)?).collect())
}

/// As far as they follow from the spec alone.
pub(crate) fn foreseen_images(node: &LocalNode) -> Images {
    match node.spec.distribution {
        DistributionName::K3s => k3s::supplies::foreseen_images(node),
        DistributionName::Kubeadm => kubeadm::supplies::foreseen_images(node),
    }
}

/// Asks the release itself, which `site` holds as an air-gap directory does.
pub(crate) async fn stocked_images(site: &Host, node: &LocalNode) -> Result<Images> {
    match node.spec.distribution {
        DistributionName::K3s => Ok(k3s::supplies::stocked_images(site, node).await),
        DistributionName::Kubeadm => kubeadm::supplies::stocked_images(site, node).await,
    }
}

/// The images that the installed release would pull.
pub(crate) async fn images_to_bake(host: &Host, node: &LocalNode) -> Result<Vec<String>> {
    match node.spec.distribution {
        DistributionName::K3s => Ok(Vec::new()),
        DistributionName::Kubeadm => kubeadm::supplies::images(host, node, "kubeadm").await,
    }
}

/// Where an air-gap directory has the container images of one architecture.
pub(crate) fn images_directory(directory: &Path, arch: Arch) -> PathBuf {
    directory.join("images").join(arch.name())
}

/// The archives of container images in an air-gap directory.
pub(crate) fn archives_in(host: &Host, directory: &Path) -> Vec<PathBuf> {
    let own = this_arch().map(|arch| images_directory(directory, arch));
    own.into_iter().chain([directory.join("images")]).flat_map(|it| archives(host, &it, &[".tar"])).collect()
}

pub(super) fn archives(host: &Host, directory: &Path, endings: &[&str]) -> Vec<PathBuf> {
    let names = host.list(directory).into_iter();
    names
        .filter(|name| endings.iter().any(|end| name.ends_with(end)))
        .map(|name| directory.join(name))
        .collect()
}

/// Where `PROJECT/VERSION/FILE` comes from: the air-gap directory, the mirror, or else `official`/FILE.
pub(crate) fn artifact_source(
    artifacts: &Artifacts,
    project: &str,
    version: &str,
    file: &str,
    official: &str,
) -> String {
    match (&artifacts.directory, &artifacts.mirror) {
        (Some(directory), _) => directory.join(project).join(version).join(file).display().to_string(),
        (None, Some(mirror)) => {
            format!("{}/{project}/{}/{file}", mirror.trim_end_matches('/'), version.replace('+', "%2B"))
        }
        (None, None) => format!("{official}/{file}"),
    }
}
