//! The user's own manifests and charts, as add-ons.

use super::addon::{Addon, Chart, Manifest, Need, Source, Stage};
use super::edit;
use super::supply::{Checksum, Supply};
use nodeseed_core::secret::PLACEHOLDER;
use nodeseed_core::spec::manifest::{self, Reference};
use nodeseed_core::spec::{Custom, LocalChart, WaitFor, yaml};
use serde_json::json;

pub(crate) fn addons(list: &[Custom]) -> impl Iterator<Item = Addon> {
    list.iter().enumerate().map(|(index, custom)| {
        let inline = custom.manifest.as_ref().and_then(|text| manifest::read(text.expose(), "default").ok());
        Addon {
            name: custom.name.clone(),
            stages: stages(custom),
            after: list[..index].iter().map(|earlier| earlier.name.clone()).collect(),
            stays: false,
            images: inline.iter().flatten().flat_map(|object| edit::images(&object.value)).collect(),
            names_every_image: inline.is_some(),
        }
    })
}

fn stages(custom: &Custom) -> Vec<Stage> {
    let namespace = custom.namespace.as_deref().unwrap_or("default").to_owned();
    let mut stages: Vec<Stage> = custom.namespace.clone().map(Stage::Namespace).into_iter().collect();
    let source =
        match (&custom.manifest, &custom.chart, custom.manifest_url.as_ref().or(custom.chart_url.as_ref())) {
            (Some(text), ..) => Source::Inline(text.expose().into()),
            (_, Some(LocalChart::Packed { archive }), _) => Source::Inline(archive.clone()),
            (.., Some(url)) => Source::Download(supply(custom, url)),
            _ => Source::Inline(PLACEHOLDER.into()),
        };
    if custom.chart.is_some() || custom.chart_url.is_some() {
        let secret = custom.secret_values.as_ref().map(|text| text.expose().to_owned());
        let values = [yaml::write(&json!(custom.values))].into_iter().chain(secret).collect();
        // helm would refuse to take over what a manifest of this name left.
        stages.extend([Stage::Prune, Stage::Install(Chart { source, namespace: namespace.clone(), values })]);
    } else {
        let manifest = Manifest { sources: vec![source], namespace: namespace.clone(), edits: Vec::new() };
        stages.extend([Stage::Apply(manifest), Stage::Prune]);
    }
    let need = |wait: &WaitFor| {
        let namespace = wait.namespace.as_ref().unwrap_or(&namespace);
        Need::Object(
            Reference::new(&wait.api_version, &wait.kind, namespace, &wait.name),
            wait.condition.clone(),
        )
    };
    let needs =
        custom.wait_for.as_ref().map_or(vec![Need::Workloads], |list| list.iter().map(need).collect());
    stages.extend(needs.into_iter().map(Stage::Await));
    stages
}

/// It has no version that we know of, so a mirror files it under the start of its checksum.
fn supply(custom: &Custom, url: &str) -> Supply {
    let checksum = Checksum::pinned(custom.sha256.as_deref().unwrap_or_default());
    let (Checksum::Pinned(digest) | Checksum::Beside(digest)) = &checksum;
    Supply {
        project: format!("addon-{}", custom.name),
        version: format!("{digest:.12}"),
        file: url.rsplit('/').next().unwrap_or_default().into(),
        url: url.into(),
        checksum,
    }
}
