//! `node bake`: puts into an image what its first boot would download. It starts and configures nothing.

use crate::addons;
use crate::distro;
use crate::distro::supplies::{self, BAKED_IMAGES};
use crate::host::{Host, this_arch};
use crate::registry::{self, ImageName};
use anyhow::{Result, ensure};
use nodeseed_core::model::facts::Facts;
use nodeseed_core::model::journal::{JOURNAL_PATH, Journal, Stage};
use nodeseed_core::model::step::Step;
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::{Artifacts, Registries, Spec, Version};
use std::collections::BTreeSet;
use std::path::Path;

/// Which container images to bake beside those of the distribution and the add-ons, and how to reach them.
pub struct Pulls {
    pub images: Vec<ImageName>,
    pub registries: Registries,
}

/// Returns the version baked, and the add-ons that will pull images which nobody could name.
pub async fn bake(
    host: &Host,
    spec: &Spec,
    from: &Artifacts,
    pulls: Option<&Pulls>,
) -> Result<(Version, Vec<String>)> {
    let journal = host.read(JOURNAL_PATH)?.map(|text| Journal::parse(&text)).transpose()?;
    ensure!(
        journal.is_none_or(|journal| journal.stage == Stage::Blank),
        Problem::new("this machine is a node, and no image", "run `nodeseed node reset` first")
    );
    let (distro, setup, arch) = (distro::of(spec), supplies::setup(spec, from)?, this_arch()?);
    let installed = distro.installed(host, &setup).await?;
    let version = distro.choose_version(host, &setup, &installed).await?;
    let facts = Facts { arch, init: host.init(), bin_dir: host.bin_dir(), ..Facts::example() };
    let node = supplies::node(setup, version, facts)?;
    host.apply(&Vec::from_iter(supplies::artifacts(&node, &installed)?.into_iter().map(Step::Install)))
        .await?;

    crate::node::version::note_channel(host, &node, version)?;

    let addons = addons::supplies(spec, arch);
    for file in &addons.files {
        let (ours, nodes) = (file.steps(from), file.steps(&spec.artifacts));
        host.apply(&ours).await?;
        for steps in ours.iter().zip(&nodes) {
            if let (Step::Install(installed), Step::Install(same)) = steps {
                host.count_as_installed(installed, same)?;
            }
        }
    }

    let Some(pulls) = pulls else { return Ok((version, Vec::new())) };
    let baked = Path::new(BAKED_IMAGES);
    let mut images = BTreeSet::from_iter(pulls.images.clone());
    if let Some(directory) = &from.directory {
        for archive in supplies::archives_in(host, directory) {
            host.copy(&archive, &baked.join(archive.file_name().unwrap_or_default()))?;
        }
    } else {
        for name in supplies::images_to_bake(host, &node).await?.iter().chain(&addons.images) {
            images.insert(name.parse()?);
        }
    }
    for image in &images {
        registry::pull(host, image, arch, &pulls.registries, baked).await?;
    }
    Ok((version, addons.unlisted))
}
