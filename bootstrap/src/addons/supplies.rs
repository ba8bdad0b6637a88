//! All that a spec's add-ons download, and the container images that they name.

use super::addon::{Source, Stage};
use super::context::Context;
use super::supply::Supply;
use super::{catalog, helm};
use nodeseed_core::model::facts::Arch;
use nodeseed_core::spec::Spec;
use std::collections::BTreeSet;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Supplies {
    /// Only servers use them.
    pub files: Vec<Supply>,
    pub images: Vec<String>,
    /// The add-ons that have images beyond `images`, which only their files can tell.
    pub unlisted: Vec<String>,
}

/// Needs no secret resolved.
pub fn supplies(spec: &Spec, arch: Arch) -> Supplies {
    let (mut supplies, mut images, mut needs_helm) = (Supplies::default(), BTreeSet::new(), false);
    for addon in catalog::all(&Context {
        spec,
        pods: Vec::new(),
        api: None,
        server_taints: Vec::new(),
        proxy_mode: None,
    }) {
        for stage in &addon.stages {
            let sources = match stage {
                Stage::Apply(manifest) => &manifest.sources[..],
                Stage::Install(chart) => std::slice::from_ref(&chart.source),
                _ => &[],
            };
            needs_helm |= matches!(stage, Stage::Install(_));
            for source in sources {
                if let Source::Download(supply) = source {
                    supplies.files.push(supply.clone());
                }
            }
        }
        supplies.unlisted.extend((!addon.names_every_image).then_some(addon.name));
        images.extend(addon.images);
    }
    supplies.files.extend(needs_helm.then(|| helm::supply(arch)));
    Supplies { images: images.into_iter().collect(), ..supplies }
}
