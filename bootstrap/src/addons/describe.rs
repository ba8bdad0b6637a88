//! What the keeper would do, for `plan --addons`.

use super::addon::{Edit, Need, Source, Stage};
use super::catalog;
use crate::distro::LocalNode;
use nodeseed_core::secret::PLACEHOLDER;

/// A YAML stream of the objects that nodeseed itself makes, with all else as comments.
pub(crate) fn describe(node: &LocalNode) -> String {
    let mut out = String::new();
    let comment = |out: &mut String, text: &str| out.extend(text.lines().map(|line| format!("# {line}\n")));
    let place = |source: &Source| match source {
        Source::Download(supply) => {
            nodeseed_core::secret::without_credentials(&supply.source(&node.spec.artifacts))
        }
        Source::Inline(_) => "the spec".into(),
    };
    for addon in catalog::of(node) {
        let after = addon.after.last().map(|name| format!(", after {name}")).unwrap_or_default();
        comment(&mut out, &format!("==== {}{after}", addon.name));
        for stage in &addon.stages {
            match stage {
                Stage::Namespace(name) => comment(&mut out, &format!("create the namespace {name}")),
                Stage::Apply(manifest) => {
                    for source in &manifest.sources {
                        match source {
                            Source::Inline(text) if text != PLACEHOLDER => out += &format!("---\n{text}"),
                            _ => comment(&mut out, &format!("apply the manifest from {}", place(source))),
                        }
                    }
                    for Edit { kind, name, key, value, .. } in &manifest.edits {
                        comment(&mut out, &format!("  with {key} of {kind} {name}: {value}"));
                    }
                }
                Stage::Install(chart) => {
                    let heading =
                        format!("install the chart from {} in {}", place(&chart.source), chart.namespace);
                    comment(&mut out, &heading);
                    for line in
                        chart.values.iter().flat_map(|values| values.lines()).filter(|line| *line != "{}")
                    {
                        comment(&mut out, &format!("  {line}"));
                    }
                }
                Stage::Prune => comment(&mut out, "prune"),
                Stage::Await(need) => {
                    let what = match need {
                        Need::Object(object, None) => object.to_string(),
                        Need::Object(object, Some(condition)) => format!("{object} to be {condition}"),
                        Need::Workloads => "its workloads".into(),
                        Need::Api(endpoint) => format!("the API at {endpoint}"),
                        Need::NoOtherNetwork => "there to be no other pod network".into(),
                    };
                    comment(&mut out, &format!("wait for {what}"));
                }
            }
        }
    }
    out
}
