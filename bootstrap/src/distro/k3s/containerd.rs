//! A pool's `containerd`, as a drop-in for the configuration that k3s makes.

use super::layout;
use crate::distro::LocalNode;
use crate::distro::containerd::{self, MARK};
use crate::host::Host;
use anyhow::{Result, ensure};
use nodeseed_core::model::step::Step;
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::Version;
use serde_json::json;

const DROP_INS: &str = "agent/etc/containerd/config-v3.toml.d";
const DROP_IN: &str = "agent/etc/containerd/config-v3.toml.d/90-nodeseed.toml";
const TEMPLATE: &str = "agent/etc/containerd/config-v3.toml.tmpl";

/// The first patch of each minor version with containerd 2, which merges drop-ins key by key.
const MERGES_FROM: [(u32, u32); 3] = [(31, 6), (32, 2), (33, 0)];
/// The first whose own template imports them.
const IMPORTS_FROM: [(u32, u32); 3] = [(33, 10), (34, 6), (35, 3)];

fn is_from(firsts: [(u32, u32); 3], Version { minor, patch, .. }: Version) -> bool {
    minor > firsts[2].0 || firsts.iter().any(|first| minor == first.0 && patch >= first.1)
}

pub(super) fn steps(node: &LocalNode) -> Result<Vec<Step>> {
    if node.pool.containerd.is_empty() {
        return Ok(Vec::new());
    }
    let too_old = Problem::new(
        "a pool's `containerd` needs a k3s with containerd 2",
        "use v1.31.6, v1.32.2 or a later release",
    );
    ensure!(is_from(MERGES_FROM, node.version), too_old);
    let template = layout::in_data_dir(node, TEMPLATE);
    let is_template = |path: &std::path::Path| {
        path.starts_with(layout::in_data_dir(node, "agent/etc/containerd"))
            && path.extension().is_some_and(|it| it == "tmpl")
    };
    let has_own = node.pool.files.iter().any(|file| is_template(&file.path));
    ensure!(
        !has_own,
        Problem::new(
            "`containerd` and a template in `files` configure the same thing",
            "keep one of the two"
        )
    );
    let config = containerd::merged(vec![json!({"version": 3}), containerd::of_pool(&node.pool.containerd)?]);
    let mut steps = vec![Step::private_file(layout::in_data_dir(node, DROP_IN), containerd::text(&config)?)];
    if !is_from(IMPORTS_FROM, node.version) {
        // The path is the user's, and must not open an action of the template.
        let imports = json!([format!("{}/*.toml", layout::in_data_dir(node, DROP_INS))])
            .to_string()
            .replace('{', "\\u007b");
        steps.push(Step::file(
            template,
            0o644,
            format!("{MARK}\nimports = {imports}\n{{{{ template \"base\" . }}}}\n"),
        ));
    }
    Ok(steps)
}

/// Removes those of our files that `steps` no longer writes.
pub(super) fn removal(host: &Host, node: &LocalNode) -> Result<Vec<Step>> {
    let (wanted, mut stale) = (steps(node)?, Vec::new());
    for path in [DROP_IN, TEMPLATE].map(|path| layout::in_data_dir(node, path)) {
        let is_ours = host.read(&path)?.is_some_and(|text| text.starts_with(MARK));
        stale.extend(
            (is_ours && wanted.iter().all(|step| step.path() != Some(path.as_ref())))
                .then(|| Step::remove(path)),
        );
    }
    Ok(stale)
}
